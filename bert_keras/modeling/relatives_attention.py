"""Attention in BERT's relatives: other encodings of position, a causal mask, local windows and very long rows."""

from typing import Any

import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers, long_rows
from bert_keras.modeling.attention import Context, SelfAttention, mask_to_bias, visible_keys
from bert_keras.modeling.layout import Unpadded
from bert_keras.modeling.positions import Places


def is_like_bert(config: BertConfig) -> bool:
    family = config.family
    return family.positions == "learned" and not family.causal and config.max_length <= long_rows.LONG


def needs_of(attention: SelfAttention, inputs: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of `Context` that follow from the encoder's inputs. For BERT's own inputs there are none.

    In an `attention_mask` [batch, length, length], row i marks what token i may see. An `attention_bias`
    [batch, heads or 1, length, length] is added to the scores.
    """
    needs = {"segment_ids": inputs["segment_ids"]} if attention.positions.reads_segments else {}
    biases = [inputs["attention_bias"]] if "attention_bias" in inputs else []
    if "attention_mask" in inputs:
        biases.append(tf.expand_dims(mask_to_bias(inputs["attention_mask"], attention.compute_dtype), 1))
    return needs | {"bias": sum(biases[1:], biases[0])} if biases else needs


@basic_layers.register
class RelativesAttention(SelfAttention):
    @property
    def reach(self) -> int | None:
        """Returns how far a token sees to each side, or None if the block is not local."""
        return self.config.local_attention // 2 if self.config.is_local(self.block) else None

    def project(self, tokens: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        query, key, value = super().project(tokens, context)
        places, rotate = context.places(), self.positions.rotate
        return rotate(query, places.queries, self.block), rotate(key, places.keys, self.block), value

    def mix(
        self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, context: Context, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Mixes the values. Where nothing needs the whole matrix of weights, a long row is computed without it."""
        layout = context.layout
        needs_matrix = context.picks is not None or context.bias is not None or context.wants_weights
        is_long = self.config.max_length > long_rows.LONG and isinstance(layout, Unpadded) and not training
        if needs_matrix or (self.reach is None and not is_long):
            return super().mix(query, key, value, context, training)

        def weigh(query: tf.Tensor, key: tf.Tensor, places: Places, is_real: tf.Tensor) -> tf.Tensor:
            scores = self.scores(query, key, places, visible_keys(is_real))
            return self.dropout(tf.nn.softmax(scores), training=training)

        no_weights = tf.zeros([0, self.heads, 0, 0], value.dtype)
        if self.reach is not None:
            return long_rows.in_windows(weigh, query, key, value, layout.is_real, self.reach), no_weights
        return long_rows.in_parts(weigh, query, key, value, layout.is_real, context.places()), no_weights

    def scores(self, query: tf.Tensor, key: tf.Tensor, places: Places, is_visible: tf.Tensor) -> tf.Tensor:
        if self.config.family.causal:
            is_visible &= places.distances() >= 0
        if self.reach is not None:
            is_visible &= tf.abs(places.distances()) <= self.reach
        places = places._replace(project=self.query_key_value)
        return self.positions.scores(query, key, places) + mask_to_bias(is_visible, query.dtype)
