"""Finds texts that are nearly the same, such as a message and its "RE:", by MinHash (Broder 1997).

A text is the set of its runs of three letters or digits, whatever its case, spacing and punctuation. Two texts are
near-copies if they have about 70% of those runs in common. Time and memory grow in step with the number of texts.
"""

import unicodedata
from collections.abc import Iterable

import numpy as np
import regex

SKETCH_BYTES = 32
_HASHES_A_BYTE = 3
_FEWEST_EQUAL_BYTES = 10  # Texts with a share s of their runs in common agree in a share s³ of their bytes.
_LETTERS_AT_ONCE = 100_000
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{N}\p{M}\p{So}]+")
# Model folders hold sketches, so these numbers must never change. NumPy guarantees the stream of RandomState.
_MULTIPLIERS = np.random.RandomState(0).randint(2**32, size=SKETCH_BYTES * _HASHES_A_BYTE, dtype=np.uint32) | 1


def plain(text: str) -> str:
    """Returns the text without case, spacing and punctuation, unless nothing else would be left."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _NOT_A_LETTER.sub("", folded) or folded.strip()


def sketches(texts: Iterable[str]) -> np.ndarray:
    """Returns [texts, SKETCH_BYTES] of uint8. The more alike two texts are, the more of their bytes are equal."""
    parts, part, letters = [], list[str](), 0
    for text in texts:
        part.append(plain(text).ljust(3))
        letters += len(part[-1])
        if letters > _LETTERS_AT_ONCE:
            parts.append(_sketched_together(part))
            part, letters = [], 0
    return np.concatenate([*parts, _sketched_together(part)])


def _sketched_together(texts: list[str]) -> np.ndarray:
    letters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    runs = _mixed(_mixed(_mixed(letters[:-2]) + letters[1:-1]) + letters[2:])
    lengths = np.array([len(text) for text in texts], int)
    ends = np.cumsum(lengths)
    runs = np.delete(runs, np.r_[ends[:-1] - 2, ends[:-1] - 1])  # These reach into the next text.
    firsts = np.cumsum(lengths - 2) - (lengths - 2)
    least = np.column_stack([np.minimum.reduceat(runs * multiplier, firsts) for multiplier in _MULTIPLIERS])
    return (_mixed(least.reshape(-1, SKETCH_BYTES, _HASHES_A_BYTE).sum(2, dtype=np.uint32)) >> 24).astype(np.uint8)


def _mixed(values: np.ndarray) -> np.ndarray:
    """Scrambles 32-bit integers, so that neighbouring characters get unrelated hashes."""
    values = (values ^ (values >> 16)) * np.uint32(0x85EBCA6B)
    values = (values ^ (values >> 13)) * np.uint32(0xC2B2AE35)
    return values ^ (values >> 16)


def pairs(sketched: np.ndarray) -> np.ndarray:
    """Returns [pairs, 2]: enough pairs of near-copies to connect each group of them.

    Comparing every text with every other would take quadratic time. Near-copies become neighbours when the sketches are
    sorted by some of their bytes, so the sketches are sorted from each byte on, and only neighbours are compared.
    """
    found = []
    for first_byte in range(SKETCH_BYTES):
        keys = np.ascontiguousarray(np.roll(sketched, -first_byte, axis=1)[:, :8]).view(">u8").ravel()
        order = np.argsort(keys, kind="stable")
        are_copies = (sketched[order[:-1]] == sketched[order[1:]]).sum(1) >= _FEWEST_EQUAL_BYTES
        found.append(np.column_stack([order[:-1], order[1:]])[are_copies])
    return np.concatenate(found)


def groups(count: int, linked: np.ndarray) -> np.ndarray:
    """Numbers `count` rows so that those which `linked` [pairs, 2] connects, directly or not, have one number."""
    import scipy.sparse.csgraph  # Here, so that a command that compares no texts does not wait for it.

    graph = scipy.sparse.coo_array((np.ones(len(linked), bool), tuple(linked.T)), shape=(count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def are_among(sketched: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns, for each of the sketched texts, whether the others hold it or a near-copy of it."""
    both = np.concatenate([sketched, others])
    numbers = groups(len(both), pairs(both))
    return np.isin(numbers[: len(sketched)], numbers[len(sketched) :])
