"""Whatever a user passes as data, as a stream of checked examples."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bert_keras.data import columns as column_rules
from bert_keras.data import indicators
from bert_keras.data.columns import Column
from bert_keras.data.formats import READERS, squad
from bert_keras.data.source import Records, Source
from bert_keras.errors import InputError, quote
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.system.reporting import log


class Example(dict[str, Any]):
    """A task's fields, and where they came from, for messages."""

    def __init__(self, fields: Mapping[str, Any], where: str) -> None:
        super().__init__(fields)
        self.where = where


def read(data: Data, columns: Sequence[Column], labelled: bool | None, options: ReadOptions) -> Iterator[Example]:
    """`labelled` is as for `Source`."""
    if isinstance(data, str | os.PathLike):
        with _seekable(Path(data).expanduser()) as path:
            source = Source(str(data), columns, labelled, options, path)
            records = next(found for reader in READERS.values() if (found := reader(source)) is not None)
            yield from _examples(squad.flatten(records), source)
        return
    if hasattr(data, "itertuples"):
        frame: Any = data
        rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
        data = (dict(zip(frame.columns, row, strict=True)) for row in rows)
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise InputError(f"The data is a {type(data).__name__}. Pass a file's path, a list of dicts or a DataFrame.")
    numbered = ((f"Example {number}", _without_tensors(record)) for number, record in enumerate(data, 1))
    yield from _examples(squad.flatten(numbered), Source("The data", columns, labelled, options))


def _without_tensors(value: Any) -> Any:
    """A `tf.data.Dataset` yields tensors, and their printed form must never pass for the text."""
    if isinstance(value, Mapping):
        return {key: _without_tensors(inner) for key, inner in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_without_tensors, value))
    return value.numpy() if hasattr(value, "numpy") else value


@contextlib.contextmanager
def _seekable(path: Path) -> Iterator[Path]:
    """A file is read more than once, so a pipe is first copied to disk."""
    if not (path.is_fifo() or path.is_char_device()):
        yield path
        return
    with tempfile.NamedTemporaryFile() as copy, path.open("rb") as pipe:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield Path(copy.name)


def _examples(records: Records, source: Source) -> Iterator[Example]:
    columns, needed, labelled = source.columns, source.needed, source.labelled
    wanted = [column for column in columns if labelled is not False or not column.is_target]
    keys: list[Any] | None = None
    records, chosen = indicators.folded(records, wanted, source.chosen, source.name)
    for where, record in records:
        if isinstance(record, str | bytes):
            if len(needed) > 1:
                form = ", ".join(f'"{column.field}": ...' for column in needed)
                raise InputError(f"{where} is one text, and this task needs more. Give a dict or JSON: {{{form}}}.")
            record = {columns[0].field: record}
        elif isinstance(record, tuple) and len(record) <= len(columns):
            record = {column.field: value for column, value in zip(columns, record, strict=False)}
        elif not isinstance(record, Mapping):
            fields = ", ".join(column.field for column in wanted if column.required or column is columns[0])
            raise InputError(f"{where} is {quote(record)}. Expected a string, or a dict with {fields}.")
        if keys != list(record):
            is_first, keys = keys is None, list(record)
            positions = column_rules.match(columns, keys, chosen, where)
            renamed = [f"{field} from {quote(keys[i])}" for field, i in positions.items() if keys[i] != field]
            if is_first and source.path.name and renamed:
                log.info("%s: taking %s.", source.name, ", ".join(renamed))
            for column in needed:
                if column.field not in positions:
                    raise column_rules.missing(column, keys, where)
        cells = {column: record[keys[positions[column.field]]] for column in wanted if column.field in positions}
        if labelled is None:
            cells = {c: cell for c, cell in cells.items() if not c.is_target or column_rules.as_text(cell).strip()}
            if any(
                column.required and column not in cells for column in wanted
            ):  # A score without its pair is dropped.
                cells = {c: cell for c, cell in cells.items() if not c.is_target or c.kind == "text"}
        yield Example({c.field: column_rules.convert(cell, c, where) for c, cell in cells.items()}, where)
