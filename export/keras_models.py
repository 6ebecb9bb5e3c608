"""A user's own functional model as something to export: its inputs and outputs by name, with raw text in."""

import contextvars
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_keras.data import examples
from bert_keras.data.columns import Column
from bert_keras.data.values import as_list, as_number, as_text
from bert_keras.errors import InputError, check_choice, check_instance, quote
from bert_keras.export import own_copy, probes
from bert_keras.inference.limits import bytes_to_read
from bert_keras.modeling import layer_state
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.tasks.base.task import Tensors
from bert_keras.text import tokenizer as tokenizers
from bert_keras.text import unicode
from bert_keras.text.tokenizer import Tokenizer, to_strings

# This decodes one of a tokenizer's inputs, given the most bytes to read.
Decode = Callable[[tf.Tensor, int], unicode.Text]
_OPEN_SIZE = 8  # An axis without a fixed size gets this size in the inputs with which an export is tried.


class KerasExport:
    def __init__(self, model: keras.Model, fit_parts: Callable[[keras.Layer], None] | None = None) -> None:
        """Copies the model for export. `fit_parts` is as for `own_copy.of_keras_model`."""
        if not getattr(model, "inputs", None):
            raise InputError(
                f"{model.name} is not a functional model, so its inputs are unknown. Export its pipeline if it has "
                "one, or wrap it: keras.Model(inputs, model(inputs))."
            )
        self.model = own_copy.of_keras_model(model, fit_parts)
        self.layers = list(layer_state.descendants(self.model).values())
        self.inputs = _by_name(self.model.input)
        self.output_names = list(_by_name(model.output, getattr(model, "output_names", [model.layers[-1].name])))
        self.tokenizers = list({id(one): one for one in self.layers if isinstance(one, Tokenizer)}.values())
        if self.tokenizers and "truncated" in self.output_names:
            raise InputError('An export has its own output "truncated", and the model has one too. Rename that.')

    def answer(
        self,
        inputs: Tensors,
        decode: Decode = lambda strings, limit: unicode.decode_strings(to_strings(strings), limit),
        replace: Callable[[Tokenizer], Tokenizer] = lambda tokenizer: tokenizer,
        length: int | None = None,
    ) -> Tensors:
        """Returns the model's outputs by name, and whether any of an example's texts was `truncated`."""
        cuts = []

        def make_rows(tokenizer: Tokenizer, sides: list[tf.Tensor], max_length: int, pad: bool) -> Tensors:
            texts = [decode(side, bytes_to_read(length or max_length)) for side in sides]
            rows = replace(tokenizer).rows(texts, length or max_length, pad or length is not None)
            cuts.append(rows.pop("truncated"))
            # TFLite converts a recurrent layer only where the batch's size is known.
            batch = sides[0].shape[0]
            return {name: tf.reshape(ids, [batch, length or -1]) if batch else ids for name, ids in rows.items()}

        def call() -> Any:
            tokenizers.row_maker.set(make_rows)
            return self.model(
                keras.tree.pack_sequence_as(self.model.input, [inputs[name] for name in self.inputs]), training=False
            )

        outputs = dict(zip(self.output_names, keras.tree.flatten(contextvars.copy_context().run(call)), strict=True))
        return outputs | ({"truncated": tf.reduce_max(tf.cast(tf.stack(cuts), tf.int32), 0) > 0} if cuts else {})

    def described_labels(self, labels: Mapping[str, Sequence[str]]) -> dict[str, Any]:
        """Returns the manifest's entries for the labels of outputs that are ids, and of those that are scores."""
        check_instance("labels", labels, Mapping, 'Give them by output, as in {"topic": ["billing", "delivery"]}.')
        tensors = dict(zip(self.output_names, keras.tree.flatten(self.model.output), strict=True))
        described: dict[str, Any] = {"labels_of_ids": {}, "labels_of_scores": {}}
        for output, names in labels.items():
            check_choice("output", output, self.output_names)
            are_ids, shape = "int" in tensors[output].dtype, tuple(tensors[output].shape[1:])
            if isinstance(names, str) or len(set(names)) < len(names) or not (are_ids or shape == (len(names),)):
                raise InputError(
                    f"The output {quote(output)} has the shape {list(shape)}, and its labels are {quote(names)}. "
                    "Give a list with a different name for each of its scores."
                )
            described["labels_of_ids" if are_ids else "labels_of_scores"][output] = list(map(str, names))
        return described

    def specs(self, batch: int | None = None, open_size: int | None = None) -> dict[str, tf.TensorSpec]:
        return {
            name: tf.TensorSpec([batch, *(size or open_size for size in tensor.shape[1:])], tensor.dtype, name)
            for name, tensor in self.inputs.items()
        }

    def resources(self) -> list[Any]:
        """Returns the lookup tables that a SavedModel has to track."""
        attributes = [value for layer in self.layers for value in vars(layer).values()]
        tables = [value for value in attributes if isinstance(value, tf.saved_model.experimental.TrackableResource)]
        return [*tables, *(resource for tokenizer in self.tokenizers for resource in tokenizer.splitter.resources)]

    def probe_batch(self, open_size: int | None = None) -> Tensors:
        """Returns a batch to try an export with."""
        texts = probes.varied_texts()
        count, random, batch = len(texts), np.random.default_rng(0), {}
        for number, (name, spec) in enumerate(self.specs(count, open_size or _OPEN_SIZE).items()):
            if spec.dtype == tf.string:
                values = np.resize(np.roll(np.array(texts, object), number), spec.shape)
            else:  # Nearly every table has a row 1.
                values = random.normal(size=spec.shape) if spec.dtype.is_floating else np.ones(spec.shape)
            batch[name] = tf.constant(values, spec.dtype) if spec.dtype == tf.string else tf.cast(values, spec.dtype)
        return batch

    def read(self, data: Data, options: ReadOptions, limit: int) -> list[Tensors]:
        """Returns the first examples of `data`, each as a batch of one. Its columns are named as the model's inputs."""
        columns = [
            Column(name, (name.lower(),), "text" if t.dtype == "string" else "any") for name, t in self.inputs.items()
        ]
        rows = itertools.islice(examples.read(data, columns, False, options), limit)
        return [{name: self._batch_of_one(name, row) for name in self.inputs} for row in rows]

    def _batch_of_one(self, name: str, row: examples.Example) -> tf.Tensor:
        shape, dtype = [1, *(size or -1 for size in self.inputs[name].shape[1:])], self.inputs[name].dtype
        if dtype == "string":
            return tf.reshape(to_strings(row[name]), shape)
        try:
            numbers = as_list(row[name]) or [as_number(as_text(row[name])) + 0]  # type: ignore[operator]
            return tf.constant(np.asarray(numbers, dtype).reshape(shape))
        except (TypeError, ValueError):
            raise InputError(
                f"{row.where}: {name} is {quote(row[name])}, and must be numbers of the shape {shape[1:]}."
            ) from None

    def layers_in(self, locations: Iterable[str]) -> str:
        """Names the innermost of the user's layers in each of these names of graph nodes."""
        by_name = {
            layer.name: layer for layer in self.layers if not type(layer).__module__.startswith("bert_keras.modeling")
        }
        found = []
        for location in locations:
            scopes = [name for scope in location.split("/") for name in (scope, re.sub(r"_\d+$", "", scope))]
            # Calling a layer opens its scope twice, and TensorFlow numbers the second.
            found += [by_name[name] for name in scopes if name in by_name][-1:]
        return (
            ", ".join(dict.fromkeys(f"{quote(layer.name)} ({type(layer).__name__})" for layer in found))
            or "one of them"
        )


def nodes_of_type(function: Any, types: Iterable[str]) -> list[str]:
    """Returns the names of a traced function's nodes of these op types. A node in a loop goes by the loop's name."""
    graph = function.graph.as_graph_def()
    inner = {f.signature.name: f.node_def for f in graph.library.function}

    def has_type(node: Any) -> bool:
        called = [value.func.name for value in node.attr.values() if value.func.name in inner]
        return node.op in types or any(has_type(one) for name in called for one in inner[name])

    return [node.name for node in graph.node if has_type(node)]


def _by_name(structure: Any, layer_names: list[str] | None = None) -> dict[str, keras.KerasTensor]:
    """Returns the tensors by name, in Keras's order. A name is the key in a dict, or else the layer's or tensor's."""
    named = {}
    for index, (path, tensor) in enumerate(keras.tree.flatten_with_path(structure)):
        keys = [step for step in path if isinstance(step, str)]
        name = "_".join(keys) or (layer_names[index] if layer_names else tensor.name)
        named[f"{name}_{index}" if name in named else name] = tensor
    return named
