"""The model that an export works on: in float32, with LoRA merged in. The user's own is never changed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from bert_keras.errors import InputError, check_range
from bert_keras.export.saved_model.reduced_precision import ReducedPipeline
from bert_keras.inference.exported import Exported
from bert_keras.inference.pipeline import Pipeline
from bert_keras.inference.predictor import Predictor
from bert_keras.modeling import layer_state, weights
from bert_keras.modeling.basic_layers import dtype_policy
from bert_keras.modeling.embeddings import Embeddings
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.search.index import Index
from bert_keras.system.reporting import log
from bert_keras.tasks.base.network import network_for
from bert_keras.text.tokenizer import Tokenizer


def exportable(model: Predictor) -> Pipeline:
    """Returns the pipeline, or a plain float32 copy if it has LoRA, quantized layers or mixed precision."""
    if isinstance(model, ReducedPipeline):
        raise InputError("This model was loaded with quantize. Load it without, and pass quantize to the export.")
    if isinstance(model, Index):
        return model.as_pipeline()
    if isinstance(model, Exported):
        raise InputError("An export only predicts and evaluates. To export again, load its model folder.")
    if not isinstance(model, Pipeline):
        raise InputError(f"A {type(model).__name__} cannot be exported in this format. Pass a pipeline.")
    layers = layer_state.distinct_layers(model.network)
    is_plain = all(one.dtype_policy.name == "float32" and not getattr(one, "lora_enabled", False) for one in layers)
    return model if is_plain else model.rebuilt()


def sharing_weights(pipeline: Pipeline, unpadded: bool | None = None, **settings: Any) -> Pipeline:
    """Returns a copy of an `exportable` pipeline whose weights cost no memory.

    A variable shares its tensor with the original until it is written to.
    """
    task, encoder = dataclasses.replace(pipeline.task, **settings), pipeline.network.encoder
    check_range("max_length for this model", task.max_length, 8, encoder.config.max_length)
    unpadded = encoder.unpadded if unpadded is None else unpadded
    with dtype_policy("float32"):
        network = network_for(BertEncoder(encoder.config, unpadded=unpadded, initializer=weights.unfilled), task)
    originals = layer_state.descendants(pipeline.network)
    for path, layer in layer_state.descendants(network).items():
        for own, original in zip(layer_state.own_weights(layer), layer_state.own_weights(originals[path]), strict=True):
            own.assign(tf.convert_to_tensor(original))
    return Pipeline(pipeline.tokenizer, network)


class PlainArgmax(keras.Operation):
    """An argmax for TFLite. Keras's own ranks -0.0 below 0.0 by reading its bits, for which TFLite has no op."""

    def __init__(self, axis: int, keepdims: bool) -> None:
        super().__init__()
        self.axis, self.keepdims = axis, keepdims

    def call(self, values: tf.Tensor) -> tf.Tensor:
        best = tf.argmax(values, self.axis, tf.int32)
        return tf.expand_dims(best, self.axis) if self.keepdims else best

    def compute_output_spec(self, values: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(keras.ops.argmax(values, self.axis, self.keepdims).shape, "int32")


def of_keras_model(model: keras.Model, fit_parts: Callable[[keras.Layer], None] | None = None) -> keras.Model:
    """Returns a model of the same graph, which shares the layers that can stay as they are and copies the others.

    `fit_parts` gives the copy of each layer that holds an encoder its reduced parts.
    """
    return _Copier(fit_parts).functional(model)


class _Copier:
    def __init__(self, fit_parts: Callable[[keras.Layer], None] | None) -> None:
        self._fit_parts = fit_parts
        # These are remembered, so that a layer that is used twice is copied once.
        self._replacements: dict[int, Any] = {}

    def functional(self, model: keras.Model) -> keras.Model:
        if isinstance(model, keras.Sequential):
            model = keras.Model(model.inputs[0], model.outputs[0], name=model.name)
        return keras.models.clone_model(model, model.input, clone_function=self._replacement)

    def _replacement(self, operation: Any) -> Any:
        if id(operation) not in self._replacements:
            self._replacements[id(operation)] = self._replace(operation)
        return self._replacements[id(operation)]

    def _replace(self, operation: Any) -> Any:
        if type(operation).__name__ == "Argmax" and operation.get_config()["axis"] is not None:
            return PlainArgmax(operation.get_config()["axis"], operation.get_config()["keepdims"])
        if not isinstance(operation, keras.Layer) or isinstance(operation, Tokenizer):
            return operation
        is_plain_functional = type(operation).__name__ in ("Functional", "Sequential") and hasattr(operation, "input")
        if is_plain_functional:
            return self.functional(operation)
        layers = layer_state.distinct_layers(operation)
        is_reduced = self._fit_parts is not None and any(isinstance(layer, Embeddings) for layer in layers)
        if not is_reduced and not any(_is_mixed(layer) or _has_lora(layer) for layer in layers):
            return operation
        copy = _copy_of(operation)
        if copy is None:
            return operation
        _make_plain(copy)
        if self._fit_parts:
            self._fit_parts(copy)
        return copy


def _copy_of(layer: keras.Layer) -> keras.Layer | None:
    try:
        copy = type(layer).from_config(layer.get_config())
        if not copy.built:
            copy.build_from_config(layer.get_build_config())
        copy.set_weights(layer.get_weights())
    except (NotImplementedError, TypeError, ValueError):
        log.warning("The layer %s cannot be rebuilt from its get_config, so it keeps its own precision.", layer.name)
        return None
    return copy


def _make_plain(copy: keras.Layer) -> None:
    for layer in layer_state.distinct_layers(copy):
        if _has_lora(layer):
            base = next(weight for weight in layer.weights if weight.name in ("kernel", "embeddings"))
            base.assign(weights.effective(layer, base))
            layer.lora_enabled = False
        if _is_mixed(layer):
            layer.dtype_policy = "float32"


def _is_mixed(layer: keras.Layer) -> bool:
    return layer.dtype_policy.name.startswith("mixed")


def _has_lora(layer: keras.Layer) -> bool:
    return getattr(layer, "lora_enabled", False) and not layer.quantization_mode
