"""Runs an encoder or a decoder one token at a time after a source, with the keys and values of earlier tokens kept."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from bert_keras.modeling import basic_layers
from bert_keras.modeling.attention import SelfAttention
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.modeling.layout import merge_heads, split_heads
from bert_keras.modeling.positions import Places

KeysAndValues = tuple[tf.Tensor, tf.Tensor]  # Each [batch, heads, tokens, head_size]


class Cache(NamedTuple):
    """The keys and values of the generated tokens.

    Those of all beams lie side by side and never move. A beam sees only its own.
    """

    blocks: list[KeysAndValues]
    columns: tf.Tensor  # [batch, tokens]
    is_own: tf.Tensor  # [batch, beams, tokens]


class Continuation:
    """Reads the source once. `first_logits` [batch, vocabulary] and `step` then give each next token's logits."""

    def __init__(self, encoder: BertEncoder, head: keras.Layer, inputs: dict[str, tf.Tensor]) -> None:
        self._encoder, self._head = encoder, head
        self._is_source = tf.cast(inputs["padding_mask"], tf.bool)
        self._batch, width = tf.unstack(tf.shape(self._is_source))
        self._columns = tf.broadcast_to(tf.range(width), [self._batch, width])
        self._lengths = tf.reduce_max(tf.where(self._is_source, self._columns + 1, 1), 1, keepdims=True)

        self._source: list[KeysAndValues] = []
        tokens = self._embed(inputs["token_ids"], 0, self._columns)
        is_visible = tf.reshape(self._is_source, [self._batch, 1, 1, width])
        for index, block in enumerate(self._blocks()):
            query, *own = self._project(block.attention, block.attention_input(tokens), self._columns)
            self._source.append((own[0], own[1]))
            places = Places(self._columns, self._columns)
            if index == len(self._blocks()) - 1:  # Only the last token's output is read.
                query, places = (
                    tf.gather(query, self._lengths - 1, axis=2, batch_dims=1),
                    Places(self._lengths - 1, self._columns),
                )
                tokens = tf.gather(tokens, tf.range(self._batch) * width + self._lengths[:, 0] - 1)
            weights = tf.nn.softmax(block.attention.scores(query, own[0], places, is_visible))
            tokens = self._finish(block, tokens, tf.matmul(weights, own[1]))
        self.first_logits = self._logits(tokens)[:, 0]

    def empty_cache(self, beams: int) -> tuple[Cache, Cache]:
        """Returns an empty cache, and the shape invariants that it keeps as it grows."""
        attention = self._encoder.blocks[0].attention
        nothing = tf.zeros([self._batch, attention.heads, 0, attention.head_size], self._source[0][0].dtype)
        shape: Any = tf.TensorShape([None, attention.heads, None, attention.head_size])
        cache = Cache(
            [(nothing, nothing) for _ in self._source], self._columns[:, :0], tf.fill([self._batch, beams, 0], False)
        )
        return cache, Cache(
            [(shape, shape) for _ in self._source], tf.TensorShape([None, None]), tf.TensorShape([None, beams, None])
        )

    def step(self, ids: tf.Tensor, parents: tf.Tensor, number: tf.Tensor, cache: Cache) -> tuple[tf.Tensor, Cache]:
        """Continues each beam's parent with `ids` [batch, beams].

        Returns the next logits [batch, beams, vocabulary] and the grown cache.
        """
        beams, width = ids.shape[1], tf.shape(self._is_source)[1]
        columns = tf.tile(self._lengths + number, [1, beams])
        all_columns = tf.concat([cache.columns, columns], 1)
        itself = tf.broadcast_to(tf.eye(beams, dtype=tf.bool), [self._batch, beams, beams])
        is_own = tf.concat([tf.gather(cache.is_own, parents, batch_dims=1), itself], 2)
        is_source = tf.reshape(self._is_source, [self._batch, 1, 1, width])

        tokens, blocks = self._embed(ids, 1, columns), []
        for block, source, earlier in zip(self._blocks(), self._source, cache.blocks, strict=True):
            query, *own = self._project(block.attention, block.attention_input(tokens), columns)
            keys, values = (tf.concat(both, 2) for both in zip(earlier, own, strict=True))
            blocks.append((keys, values))
            # The source is scored apart, so that its keys are never copied.
            of_source = block.attention.scores(query, source[0], Places(columns, self._columns), is_source)
            of_target = block.attention.scores(query, keys, Places(columns, all_columns), tf.expand_dims(is_own, 1))
            weights = tf.nn.softmax(tf.concat([of_source, of_target], -1))
            mixed = tf.matmul(weights[..., :width], source[1]) + tf.matmul(weights[..., width:], values)
            tokens = self._finish(block, tokens, mixed)
        return tf.ensure_shape(self._logits(tokens), [None, beams, None]), Cache(blocks, all_columns, is_own)

    def _blocks(self) -> list[Any]:
        blocks = self._encoder.blocks
        return [blocks[index % len(blocks)] for index in range(self._encoder.config.num_hidden_layers)]

    def _embed(self, ids: tf.Tensor, segment: int, columns: tf.Tensor) -> tf.Tensor:
        embeddings, ids = self._encoder.embeddings, tf.reshape(ids, [-1])
        return embeddings.placed(
            embeddings.tokens(ids), tf.fill(tf.shape(ids), segment), tf.reshape(columns, [-1]), False
        )

    def _project(self, attention: SelfAttention, tokens: tf.Tensor, columns: tf.Tensor) -> list[tf.Tensor]:
        projected = tf.split(attention.query_key_value(tokens), 3, axis=1)
        query, key, value = (split_heads(part, self._batch, attention.heads) for part in projected)
        rotated = (
            attention.positions.rotate(v, columns, attention.block) for v in (query * attention.head_size**-0.5, key)
        )
        return [*rotated, value]

    def _finish(self, block: Any, tokens: tf.Tensor, mixed: tf.Tensor) -> tf.Tensor:
        attention = block.attention
        return self._after_attention(
            block, tokens, attention.merge(merge_heads(mixed, attention.heads, attention.head_size))
        )

    def _after_attention(self, block: Any, tokens: tf.Tensor, attended: tf.Tensor) -> tf.Tensor:
        return block.after_attention(tokens, attended, False)

    def _logits(self, tokens: tf.Tensor) -> tf.Tensor:
        encoder = self._encoder
        tokens = encoder.final_norm(tokens) if encoder.config.family.pre_norm else tokens
        sequence = tf.reshape(tokens, [self._batch, -1, encoder.config.hidden_size])
        return self._head(
            {"sequence_output": sequence, "token_table": basic_layers.table_of(encoder.embeddings.tokens)}
        )["logits"]


class DecoderContinuation(Continuation):
    """A decoder continues from its start token, and reads the source through cross-attention."""

    def __init__(self, encoder: BertEncoder, head: keras.Layer, inputs: dict[str, tf.Tensor]) -> None:
        (states, _), mask = encoder.run_blocks(inputs), inputs["padding_mask"]
        encoded = encoder.to_batch([states[-1], mask])
        self._encoded = [block.cross_attention.read(encoded, mask) for block in encoder.decoder.blocks]
        start = tf.fill([tf.shape(mask)[0], 1], encoder.config.decoder_start_token_id)
        super().__init__(encoder, head, {"token_ids": start, "padding_mask": tf.ones_like(start)})

    def _blocks(self) -> list[Any]:
        return self._encoder.decoder.blocks

    def _embed(self, ids: tf.Tensor, segment: int, columns: tf.Tensor) -> tf.Tensor:
        return self._encoder.decoder.embed(tf.reshape(ids, [-1]), tf.reshape(columns, [-1]), False)

    def _after_attention(self, block: Any, tokens: tf.Tensor, attended: tf.Tensor) -> tf.Tensor:
        return block.after_self_attention(tokens, attended, self._encoded[block.index], False)
