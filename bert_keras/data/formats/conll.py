"""CoNLL: a word a line with its tag last, and a line of white space after each sentence."""

import itertools
import re
from collections.abc import Iterator

from bert_keras.data.source import Records, Source
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError, quote
from bert_keras.system.reporting import log

_SUFFIXES = (".conll", ".bio", ".bioes", ".bmes", ".iob")
_TAG = re.compile(r"O|[BIESMLU][-_]\S+")
_CHARACTER_AND_POSITION = re.compile(r"(\ufffd+|.)\d+")  # A damaged character may have become several U+FFFD.
_COMMENT = re.compile(r"# *[\w.]+( \w+)? *= ")  # "# id = 7". A "#" with a tag after it is a word.


def _columns(line: str) -> list[str]:
    # Not split(): an ideographic or no-break space can be a word.
    return re.split(r"[ \t]+", line.strip(" \t\ufeff") or "\ufeff") if line.strip() else []


def read(source: Source) -> Records | None:
    if source.chosen or not any(column.field == "words" for column in source.columns):
        return None
    rows = [row for row in map(_columns, itertools.islice(source.text.lines(), 200)) if row]
    has_tags = sum(len(row) > 1 and bool(_TAG.fullmatch(row[-1])) for row in rows) > 0.7 * len(rows)
    is_named = source.suffix in _SUFFIXES if source.labelled is None else source.labelled and not source.is_table
    return _records(source.text) if has_tags or is_named else None


def _records(file: TextFile) -> Records:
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
