"""Which tokens are masked together: a word of Chinese, as a segmenter finds it, or a term of the user's own."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError

if TYPE_CHECKING:
    from bert_keras.text.packing import Tokens
from bert_keras.system import remote

# A line of a jieba dictionary may end in a frequency and a tag.
_JIEBA_FIELDS = re.compile(r"(\s+\d+)(\s+[a-z]+)?$|(?<=[\u3400-\u9fff])\s+[a-z]{1,3}$")


class WholeWords:
    def __init__(self, dictionary: str | None, vocabulary: Vocabulary) -> None:
        self._segments_chinese = vocabulary.algorithm == "wordpiece"
        lines = TextFile(remote.fetched(dictionary)).lines() if dictionary else ()
        self.terms = {_folded(_JIEBA_FIELDS.sub("", line.strip())) for line in lines if line.strip()}
        if dictionary and not self.terms:
            raise InputError(f"{dictionary} holds no terms. Put one on each line.")
        self._lengths: dict[str, list[int]] = {}  # These are the terms' lengths by first character, longest first.
        for first, length in sorted({(term[0], len(term)) for term in self.terms}, reverse=True):
            self._lengths.setdefault(first, []).append(length)

    def beginnings(self, texts: Sequence[str], tokens: Tokens) -> np.ndarray:
        """Returns whether each token begins a word. The ids do not change: 语言 is 语 and 言, never ##言."""
        begins = tokens.begins_word.copy()
        for text, first, count in zip(texts, tokens.firsts, tokens.counts, strict=True):
            own = slice(first, first + count)
            if self._segments_chinese and re.search("[\u3400-\u9fff]{2}", text):
                begins[own] &= np.isin(tokens.starts[own], [start for _, start, _ in _segmenter()(text)])
            for low, high in self._terms_in(text, tokens, own) if self.terms else ():
                begins[low:high] = False
                begins[[low, high]] = True  # A closing token follows each text, so `high` is always there.
        return begins

    def _terms_in(self, text: str, tokens: Tokens, own: slice) -> Iterator[tuple[int, int]]:
        """Yields the leftmost and longest terms in the text, as ranges of tokens.

        A term does not begin or end inside a word of letters.
        """
        text, free = _folded(text), own.start
        stops = {
            int(tokens.ends[i]): i + 1
            for i in range(own.start, own.stop)
            if i + 1 == own.stop or tokens.begins_word[i + 1]
        }
        for index in np.flatnonzero(tokens.begins_word[own]) + own.start:
            start = int(tokens.ends[index]) - len(text[tokens.starts[index] : tokens.ends[index]].lstrip())
            for length in self._lengths.get(text[start : start + 1], ()) if index >= free else ():
                if start + length in stops and text[start : start + length] in self.terms:
                    free = stops[start + length]
                    yield index, free
                    break


def _folded(text: str) -> str:
    """Returns the text in lower case, with every character still at its offset."""
    return text.replace("İ", "i").lower()


def _segmenter() -> Callable[[str], Iterable[tuple[str, int, int]]]:
    try:
        import jieba
    except ImportError:
        raise InputError(
            "Whole-word masking of Chinese needs a word segmenter, and jieba is not installed. "
            "Run `pip install jieba`, or install bert-keras with its [chinese] extra."
        ) from None
    jieba.setLogLevel(logging.WARNING)
    return jieba.tokenize


def word_options(words: WholeWords | None) -> dict[str, Any]:
    """Returns the manifest's entries that say how a prepared corpus tells words apart."""
    terms = sorted(words.terms) if words else []
    digest = hashlib.sha256(ascii(terms).encode()).hexdigest()[:24] if terms else None
    return {"whole_words": words is not None, "dictionary": digest}
