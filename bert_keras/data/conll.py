"""CoNLL: a word a line with its tag last, and a line of white space after each sentence."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError, quote
from bert_keras.reporting import log

_TAG = re.compile(r"O|[BIESMLU][-_]\S+")
_CHARACTER_AND_POSITION = re.compile(r"(\ufffd+|.)\d+")  # A damaged character may have become several U+FFFD.
_COMMENT = re.compile(r"# *[\w.]+( \w+)? *= ")  # "# id = 7". A "#" with a tag after it is a word.


def _columns(line: str) -> list[str]:
    # Not split(): an ideographic or no-break space can be a word.
    return re.split(r"[ \t]+", line.strip(" \t\ufeff") or "\ufeff") if line.strip() else []


def looks_like_conll(file: TextFile) -> bool:
    rows = [row for row in map(_columns, itertools.islice(file.lines(), 200)) if row]
    return sum(len(row) > 1 and bool(_TAG.fullmatch(row[-1])) for row in rows) > 0.7 * len(rows)


def read_records(file: TextFile) -> Iterator[tuple[str, dict[str, Any]]]:
    all_words = (word for _, words, _ in _sentences(file) for word in words)
    has_positions = all(map(_CHARACTER_AND_POSITION.fullmatch, all_words)) and any(
        not word[0].isascii() for _, words, _ in _sentences(file) for word in words
    )
    if has_positions:
        log.info("%s: every character has its position in the word after it. The digits are dropped.", file.name)
    for line, words, tags in _sentences(file):
        yield (file.where(line), {"words": [word[0] for word in words] if has_positions else words, "tags": tags})


def _sentences(file: TextFile) -> Iterator[tuple[int, list[str], list[str]]]:
    words: list[str] = []
    tags: list[str] = []
    first = width = 0
    for number, line in enumerate(itertools.chain(file.lines(), [""]), 1):
        row = _columns(line)
        if not words and _COMMENT.match(line):
            continue
        if not row or row[0] == "-DOCSTART-":
            if words:
                yield first, words, tags
            words, tags = [], []
            continue
        if len(row) == 1 and line[0] in " \t" and _TAG.fullmatch(row[0]):
            row = [" ", *row]  # The word is itself a space.
        if len(row) < 2 or (len(row) < width and not _TAG.fullmatch(row[-1])):
            raise InputError(
                f"{file.where(number)}: {quote(line)} has no tag. Expected a word, then its tag in the last "
                "column. Add the tag, or leave the line blank to end a sentence."
            )
        first, width = first if words else number, len(row)
        words.append(row[0])
        tags.append(row[-1])
