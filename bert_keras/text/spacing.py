"""The spaces between WordPiece's tokens, which its ids do not hold: "2019, 300" and "2019,300" have the same.

So a generated text is spaced by the rules of ordinary writing, and the model writes a mark, for which the mask token
serves, before each token whose spacing is the opposite. Two marks in a row are a line break.
"""

from __future__ import annotations

import functools
import re

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.system.deferred import tf

_MOST_LINE_BREAKS = 8  # In a row.
_UNSPACED = "\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff/'’-"
_KINDS = {  # Of tokens, each with the pattern that it matches
    "joins_previous": rf"##.+|[,.!?;:%)\]”…{_UNSPACED}]",
    "joins_next": rf"[(\[$“#@…{_UNSPACED}]",
    "ends_in_digit": r".*\d",
    "is_number": r"\d+",
    "is_three_digits": r"\d{3}",
    "is_point": r"[.:]",
    "is_comma": ",",
}


@functools.lru_cache(4)
def _tables(vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    """For each kind, whether each token is of it. The first entry is for the id -1."""
    return {
        kind: np.array([False, *(bool(re.fullmatch(pattern, token)) for token in vocabulary.tokens)])
        for kind, pattern in _KINDS.items()
    }


def is_usually_spaced(vocabulary: Vocabulary, ids: tf.Tensor) -> tf.Tensor:
    """Whether a space comes before each of `ids` [batch, tokens]."""

    def has(kind: str, back: int = 0) -> tf.Tensor:
        earlier = tf.pad(ids, [[0, 0], [back, 0]], constant_values=-1)[:, : tf.shape(ids)[1]]
        return tf.gather(_tables(vocabulary)[kind], earlier + 1)

    goes_on = (has("is_point", 1) & has("is_number")) | (has("is_comma", 1) & has("is_three_digits"))
    is_joined = has("joins_previous") | has("joins_next", 1) | (has("ends_in_digit", 2) & goes_on)
    return ~is_joined & (ids >= 0) & (tf.range(tf.shape(ids)[1]) > 0)


def join(vocabulary: Vocabulary, ids: tf.Tensor) -> tf.Tensor:
    """[batch, tokens], with marks and with -1 for none -> string[batch]"""
    is_mark = tf.equal(ids, vocabulary.ids[vocabulary.mask])
    marks_so_far = tf.cumsum(tf.cast(is_mark, tf.int32), axis=1)
    order = tf.argsort(tf.cast(is_mark, tf.int32), stable=True)  # The marks go to the end.
    ids, marks_so_far = (
        tf.gather(values, order, batch_dims=1) for values in (tf.where(is_mark, -1, ids), marks_so_far)
    )
    marks = tf.where(ids >= 0, marks_so_far - tf.pad(marks_so_far, [[0, 0], [1, 0]])[:, :-1], 0)  # Before each token.
    is_unusual, line_breaks = tf.equal(marks, 1), tf.minimum(marks // 2, _MOST_LINE_BREAKS)
    is_spaced = tf.not_equal(is_usually_spaced(vocabulary, ids), is_unusual) & (ids >= 0)
    spellings = tf.gather([b"", *(spelling.removeprefix(b" ") for spelling in vocabulary.spellings)], ids + 1)
    gaps = tf.gather(["\n" * count for count in range(_MOST_LINE_BREAKS + 1)], line_breaks)
    gaps = tf.where(is_spaced & tf.equal(line_breaks, 0), " ", gaps)
    return tf.strings.strip(tf.strings.reduce_join(gaps + spellings, 1))
