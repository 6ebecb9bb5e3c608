"""Keras's standard layers, set up as BERT has them and already built."""

import functools
from collections.abc import Callable

import keras
import tensorflow as tf

from bert_keras.config import BertConfig

Initializer = Callable[..., tf.Tensor]
ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": tf.nn.gelu,
    "gelu_tanh": functools.partial(tf.nn.gelu, approximate=True),
    "relu": tf.nn.relu,
    "tanh": tf.nn.tanh,
}


class Dense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        # Subtracting a negated row keeps Grappler from fusing the bias into the product. The fused oneDNN
        # kernel is the slower one: with it, the whole encoder takes a third longer.
        negated_bias = tf.expand_dims(-tf.convert_to_tensor(self.bias), 0)
        return tf.matmul(inputs, tf.convert_to_tensor(self.kernel)) - negated_bias


class LayerNorm(keras.layers.LayerNormalization):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # The same result as Keras's own, in fewer passes over the tensor.
        vectors = tf.cast(inputs, tf.float32)
        centered = vectors - tf.reduce_mean(vectors, -1, keepdims=True)
        scaled = centered * tf.math.rsqrt(tf.reduce_mean(tf.square(centered), -1, keepdims=True) + self.epsilon)
        return tf.cast(scaled * self.gamma.value + self.beta.value, self.compute_dtype)


def initializer(config: BertConfig) -> Initializer:
    # A Keras initializer repeats its numbers on every call, so each weight gets a new one.
    return lambda shape, dtype=None: keras.initializers.TruncatedNormal(stddev=config.initializer_range)(shape, dtype)


def dense(inputs: int, outputs: int, initialize: Initializer, name: str, **options: str) -> keras.Layer:
    layer = Dense(outputs, kernel_initializer=initialize, name=name, **options)
    layer.build((None, inputs))
    return layer


def norm(size: int, config: BertConfig, name: str) -> keras.Layer:
    layer = LayerNorm(epsilon=config.layer_norm_eps, name=name)
    layer.build((None, size))
    return layer


def table(rows: int, size: int, initialize: Initializer, name: str) -> keras.Layer:
    layer = keras.layers.Embedding(rows, size, embeddings_initializer=initialize, name=name)
    layer.build()
    return layer


class BuiltLayer(keras.Layer):
    """A layer that makes all its weights in `__init__`, since the config gives every size."""

    def build(self, *_: object) -> None:
        pass
