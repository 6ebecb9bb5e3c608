"""Strings such as 2.3.1, M126nw or ERR_10_20, which a tokenizer cuts into pieces that a vector cannot tell apart.

A string is a run of ASCII letters and digits, in any case or width, with the signs that join its parts. It is known by
two hashes. It is worth more the less likely two texts are to share it by chance, and the fewer documents have it.
"""

from __future__ import annotations

import hashlib
import re
import string

import numpy as np

from bert_keras.system.deferred import tf
from bert_keras.text import flat
from bert_keras.text.unicode import Text

_ALPHANUMERIC, _SIGNS = string.digits + string.ascii_lowercase, "._/:@+#"
_SYMBOLS = _ALPHANUMERIC + _SIGNS
# A hyphen joins too, but is left out of the string, so that "WH1000" finds "WH-1000".
_JOINERS_IN_QUERY = ("-", "-" + _SIGNS)
_FULL_WIDTH, _TO_ASCII = range(0xFF01, 0xFF5F), 0xFEE0
_FOLDED = {point: point - _TO_ASCII for point in _FULL_WIDTH}
_PLACES = 32  # Past so many characters, the numbers repeat.
_BITS_OF_LETTER, _BITS_OF_DIGIT, _BITS_OF_SIGN = 0.7, 3.3, 5  # About how much each surprises a reader.
_BITS_OF_A_WORD, _BITS_OF_A_NAME = 10, 20  # A string is worth nothing up to the first, and 1 from the second on.


def _numbers(seed: bytes, symbols: str) -> np.ndarray:
    drawn = np.frombuffer(hashlib.shake_128(seed).digest(8 * _PLACES * len(symbols)), "<u4") >> 6
    return drawn.astype(np.int32).reshape(_PLACES, len(symbols), 2)


# [place, symbol, 2]. A string's hashes are the sums of its characters' numbers. Indexes store them.
_NUMBERS = np.concatenate([_numbers(b"codes", _ALPHANUMERIC), _numbers(b"signs", _SIGNS)], 1)


def in_query(text: str) -> dict[int, str]:
    """Returns the strings that are worth something, by their hashes."""
    return _hashed(_runs(text.translate(_FOLDED), *_JOINERS_IN_QUERY))


def in_document(text: str) -> dict[int, str]:
    """Also returns the parts of each string, so that "10.0.0.1:80" is found by "10.0.0.1", and "v2.3" by "2.3"."""
    whole = _runs(text.translate(_FOLDED), _JOINERS_IN_QUERY[-1])
    joined = " ".join(run for run in whole if not run.isalnum())
    parts = _runs(joined, "", "-", ".", "_", "-._") + re.findall(r"[0-9]+(?:\.[0-9]+)+", joined)
    return _hashed(whole + parts)


def _runs(text: str, *joiners: str) -> list[str]:
    patterns = (f"[0-9A-Za-z]+(?:[{signs}][0-9A-Za-z]+)*" if signs else "[0-9A-Za-z]+" for signs in joiners)
    return [run for pattern in patterns for run in re.findall(pattern, text)]


def _hashed(runs: list[str]) -> dict[int, str]:
    hashed = {}
    for word in filter(worth, {run.replace("-", "").lower() for run in runs}):
        high, low = _NUMBERS[np.arange(len(word)) % _PLACES, list(map(_SYMBOLS.index, word))].sum(0).tolist()
        hashed[high % 2**31 << 31 | low % 2**31] = word
    return hashed


def worth(word: str) -> float:
    """Returns a number from 0, for a word or a small number, to 1, for one that texts never share by chance."""
    if word.isdecimal() and len(word) < 6:  # A round number is as likely as a short one.
        word = word.rstrip("0")
    letters = len(word) if word.isalpha() else sum(map(str.isalpha, word))
    digits = 0 if word.isalpha() else sum(map(str.isdigit, word))
    signs = len(word) - letters - digits + bool(letters and digits)  # A mix of the two surprises as a sign does.
    bits = _BITS_OF_LETTER * letters + _BITS_OF_DIGIT * digits + _BITS_OF_SIGN * signs
    return min(max((bits - _BITS_OF_A_WORD) / (_BITS_OF_A_NAME - _BITS_OF_A_WORD), 0), 1)


def halves(hashes: np.ndarray) -> np.ndarray:
    return np.stack([hashes >> 31, hashes & (2**31 - 1)], 1).astype(np.int32)


def in_graph(text: Text) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the row and the hashes [strings, 2] of every string in a batch of queries, in TFLite's builtin ops."""
    points = text.code_points
    points = tf.where((points >= _FULL_WIDTH.start) & (points < _FULL_WIDTH.stop), points - _TO_ASCII, points)
    rows, hashes = zip(*(_runs_in_graph(points, text.rows, joiners) for joiners in _JOINERS_IN_QUERY), strict=True)
    return tf.concat(rows, 0), tf.concat(hashes, 0)


def _runs_in_graph(points: tf.Tensor, rows: tf.Tensor, joiners: str) -> tuple[tf.Tensor, tf.Tensor]:
    symbols = flat.take(tf.constant([_SYMBOLS.find(chr(point).lower()) for point in range(128)]), points)
    is_alphanumeric = (symbols >= 0) & (symbols < len(_ALPHANUMERIC))
    may_join = flat.take(tf.constant([int(chr(point) in joiners) for point in range(128)]), points) > 0
    joins = may_join & flat.previous(is_alphanumeric, False) & flat.following(is_alphanumeric, False)
    begins = flat.integers(is_alphanumeric & ~flat.previous(is_alphanumeric | joins, False))
    is_hashed = flat.integers(is_alphanumeric | (joins & (symbols >= 0)))
    runs = is_hashed * tf.cumsum(begins)  # Every other character is in the run 0, which matches nothing.

    def by_run(values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, runs, tf.reduce_sum(begins) + 1)

    before = tf.cumsum(is_hashed, exclusive=True)
    places = (before - tf.gather(by_run(before * begins), runs)) % _PLACES
    numbers = flat.take(tf.constant(_NUMBERS.reshape(-1, 2)), places * len(_SYMBOLS) + symbols)
    sums = by_run(numbers * flat.column(is_hashed))  # Those of a long string overflow, and lose their sign bit below.
    return by_run(rows * begins), tf.where(sums < 0, sums - np.iinfo(np.int32).min, sums)
