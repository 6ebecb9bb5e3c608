"""A table with a header and one word in each row. A column of sentence ids, or an empty row, ends a sentence."""

import itertools
import re
from typing import Any

from bert_keras.data.formats import delimited
from bert_keras.data.source import Records, Source
from bert_keras.errors import InputError, listing
from bert_keras.system.reporting import log

WORD_NAMES = ("word", "words", "token", "tokens", "form", "char", "字", "词")
TAG_NAMES = ("tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "bio", "pos", "标签")
_TITLE_LINES = 5
_SENTENCE = re.compile(r"(sent(ence)?|句子?)[ _-]?(id|idx|index|no\.?|number|#|编号)?")


def read(source: Source) -> Records | None:
    if not source.wants("words") or not source.first_lines:
        return None
    wanted = {"text_column": WORD_NAMES, "label_column": TAG_NAMES}
    names = [
        [str(source.chosen[option]).lower()] if option in source.chosen else usual for option, usual in wanted.items()
    ]
    for above, line in enumerate(source.first_lines[: _TITLE_LINES * source.is_table + 1]):
        header = _names(re.split("[\t,;|]", line))
        word, tag = (next((header.index(name) for name in one if name in header), None) for one in names)
        if word is None or tag is None:
            continue
        if any(re.search(r"\[['\"]", below) for below in source.first_lines[above + 1 : above + 3]):
            return None  # Cells that hold lists are a sentence in each row.
        if above:
            log.info("%s: the %d lines above the table are skipped.", source.name, above)
        rows, source.chosen = delimited.rows(source), {}
        sentence = next((i for i, name in enumerate(header) if _SENTENCE.fullmatch(name)), None)
        return _sentences(rows, header[word], word, tag, sentence)
    return None


def _names(cells: list[str]) -> list[str]:
    return [cell.strip(' "').lower() for cell in cells]


def _sentences(rows: Any, word_name: str, word: int, tag: int, sentence: int | None) -> Records:
    header: list[str] = next((cells for _, cells in rows if word_name in _names(cells[word : word + 1])), [])
    first = current = ""
    words: list[str] = []
    tags: list[str] = []
    for where, cells in itertools.chain(rows, [("", [])]):
        is_filled = any(cell.strip() for cell in cells) and cells != header
        if is_filled and (len(cells) != len(header) or not cells[tag].strip()):
            raise InputError(
                f"{where}: the row is {listing(cells)}. Give it a word and a tag, under {listing(header)}."
            )
        # Some files give the id only in a sentence's first row.
        own = (cells[sentence] or current) if is_filled and sentence is not None else current
        if words and (not is_filled or own != current):
            yield first, {"words": words, "tags": tags}
            words, tags = [], []
        if is_filled:
            first, current = first if words else where, own
            words.append(cells[word])
            tags.append(cells[tag].strip())
