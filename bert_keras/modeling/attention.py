"""Multi-head self-attention: each token takes a weighted mean of the values of its sequence."""

from collections.abc import Callable

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import parts
from bert_keras.modeling.layout import Padded, merge_heads, split_heads

_MASKED = -30_000.0  # Leaves padding no weight after the softmax, and is finite in float16.


class SelfAttention(parts.BuiltLayer):
    def __init__(self, config: BertConfig, initialize: Callable[..., tf.Tensor]) -> None:
        super().__init__(name="attention")
        hidden = config.hidden_size
        self.heads, self.head_size = config.num_attention_heads, hidden // config.num_attention_heads
        self.query_key_value = parts.dense(hidden, 3 * hidden, initialize, "query_key_value")
        self.dropout = keras.layers.Dropout(config.attention_probs_dropout_prob)
        self.merge = parts.dense(hidden, hidden, initialize, "merge")

    def attend(
        self, tokens: tf.Tensor, layout: Padded, positions: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """[tokens, hidden] -> the same, and the weights [batch, heads, length, length].

        With `positions` [batch, picks], only those tokens ask, and the result is [batch * picks, hidden].
        """
        projected = self.query_key_value(tokens)
        query, key, value = layout.to_heads(projected, 3, self.heads)  # [batch, heads, length, head_size]
        if positions is not None:
            picked = layout.pick(projected, positions)[:, : self.heads * self.head_size]
            query = split_heads(picked, layout.batch, self.heads)

        scores = tf.matmul(query * self.head_size**-0.5, key, transpose_b=True)
        penalty = tf.reshape(padding_penalty(layout, scores.dtype), [layout.batch, 1, 1, layout.length])
        weights = tf.nn.softmax(scores + penalty)
        mixed = tf.matmul(self.dropout(weights, training=training), value)

        to_rows = layout.from_heads if positions is None else merge_heads
        return self.merge(to_rows(mixed, self.heads, self.head_size)), weights


def padding_penalty(layout: Padded, dtype: tf.DType) -> tf.Tensor:
    """[batch, length], to add to scores before their softmax."""
    return tf.cast(tf.where(layout.is_real, 0.0, _MASKED), dtype)
