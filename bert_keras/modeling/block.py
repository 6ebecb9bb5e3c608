"""One Transformer block: attention and then a feed-forward network, each added to its own input."""

import functools
from typing import Any

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers
from bert_keras.modeling.attention import Context, SelfAttention
from bert_keras.modeling.layout import layout_of
from bert_keras.modeling.positions import LearnedPositions
from bert_keras.modeling.relatives_attention import RelativesAttention, is_like_bert


@basic_layers.register
class Block(basic_layers.BuiltLayer):
    """BERT normalizes after each sum. A pre-norm family, such as GPT-2, normalizes each sublayer's input instead."""

    def __init__(
        self,
        config: BertConfig,
        index: int,
        unpadded: bool,
        initializer: basic_layers.Initializer | None = None,
        positions: LearnedPositions | None = None,
        **options: Any,
    ) -> None:
        with self.building(options, config=config, index=index, unpadded=unpadded):
            hidden, inner = config.hidden_size, config.intermediate_size
            initialize = initializer or basic_layers.initializer(config)
            dense = functools.partial(basic_layers.dense, use_bias=basic_layers.has_bias(config, "feed_forward"))
            self.attention = self.attention_class(config)(config, index, initialize, positions, name="attention")
            # ModernBERT's embeddings end in a norm, so its first block has none before attention.
            skips_first_norm = index == 0 and config.family.pre_norm and config.family.normalizes_embeddings
            self.attention_norm = (
                tf.identity if skips_first_norm else basic_layers.norm(hidden, config, "attention_norm")
            )
            self.expand = dense(hidden, 2 * inner if config.family.gated else inner, initialize, "expand")
            self.activation = basic_layers.activation_of(config)
            self.contract = dense(inner, hidden, initialize, "contract")
            # Under pre-norm, this one stands before the feed-forward network.
            self.output_norm = basic_layers.norm(hidden, config, "output_norm")
            self.dropout = keras.layers.Dropout(config.hidden_dropout_prob)
            self.add_parts(initialize)

    def add_parts(self, initialize: basic_layers.Initializer) -> None:
        """Makes the further layers that a decoder's block has."""

    @staticmethod
    def attention_class(config: BertConfig) -> type[SelfAttention]:
        return SelfAttention if is_like_bert(config) else RelativesAttention

    def call(
        self,
        tokens: tf.Tensor,
        padding_mask: tf.Tensor,
        needs: dict[str, tf.Tensor] | None = None,
        wants_weights: bool = False,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps [tokens, hidden] to the same, with the attention weights. `needs` are optional fields of `Context`."""
        context = Context(layout_of(padding_mask, self.unpadded), wants_weights=wants_weights, **needs or {})
        attended, weights = self.attention.attend(self.attention_input(tokens), context, training)
        return self.after_attention(context.picked(tokens), attended, training), weights

    def attention_input(self, tokens: tf.Tensor) -> tf.Tensor:
        return self.attention_norm(tokens) if self.config.family.pre_norm else tokens

    def after_attention(self, tokens: tf.Tensor, attended: tf.Tensor, training: bool) -> tf.Tensor:
        if self.config.family.pre_norm:
            return self._after_attention_with_pre_norm(tokens, attended, training)
        tokens = self.attention_norm(tokens + self.dropout(attended, training=training))
        return self.output_norm(tokens + self.dropout(self.feed_forward(tokens, training), training=training))

    def feed_forward(self, tokens: tf.Tensor, training: bool) -> tf.Tensor:
        # LoRA is chosen to save memory, and GELU's intermediate results are the largest tensors that a step keeps.
        saves_memory = training and self.expand.lora_enabled
        activation = tf.recompute_grad(self.activation) if saves_memory else self.activation
        return self.contract(activation(self.expand(tokens)))

    def _after_attention_with_pre_norm(self, tokens: tf.Tensor, attended: tf.Tensor, training: bool) -> tf.Tensor:
        tokens += self.dropout(attended, training=training)
        return tokens + self.dropout(self.feed_forward(self.output_norm(tokens), training), training=training)

    def compute_output_spec(self, tokens: keras.KerasTensor, *_: object, **__: object) -> tuple[keras.KerasTensor, ...]:
        weights = keras.KerasTensor((None, self.config.num_attention_heads, None, None), self.compute_dtype)
        return keras.KerasTensor(tokens.shape, self.compute_dtype), weights
