"""What happens to a text before it is split: each step keeps track of the characters that a code point came from."""

import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.text import characters, flat, trie, unicode
from bert_keras.text.traced import Traced
from bert_keras.text.unicode import END

LITERAL = END + 1  # A token that is matched as it is written travels on as the code point LITERAL + its id.
_MOST_JOINS = 3  # No composed character has more than four parts.
_CLASSES = 256  # A mark's combining class is below this. A character of class 0 is a starter.


class Normalization:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._replacements = vocabulary, _replacements_of(vocabulary)
        self._added = trie.Trie.of(self._spellings_of_added()) if vocabulary.added else None

    def __call__(self, code_points: tf.Tensor, read_masks: bool) -> Traced:
        traced, vocabulary = Traced.of(code_points), self._vocabulary
        if read_masks:
            traced = _replace_literals(traced, self._mask, LITERAL)
        if vocabulary.algorithm == "sentencepiece" and self._replacements:
            traced = _replace_literals(traced, _latex_quotes(), 0)
        if vocabulary.composes:
            traced = composed(traced)
        if self._replacements:
            traced = traced.replaced(*self._replacements(traced.code_points))
        if self._added:
            traced = _replace_literals(traced, self._added, LITERAL)
        return _with_prefix_space(traced) if vocabulary.add_prefix_space else traced

    @functools.cached_property
    def _mask(self) -> trie.Trie:
        mask = self._vocabulary.mask  # It takes in the space before it, which RoBERTa would make a token.
        return trie.Trie.of(dict.fromkeys((mask, f" {mask}"), self._vocabulary.ids[mask]))

    def _spellings_of_added(self) -> Mapping[str, int]:
        spellings = added = self._vocabulary.added
        if self._replacements:
            with tf.init_scope():
                code_points, _ = self._replacements(unicode.decode_strings(tf.constant(added)).code_points)
                texts = np.split(code_points.numpy(), np.flatnonzero(code_points.numpy() == END) + 1)[:-1]
            spellings = tuple("".join(map(chr, text[:-1])) for text in texts)
        return {s: self._vocabulary.ids[token] for s, token in zip(spellings, added, strict=True) if s}


def _replacements_of(vocabulary: Vocabulary) -> characters.Normalizer | None:
    strips = vocabulary.lowercase if vocabulary.strip_accents is None else vocabulary.strip_accents
    if vocabulary.algorithm == "wordpiece":
        return characters.normalizer(("lowercase" if vocabulary.lowercase else "cased") + "_stripped" * strips)
    if vocabulary.lowercase or strips:
        return characters.normalizer("albert" if vocabulary.lowercase else "xlnet")
    return None


@functools.cache
def _latex_quotes() -> trie.Trie:
    return trie.Trie.of(dict.fromkeys(("``", "''"), ord('"')))


def _with_prefix_space(traced: Traced) -> Traced:
    is_boundary = traced.code_points >= END
    needs_space = flat.previous(is_boundary, True) & ~is_boundary & tf.not_equal(traced.code_points, ord(" "))
    return traced.with_inserted(ord(" "), needs_space)


def _replace_literals(traced: Traced, literals: trie.Trie, shift: int) -> Traced:
    """Replaces each key of `literals`, leftmost and longest first, by the one code point `shift` + its value."""
    firsts, lasts, values = literals.leftmost_matches(traced.code_points)
    code_points = tf.where(values > trie.NO_VALUE, values + shift, tf.gather(traced.code_points, firsts))
    return Traced(code_points, tf.gather(traced.firsts, firsts), tf.gather(traced.lasts, lasts))


def composed(traced: Traced) -> Traced:
    """Returns Unicode's normal form NFC (UAX #15), in which "e" and a combining acute accent have become "é"."""
    traced = _with_marks_in_order(traced.replaced(*characters.normalizer("decomposed")(traced.code_points)))
    for _ in range(_MOST_JOINS):
        traced = _joined_once(traced)
    return traced


def _with_marks_in_order(traced: Traced) -> Traced:
    """Sorts each run of marks by class. The offsets stay where they are, so that they never run backwards."""
    classes = _classes()(traced.code_points)
    runs = tf.cumsum(flat.integers(tf.equal(classes, 0)))
    keys = tf.cast(runs, tf.int64) * _CLASSES + tf.cast(classes, tf.int64)
    return traced._replace(code_points=tf.gather(traced.code_points, tf.math.top_k(-keys, tf.size(keys)).indices))


def _joined_once(traced: Traced) -> Traced:
    """Each starter takes in the first character after it that it composes with, if none between them blocks it."""
    code_points, size, pairs = traced.code_points, tf.size(traced.code_points), _compositions()
    index, classes = tf.range(size), _classes()(code_points)
    is_starter = tf.equal(classes, 0) | tf.equal(index, 0)
    starters = flat.previous(index - flat.ranks_in_runs(is_starter), 0)  # The last one before each character
    class_before = flat.previous(classes, _CLASSES)
    is_blocked = (class_before > 0) & (class_before >= classes)

    composites = pairs.values_at(pairs.after(tf.gather(pairs.after(trie.ROOT, code_points), starters), code_points))
    candidates = tf.where(is_blocked | tf.equal(composites, trie.NO_VALUE), size, index)
    partners = tf.math.unsorted_segment_min(candidates, starters, size)  # At each starter's own place
    has_partner = partners < size
    joined = tf.where(has_partner, flat.take(composites, partners), code_points)
    is_left = tf.not_equal(tf.gather(partners, starters), index)
    # A starter takes in the offsets of the place after it, wherever its partner stood, so that they stay in order.
    lasts = tf.where(has_partner, flat.following(traced.lasts, 0), traced.lasts)
    places = flat.indices(~flat.previous(has_partner, False))
    return Traced(tf.gather(joined, flat.indices(is_left)), tf.gather(traced.firsts, places), tf.gather(lasts, places))


@functools.cache
def _compositions() -> trie.Trie:
    return trie.Trie.of({chr(a) + chr(b): whole for a, b, whole in characters.frozen("compositions").tolist()})


@functools.cache
def _classes() -> characters.CodePointTable:
    return characters.CodePointTable(characters.frozen("combining_class_kinds"), 0)
