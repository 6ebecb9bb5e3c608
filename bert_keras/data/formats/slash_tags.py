"""A sentence on each line, as `word/TAG word/TAG`: the format of the Brown corpus and of People's Daily."""

import itertools
import re

from bert_keras.data.source import Records, Source
from bert_keras.errors import InputError, quote

# People's Daily puts brackets around a compound, as in [中央/n 人民/n]nt, and starts a line with its date and number.
_TOKEN = re.compile(r"(?:\[(?=[^/]))?(.+)/([^/\s\]]+)(\]\w*)?")
_LINE_ID = re.compile(r"\d{8}-[\d-]+/m")


def read(source: Source) -> Records | None:
    tokens = [token for line in source.first_lines for token in line.split()] if source.wants("words") else []
    is_ours = sum(bool(_TOKEN.fullmatch(token)) for token in tokens) > 0.9 * len(tokens)
    return _sentences(source) if is_ours and not source.chosen else None


def _sentences(source: Source) -> Records:
    for number, line in enumerate(source.text.lines(), 1):
        words, tags = [], []
        for token in itertools.filterfalse(_LINE_ID.fullmatch, line.split()):
            if not (match := _TOKEN.fullmatch(token)):
                raise InputError(f"{source.text.where(number)}: {quote(token)} has no tag. Write it as word/TAG.")
            source.report.notes["<compound in brackets is|compounds in brackets are> read as <its|their> words"] += (
                bool(match[3])
            )
            words.append(match[1])
            tags.append(match[2])
        if words:
            yield source.text.where(number), {"words": words, "tags": tags}
