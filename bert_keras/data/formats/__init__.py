"""One small reader for each format of data file."""

from collections.abc import Callable

from bert_keras.data.formats import conll, delimited, json_files, plain_text, spreadsheet
from bert_keras.data.source import Records, Source

# A reader returns None for a file that is not of its format. They are asked in this order, and the last takes any.
READERS: dict[str, Callable[[Source], Records | None]] = {
    "xlsx": spreadsheet.read,
    "json": json_files.read,
    "conll": conll.read,
    "text": plain_text.read,
    "csv": delimited.read,
}
