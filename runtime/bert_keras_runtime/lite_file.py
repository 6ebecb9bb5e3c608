"""A .tflite file of ours: its description, and interpreters that any number of threads can share."""

import contextlib
import json
import os
import re
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import loky
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from bert_keras_runtime import forking
from bert_keras_runtime.errors import InputError, quote
from bert_keras_runtime.interface import FORMAT_VERSION, MANIFEST, Fields, Interface, as_lines
from bert_keras_runtime.snapshot import Snapshot

Arrays = dict[str, np.ndarray]
_LARGEST_DESCRIPTION = 2**28
_SURROGATE = re.compile("[\ud800-\udfff]")


def batch_signature(form: str) -> str:
    """The name of the signature that takes several examples of a form, end to end."""
    return "batch" if form == "serving_default" else f"batch_{form}"


class LiteFile:
    def __init__(self, path: Path, threads: int | None = None, expected_id: str | None = None) -> None:
        self.path, self._threads, self._snapshot = path.absolute(), threads or loky.cpu_count(), Snapshot(path)
        self.content_id = self._snapshot.content_id
        self._runners: dict[str, Any] = {}
        self._lock, self._process = threading.RLock(), os.getpid()
        self.manifest = _manifest_of(self._snapshot.file, path)
        with _describing(path):
            described = self.manifest["tflite"]
            self.inputs: str | None = described.get("inputs")  # "text", "ids" or "mediapipe".
            self.fixed_length: int | None = described["fixed_length"]
            self.fixed_bytes: int | None = described.get("max_bytes")
        if described.get("has_checksum") and not self._snapshot.is_whole:
            raise InputError(f"{path} is damaged: its checksum does not match. Copy or export it again.")
        if expected_id not in (None, self.content_id):
            raise InputError(f"{path} has changed since it was loaded, so this copy of it would differ. Load it again.")
        if self.inputs == "mediapipe":
            raise InputError(
                f"{path} is for MediaPipe, whose tokenizer is its own, so its answers cannot be had here. "
                "Pass the model folder, or a file exported with --format tflite."
            )
        with _describing(path):
            self._signatures = self._snapshot_interpreter().get_signature_list()
            own_fields = self._signatures["serving_default"]["inputs"] if self.inputs == "text" else ["text"]
            if self.manifest["task"] is not None:  # The export of a user's own Keras model has none.
                self.interface = Interface.read(self.manifest, self.read, own_fields)

    def input_details(self) -> dict[str, dict[str, Any]]:
        """Returns LiteRT's description of each input of the default signature."""
        return self._snapshot_interpreter().get_signature_runner("serving_default").get_input_details()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path.resolve(), self._threads, self.content_id)

    def read(self, name: str) -> bytes:
        """Returns one of the files that are appended to the model."""
        with self._lock:
            return _read_appended(self._snapshot.file, name)

    def _snapshot_interpreter(self) -> Interpreter:
        return Interpreter(self._snapshot.path, num_threads=self._threads)

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """An interpreter has one set of tensors, so calls take turns. Each uses all the threads."""
        forking.check_same_process(self._process)
        with self._lock:
            if signature in self._runners:
                return self._runners[signature](**inputs)
            with self._snapshot.with_only(signature):
                self._runners[signature] = self._snapshot_interpreter().get_signature_runner(signature)
            outputs = self._runners[signature](**inputs)
            self._snapshot.release_pages()
            return outputs

    def answer(self, fields: Fields, examples: Sequence[Mapping[str, Any]]) -> list[Arrays]:
        """Returns each example's row of every output, for a file that takes text."""
        if self.interface.prefixes:
            examples = [self.interface.with_prefixes_moved(example) for example in examples]
            fields = self.interface.fields_of(examples[0])
        form = self.interface.signature_of(fields)
        batch = batch_signature(form)
        forking.check_same_process(self._process)
        with self._lock:
            if batch not in self._signatures or (len(examples) == 1 and batch not in self._runners):
                return [self.answer_alone(fields, example) for example in examples]
            # Each signature packs its own copy of the weights, so the one for batches takes over from the other.
            self._runners.pop(form, None)
            return rows_of(self.run(batch, self._end_to_end(fields, examples)))

    def answer_alone(self, fields: Fields, example: Mapping[str, Any]) -> Arrays:
        """Answers through the signature that a device calls."""
        inputs = {field: self.as_bytes(example[field]) for field in fields}
        (row,) = rows_of(self.run(self.interface.signature_of(fields), inputs))
        return row

    def as_bytes(self, text: str | Sequence[str]) -> np.ndarray:
        utf8 = to_utf8(text)
        padded = utf8[: self.fixed_bytes].ljust(self.fixed_bytes, b"\0") if self.fixed_bytes else utf8
        return np.frombuffer(padded, np.uint8)

    def _end_to_end(self, fields: Fields, examples: Sequence[Mapping[str, Any]]) -> Arrays:
        inputs = {}
        for field in fields:
            # One byte past the limit is enough for the model to see that a text was cut.
            texts = [to_utf8(example[field])[: self.interface.max_bytes + 1] for example in examples]
            inputs[field] = np.frombuffer(b"".join(texts), np.uint8)
            inputs[f"{field}_lengths"] = np.array([len(text) for text in texts], np.int32)
        return inputs


def to_utf8(value: str | Sequence[str]) -> bytes:
    """A lone surrogate, which UTF-8 cannot hold, becomes one U+FFFD, so offsets still hold."""
    text = as_lines(value)
    return (text if text.isascii() else _SURROGATE.sub("\ufffd", text)).encode()


def rows_of(arrays: Mapping[str, Any]) -> list[Arrays]:
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def read_manifest(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {quote(str(path), 200)}. Check the path of the model.")
    return _manifest_of(path, path)


def _manifest_of(file: Path | BinaryIO, path: Path) -> dict[str, Any]:
    with _describing(path):
        manifest = json.loads(_read_appended(file, MANIFEST))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade bert-keras."
            )
    return manifest


def _read_appended(file: Path | BinaryIO, name: str) -> bytes:
    with zipfile.ZipFile(file) as archive, archive.open(name) as appended:
        return appended.read(_LARGEST_DESCRIPTION)


@contextlib.contextmanager
def _describing(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} could not be read as one of our exports ({error}). Either it is cut off or damaged, and has to "
            "be copied again, or it was not exported by bert-keras."
        ) from error
