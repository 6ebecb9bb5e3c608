"""One Transformer block: attention and then a feed-forward network, each added to its own input."""

from typing import Any

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import parts
from bert_keras.modeling.attention import SelfAttention
from bert_keras.modeling.layout import layout_of


@parts.register
class Block(parts.BuiltLayer):
    """BERT normalizes each sum. A pre-norm family normalizes each sublayer's input instead."""

    def __init__(
        self,
        config: BertConfig,
        index: int,
        unpadded: bool,
        initializer: parts.Initializer | None = None,
        **options: Any,
    ) -> None:
        with self.building(options, config=config, index=index, unpadded=unpadded):
            hidden, inner, initialize = (
                config.hidden_size,
                config.intermediate_size,
                initializer or parts.initializer(config),
            )
            self.attention = SelfAttention(config, index, initialize, name="attention")
            self.attention_norm = parts.norm(hidden, config, "attention_norm")
            self.expand = parts.dense(hidden, 2 * inner if config.family.gated else inner, initialize, "expand")
            self.contract = parts.dense(inner, hidden, initialize, "contract")
            self.output_norm = parts.norm(hidden, config, "output_norm")
            self.dropout = keras.layers.Dropout(config.hidden_dropout_prob)

    def call(
        self,
        tokens: tf.Tensor,
        padding_mask: tf.Tensor,
        picks: tf.Tensor | None = None,
        bias: tf.Tensor | None = None,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """[tokens, hidden] -> the same, or only the rows of `picks`; and the attention weights."""
        layout, pre_norm = layout_of(padding_mask, self.unpadded), self.config.family.pre_norm
        inputs = self.attention_norm(tokens) if pre_norm else tokens
        attended, weights = self.attention.attend(inputs, layout, picks, bias, training)
        tokens = (tokens if picks is None else layout.pick(tokens, picks)) + self.dropout(attended, training=training)

        inputs = self.output_norm(tokens) if pre_norm else (tokens := self.attention_norm(tokens))
        tokens += self.dropout(self._feed_forward(inputs, training), training=training)
        return tokens if pre_norm else self.output_norm(tokens), weights

    def _feed_forward(self, tokens: tf.Tensor, training: bool) -> tf.Tensor:
        activation, expanded = parts.ACTIVATIONS[self.config.hidden_act], self.expand(tokens)
        if training and self.expand.lora_enabled:
            # LoRA is chosen to save memory, and GELU's intermediate results are the largest tensors that a step keeps.
            activation = tf.recompute_grad(activation)
        if self.config.family.gated:
            values, gates = tf.split(expanded, 2, axis=1)
            return self.contract(activation(values) * gates)
        return self.contract(activation(expanded))

    def compute_output_spec(self, tokens: keras.KerasTensor, *_: object, **__: object) -> tuple[keras.KerasTensor, ...]:
        weights = keras.KerasTensor((None, self.config.num_attention_heads, None, None), self.compute_dtype)
        return keras.KerasTensor(tokens.shape, self.compute_dtype), weights
