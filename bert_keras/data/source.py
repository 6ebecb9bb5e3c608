"""A user's file, with what a task wants from it. Each format's reader is given one."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from bert_keras.data import loop_columns
from bert_keras.data.cells import Cells
from bert_keras.data.columns import Column, text_beside_query
from bert_keras.data.text_files import TextFile
from bert_keras.settings.options import ReadOptions

Records = Iterator[tuple[str, Any]]  # Each record follows the words that say where it is, such as "a.csv, line 2".
Item = TypeVar("Item")
_SAMPLE_LINES = 200


class Record(dict[str, Any]):
    """A task's own fields, from a reader that has picked the columns itself.

    `cells` are all of a table's row, and `columns` are those that the user chose, by option.
    """

    def __init__(
        self, fields: Mapping[str, Any], cells: Cells | None = None, columns: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(fields)
        self.cells, self.columns = cells or Cells.of(fields), columns or {}


@dataclasses.dataclass
class Report:
    """What was found out while reading."""

    format: str = "memory"
    skipped: int = 0
    notes: Counter[str] = dataclasses.field(default_factory=Counter)  # Each is a warning, which follows its count.
    columns: dict[str, Any] = dataclasses.field(default_factory=dict)  # The columns that the user chose, by option.
    unused: list[str] = dataclasses.field(default_factory=list)  # The columns that the task did not read.
    keeps_unlabelled: bool = False  # Whether labelled data is read whole: with its own cells, and its blank rows.
    written_by: str | None = None  # "review" or "suggest", if the table has the columns of one of them.
    of_later_rounds: list["Report"] = dataclasses.field(default_factory=list)  # Where several sources are read.

    def skip(self, why: str) -> None:
        self.skipped += 1
        self.notes[why] += 1


@dataclasses.dataclass
class Source:
    name: str  # As the user gave it, for messages.
    columns: Sequence[Column]
    labelled: bool | None  # With None, targets are read where there are any, and a blank one counts as absent.
    options: ReadOptions
    path: Path = Path()
    report: Report = dataclasses.field(default_factory=Report)
    remembered: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # The columns that a model was trained on.
    declined: Collection[str] = ()  # The options by which the user has said that there is no such column.

    def __post_init__(self) -> None:
        self.suffix = Path(self.name.lower().removesuffix(".gz")).suffix
        self.needed = [c for c in self.columns if c.required and (self.labelled or not c.is_target)]
        self.chosen = {name: v for name, v in self.options.items() if name.endswith("_column") and v is not None}
        self.is_table = self.suffix in (".csv", ".tsv", ".tab") or self.options.get("separator") is not None

    @functools.cached_property
    def text(self) -> TextFile:
        return TextFile(self.path, self.options.get("encoding"), self.name)

    @functools.cached_property
    def first_lines(self) -> list[str]:
        """Those that are not blank. A format is recognized by them."""
        return list(itertools.islice(filter(str.strip, self.text.lines()), _SAMPLE_LINES))

    def wants(self, field: str) -> bool:
        return any(column.field == field for column in self.columns)

    def file_named(self, name: str) -> TextFile:
        """Another file of a format that has several in one folder."""
        return TextFile(self.path / name, self.options.get("encoding"))

    def choice_among(
        self, keys: Sequence[Any], has_names: bool = True, rows: Sequence[Sequence[Any]] = ()
    ) -> dict[str, Any]:
        """The user's choice of columns, completed by those of the model's training data that these also have."""
        known = keys if has_names else range(1, len(keys) + 1)
        choice = {option: key for option, key in self.remembered.items() if key in known} | self.chosen
        if (
            self.report.written_by == loop_columns.SUGGEST and loop_columns.LABEL in keys
        ):  # Its labels were typed into the column that it added.
            place = list(keys).index(loop_columns.LABEL)
            if choice.get("label_column") not in keys or any(any(row[place : place + 1]) for row in rows):
                choice["label_column"] = loop_columns.LABEL
        if self.labelled and self.wants("text_pair") and not choice.keys() & {"text_column", "pair_column"}:
            settled = text_beside_query(keys, rows)
            self.report.columns |= settled  # A file to predict on is then read in the same way, whatever its rows are.
            return choice | settled
        return choice


def peek(items: Iterable[Item], count: int = 1000) -> tuple[list[Item], Iterator[Item]]:
    """The first items, by which a file's conventions are told, and then all of them."""
    remaining = iter(items)
    sample = list(itertools.islice(remaining, count))
    return sample, itertools.chain(sample, remaining)
