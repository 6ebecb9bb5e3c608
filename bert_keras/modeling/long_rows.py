"""Attention over rows of thousands of tokens, without the matrix of all their pairs.

`weigh(query, key, places, is_real)` gives attention's weights, and vectors are [batch, heads, length, head_size].
"""

from collections.abc import Callable

import tensorflow as tf

from bert_keras.modeling.positions import Places

Weigh = Callable[[tf.Tensor, tf.Tensor, Places, tf.Tensor], tf.Tensor]
LONG = 1024  # Up to this length, the whole matrix is small enough.
_SCORES_AT_ONCE = 2**23


def in_windows(
    weigh: Weigh, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, is_real: tf.Tensor, reach: int
) -> tf.Tensor:
    """Computes local attention, at a cost in proportion to the length.

    Each run of queries meets only the keys around it.
    """
    batch, heads, length = tf.shape(query)[0], query.shape[1], tf.shape(query)[2]
    size = tf.minimum(max(reach, 1), length)
    runs, seen = (length + size - 1) // size, tf.minimum(size + 2 * reach, length)
    texts, starts = (
        tf.reshape(part, [-1, 1]) for part in (tf.range(batch * runs) // runs, tf.range(batch * runs) % runs * size)
    )
    places = Places(
        tf.minimum(starts + tf.range(size), length - 1),
        tf.minimum(tf.maximum(starts - reach, 0), length - seen) + tf.range(seen),
    )

    def at(vectors: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        """Gathers vectors [rows, heads, columns, head_size] in one op. `rows` broadcasts to `columns`."""
        rows = tf.expand_dims(rows, 1) * heads + tf.reshape(tf.range(heads), [1, heads, 1])
        return tf.gather(
            tf.reshape(vectors, [-1, vectors.shape[-1]]), rows * tf.shape(vectors)[2] + tf.expand_dims(columns, 1)
        )

    is_seen = tf.gather(tf.reshape(is_real, [-1]), texts * length + places.keys)
    weights = weigh(at(query, texts, places.queries), at(key, texts, places.keys), places, is_seen)
    columns = tf.reshape(tf.range(length), [1, -1])
    own_runs = tf.reshape(tf.range(batch) * runs, [-1, 1]) + columns // size
    return at(tf.matmul(weights, at(value, texts, places.keys)), own_runs, columns % size)


def in_parts(
    weigh: Weigh, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, is_real: tf.Tensor, places: Places
) -> tf.Tensor:
    """Computes global attention a few queries at a time, to bound memory. At 8,192 tokens, all at once take 3 GB."""
    length = tf.shape(query)[2]
    size = tf.maximum(_SCORES_AT_ONCE // tf.maximum(tf.size(is_real) * query.shape[1], 1), 128)

    def part(start: tf.Tensor) -> tf.Tensor:
        columns = tf.range(start, tf.minimum(start + size, length))
        own = places._replace(queries=tf.expand_dims(columns, 0))
        return tf.matmul(weigh(tf.gather(query, columns, axis=2), key, own, is_real), value)

    return tf.while_loop(
        lambda start, _: start < length,
        lambda start, mixed: (start + size, tf.concat([mixed, part(start)], 2)),
        (size, part(tf.constant(0))),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, query.shape[1], None, value.shape[-1]])),
        parallel_iterations=1,
    )[1]
