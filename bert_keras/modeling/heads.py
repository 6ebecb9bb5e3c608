"""Heads: layers from the encoder's outputs to a dict of logits. Logits are float32 under any precision."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers
from bert_keras.modeling.crf import Transitions
from bert_keras.modeling.pooling import pool

Tensors = dict[str, tf.Tensor]


@basic_layers.register
class LinearHead(basic_layers.BuiltLayer):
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
            self.dense = basic_layers.dense(
                config.hidden_size, classes, basic_layers.initializer(config), "dense", dtype="float32"
            )
            self.crf = Transitions(classes, name="crf") if crf else None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"dropout": self.dropout.rate > 0, "crf": self.crf is not None}

    def call(self, encoded: Tensors, training: bool = False) -> Tensors:
        logits = self.dense(self.dropout(encoded[self.reads], training=training))
        # Each row gets a copy of a CRF's transition scores, so that decoding needs nothing but the outputs.
        return {"logits": logits} if self.crf is None else {"logits": logits, "transitions": self.crf(logits)}


@basic_layers.register
class MaskedLanguageHead(basic_layers.BuiltLayer):
    """A logit for every token of the vocabulary. The output matrix is the embedding table, unless they are untied."""

    def __init__(self, config: BertConfig, **options: Any) -> None:
        with self.building(options, config=config):
            size, initialize = config.embedding_size or config.hidden_size, basic_layers.initializer(config)
            if config.family.transforms_predictions:
                activation = config.pooler_act if config.family.pooler_serves_all_heads else config.hidden_act
                self.activation, has_bias = basic_layers.ACTIVATIONS[activation], basic_layers.has_bias(config, "head")
                self.transform = basic_layers.dense(
                    config.hidden_size, size, initialize, "transform", use_bias=has_bias
                )
                self.norm = basic_layers.norm(size, config, "norm")
                self.bias = self.add_weight(shape=(config.vocab_size,), initializer="zeros", name="bias")
            # This multiplies vectors by the table of tokens. An export may replace it.
            self.against = functools.partial(tf.matmul, transpose_b=True)
            if not config.tie_word_embeddings:
                self.table = basic_layers.table(config.vocab_size, size, initialize, "table")

    def call(self, encoded: Tensors) -> Tensors:
        """Returns logits [rows, picks, vocabulary] from `sequence_output` [rows, picks, hidden] and `token_table`.

        If `candidates` are given, only those tokens are scored.
        """
        picked = encoded["sequence_output"]
        table = encoded["token_table"] if self.config.tie_word_embeddings else basic_layers.table_of(self.table)
        vectors, candidates = tf.reshape(picked, [-1, picked.shape[-1]]), encoded.get("candidates")
        table = table if candidates is None else tf.gather(table, candidates)
        if self.config.family.transforms_predictions:
            logits = self.against(self.norm(self.activation(self.transform(vectors))), table)
            bias = tf.convert_to_tensor(self.bias)
            logits = tf.nn.bias_add(logits, bias if candidates is None else tf.gather(bias, candidates))
        else:
            logits = self.against(vectors, table)
        width = self.config.vocab_size if candidates is None else tf.size(candidates)
        return {"logits": tf.reshape(tf.cast(logits, tf.float32), [*tf.unstack(tf.shape(picked)[:2]), width])}


@basic_layers.register
class PoolingHead(basic_layers.BuiltLayer):
    """One vector a row: the first, mean or maximum of its tokens' vectors, averaged over `layers`."""

    def __init__(self, pooling: str, layer_numbers: Sequence[int], **options: Any) -> None:
        with self.building(options | {"dtype": "float32"}, pooling=pooling, layer_numbers=tuple(layer_numbers)):
            pass

    def call(self, encoded: Tensors) -> Tensors:
        vectors = encoded["sequence_output"]
        if self.layer_numbers:
            vectors = tf.reduce_mean(tf.gather(encoded["hidden_states"], self.layer_numbers, axis=1), axis=1)
        return {"embedding": pool(vectors, encoded["padding_mask"], self.pooling), "token_vectors": vectors}


class CollectionHead(basic_layers.BuiltLayer):
    """A query's similarity to each document of a collection, which is that of the document's best passage."""

    def __init__(
        self, config: BertConfig, pooling: keras.Layer, passage_counts: Sequence[int], is_unit: bool, **options: Any
    ) -> None:
        with self.building(options | {"dtype": "float32"}, config=config, is_unit=is_unit):
            self.pooling, self._owners = (
                pooling,
                np.repeat(np.arange(len(passage_counts), dtype=np.int32), passage_counts),
            )
            self.passages = basic_layers.dense(
                config.hidden_size, len(self._owners), keras.initializers.Zeros(), "passages", use_bias=False
            )

    def call(self, encoded: Tensors) -> Tensors:
        vectors = self.pooling(encoded)["embedding"]
        scores = self.passages(tf.math.l2_normalize(vectors, 1) if self.is_unit else vectors)
        documents = int(self._owners[-1]) + 1
        if documents < len(self._owners):
            scores = tf.transpose(tf.math.unsorted_segment_max(tf.transpose(scores), self._owners, documents))
        return {"similarities": scores}
