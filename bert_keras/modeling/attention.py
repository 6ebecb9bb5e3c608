"""Multi-head self-attention: each token takes a weighted mean of the values of its sequence."""

from typing import Any

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import parts
from bert_keras.modeling.layout import Padded, merge_heads, split_heads
from bert_keras.modeling.positions import POSITIONS

_MASKED = -30_000.0  # Leaves a token no weight after the softmax, and is still finite in float16.


@parts.register
class SelfAttention(parts.BuiltLayer):
    def __init__(
        self, config: BertConfig, block: int, initializer: parts.Initializer | None = None, **options: Any
    ) -> None:
        with self.building(options, config=config, block=block):
            hidden, initialize = config.hidden_size, initializer or parts.initializer(config)
            self.heads, self.head_size = config.num_attention_heads, hidden // config.num_attention_heads
            self.positions = POSITIONS[config.family.positions](config)
            self.query_key_value = parts.dense(hidden, 3 * hidden, initialize, "query_key_value")
            self.dropout = keras.layers.Dropout(config.attention_probs_dropout_prob)
            self.merge = parts.dense(hidden, hidden, initialize, "merge")

    def attend(
        self, tokens: tf.Tensor, layout: Padded, picks: tf.Tensor | None, bias: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """[tokens, hidden] -> the same, and the attention weights [batch, heads, length, length].

        With `picks` [batch, picks], only the tokens in those columns are queries, and the result has only their rows.
        `bias` [batch, heads or 1, length, length] is added to the scores.
        """
        projected = self.query_key_value(tokens)
        query, key, value = layout.to_heads(projected, 3, self.heads)  # [batch, heads, length, head_size]
        query_columns = key_columns = tf.expand_dims(tf.range(layout.length), 0)
        if picks is not None:
            picked = layout.pick(projected, picks)[:, : self.heads * self.head_size]
            query, query_columns = split_heads(picked, layout.batch, self.heads), picks
            bias = None if bias is None else tf.gather(bias, picks, axis=2, batch_dims=1)
        query = self.positions.rotate(query, query_columns, self.block)
        key = self.positions.rotate(key, key_columns, self.block)

        scores = tf.matmul(query * self.head_size**-0.5, key, transpose_b=True)
        scores = self.positions.add_bias(
            scores if bias is None else scores + bias, query_columns, key_columns, self.block
        )
        padding = tf.reshape(mask_to_bias(layout.is_real, scores.dtype), [layout.batch, 1, 1, layout.length])
        weights = tf.nn.softmax(scores + padding)
        mixed = tf.matmul(self.dropout(weights, training=training), value)

        to_rows = layout.from_heads if picks is None else merge_heads
        return self.merge(to_rows(mixed, self.heads, self.head_size)), weights


def mask_to_bias(mask: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """What to add to scores so that their softmax is zero wherever `mask` is."""
    return tf.cast(tf.where(tf.cast(mask, tf.bool), 0.0, _MASKED), dtype)
