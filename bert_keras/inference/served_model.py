"""A SavedModel behind `predict` and `evaluate`, so that what is scored is what ships."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_text  # noqa: F401  # It registers the tokenizer's ops.

from bert_keras.checkpoints import native
from bert_keras.errors import InputError, listing, reading
from bert_keras.inference import batching, string_inputs
from bert_keras.inference.exported import EXTRAS, Exported
from bert_keras.system import tensorflow_process
from bert_keras.tasks.base import registry
from bert_keras.tasks.base.features import Arrays
from bert_keras_runtime import migrations as runtime_migrations
from bert_keras_runtime.interface import FORMAT_VERSION

# A SavedModel is a graph, and a graph can touch files or call Python. Ours never do when they answer.
_FOREIGN_OPS = ("PyFunc", "File", "Dataset", "Reader", "Debug", "Print", "Summary", "ImmutableConst", "Rpc")


class ServedModel(Exported):
    def __init__(self, folder: Path, task: registry.TaskLike | None = None) -> None:
        extras = folder / EXTRAS
        if not native.recognizes(extras):
            raise InputError(
                f"{folder} was not exported by bert-keras: it has no {native.MANIFEST}. Pass one that was."
            )
        manifest = native.read_manifest(extras, FORMAT_VERSION)
        super().__init__(folder, manifest, task)
        self.vocabulary = native.read_vocabulary(extras, FORMAT_VERSION)
        self._stored = dataclasses.replace(self.interface, **runtime_migrations.older_inputs(manifest))
        tensorflow_process.claim()
        with reading(folder):
            _check_ops(folder)
            self._model = tf.saved_model.load(str(folder))

    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        tensorflow_process.claim()
        if self._stored.prefixes:
            inputs = [self._stored.with_prefixes_moved(example) for example in inputs]
            fields = self._stored.fields_of(inputs[0])
        signature = self._model.signatures[self._stored.signature_of(fields)]
        return batching.split_rows(signature(**string_inputs.input_tensors(self.task, fields, inputs)))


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
