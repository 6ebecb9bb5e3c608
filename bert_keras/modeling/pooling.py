"""Layers that reduce the encoder's outputs: over a text's tokens, and over the encoder's layers."""

from typing import Any, Unpack

import keras
import tensorflow as tf

from bert_keras.config import AVERAGING_BLOCK, WEIGHT_OF_MEAN
from bert_keras.errors import check_choice
from bert_keras.modeling import basic_layers
from bert_keras.settings.options import KerasOptions

POOLINGS = ("cls", "mean", "max")


def pool(vectors: tf.Tensor, padding_mask: tf.Tensor, pooling: str) -> tf.Tensor:
    """[rows, length, hidden] -> [rows, hidden]"""
    is_real = tf.expand_dims(tf.cast(padding_mask, vectors.dtype), -1)
    if pooling == "mean":
        return tf.reduce_sum(vectors * is_real, axis=1) / tf.maximum(tf.reduce_sum(is_real, axis=1), 1)
    if pooling == AVERAGING_BLOCK:
        return as_by_averaging_block(pool(vectors, padding_mask, "cls"), pool(vectors, padding_mask, "mean"))
    if pooling == "max":
        return tf.reduce_max(vectors - (1 - is_real) * 1e4, axis=1)
    if pooling == "last":  # This is for families whose [CLS] ends the row.
        columns = tf.where(tf.cast(padding_mask, tf.bool), tf.range(tf.shape(vectors)[1]), 0)
        return pool(vectors, tf.equal(tf.range(tf.shape(vectors)[1]), tf.reduce_max(columns, 1, keepdims=True)), "mean")
    return tf.gather(vectors, 0, axis=1)


def as_by_averaging_block(first: tf.Tensor, mean: tf.Tensor) -> tf.Tensor:
    """Returns [rows, hidden], from the vector of [CLS] and the tokens' mean.

    `checkpoints/averaging_block.py` says why.
    """
    summed = tf.cast(first, tf.float32) + WEIGHT_OF_MEAN * tf.cast(mean, tf.float32)
    centered = summed - tf.reduce_mean(summed, -1, keepdims=True)
    return tf.cast(centered * tf.math.rsqrt(tf.reduce_mean(tf.square(centered), -1, keepdims=True) + 1e-12), mean.dtype)


@basic_layers.register
class Pooling(keras.Layer):
    """One vector for a text, from its tokens' vectors [batch, length, width]. Padding never counts.

    Padding is what Keras's mask says or, where there is no mask, the vectors that are all zero.

    Args:
        pooling: "mean", "max", or "cls" for the first token's vector.
        **options: Keras's `name`, `trainable` and `dtype`.

    Example:
        encoded = bk.BertEncoder.from_pretrained(TINY)(bk.Tokenizer.from_pretrained(TINY)(["A fine film.", "No."]))
        vectors = bk.layers.Pooling("max")(encoded["sequence_output"])
    """

    def __init__(self, pooling: str = "mean", **options: Unpack[KerasOptions]) -> None:
        check_choice("pooling", pooling, POOLINGS)
        super().__init__(**options)
        self.pooling = pooling

    def call(self, vectors: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        return pool(vectors, tf.reduce_max(tf.abs(vectors), -1) > 0 if mask is None else mask, self.pooling)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pooling": self.pooling}


@basic_layers.register
class LayerMix(keras.Layer):
    """A learned softmax mix of all the encoder's layers, times a learned scale, as in ELMo.

    It takes `hidden_states` [batch, layers + 1, length, hidden] and gives [batch, length, hidden], with Keras's mask.

    Args:
        **options: Keras's `name`, `trainable` and `dtype`.

    Example:
        encoder = bk.BertEncoder.from_pretrained(TINY, output_hidden_states=True, trainable=False)
        mixed = bk.layers.LayerMix()(encoder(bk.Tokenizer.from_pretrained(TINY)("A fine film."))["hidden_states"])
    """

    def __init__(self, **options: Unpack[KerasOptions]) -> None:
        super().__init__(**options)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.logits = self.add_weight(shape=(input_shape[1],), initializer="zeros", name="logits")
        self.scale = self.add_weight(shape=(1,), initializer="ones", name="scale")

    def call(self, hidden_states: tf.Tensor) -> tf.Tensor:
        shares = tf.nn.softmax(tf.convert_to_tensor(self.logits)) * tf.convert_to_tensor(self.scale)
        return tf.reduce_sum(hidden_states * tf.reshape(shares, [1, -1, 1, 1]), axis=1)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        """Returns the padding mask, which it finds from the encoder's vectors being zero at padding."""
        return keras.ops.max(keras.ops.abs(keras.ops.take(inputs, 0, axis=1)), axis=-1) > 0

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name}
