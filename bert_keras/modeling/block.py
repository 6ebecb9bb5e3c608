"""One Transformer block: attention, then a feed-forward network, each added to its input and normalized."""

from collections.abc import Callable

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import parts
from bert_keras.modeling.attention import SelfAttention
from bert_keras.modeling.layout import layout_of


class Block(parts.BuiltLayer):
    def __init__(self, config: BertConfig, initialize: Callable[..., tf.Tensor], unpadded: bool, name: str) -> None:
        super().__init__(name=name)
        self.config, self.unpadded = config, unpadded
        self.attention = SelfAttention(config, initialize)
        self.attention.built = True
        self.attention_norm = parts.norm(config.hidden_size, config, "attention_norm")
        self.expand = parts.dense(config.hidden_size, config.intermediate_size, initialize, "expand")
        self.contract = parts.dense(config.intermediate_size, config.hidden_size, initialize, "contract")
        self.output_norm = parts.norm(config.hidden_size, config, "output_norm")
        self.dropout = keras.layers.Dropout(config.hidden_dropout_prob)

    def call(
        self, tokens: tf.Tensor, padding_mask: tf.Tensor, positions: tf.Tensor | None = None, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """[tokens, hidden] -> the same, or only the rows at `positions`; and the attention weights."""
        layout = layout_of(padding_mask, self.unpadded)
        attended, weights = self.attention.attend(tokens, layout, positions, training)
        if positions is not None:
            tokens = layout.pick(tokens, positions)
        tokens = self.attention_norm(tokens + self.dropout(attended, training=training))

        transformed = self.contract(parts.ACTIVATIONS[self.config.hidden_act](self.expand(tokens)))
        return self.output_norm(tokens + self.dropout(transformed, training=training)), weights

    def compute_output_spec(self, tokens: keras.KerasTensor, *_: object, **__: object) -> tuple[keras.KerasTensor, ...]:
        weights = keras.KerasTensor((None, self.config.num_attention_heads, None, None), self.compute_dtype)
        return keras.KerasTensor(tokens.shape, self.compute_dtype), weights
