"""One text on each line, with no labels. An empty line is an empty text."""

from bert_keras.data.formats import delimited
from bert_keras.data.source import Records, Source


def read(source: Source) -> Records | None:
    if (
        source.is_table
        or source.chosen
        or source.labelled
        or len(source.needed) > 1
        or _has_remembered_columns(source)
        or delimited.has_header(source)
    ):
        return None
    if source.labelled is None and all("\t" in line for line in source.first_lines):  # What follows the tab is a label.
        return None
    return ((source.text.where(number), line) for number, line in enumerate(source.text.lines(), 1))


def _has_remembered_columns(source: Source) -> bool:
    positions = [key for key in source.remembered.values() if isinstance(key, int)]
    return bool(positions) and all(line.count("\t") + 1 >= max(positions) > 1 for line in source.first_lines)
