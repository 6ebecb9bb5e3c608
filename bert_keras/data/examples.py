"""Whatever a user passes as data, as a stream of checked examples."""

import contextlib
import dataclasses
import itertools
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bert_keras.data import columns as column_rules
from bert_keras.data import conll, delimited, indicators, json_files, spreadsheet, squad, tables
from bert_keras.data.columns import Column
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError, check_choice, quote
from bert_keras.reporting import log

Records = Iterator[tuple[str, Any]]
_CONLL_SUFFIXES = (".conll", ".bio", ".bioes", ".bmes", ".iob")


class Example(dict[str, Any]):
    """A task's fields, and where they came from, for messages."""

    def __init__(self, fields: Mapping[str, Any], where: str) -> None:
        super().__init__(fields)
        self.where = where


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What settles a file that is ambiguous. A column is a name, or a position from 1."""

    text_column: str | int | None = None
    pair_column: str | int | None = None
    label_column: str | int | None = None
    encoding: str | None = None
    separator: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "ReadOptions":
        for name in options:
            check_choice("option", name, [field.name for field in dataclasses.fields(cls)])
        return cls(**options)

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "ReadOptions":
        """Removes its own from `options`."""
        return cls(**{f.name: options.pop(f.name) for f in dataclasses.fields(cls) if f.name in options})

    def chosen_columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_column") and value is not None}


def read(source: Any, columns: Sequence[Column], labelled: bool | None, options: ReadOptions) -> Iterator[Example]:
    """`source` is a path, a DataFrame, or an iterable of dicts, strings or tuples of strings.

    With `labelled` None, targets are read where there are any, and a blank one counts as absent.
    """
    needed = [column for column in columns if column.required and (labelled or not column.is_target)]
    if isinstance(source, str | os.PathLike):
        with _seekable(Path(source).expanduser()) as path:
            records, chosen = _read_file(path, str(source), columns, needed, labelled, options)
            yield from _examples(squad.flatten(records), columns, needed, labelled, chosen, str(source))
        return
    if hasattr(source, "itertuples"):
        cells = source.astype(object).where(source.notna(), None).itertuples(index=False, name=None)
        header = list(source.columns)
        source = (dict(zip(header, row, strict=True)) for row in cells)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(f"The data is a {type(source).__name__}. Pass a file's path, a list of dicts or a DataFrame.")
    numbered = ((f"Example {number}", _without_tensors(record)) for number, record in enumerate(source, 1))
    yield from _examples(squad.flatten(numbered), columns, needed, labelled, options.chosen_columns(), None)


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


def _read_file(
    path: Path,
    name: str,
    columns: Sequence[Column],
    needed: Sequence[Column],
    labelled: bool | None,
    options: ReadOptions,
) -> tuple[Records, dict[str, Any]]:
    """The records, and the user's choice of columns if it is still to be applied."""
    chosen = options.chosen_columns()
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if path.is_file() and (suffix in (".xlsx", ".xlsm") or zipfile.is_zipfile(path)):
        return tables.read_records(spreadsheet.read_rows(path), name, columns, chosen, needed, labelled is None), {}
    file = TextFile(path, options.encoding, name)
    is_table = suffix in (".csv", ".tsv", ".tab") or options.separator is not None
    opening = "".join(next(file.chunks(), "")[:1000].split())
    if suffix in (".json", ".jsonl", ".ndjson") or (not is_table and opening.startswith(('{"', '[{"'))):
        return json_files.read_records(file), chosen
    may_be_conll = any(column.field == "words" for column in columns) and not chosen
    if may_be_conll and (
        (labelled and not is_table) or (labelled is None and suffix in _CONLL_SUFFIXES) or conll.looks_like_conll(file)
    ):
        return conll.read_records(file), {}
    if labelled is None:  # A tab in every line is a column of labels, and no part of the text.
        is_table |= all("\t" in line for line in itertools.islice(filter(str.strip, file.lines()), 200))
    known = tables.known_names(columns, chosen)
    if not (is_table or chosen or labelled or delimited.has_header(file, known)) and len(needed) <= 1:
        return ((file.where(number), line) for number, line in enumerate(file.lines(), 1)), {}
    rows = delimited.read_rows(file, options.separator, known)
    return tables.read_records(rows, name, columns, chosen, needed, labelled is None), {}


def _examples(
    records: Records,
    columns: Sequence[Column],
    needed: Sequence[Column],
    labelled: bool | None,
    chosen: Mapping[str, Any],
    name: str | None,
) -> Iterator[Example]:
    wanted = [column for column in columns if labelled is not False or not column.is_target]
    keys: list[Any] | None = None
    records, chosen = indicators.folded(records, wanted, chosen, name or "The data")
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
            if is_first and name and renamed:
                log.info("%s: taking %s.", name, ", ".join(renamed))
            for column in needed:
                if column.field not in positions:
                    raise column_rules.missing(column, keys, where)
        cells = {column: record[keys[positions[column.field]]] for column in wanted if column.field in positions}
        if labelled is None:
            cells = {c: cell for c, cell in cells.items() if not c.is_target or column_rules.as_text(cell).strip()}
            if any(column.required and column not in cells for column in wanted):  # A score with no pair is no use.
                cells = {c: cell for c, cell in cells.items() if not c.is_target or c.kind == "text"}
        yield Example({c.field: column_rules.convert(cell, c, where) for c, cell in cells.items()}, where)
