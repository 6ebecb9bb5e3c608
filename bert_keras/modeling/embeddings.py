"""A token's first vector: the sum of what it is, where it stands and which text it belongs to."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.errors import InputError
from bert_keras.modeling import basic_layers
from bert_keras.modeling.layout import layout_of
from bert_keras.modeling.positions import has_position_table, sinusoids


@basic_layers.register
class Embeddings(basic_layers.BuiltLayer):
    def __init__(
        self,
        config: BertConfig,
        unpadded: bool,
        initializer: basic_layers.Initializer | None = None,
        has_tokens: bool = True,
        **options: Any,
    ) -> None:
        with self.building(options, config=config, unpadded=unpadded):
            size, initialize = (
                config.embedding_size or config.hidden_size,
                initializer or basic_layers.initializer(config),
            )
            if has_tokens:  # A decoder uses the encoder's table of tokens.
                self.tokens = basic_layers.table(config.vocab_size, size, initialize, "tokens")
            if has_position_table(config):
                self.positions = basic_layers.table(config.max_position_embeddings, size, initialize, "positions")
            if config.type_vocab_size:
                self.segments = basic_layers.table(config.type_vocab_size, size, initialize, "segments")
            self.norm = basic_layers.norm(size, config, "norm") if config.family.normalizes_embeddings else tf.identity
            self.dropout = keras.layers.Dropout(config.hidden_dropout_prob)
            if config.embedding_size:
                self.projection = basic_layers.dense(size, config.hidden_size, initialize, "projection")

    def call(
        self,
        token_ids: tf.Tensor,
        segment_ids: tf.Tensor,
        padding_mask: tf.Tensor,
        token_vectors: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """Maps the three inputs, each [batch, length], to vectors [tokens, hidden].

        If `token_vectors` [batch, length, size] are given, they are used in place of looking up the ids.
        """
        if (token_ids.shape[1] or 0) > self.config.max_length:
            raise InputError(
                f"The input is {token_ids.shape[1]} tokens long, and this encoder has positions for "
                f"{self.config.max_length}. Cut it, or use a pipeline, which reads long texts in windows."
            )
        layout = layout_of(padding_mask, self.unpadded)
        if token_vectors is None:
            vectors = self.tokens(layout.to_tokens(token_ids))
        else:
            slots = layout.to_tokens(tf.range(tf.size(token_ids)))
            vectors = tf.gather(tf.reshape(token_vectors, [-1, token_vectors.shape[-1]]), slots)
        return self.placed(vectors, layout.to_tokens(segment_ids), layout.columns(), training)

    def placed(self, vectors: tf.Tensor, segment_ids: tf.Tensor, columns: tf.Tensor, training: bool) -> tf.Tensor:
        """Adds the vectors of the segments and columns [tokens] to `vectors` [tokens, size].

        Returns the finished embeddings [tokens, hidden].
        """
        if self.config.type_vocab_size:
            vectors += self.segments(tf.minimum(segment_ids, self.config.type_vocab_size - 1))
        if hasattr(self, "positions"):
            vectors += self.positions(columns + self.config.position_offset)
        elif self.config.sinusoidal_positions:
            vectors += tf.cast(sinusoids(columns, vectors.shape[-1]), vectors.dtype)
        if training and self.compute_dtype == "float16":
            vectors = _spreading_overflow(vectors)
        vectors = self.dropout(self.norm(vectors), training=training)
        return self.projection(vectors) if self.config.embedding_size else vectors

    def compute_output_spec(self, *_: object, **__: object) -> keras.KerasTensor:
        return keras.KerasTensor((None, self.config.hidden_size), self.compute_dtype)


@tf.custom_gradient
def _spreading_overflow(vectors: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Changes nothing, but a gradient that has overflowed anywhere becomes NaN everywhere.

    A table's gradient is sparse, and Keras's loss scaler takes a row for finite if it is so for any of its tokens. It
    would then apply a step that it has to skip.
    """
    return tf.identity(vectors), lambda gradient: gradient + tf.reduce_sum(gradient * 0)
