"""Position encodings. A family names one, and attention calls its methods."""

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


POSITIONS = {"learned": LearnedPositions}
