"""Position encodings. A family names one, and attention calls its methods."""

import numpy as np
import tensorflow as tf

from bert_keras.config import BertConfig


class LearnedPositions:
    """BERT's encoding: the embeddings add a learned vector for each position, and attention knows nothing of them.

    Other encodings subclass this one. In the methods, `columns` is [batch or 1, tokens]: where each token stands.
    """

    has_table = True

    def __init__(self, config: BertConfig) -> None:
        self.config = config

    def rotate(self, vectors: tf.Tensor, columns: tf.Tensor, block: int) -> tf.Tensor:
        """Changes queries or keys, [batch, heads, tokens, head_size], before they are multiplied."""
        return vectors

    def add_bias(self, scores: tf.Tensor, query_columns: tf.Tensor, key_columns: tf.Tensor, block: int) -> tf.Tensor:
        """Changes attention scores, [batch, heads, queries, keys], before their softmax."""
        return scores


def rotary(vectors: tf.Tensor, columns: tf.Tensor, base: float = 10_000.0) -> tf.Tensor:
    """RoPE (Su et al. 2021): turns pairs of features by angles that grow with the position.

    The product of two such vectors then depends on their distance alone. `columns` broadcasts to `vectors[..., 0]`.
    """
    half = vectors.shape[-1] // 2
    frequencies = (1 / np.float32(base) ** (np.arange(half, dtype=np.float32) / half)).astype(np.float32)
    angles = tf.expand_dims(tf.cast(columns, tf.float32), -1) * frequencies
    cosines, sines = tf.cast(tf.cos(angles), vectors.dtype), tf.cast(tf.sin(angles), vectors.dtype)
    first, second = tf.split(vectors, 2, axis=-1)
    return tf.concat([first * cosines - second * sines, second * cosines + first * sines], -1)


POSITIONS = {"learned": LearnedPositions}
