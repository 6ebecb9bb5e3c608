"""Keyword scores beside a search's similarities: BM25 over the embedder's own tokens, and a lead for exact strings."""

from __future__ import annotations

import base64
import re
import zlib
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy

from bert_keras.system.deferred import tf
from bert_keras.tasks.search import exact_strings
from bert_keras.text import flat

_WEIGHT_OF_FULL_MATCH, _WEIGHT_OF_LONG_TEXTS = 0.4, 0.3
_HALF_HELD_LENGTH = 48  # In tokens. The vector of a text of this length has lost about half of its words.
_SATURATION, _LENGTH_EFFECT = 1.5, 0.75  # BM25's k1 and b.
_UNIT = 2.0**-20  # Weights are stored as whole numbers, which no quantizer touches.


def rarity(holders: Any, documents: int, log: Any = np.log) -> Any:
    return log((documents + 1) / (holders + 0.5))


def bm25(counts: np.ndarray, lengths: np.ndarray, mean_length: float, documents: int) -> np.ndarray:
    """Returns one token's weight in each of the documents that have it, as Lucene computes it."""
    dampening = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * lengths / mean_length)
    return rarity(len(counts), documents) * counts / (counts + dampening)


def usual_weights(holders: Any, documents: int, log: Any = np.log) -> Any:
    """Returns what each token would score in a document of the usual length that had it once."""
    return rarity(holders, documents, log) / (1 + _SATURATION)


def weight_for(best: Any, whole: Any, mean_length: float, maximum: Any = np.maximum) -> Any:
    """Returns the keywords' share in a query's scores, by how much they can know that the vectors do not.

    The vector of a short text holds all its words already, and that of a long one has lost most. Whatever the length,
    it is strong evidence if the `best` document scores nearly what the `whole` query could.
    """
    found = best / maximum(maximum(whole, best), 1e-9)
    lost = mean_length**2 / (mean_length**2 + _HALF_HELD_LENGTH**2)
    return maximum(_WEIGHT_OF_FULL_MATCH * found**8, _WEIGHT_OF_LONG_TEXTS * lost)


def lead_of(word: str, holders: int, documents: int, has_flat_codes: bool) -> float:
    """Returns what an exact string adds to the score of each of its `holders`. At 1, they come before all others."""
    if has_flat_codes and re.fullmatch(r"\d{6,32}|(?=.*\d)(?=.*[a-z])[a-z\d]{4,32}", word):
        return float(holders <= max(10, documents // 100))
    return exact_strings.worth(word) * min(rarity(holders, documents) / rarity(1, max(documents, 1)), 1) ** 2


class Tables(NamedTuple):
    """A whole collection's keywords, for a graph. Each array of entries ends in one that counts for nothing."""

    starts: np.ndarray  # [tokens + 1]: where each token's entries begin.
    documents: np.ndarray  # [entries]
    weights: np.ndarray  # [entries], in units of _UNIT.
    string_hashes: np.ndarray  # [string entries, 2]
    string_documents: np.ndarray  # [string entries]
    string_leads: np.ndarray  # [string entries], in units of _UNIT.

    @staticmethod
    def whole_weights(weights: np.ndarray) -> np.ndarray:
        return np.round(weights / _UNIT).astype(np.int32)

    def token_ids(self) -> list[int]:
        """Those that any document has."""
        return np.flatnonzero(np.diff(self.starts)).tolist()

    def for_kept_tokens(self, kept_ids: list[int]) -> Self:
        """`kept_ids` must include all of `token_ids`."""
        return self._replace(starts=self.starts[[*kept_ids, -1]])

    def to_text(self) -> str:
        arrays = {name: np.ascontiguousarray(values, np.int32) for name, values in self._asdict().items()}
        return base64.b64encode(zlib.compress(safetensors.numpy.save(arrays))).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(**safetensors.numpy.load(zlib.decompress(base64.b64decode(text))))

    def scores(self, token_ids: tf.Tensor, is_read: tf.Tensor, documents: int) -> tuple[tf.Tensor, ...]:
        """Returns BM25 [batch, documents], and what all of a query's tokens, and its missing ones, could score."""
        rows, length = tf.unstack(tf.shape(token_ids))
        ids, is_read = tf.reshape(token_ids, [-1]), flat.integers(tf.reshape(is_read, [-1]))
        firsts = tf.gather(self.starts, ids)
        counts = (tf.gather(self.starts, ids + 1) - firsts) * is_read
        # One more token, for the last entry, so that no tensor is empty.
        tokens, entries = flat.expand(tf.concat([counts, [1]], 0), tf.concat([firsts, [len(self.weights) - 1]], 0))
        cells = tf.minimum(tokens // length, rows - 1) * documents + tf.gather(self.documents, entries)
        weights = tf.cast(tf.gather(self.weights, entries), tf.float32)
        sums = tf.reshape(tf.math.unsorted_segment_sum(weights, cells, rows * documents), [-1, documents])
        usual = usual_weights(tf.cast(counts, tf.float32), documents, tf.math.log) * tf.cast(is_read, tf.float32)
        by_query = [tf.reshape(one, [rows, length]) for one in (usual, usual * tf.cast(counts < 1, tf.float32))]
        return sums * _UNIT, *(tf.reduce_sum(one, 1, keepdims=True) for one in by_query)

    def leads(self, rows: tf.Tensor, hashes: tf.Tensor, batch: tf.Tensor, documents: int) -> tf.Tensor:
        """Returns [batch, documents]: the sum of the leads of the strings that a query and a document share."""
        highs, lows = (tf.equal(hashes[:, half : half + 1], self.string_hashes[:, half]) for half in (0, 1))
        is_asked = tf.math.unsorted_segment_sum(flat.integers(highs & lows), rows, batch) > 0  # [batch, entries]
        leads = tf.cast(flat.integers(is_asked) * self.string_leads, tf.float32) * _UNIT
        return tf.transpose(tf.math.unsorted_segment_sum(tf.transpose(leads), self.string_documents, documents))
