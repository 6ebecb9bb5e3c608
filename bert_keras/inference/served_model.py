"""A SavedModel behind `predict` and `evaluate`, so that what is scored is what ships."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  # It registers the tokenizer's ops.

from bert_keras.checkpoints import native
from bert_keras.errors import InputError, listing, reading
from bert_keras.inference import batching, string_inputs
from bert_keras.inference.exported import EXTRAS, Exported
from bert_keras.system import tensorflow_process
from bert_keras.tasks.base import registry
from bert_keras.tasks.base.features import Arrays
from bert_keras.text.tokenizer import to_strings
from bert_keras_runtime import migrations as runtime_migrations
from bert_keras_runtime import own_model
from bert_keras_runtime.interface import FORMAT_VERSION

# A SavedModel is a graph, and a graph can touch files or call Python. Ours never do when they answer.
_FOREIGN_OPS = ("PyFunc", "File", "Dataset", "Reader", "Debug", "Print", "Summary", "ImmutableConst", "Rpc")


class ServedModel(Exported):
    def __init__(self, folder: Path, task: registry.TaskLike | None = None) -> None:
        extras, manifest = folder / EXTRAS, manifest_of(folder)
        super().__init__(folder, manifest, task)
        self.vocabulary = native.read_vocabulary(extras, FORMAT_VERSION)
        self._stored = dataclasses.replace(self.interface, **runtime_migrations.older_inputs(manifest))
        self._model, self._content_id = _loaded(folder)

    def fingerprint(self) -> str:
        return self._content_id

    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        tensorflow_process.claim()
        if self._stored.prefixes:
            inputs = [self._stored.with_prefixes_moved(example) for example in inputs]
            fields = self._stored.fields_of(inputs[0])
        signature = self._model.signatures[self._stored.signature_of(fields)]
        return batching.split_rows(signature(**string_inputs.input_tensors(self.task, fields, inputs)))


class OwnServedModel(own_model.OwnModel):
    """The SavedModel of a user's own Keras model."""

    def __init__(self, folder: Path) -> None:
        self._model, content_id = _loaded(folder)
        self._signature = self._model.signatures["serving_default"]
        specs = self._signature.structured_input_signature[1]
        inputs = {name: own_model.Input(spec.dtype.name, tuple(spec.shape[1:])) for name, spec in specs.items()}
        super().__init__(inputs, manifest_of(folder), content_id)
        tensors = [*specs.values(), *self._signature.structured_outputs.values()]
        # Otherwise an example's outputs would be padded to the size of its neighbours'.
        self._takes_batches = all(tensor.shape[1:].is_fully_defined() for tensor in tensors)

    def answer(self, fields: tuple[str, ...], inputs: Sequence[Mapping[str, Any]]) -> Sequence[Arrays]:
        def as_tensor(values: np.ndarray) -> tf.Tensor:
            return tf.reshape(to_strings(values.flat), values.shape) if values.dtype == object else tf.constant(values)

        tensorflow_process.claim()
        rows = []
        for batch in [inputs] if self._takes_batches else [[example] for example in inputs]:
            tensors = {name: as_tensor(np.stack([example[name] for example in batch])) for name in fields}
            rows += batching.split_rows(self._signature(**tensors))
        return rows


def manifest_of(folder: Path) -> dict[str, Any]:
    if not native.recognizes(folder / EXTRAS):
        raise InputError(f"{folder} was not exported by bert-keras: it has no {native.MANIFEST}. Pass one that was.")
    return native.read_manifest(folder / EXTRAS, FORMAT_VERSION)


def _loaded(folder: Path) -> tuple[Any, str]:
    """Returns the model and a digest of its content. The index of its variables has a checksum of each."""
    tensorflow_process.claim()
    with reading(folder):
        _check_ops(folder)
        content = b"".join((folder / name).read_bytes() for name in ("saved_model.pb", "variables/variables.index"))
        return tf.saved_model.load(str(folder)), hashlib.sha256(content).hexdigest()[:16]


def _check_ops(folder: Path) -> None:
    from tensorflow.core.protobuf import saved_model_pb2

    for meta_graph in saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs:
        graph = meta_graph.graph_def
        used = {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}
        if foreign := sorted(op for op in used - {"ShardedFilename"} if any(part in op for part in _FOREIGN_OPS)):
            raise InputError(
                f"{folder} holds ops that no export of ours has ({listing(foreign)}), and is not loaded. "
                "Export it again."
            )
