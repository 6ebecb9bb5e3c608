"""Heads: layers from the encoder's outputs to a dict of logits. Logits are float32 under any precision."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import parts
from bert_keras.modeling.crf import Transitions

Tensors = dict[str, tf.Tensor]


class LinearHead(parts.BuiltLayer):
    """Logits from `pooled_output` [rows, hidden] or from `sequence_output` [rows, length, hidden]."""

    def __init__(self, config: BertConfig, classes: int, reads: str = "pooled_output", dropout: bool = True) -> None:
        super().__init__()
        self.reads = reads
        self.dropout = keras.layers.Dropout(config.hidden_dropout_prob if dropout else 0.0)
        self.dense = parts.dense(config.hidden_size, classes, parts.initializer(config), "dense", dtype="float32")

    def call(self, encoded: Tensors, training: bool = False) -> Tensors:
        return {"logits": self.dense(self.dropout(encoded[self.reads], training=training))}


class CrfHead(LinearHead):
    """Adds the CRF's transition scores, a copy to each row, so that decoding needs the outputs alone."""

    def __init__(self, config: BertConfig, classes: int) -> None:
        super().__init__(config, classes, "sequence_output")
        self.crf = Transitions(classes)

    def call(self, encoded: Tensors, training: bool = False) -> Tensors:
        outputs = super().call(encoded, training)
        return outputs | {"transitions": self.crf(outputs["logits"])}


class MaskedLanguageHead(parts.BuiltLayer):
    """A logit for every token of the vocabulary. The output matrix is the embedding table itself."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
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


class PoolingHead(parts.BuiltLayer):
    """One vector a row: the first, mean or maximum of its tokens' vectors, averaged over `layers`."""

    def __init__(self, pooling: str, layers: Sequence[int]) -> None:
        super().__init__(dtype="float32")
        self.pooling, self.layer_numbers = pooling, tuple(layers)

    def call(self, encoded: Tensors) -> Tensors:
        vectors = encoded["sequence_output"]
        if self.layer_numbers:
            vectors = tf.reduce_mean(tf.gather(encoded["hidden_states"], self.layer_numbers, axis=1), axis=1)
        return {"embedding": pool(vectors, encoded["padding_mask"], self.pooling), "token_vectors": vectors}


class LayerMix(parts.BuiltLayer):
    """ELMo's use of a frozen encoder: a learned softmax mix of all its layers, times a learned scale."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.logits = self.add_weight(shape=(config.num_hidden_layers + 1,), initializer="zeros", name="logits")
        self.scale = self.add_weight(shape=(1,), initializer="ones", name="scale")

    def call(self, hidden_states: tf.Tensor) -> tf.Tensor:
        """[rows, layers + 1, length, hidden] -> [rows, length, hidden]"""
        shares = tf.nn.softmax(tf.convert_to_tensor(self.logits)) * tf.convert_to_tensor(self.scale)
        return tf.reduce_sum(hidden_states * tf.reshape(shares, [1, -1, 1, 1]), axis=1)


def pool(vectors: tf.Tensor, padding_mask: tf.Tensor, pooling: str) -> tf.Tensor:
    """[rows, length, hidden] -> [rows, hidden]"""
    is_real = tf.expand_dims(tf.cast(padding_mask, vectors.dtype), -1)
    if pooling == "mean":
        return tf.reduce_sum(vectors * is_real, axis=1) / tf.maximum(tf.reduce_sum(is_real, axis=1), 1)
    if pooling == "max":
        return tf.reduce_max(vectors - (1 - is_real) * 1e4, axis=1)
    return tf.gather(vectors, 0, axis=1)
