"""Multi-head self-attention: each token takes a weighted mean of the values of its sequence.

This is BERT's. What its relatives do otherwise is in `relatives_attention.py`.
"""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers
from bert_keras.modeling.layout import Padded, merge_heads, split_heads
from bert_keras.modeling.positions import POSITIONS, LearnedPositions, Places

_MASKED = -30_000.0  # Leaves a token no weight after the softmax, and is still finite in float16.


class Context(NamedTuple):
    """What a block needs to know beside its tokens. Only the layout is always there."""

    layout: Padded
    picks: tf.Tensor | None = None  # [batch, picks]: the only columns whose tokens are queries, and are returned.
    bias: tf.Tensor | None = None  # [batch, heads or 1, length, length], which is added to the scores.
    segment_ids: tf.Tensor | None = None  # [batch, length]
    wants_weights: bool = False

    def picked(self, tokens: tf.Tensor) -> tf.Tensor:
        return tokens if self.picks is None else self.layout.pick(tokens, self.picks)

    def picked_bias(self) -> tf.Tensor:
        return self.bias if self.picks is None else tf.gather(self.bias, self.picks, axis=2, batch_dims=1)

    def places(self) -> Places:
        columns = tf.expand_dims(tf.range(self.layout.length), 0)
        return Places(columns if self.picks is None else self.picks, columns, self.segment_ids)


@basic_layers.register
class SelfAttention(basic_layers.BuiltLayer):
    def __init__(
        self,
        config: BertConfig,
        block: int,
        initializer: basic_layers.Initializer | None = None,
        positions: LearnedPositions | None = None,
        **options: Any,
    ) -> None:
        with self.building(options, config=config, block=block):
            hidden, initialize = config.hidden_size, initializer or basic_layers.initializer(config)
            self.heads, self.head_size = config.num_attention_heads, config.head_size
            width = self.heads * self.head_size  # As wide as `hidden`, unless heads were pruned.
            self.positions = positions or POSITIONS[config.family.positions](config)
            has_bias = basic_layers.has_bias(config, "attention")
            self.query_key_value = basic_layers.dense(
                hidden, 3 * width, initialize, "query_key_value", use_bias=has_bias
            )
            self.dropout = keras.layers.Dropout(config.attention_probs_dropout_prob)
            self.merge = basic_layers.dense(width, hidden, initialize, "merge", use_bias=has_bias)

    def attend(self, tokens: tf.Tensor, context: Context, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the attended vectors [tokens or picks, hidden], and the weights [batch, heads, queries, keys]."""
        query, key, value = self.project(tokens, context)  # Each [batch, heads, length, head_size]
        mixed, weights = self.mix(query, key, value, context, training)
        to_rows = context.layout.from_heads if context.picks is None else merge_heads
        return self.merge(to_rows(mixed, self.heads, self.head_size)), weights

    def project(self, tokens: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        projected, layout = self.query_key_value(tokens), context.layout
        query, key, value = layout.to_heads(projected, 3, self.heads)
        if context.picks is not None:
            picked_queries = context.picked(projected)[:, : self.heads * self.head_size]
            query = split_heads(picked_queries, layout.batch, self.heads)
        return query * self.head_size**-0.5, key, value

    def mix(
        self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, context: Context, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        scores = self.scores(query, key, context.places(), visible_keys(context.layout.is_real))
        if context.bias is not None:
            scores += context.picked_bias()
        weights = self.dropout(tf.nn.softmax(scores), training=training)
        return tf.matmul(weights, value), weights

    def scores(self, query: tf.Tensor, key: tf.Tensor, places: Places, is_visible: tf.Tensor) -> tf.Tensor:
        """Returns the scores [batch, heads, queries, keys], which are very negative where `is_visible` is false."""
        return tf.matmul(query, key, transpose_b=True) + mask_to_bias(is_visible, query.dtype)


def visible_keys(is_real: tf.Tensor) -> tf.Tensor:
    """[batch, keys] -> [batch, 1, 1, keys]"""
    return tf.reshape(is_real, [tf.shape(is_real)[0], 1, 1, -1])


def mask_to_bias(mask: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns 0 where `mask` is true, and a very negative number elsewhere, which hides a score from a softmax."""
    return tf.cast(tf.where(tf.cast(mask, tf.bool), 0.0, _MASKED), dtype)
