"""What the signatures of both kinds of export share."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from bert_keras.tasks.base.task import Tensors
from bert_keras.text.unicode import Text
from bert_keras_runtime.outputs import Span


def trace(function: Callable[[Tensors], Tensors], specs: dict[str, tf.TensorSpec]) -> Any:
    def serve(**inputs: tf.Tensor) -> Tensors:
        return function(inputs)

    return tf.function(serve, autograph=False).get_concrete_function(**specs)


def module_of(functions: dict[str, Any], resources: Sequence[Any] = ()) -> tf.Module:
    """Tracks the bare variables that the functions read. A Keras model would store each twice, and fail in C++."""
    module = tf.Module()
    module.weights = list({id(v): v for function in functions.values() for v in function.variables}.values())
    module.tokenizer_resources = list(resources)
    return module


def padding_of(values: tf.Tensor) -> Any:
    """Returns the value that pads a list: "" for names, 0 for scores and -1 for ids."""
    if values.dtype == tf.string:
        return ""
    return tf.constant(-1 if values.dtype.is_integer else 0, values.dtype)


def span_field(span: Span, texts: dict[str, Text]) -> str:
    """Returns the input field that a span points into.

    A signature without the span's usual field has one other in its place, as `words` stands for `text`.
    """
    return span.field if span.field in texts else next(iter(texts))
