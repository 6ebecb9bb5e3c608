"""Heads: layers from the encoder's outputs to a dict of logits. Logits are float32 under any precision."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import parts
from bert_keras.modeling.crf import Transitions
from bert_keras.modeling.pooling import pool

Tensors = dict[str, tf.Tensor]


@parts.register
class LinearHead(parts.BuiltLayer):
    """Logits from `pooled_output` [rows, hidden] or from `sequence_output` [rows, length, hidden]."""

    def __init__(
        self,
        config: BertConfig,
        classes: int,
        reads: str = "pooled_output",
        dropout: bool = True,
        crf: bool = False,
        **options: Any,
    ) -> None:
        with self.building(options, config=config, classes=classes, reads=reads):
            self.dropout = keras.layers.Dropout(config.hidden_dropout_prob if dropout else 0.0)
            self.dense = parts.dense(config.hidden_size, classes, parts.initializer(config), "dense", dtype="float32")
            self.crf = Transitions(classes, name="crf") if crf else None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"dropout": self.dropout.rate > 0, "crf": self.crf is not None}

    def call(self, encoded: Tensors, training: bool = False) -> Tensors:
        logits = self.dense(self.dropout(encoded[self.reads], training=training))
        # Each row gets a copy of a CRF's transition scores, so that decoding needs nothing but the outputs.
        return {"logits": logits} if self.crf is None else {"logits": logits, "transitions": self.crf(logits)}


@parts.register
class MaskedLanguageHead(parts.BuiltLayer):
    """A logit for every token of the vocabulary. The output matrix is the embedding table itself."""

    def __init__(self, config: BertConfig, **options: Any) -> None:
        with self.building(options, config=config):
            size = config.embedding_size or config.hidden_size
            self.activation = parts.ACTIVATIONS[config.hidden_act]
            self.transform = parts.dense(config.hidden_size, size, parts.initializer(config), "transform")
            self.norm = parts.norm(size, config, "norm")
            self.bias = self.add_weight(shape=(config.vocab_size,), initializer="zeros", name="bias")

    def call(self, encoded: Tensors) -> Tensors:
        """`sequence_output` [rows, picks, hidden] and `token_table` -> [rows, picks, vocabulary]"""
        picked = encoded["sequence_output"]
        vectors = self.norm(self.activation(self.transform(tf.reshape(picked, [-1, picked.shape[-1]]))))
        logits = tf.matmul(vectors, encoded["token_table"], transpose_b=True)
        logits = tf.cast(tf.nn.bias_add(logits, tf.convert_to_tensor(self.bias)), tf.float32)
        return {"logits": tf.reshape(logits, [*tf.unstack(tf.shape(picked)[:2]), self.bias.shape[0]])}


@parts.register
class PoolingHead(parts.BuiltLayer):
    """One vector a row: the first, mean or maximum of its tokens' vectors, averaged over `layers`."""

    def __init__(self, pooling: str, layer_numbers: Sequence[int], **options: Any) -> None:
        with self.building(options | {"dtype": "float32"}, pooling=pooling, layer_numbers=tuple(layer_numbers)):
            pass

    def call(self, encoded: Tensors) -> Tensors:
        vectors = encoded["sequence_output"]
        if self.layer_numbers:
            vectors = tf.reduce_mean(tf.gather(encoded["hidden_states"], self.layer_numbers, axis=1), axis=1)
        return {"embedding": pool(vectors, encoded["padding_mask"], self.pooling), "token_vectors": vectors}
