"""Position encodings. A family names one, and attention calls its methods."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers, layout


class Places(NamedTuple):
    """The columns of the tokens that attend, and of the tokens that they attend to."""

    queries: tf.Tensor  # [batch or 1, queries], their columns
    keys: tf.Tensor  # [batch or 1, keys]
    segment_ids: tf.Tensor | None = None  # [batch, keys], for an encoding that reads them
    # This is the block's projection to queries, keys and values, for an encoding that applies it to its own vectors.
    project: Callable[[tf.Tensor], tf.Tensor] | None = None

    def distances(self) -> tf.Tensor:
        """Returns how far each key lies behind each query, as [batch or 1, 1, queries, keys]."""
        return tf.expand_dims(tf.expand_dims(self.queries, 2) - tf.expand_dims(self.keys, 1), 1)


class LearnedPositions:
    """BERT's encoding: the embeddings add a learned vector for each position, and attention knows nothing of them.

    Other encodings subclass this one. Vectors are [batch, heads, tokens, head_size].
    """

    has_table = True
    is_shared = False  # Whether all blocks have the same weights for it.
    reads_segments = False

    def __init__(self, config: BertConfig) -> None:
        self.config = config

    def rotate(self, vectors: tf.Tensor, columns: tf.Tensor, block: int) -> tf.Tensor:
        """Changes queries or keys, by their `columns` [batch or 1, tokens], before they are multiplied."""
        return vectors

    def scores(self, query: tf.Tensor, key: tf.Tensor, places: Places) -> tf.Tensor:
        """Returns the scores [batch, heads, queries, keys] before the softmax. The queries are scaled already."""
        return tf.matmul(query, key, transpose_b=True)


class NoPositions(LearnedPositions):
    has_table = False


class RotaryPositions(LearnedPositions):
    has_table = False

    def rotate(self, vectors: tf.Tensor, columns: tf.Tensor, block: int) -> tf.Tensor:
        base = self.config.local_rope_theta if self.config.is_local(block) else self.config.global_rope_theta
        return rotary(vectors, tf.expand_dims(columns, 1), base)


class PairedRotaryPositions(LearnedPositions):
    """RoFormer turns neighbouring features together. Reordering them changes no product of two vectors."""

    has_table = False

    def rotate(self, vectors: tf.Tensor, columns: tf.Tensor, block: int) -> tf.Tensor:
        even_then_odd = np.arange(vectors.shape[-1], dtype=np.int32).reshape(-1, 2).T.ravel()
        return rotary(tf.gather(vectors, even_then_odd, axis=3), tf.expand_dims(columns, 1))


class DisentangledPositions(basic_layers.BuiltLayer, LearnedPositions):
    """DeBERTa's encoding. Each distance has a vector, from which the block makes a query and a key, as from a token.

    A score has three terms: the token's query with the other's key, with the distance's key, and the distance's query
    with the other token's key. Distances are exact up to 128, and then share vectors in ever wider ranges.
    """

    has_table, is_shared = False, True
    _SPAN = 256  # Vectors for each direction

    def __init__(self, config: BertConfig, **options: Any) -> None:
        with self.building({"name": "positions"} | options, config=config):
            hidden = config.hidden_size
            self.table = basic_layers.table(2 * self._SPAN, hidden, basic_layers.initializer(config), "table")
            self.norm = basic_layers.norm(hidden, config, "norm")

    def scores(self, query: tf.Tensor, key: tf.Tensor, places: Places) -> tf.Tensor:
        rows = tf.gather(self._rows_by_distance(), places.distances() + self.config.max_length - 1)
        # A short text needs few of the vectors, but static shapes cannot follow that.
        is_static = layout.is_under_xla() or key.shape[2] is not None
        first, count = (
            (0, 2 * self._SPAN) if is_static else (tf.reduce_min(rows), tf.reduce_max(rows) - tf.reduce_min(rows) + 1)
        )
        assert places.project
        projected = tf.split(places.project(self.norm(self.table(first + tf.range(count)))), 3, axis=1)
        own_query, own_key = (layout.split_heads(part, 1, query.shape[1]) for part in projected[:2])

        def at_distances(by_vector: tf.Tensor, axis: int) -> tf.Tensor:
            """[batch, heads, tokens, vectors] -> [batch, heads, queries, keys]. The tokens are those along `axis`."""
            starts = tf.reshape(tf.range(tf.size(by_vector) // count) * count, tf.shape(by_vector)[:3])
            return tf.gather(tf.reshape(by_vector, [-1]), tf.expand_dims(starts, 5 - axis) + rows - first)

        to_position = at_distances(tf.matmul(query, own_key, transpose_b=True), axis=2)
        from_position = at_distances(tf.matmul(key, own_query * key.shape[-1] ** -0.5, transpose_b=True), axis=3)
        return (super().scores(query, key, places) + to_position + from_position) * 3**-0.5

    def _rows_by_distance(self) -> np.ndarray:
        longest, exact = self.config.max_length, self._SPAN // 2
        distances = np.arange(1 - longest, longest)
        sizes = np.abs(distances).astype(np.float32)
        widest = np.log(np.float32(max(longest - 1, exact + 1) / exact))
        far = np.ceil(np.log(sizes.clip(exact) / exact) / widest * (exact - 1)) + exact
        buckets = np.where(sizes <= exact, distances, np.sign(distances) * far)
        return (buckets + self._SPAN).clip(0, 2 * self._SPAN - 1).astype(np.int32)


class BucketedPositions(basic_layers.BuiltLayer, LearnedPositions):
    """T5's bias, as in MPNet: one for each head and each of 32 ranges of distance, which widen up to 128."""

    is_shared = True
    _FARTHEST = 128

    def __init__(self, config: BertConfig, **options: Any) -> None:
        with self.building({"name": "positions"} | options, config=config):
            self.table = basic_layers.table(32, config.num_attention_heads, basic_layers.initializer(config), "table")

    def scores(self, query: tf.Tensor, key: tf.Tensor, places: Places) -> tf.Tensor:
        distances = np.arange(-self._FARTHEST, self._FARTHEST + 1)
        far = 8 + (2 * np.log2(np.abs(distances).clip(8) / 8)).astype(int)
        buckets = np.where(np.abs(distances) < 8, np.abs(distances), far.clip(max=15))
        buckets += np.where(distances < 0, 16, 0)  # Each direction has its own half.
        index = tf.maximum(tf.minimum(places.distances(), self._FARTHEST), -self._FARTHEST) + self._FARTHEST
        biases = tf.gather(
            self.table(buckets.astype(np.int32)), tf.squeeze(index, 1)
        )  # [batch or 1, queries, keys, heads]
        return super().scores(query, key, places) + tf.transpose(biases, [0, 3, 1, 2])


class RelativePositions(basic_layers.BuiltLayer, LearnedPositions):
    """Transformer-XL's encoding, as in XLNet. A score has three terms, in each of which the query gets its own bias:

    its product with the key, with a projected sinusoid of their distance, and with a vector for whether they are of
    the same segment. The table holds the three biases, and then the two vectors.
    """

    has_table, reads_segments = False, True

    def __init__(self, config: BertConfig, **options: Any) -> None:
        with self.building({"name": "positions"} | options, config=config):
            hidden, initialize = config.hidden_size, basic_layers.initializer(config)
            self.projection = basic_layers.dense(hidden, hidden, initialize, "projection", use_bias=False)
            self.table = basic_layers.table(5, hidden, initialize, "table")

    def scores(self, query: tf.Tensor, key: tf.Tensor, places: Places) -> tf.Tensor:
        hidden, heads = self.config.hidden_size, self.config.num_attention_heads
        batch, queries, keys = tf.shape(query)[0], tf.shape(query)[2], tf.shape(key)[2]
        *biases, same, other = tf.unstack(tf.reshape(self.table(tf.range(5)), [5, 1, heads, 1, hidden // heads]))
        for_key, for_distance, for_segment = (query + bias * (hidden // heads) ** -0.5 for bias in biases)

        angles = _angles(tf.cast(tf.range(2 * keys - 1) + 1 - keys, tf.float32), hidden // 2, 10_000.0)
        sinusoids = self.projection(tf.concat([tf.sin(angles), tf.cos(angles)], -1))
        sinusoids = tf.transpose(tf.reshape(sinusoids, [1, -1, heads, hidden // heads]), [0, 2, 1, 3])
        by_distance = tf.matmul(for_distance, sinusoids, transpose_b=True)  # [batch, heads, queries, 2 * keys - 1]
        origins = tf.reshape(tf.range(batch * heads * queries) * (2 * keys - 1), [batch, heads, queries, 1])
        by_distance = tf.gather(tf.reshape(by_distance, [-1]), origins + places.distances() + keys - 1)

        own = tf.gather(
            tf.reshape(places.segment_ids, [-1]), tf.reshape(tf.range(batch) * keys, [-1, 1]) + places.queries
        )
        differs = tf.not_equal(
            tf.reshape(own, [batch, 1, queries, 1]), tf.reshape(places.segment_ids, [batch, 1, 1, keys])
        )
        # The softmax ignores what is added to all keys alike, so only the difference between the two vectors counts.
        by_segment = tf.reduce_sum(for_segment * (other - same), -1, keepdims=True) * tf.cast(differs, query.dtype)
        return super().scores(for_key, key, places) + by_distance + by_segment


def _angles(positions: tf.Tensor, count: int, base: float) -> tf.Tensor:
    """Returns `count` angles for each position, at rates from 1 down to about 1 / `base` radians a position."""
    return tf.expand_dims(positions, -1) * (1 / np.float32(base) ** (np.arange(count, dtype=np.float32) / count))


def sinusoids(columns: tf.Tensor, size: int) -> tf.Tensor:
    """[tokens] -> [tokens, size]: the fixed encoding of "Attention Is All You Need".

    The paper multiplies the tokens' vectors by the root of their size. Before a norm, to divide these does the same.
    """
    angles = _angles(tf.cast(columns, tf.float32), size // 2, 10_000.0)
    return tf.concat([tf.sin(angles), tf.cos(angles)], -1) * size**-0.5


def rotary(vectors: tf.Tensor, columns: tf.Tensor, base: float = 10_000.0) -> tf.Tensor:
    """RoPE (Su et al. 2021): turns pairs of features by angles that grow with the position.

    The product of two such vectors then depends on their distance alone. `columns` broadcasts to `vectors[..., 0]`.
    """
    angles = _angles(tf.cast(columns, tf.float32), vectors.shape[-1] // 2, base)
    cosines, sines = tf.cast(tf.cos(angles), vectors.dtype), tf.cast(tf.sin(angles), vectors.dtype)
    first, second = tf.split(vectors, 2, axis=-1)
    return tf.concat([first * cosines - second * sines, second * cosines + first * sines], -1)


POSITIONS: dict[str, type[LearnedPositions]] = {
    "learned": LearnedPositions,
    "none": NoPositions,
    "rotary": RotaryPositions,
    "paired_rotary": PairedRotaryPositions,
    "disentangled": DisentangledPositions,
    "buckets": BucketedPositions,
    "relative": RelativePositions,
}


def has_position_table(config: BertConfig) -> bool:
    return POSITIONS[config.family.positions].has_table and not config.sinusoidal_positions
