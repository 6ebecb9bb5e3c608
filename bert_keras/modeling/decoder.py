"""The Transformer's decoder (Vaswani et al. 2017): each token sees those before it, and then all of the source."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers
from bert_keras.modeling.attention import Context, SelfAttention, mask_to_bias, visible_keys
from bert_keras.modeling.block import Block
from bert_keras.modeling.embeddings import Embeddings
from bert_keras.modeling.layout import Padded, merge_heads, split_heads
from bert_keras.modeling.positions import Places


class Source(NamedTuple):
    """The encoder's output, as one block's cross-attention reads it."""

    keys: tf.Tensor  # [batch, heads, length, head_size]
    values: tf.Tensor
    is_real: tf.Tensor  # [batch, length]


@basic_layers.register
class CausalAttention(SelfAttention):
    def scores(self, query: tf.Tensor, key: tf.Tensor, places: Places, is_visible: tf.Tensor) -> tf.Tensor:
        return super().scores(query, key, places, is_visible & (places.distances() >= 0))


@basic_layers.register
class CrossAttention(basic_layers.BuiltLayer):
    """The queries come from the target, and the keys and values from the source."""

    def __init__(self, config: BertConfig, initializer: basic_layers.Initializer | None = None, **options: Any) -> None:
        with self.building(options, config=config):
            hidden, initialize = config.hidden_size, initializer or basic_layers.initializer(config)
            self.heads, self.head_size = config.num_attention_heads, config.head_size
            width = self.heads * self.head_size
            self.query, self.key, self.value = (
                basic_layers.dense(hidden, width, initialize, name) for name in ("query", "key", "value")
            )
            self.dropout = keras.layers.Dropout(config.attention_probs_dropout_prob)
            self.merge = basic_layers.dense(width, hidden, initialize, "merge")

    def read(self, encoded: tf.Tensor, padding_mask: tf.Tensor) -> Source:
        """Returns the keys and values of `encoded` [batch, length, hidden]. All generated tokens reuse them."""
        rows, batch = tf.reshape(encoded, [-1, encoded.shape[-1]]), tf.shape(encoded)[0]
        keys, values = (split_heads(dense(rows), batch, self.heads) for dense in (self.key, self.value))
        return Source(keys, values, tf.cast(padding_mask, tf.bool))

    def attend(self, tokens: tf.Tensor, source: Source, training: bool) -> tf.Tensor:
        """[batch * n, hidden] -> the same"""
        query = split_heads(self.query(tokens) * self.head_size**-0.5, tf.shape(source.keys)[0], self.heads)
        scores = tf.matmul(query, source.keys, transpose_b=True)
        scores += mask_to_bias(visible_keys(source.is_real), query.dtype)
        weights = self.dropout(tf.nn.softmax(scores), training=training)
        return self.merge(merge_heads(tf.matmul(weights, source.values), self.heads, self.head_size))


@basic_layers.register
class DecoderBlock(Block):
    """BERT's block, with cross-attention between its two steps. It is run by `decode`, in place of `call`."""

    def add_parts(self, initialize: basic_layers.Initializer) -> None:
        self.cross_attention = CrossAttention(self.config, initialize, name="cross_attention")
        self.cross_attention_norm = basic_layers.norm(self.config.hidden_size, self.config, "cross_attention_norm")

    @staticmethod
    def attention_class(config: BertConfig) -> type[SelfAttention]:
        return CausalAttention

    def decode(self, tokens: tf.Tensor, context: Context, source: Source, training: bool) -> tf.Tensor:
        attended, _ = self.attention.attend(tokens, context, training)
        return self.after_self_attention(context.picked(tokens), attended, source, training)

    def after_self_attention(self, tokens: tf.Tensor, attended: tf.Tensor, source: Source, training: bool) -> tf.Tensor:
        dropout = functools.partial(self.dropout, training=training)
        tokens = self.attention_norm(tokens + dropout(attended))
        tokens = self.cross_attention_norm(tokens + dropout(self.cross_attention.attend(tokens, source, training)))
        return self.output_norm(tokens + dropout(self.feed_forward(tokens, training)))


@basic_layers.register
class Decoder(basic_layers.BuiltLayer):
    """The decoder's embeddings and blocks. `look_up` gives the vectors of token ids, from the encoder's table."""

    def __init__(
        self,
        config: BertConfig,
        look_up: Callable[[tf.Tensor], tf.Tensor],
        initializer: basic_layers.Initializer | None = None,
        **options: Any,
    ) -> None:
        with self.building(options, config=config):
            self.look_up = look_up
            one_segment = dataclasses.replace(config, type_vocab_size=0)
            unpadded = False  # Targets are short and of similar lengths, so their padding is not skipped.
            self.embeddings = Embeddings(one_segment, unpadded, initializer, has_tokens=False, name="embeddings")
            self.blocks = [
                DecoderBlock(config, index, unpadded, initializer, name=f"block_{index}")
                for index in range(config.num_decoder_layers)
            ]

    def call(
        self,
        target_ids: tf.Tensor,
        target_mask: tf.Tensor,
        encoded: tf.Tensor,
        source_mask: tf.Tensor,
        picks: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """Returns vectors [batch, length or picks, hidden].

        Each column has seen the target's tokens before it, but not its own.
        """
        rows = Padded(target_mask)
        start = tf.fill([rows.batch, 1], self.config.decoder_start_token_id)
        shifted_right = tf.slice(tf.concat([start, target_ids], 1), [0, 0], [-1, rows.length])
        tokens = self.embed(rows.to_tokens(shifted_right), rows.columns(), training)
        for block in self.blocks:
            context = Context(rows, picks if block is self.blocks[-1] else None)
            tokens = block.decode(tokens, context, block.cross_attention.read(encoded, source_mask), training)
        if picks is None:
            return rows.to_batch(tokens)
        return tf.reshape(tokens, [rows.batch, tf.shape(picks)[1], self.config.hidden_size])

    def embed(self, ids: tf.Tensor, columns: tf.Tensor, training: bool) -> tf.Tensor:
        return self.embeddings.placed(self.look_up(ids), None, columns, training)

    def compute_output_spec(self, target_ids: keras.KerasTensor, *_: object, **__: object) -> keras.KerasTensor:
        return keras.KerasTensor((target_ids.shape[0], None, self.config.hidden_size), self.compute_dtype)
