"""Keras's standard layers, set up as BERT has them and already built."""

import functools
from collections.abc import Callable

import keras
import tensorflow as tf

from bert_keras.config import BertConfig

ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": tf.nn.gelu,
    "gelu_tanh": functools.partial(tf.nn.gelu, approximate=True),
    "relu": tf.nn.relu,
    "tanh": tf.nn.tanh,
}


def initializer(config: BertConfig) -> Callable[..., tf.Tensor]:
    # A Keras initializer repeats its numbers on every call, so each weight gets a new one.
    return lambda shape, dtype=None: keras.initializers.TruncatedNormal(stddev=config.initializer_range)(shape, dtype)


def dense(inputs: int, outputs: int, initialize: Callable[..., tf.Tensor], name: str, **options: str) -> keras.Layer:
    layer = keras.layers.Dense(outputs, kernel_initializer=initialize, name=name, **options)
    layer.build((None, inputs))
    return layer


def norm(size: int, config: BertConfig, name: str) -> keras.Layer:
    layer = keras.layers.LayerNormalization(epsilon=config.layer_norm_eps, name=name)
    layer.build((None, size))
    return layer


def table(rows: int, size: int, initialize: Callable[..., tf.Tensor], name: str) -> keras.Layer:
    layer = keras.layers.Embedding(rows, size, embeddings_initializer=initialize, name=name)
    layer.build()
    return layer


class BuiltLayer(keras.Layer):
    """A layer that makes all its weights in `__init__`, since the config gives every size."""

    def build(self, *_: object) -> None:
        pass
