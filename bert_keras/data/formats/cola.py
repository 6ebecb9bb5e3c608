"""CoLA's four columns with no header: the source, the label, the author's own mark, and the sentence."""

import re

from bert_keras.data.source import Records, Source
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError, quote

_ROW = re.compile(r"[^\t]+\t([01])\t[*?#%]*\t([^\t]*)")


def read(source: Source) -> Records | None:
    is_ours = source.first_lines and all(map(_ROW.fullmatch, source.first_lines))
    return _rows(source.text) if is_ours and not source.chosen else None


def _rows(file: TextFile) -> Records:
    for number, line in enumerate(file.lines(), 1):
        if row := _ROW.fullmatch(line):
            yield file.where(number), {"text": row[2], "label": row[1]}
        elif line.strip():
            raise InputError(f"{file.where(number)}: {quote(line)} does not have CoLA's four columns. Fix the line.")
