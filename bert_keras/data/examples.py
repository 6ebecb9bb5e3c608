"""Whatever a user passes as data, as a stream of checked examples."""

import contextlib
import dataclasses
import itertools
import os
import re
import shutil
import tempfile
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bert_keras.data import class_names, fields, label_columns
from bert_keras.data.cells import Cells
from bert_keras.data.columns import Column
from bert_keras.data.formats import LAYOUTS, READERS
from bert_keras.data.number_columns import NumberColumn
from bert_keras.data.source import Record, Records, Report, Source
from bert_keras.errors import InputError
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.system import remote
from bert_keras.system.disk_list import DiskList

_ID = re.compile(r"(.*_)?(id|idx|guid|uuid)|doc_key")


class Example(dict[str, Any]):
    """A task's fields, where they came from, and for prediction the user's own row."""

    def __init__(self, fields: Mapping[str, Any], where: str, cells: Cells | None = None) -> None:
        super().__init__(fields)
        self.where, self.cells = where, cells


def on_disk(examples: Iterable[Example]) -> Sequence[Example]:
    return DiskList(examples, lambda one: (dict(one), one.where, one.cells), lambda packed: Example(*packed))


def read(
    data: Data,
    columns: Sequence[Column],
    labelled: bool | None,
    options: ReadOptions,
    report: Report | None = None,
    remembered: Mapping[str, Any] | None = None,
    known_labels: Collection[str] = (),
) -> Iterator[Example]:
    """The arguments are as for `Source`. `known_labels` are the model's, where it has some."""
    is_file, report, remembered = isinstance(data, str | os.PathLike), report or Report(), remembered or {}
    choices: dict[str, Any] = {**remembered, **options} if is_file else {**options}
    declined = [name for name, value in choices.items() if name.endswith("_column") and value == "none"]
    if "pair_column" in declined:  # The model then reads no second text of a later file either.
        report.columns["pair_column"] = "none"
    columns = [column for column in columns if column.required or column.flag not in declined]
    options = typing.cast(ReadOptions, {name: value for name, value in options.items() if name not in declined})
    source = Source("The data", columns, labelled, options, Path(), report, remembered, declined)
    if not isinstance(data, str | os.PathLike):
        yield from _examples(_in_memory(data), source, known_labels)
        return
    with _seekable(remote.fetched(data)) as path:
        source = dataclasses.replace(source, name=str(data), path=path)
        found = ((name, reader(source)) for name, reader in READERS.items())
        report.format, records = next((name, records) for name, records in found if records is not None)
        yield from _examples(records, source, known_labels)


def _in_memory(data: Any) -> Records:
    if hasattr(data, "itertuples"):
        frame = data
        rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
        data = (Cells(frame.columns, row).as_dict() for row in rows)
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise InputError(f"The data is a {type(data).__name__}. Pass a file's path, a list of dicts or a DataFrame.")
    rows = class_names.named(map(_without_tensors, data), getattr(data, "features", None) or {})
    return ((f"Example {number}", row) for number, row in enumerate(rows, 1))


def _examples(records: Records, source: Source, known_labels: Collection[str]) -> Iterator[Example]:
    """Numbers and labels are read last, when their whole columns have been seen."""
    examples = itertools.starmap(Example, fields.of_records(_flattened(records, source), source))
    wanted = [column for column in source.columns if source.labelled is not False or not column.is_target]
    mark = source.options.get("decimal_mark")
    numbers = {column: NumberColumn(column.field, mark) for column in wanted if column.kind == "number"}
    labels: dict[str, set[str]] = {column.field: set() for column in wanted if column.kind == "label"}
    if not numbers and not labels:
        yield from examples
        return

    def seen(example: Example) -> Example:
        for column in _written_numbers(example, numbers):
            numbers[column].see(example[column.field], example.where)
        for field in labels.keys() & example.keys():
            labels[field].add(example[field])
        return example

    held = on_disk(map(seen, examples))
    dashed = [field for field, found in labels.items() if label_columns.has_dash_for_none(found, known_labels)]
    spellings = {field: label_columns.respelled(found - {"-"}, known_labels) for field, found in labels.items()}
    for example in held:
        if _lacks_label(example, dashed) and source.labelled and not source.report.keeps_unlabelled:
            source.report.skip(fields.WITHOUT_LABEL)
            continue
        example |= {
            column.field: numbers[column].read(example[column.field]) for column in _written_numbers(example, numbers)
        }
        example |= {field: spellings[field].get(example[field], example[field]) for field in labels if field in example}
        yield example


def _written_numbers(example: Example, columns: Iterable[Column]) -> list[Column]:
    texts = [column for column in columns if isinstance(example.get(column.field), str)]
    return [column for column in texts if example[column.field].strip().lower() not in column.classes]


def _lacks_label(example: Example, dashed: Sequence[str]) -> bool:
    """Takes out each "-" that stands for no label."""
    blank = [field for field in dashed if example.get(field) == "-"]
    for field in blank:
        del example[field]
    return bool(blank)


def _flattened(records: Records, source: Source) -> Records:
    for where, record in records:
        if isinstance(record, str | Record):
            yield where, record
            continue
        for name, flatten in LAYOUTS.items():
            try:
                if (inner := flatten(where, record, source)) is not None:
                    source.report.format = name
                    yield from _with_ids(inner, record) if source.labelled is False else inner
                    break
            except (KeyError, TypeError, AttributeError, ValueError, IndexError) as error:
                raise InputError(
                    f"{where}: this looks like the format {name}, but has another layout ({error!r}). "
                    "Compare it with the example in docs/data.md."
                ) from None
        else:
            yield where, record


def _with_ids(inner: Records, outer: Any) -> Records:
    """A layout keeps only a task's fields, and an answer has to be traced back to its record."""
    ids = {key: value for key, value in outer.items() if _ID.fullmatch(str(key))} if isinstance(outer, dict) else {}
    return ((where, ids | record) for where, record in inner)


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
