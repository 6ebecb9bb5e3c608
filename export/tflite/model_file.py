"""The .tflite file itself: the order of its subgraphs and inputs, its metadata, and the files appended to it."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from bert_keras.checkpoints.vocabulary import write_lines
from bert_keras.errors import InputError
from bert_keras.export import description
from bert_keras.export.tflite import filling
from bert_keras.export.tflite.filling import LargeBuffer
from bert_keras.inference.pipeline import Pipeline
from bert_keras.tasks.base.labels import labels_of
from bert_keras_runtime import snapshot

_IDENTIFIER = b"TFL3"
_ALIGNMENT = 16


def check_target(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a TFLite model is one file. Pass a name such as model.tflite.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(8)[4:] != _IDENTIFIER:
                raise InputError(
                    f"{path} exists and is not a TFLite model, so it is not overwritten. Choose another name."
                )


def write(path: Path, model: schema.ModelT, inputs: Mapping[str, Sequence[str]], metadata: Mapping[str, bytes]) -> str:
    """Writes the converter's model with each signature's `inputs` in order. Returns the oldest runtime that loads it.

    The converter orders both as it likes, but an interpreter's plain `run` takes subgraph 0 and inputs by position.
    """
    model.signatureDefs.sort(key=lambda signature: signature.signatureKey != b"serving_default")
    # The signatures' subgraphs change places only among themselves, since loops refer to the others by index.
    subgraphs = [model.subgraphs[signature.subgraphIndex] for signature in model.signatureDefs]
    places = sorted(signature.subgraphIndex for signature in model.signatureDefs)
    for signature, subgraph, place in zip(model.signatureDefs, subgraphs, places, strict=True):
        by_name = {entry.name.decode(): entry for entry in signature.inputs}
        signature.inputs = [by_name[name] for name in inputs[signature.signatureKey.decode()]]
        subgraph.inputs = [entry.tensorIndex for entry in signature.inputs]
        model.subgraphs[place], signature.subgraphIndex = subgraph, place

    runtime = bytes(filling.runtime_buffer(model).data).rstrip(b"\0").decode()
    for name, content in metadata.items():
        model.metadata.append(schema.MetadataT(name.encode(), len(model.buffers)))
        model.buffers.append(schema.BufferT(content))
    _write_flatbuffer(path, model)
    return runtime


def _write_flatbuffer(path: Path, model: schema.ModelT) -> None:
    """Writes the model with its large buffers at the end, so that they are never held in memory whole.

    A flatbuffer's offsets point forward, so those buffers can follow the rest.
    """
    large = [_BufferAtTheEnd(one) if isinstance(one, LargeBuffer) else None for one in model.buffers]
    model.buffers = [own or _AlignedBuffer(one.data) for own, one in zip(large, model.buffers, strict=True)]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), _IDENTIFIER)
    head = builder.Output()
    size = len(head) + sum(one.buffer.size + _ALIGNMENT for one in large if one)
    if size >= flatbuffers.Builder.MAX_BUFFER_SIZE:
        raise InputError(f"The file would have {size / 1e9:.1f} GB, and TFLite reads 2.1. Pass --quantize int8.")
    with path.open("wb") as file:
        file.write(head)
        for one in filter(None, large):
            one.append_to(file, len(head))


class _BufferAtTheEnd:
    def __init__(self, buffer: LargeBuffer) -> None:
        self.buffer = buffer

    def Pack(self, builder: flatbuffers.Builder) -> int:
        for_now = builder.CreateByteVector(b"")
        schema.BufferStart(builder)
        schema.BufferAddData(builder, for_now)
        self._field_from_end = builder.Offset()  # A flatbuffer is built from its end.
        return schema.BufferEnd(builder)

    def append_to(self, file: BinaryIO, head_size: int) -> None:
        """Appends the buffer to the file, and points its field at it.

        A vector is its length in four bytes, and then its content. The buffer's field has the distance to it.
        """
        file.write(bytes(-(file.tell() + 4) % _ALIGNMENT))
        field, vector = head_size - self._field_from_end, file.tell()
        file.write(self.buffer.size.to_bytes(4, "little"))
        file.writelines(part.tobytes() for part in self.buffer.parts())
        file.seek(field)
        file.write((vector - field).to_bytes(4, "little"))
        file.seek(0, os.SEEK_END)


class _AlignedBuffer:
    """A buffer at a multiple of 16 bytes. The schema asks for that, but its generated Python code does not do it."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
            vector = builder.CreateByteVector(bytes(self.data))
        schema.BufferStart(builder)
        if self.data is not None:
            schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def append_description(path: Path, pipeline: Pipeline, of_file: dict[str, Any]) -> None:
    with appending(path) as folder:
        description.write(pipeline, folder, tflite=of_file | {"has_checksum": True})
        labels: Sequence[str] = labels_of(pipeline.task)
        named_outputs = list(pipeline.interface.outputs.labels.values())
        # A tagger answers text with entities, and token ids with a logit for each tag.
        if labels and named_outputs and of_file["inputs"] == "text":
            labels = named_outputs[0].names
        if labels:
            write_lines(folder / "labels.txt", [" ".join(label.splitlines()) for label in labels])


@contextlib.contextmanager
def appending(path: Path) -> Iterator[Path]:
    """Gives a folder whose files end up in a zip after the model, as is TFLite's convention, with a checksum."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
        with zipfile.ZipFile(path, "a") as archive:
            for file in sorted(Path(folder).iterdir()):
                archive.writestr(zipfile.ZipInfo(file.name), file.read_bytes())
            archive.infolist()[-1].comment = bytes(snapshot.CHECKSUM_BYTES)
    with path.open("r+b") as model:
        *_, (_, checksum) = snapshot.checksummed_parts(model, path.stat().st_size - snapshot.ENDING_BYTES)
        comment = snapshot.comment_for(checksum, ending=model.read())
        model.seek(-snapshot.ENDING_BYTES, os.SEEK_END)
        model.write(comment)
