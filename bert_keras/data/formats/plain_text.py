"""One text on each line, with no labels. An empty line is an empty text."""

import itertools

from bert_keras.data.formats import delimited
from bert_keras.data.source import Records, Source


def read(source: Source) -> Records | None:
    if source.is_table or source.chosen or source.labelled or len(source.needed) > 1 or delimited.has_header(source):
        return None
    lines = itertools.islice(filter(str.strip, source.text.lines()), 200)
    if source.labelled is None and all("\t" in line for line in lines):  # What follows the tab is a label.
        return None
    return ((source.text.where(number), line) for number, line in enumerate(source.text.lines(), 1))
