"""What happens to a text before it is split: each step keeps track of the characters that a code point came from."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.text import characters, flat, trie, unicode
from bert_keras.text.unicode import END

LITERAL = END + 1  # A token that is matched as it is written travels on as the code point LITERAL + its id.
_LONGEST_TEXT = 2**24


class Traced(NamedTuple):
    """Code points that remember which characters of the original they stand for."""

    code_points: tf.Tensor
    firsts: tf.Tensor
    lasts: tf.Tensor


class Normalization:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._replacements = vocabulary, _replacements_of(vocabulary)
        self._added = trie.Trie(self._spellings_of_added()) if vocabulary.added else None

    def __call__(self, code_points: tf.Tensor, read_masks: bool) -> Traced:
        index = tf.range(tf.size(code_points))
        traced, vocabulary = Traced(code_points, index, index), self._vocabulary
        if read_masks:
            traced = _replace_literals(traced, self._mask, LITERAL)
        if vocabulary.algorithm == "sentencepiece" and self._replacements:
            traced = _replace_literals(traced, _latex_quotes(), 0)
        if vocabulary.composes:
            traced = _composed(traced)
        if self._replacements:
            code_points, sources = self._replacements(traced.code_points)
            origins = (sources if own is index else tf.gather(own, sources) for own in (traced.firsts, traced.lasts))
            traced = Traced(code_points, *origins)
        if self._added:
            traced = _replace_literals(traced, self._added, LITERAL)
        return _with_prefix_space(traced) if vocabulary.add_prefix_space else traced

    @functools.cached_property
    def _mask(self) -> trie.Trie:
        mask = self._vocabulary.mask  # It takes in the space before it, which RoBERTa would make a token.
        return trie.Trie(dict.fromkeys((mask, f" {mask}"), self._vocabulary.ids[mask]))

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
    return trie.Trie(dict.fromkeys(("``", "''"), ord('"')))


def _composed(traced: Traced) -> Traced:
    """NFC, on each character with the marks that follow it. What comes of them stands for them all."""
    is_boundary = traced.code_points >= END
    joins = tf.equal(characters.kinds("combining")(traced.code_points), 1) & ~flat.previous(is_boundary, True)
    starts = flat.indices(is_boundary | ~joins)
    stops = flat.following(starts, tf.size(joins))
    clusters = unicode.encode_spans(tf.where(is_boundary, 0, traced.code_points), starts, stops - starts)
    composed = tf.strings.unicode_decode(tensorflow_text.normalize_utf8(clusters, "NFC"), "UTF-8")
    owners = flat.rows_of(composed)
    starts, stops = tf.gather(starts, owners), tf.gather(stops, owners)
    code_points = tf.where(tf.gather(is_boundary, starts), tf.gather(traced.code_points, starts), composed.values)
    is_unchanged = tf.equal(tf.gather(tf.cast(composed.row_lengths(), tf.int32), owners), stops - starts)
    own = starts + flat.expand(tf.cast(composed.row_lengths(), tf.int32))[1]
    firsts, lasts = tf.where(is_unchanged, own, starts), tf.where(is_unchanged, own, stops - 1)
    return Traced(code_points, tf.gather(traced.firsts, firsts), tf.gather(traced.lasts, lasts))


def _with_prefix_space(traced: Traced) -> Traced:
    is_boundary = traced.code_points >= END
    needs_space = flat.previous(is_boundary, True) & ~is_boundary & tf.not_equal(traced.code_points, ord(" "))
    sources, _ = flat.expand(1 + flat.integers(needs_space))
    spread = Traced(*(tf.gather(values, sources) for values in traced))
    is_new = tf.equal(sources, flat.following(sources, -1))
    return spread._replace(code_points=tf.where(is_new, ord(" "), spread.code_points))


def _replace_literals(traced: Traced, literals: trie.Trie, shift: int) -> Traced:
    """Replaces each key of `literals`, leftmost and longest first, by the one code point `shift` + its value."""
    shape = tf.shape(traced.code_points)
    roots, room = tf.fill(shape, literals.nodes[""]), tf.fill(shape, _LONGEST_TEXT)
    values, lengths = literals.longest_matches(traced.code_points, roots, room)
    steps = tf.maximum(lengths, 1)
    kept = flat.indices(trie.follow(flat.previous(tf.equal(traced.code_points, END), True), steps, _LONGEST_TEXT))
    return Traced(
        tf.gather(tf.where(lengths > 0, values + shift, traced.code_points), kept),
        tf.gather(traced.firsts, kept),
        tf.gather(traced.lasts, kept + tf.gather(steps, kept) - 1),
    )
