"""Heads that score every span of a row, and every pair of spans.

They return a few vectors for each token, from which any span's score follows. All the scores at once would take
52 MB for one row of 512 tokens with 50 types.
"""

from typing import Any

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers
from bert_keras.modeling.positions import rotary

Tensors = dict[str, tf.Tensor]
_POINTER_WIDTH, PAIR_WIDTH, DISTANCES = 64, 256, 23


@basic_layers.register
class SpanHead(basic_layers.BuiltLayer):
    """The efficient GlobalPointer (Su et al. 2022): the span from token i to token j has, for type t, the logit

    queries[i] . keys[j] + starts[i, t] + ends[j, t]
    """

    def __init__(self, config: BertConfig, types: int, **options: Any) -> None:
        with self.building(options | {"dtype": "float32"}, config=config, types=types):
            self.make_layers()

    def make_layers(self) -> None:
        self.dropout = keras.layers.Dropout(self.config.hidden_dropout_prob)
        self.queries, self.keys = self._dense(_POINTER_WIDTH, "queries"), self._dense(_POINTER_WIDTH, "keys")
        self.starts, self.ends = self._dense(self.types, "starts"), self._dense(self.types, "ends")

    def _dense(self, width: int, name: str) -> keras.Layer:
        return basic_layers.dense(self.config.hidden_size, width, basic_layers.initializer(self.config), name)

    def call(self, encoded: Tensors, training: bool = False) -> Tensors:
        vectors = self.dropout(encoded["sequence_output"], training=training)
        columns = tf.range(tf.shape(vectors)[1])
        return {
            "queries": rotary(self.queries(vectors), columns) * _POINTER_WIDTH**-0.5,
            "keys": rotary(self.keys(vectors), columns),
            "starts": self.starts(vectors),
            "ends": self.ends(vectors),
        }


class _Shared(basic_layers.BuiltLayer):
    """A weight of which each row gets a copy, so that decoding needs nothing but the outputs."""

    def __init__(self, size: int, initialize: basic_layers.Initializer, **options: Any) -> None:
        with self.building(options, size=size):
            self.values = self.add_weight(shape=(size,), initializer=initialize, name="values")

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        return tf.tile(tf.reshape(tf.convert_to_tensor(self.values), [1, -1]), [tf.shape(vectors)[0], 1])


@basic_layers.register
class RelationHead(SpanHead):
    """A `SpanHead` that also returns the tensors that `relation_logits` needs."""

    def __init__(self, config: BertConfig, types: int, relations: int, **options: Any) -> None:
        self.relations = relations
        super().__init__(config, types, **options)

    def make_layers(self) -> None:
        super().make_layers()
        self.roles = self._dense(5 * PAIR_WIDTH, "roles")
        initialize = basic_layers.initializer(self.config)
        self.distances = _Shared(DISTANCES * PAIR_WIDTH, initialize, name="distances")
        self.relation_kernel = _Shared((3 * PAIR_WIDTH + 1) * self.relations, initialize, name="relation_kernel")

    def call(self, encoded: Tensors, training: bool = False) -> Tensors:
        vectors = self.dropout(encoded["sequence_output"], training=training)
        own = {name: getattr(self, name)(vectors) for name in ("roles", "distances", "relation_kernel")}
        return super().call(encoded, training) | own

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"relations": self.relations}


def relation_logits(outputs: Tensors, firsts: tf.Tensor, lasts: tf.Tensor) -> tf.Tensor:
    """Returns logits [rows, subjects, objects, relations] for the spans from `firsts` to `lasts` [rows, spans].

    A span has one vector as a subject and one as an object, each from both its ends. A pair is read through their
    sum with their distance, their product, and, as in SpERT (Eberts and Ulges 2020), the tokens between them.
    """
    roles, spans = outputs["roles"], tf.shape(firsts)[1]
    origins = tf.reshape(tf.range(tf.shape(roles)[0]) * tf.shape(roles)[1], [-1, 1])
    *ends, cues = tf.split(roles, [2 * PAIR_WIDTH, 2 * PAIR_WIDTH, PAIR_WIDTH], axis=-1)
    at_first, at_last = (tf.reshape(part, [-1, 2 * PAIR_WIDTH]) for part in ends)
    subjects, objects = tf.split(tf.gather(at_first, origins + firsts) + tf.gather(at_last, origins + lasts), 2, -1)
    subjects, objects = tf.expand_dims(subjects, 2), tf.expand_dims(objects, 1)

    gaps = tf.expand_dims(firsts, 1) - tf.expand_dims(firsts, 2)
    steps = tf.reduce_sum(
        tf.cast(tf.expand_dims(tf.abs(gaps), -1) >= [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64], tf.int32), -1
    )
    table = tf.reshape(tf.gather(outputs["distances"], 0), [DISTANCES, PAIR_WIDTH])
    distances = tf.gather(table, DISTANCES // 2 + tf.where(gaps < 0, -steps, steps))

    # The tokens between two spans are a difference of running sums. Its logarithm asks whether a cue is there at all.
    so_far = tf.reshape(tf.cumsum(tf.nn.relu(cues), axis=1), [-1, PAIR_WIDTH])
    before, through = (tf.gather(so_far, origins + columns) for columns in (tf.maximum(firsts - 1, 0), lasts))
    forward = tf.expand_dims(before, 1) - tf.expand_dims(through, 2)
    between = tf.math.log(1 + tf.nn.relu(tf.maximum(forward, tf.transpose(forward, [0, 2, 1, 3]))))
    pairs = tf.concat([tf.nn.relu(subjects + objects + distances - between), subjects * objects, between], -1)
    weights = tf.reshape(tf.gather(outputs["relation_kernel"], 0), [3 * PAIR_WIDTH + 1, -1])
    logits = tf.matmul(tf.reshape(pairs, [-1, 3 * PAIR_WIDTH]), weights[1:]) + weights[:1]
    return tf.reshape(logits, [-1, spans, spans, weights.shape[1]])
