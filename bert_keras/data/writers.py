"""Writes rows as CSV, xlsx or JSON Lines, in flat memory. A user's text stays text in each."""

import contextlib
import csv
import datetime
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bert_keras.data.cells import Cells, Key, distinct_names
from bert_keras.errors import InputError, check_choice, quote
from bert_keras.system import remote, storage
from bert_keras.system.disk_list import DiskList

Row = dict[str, Any]
FORMULA = re.compile(r"\s*[=@]|\s*[+-](?![\d.,]*(e[+-]?\d+)?%?$)")  # Not a signed number.
_ESCAPED_IN_XLSX = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[\dA-Fa-f]{4}_)")
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # Such as half of an emoji, which JSON can hold.
_ABSENT = object()  # In a column that only other rows have.
_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_CHARACTERS = 1_048_575, 16_384, 32_767


@contextlib.contextmanager
def target(output: storage.PathLike, *inputs: Any) -> Iterator[Path]:
    """Checks where a table is to go, before the long work on it."""
    check_choice(f"suffix of {output}", Path(output).suffix.lower(), (".csv", ".xlsx", ".jsonl"))
    files = [Path(data).expanduser().resolve() for data in inputs if isinstance(data, str | os.PathLike)]
    is_data = Path(output).expanduser().resolve() in files
    with remote.writing(output) as path:
        if path.is_dir() or is_data:
            raise InputError(
                f"{output} is a folder, or the data itself, and is not overwritten. Choose another output."
            )
        yield path


def write(path: Path, rows: Iterable[tuple[Cells, Row]]) -> int:
    """Each row is the user's cells and our answer, whose names get the prefix "predicted_" where they are taken."""
    suffix = path.suffix.lower()
    theirs: dict[Key, None] = {}
    ours: dict[str, None] = {}

    def noted() -> Iterator[tuple[dict[Key, Any], Row]]:
        for cells, answer in rows:
            given, added = cells.by_key(), answer if suffix == ".jsonl" else _flat(answer)
            theirs.update(dict.fromkeys(given))
            ours.update(dict.fromkeys(added))
            yield given, added

    spooled = DiskList(noted(), tuple, tuple)  # The header has to name the columns of every row.
    own_names = distinct_names(list(theirs)) if suffix == ".jsonl" else [name for name, _ in theirs]
    names = {name: name for name in ours}
    for name in names:
        while names[name] in own_names:
            names[name] = f"predicted_{names[name]}"
    header = [*own_names, *names.values()]
    values = (
        [*(given.get(key, _ABSENT) for key in theirs), *(added.get(name, _ABSENT) for name in ours)]
        for given, added in spooled
    )
    with storage.staged(path) as aside:
        {".csv": _csv, ".xlsx": _xlsx, ".jsonl": _json_lines}[suffix](aside, header, values)
    return len(spooled)


def is_guarded(path: Path, text: object) -> bool:
    """Whether a text gets an apostrophe before it in this file, which moves every offset into it by one."""
    return path.suffix.lower() == ".csv" and isinstance(text, str) and bool(FORMULA.match(text))


def _flat(row: Row) -> Row:
    """A dict of scores becomes a column for each, named as in "scores/good"."""
    flat: Row = {}
    for name, value in row.items():
        flat |= {f"{name}/{key}": one for key, one in value.items()} if isinstance(value, dict) else {name: value}
    return flat


def to_json(value: Any) -> str:
    return json.dumps(
        value, ensure_ascii=False, default=lambda one: one.tolist() if hasattr(one, "tolist") else _text(one)
    )


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _cell(value: Any) -> Any:
    if value is None or value is _ABSENT:
        return None
    if isinstance(value, int | float) and abs(value) < 1e15 and math.isfinite(value):
        return value  # A spreadsheet would round a longer number, such as an id.
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta) and not getattr(value, "tzinfo", None):
        return value
    text = to_json(value) if isinstance(value, list | tuple | dict) else _text(value)
    return _HALF_A_CHARACTER.sub("\ufffd", text)  # One for one, so that offsets hold.


def _json_lines(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row in rows:
            record = {name: value for name, value in zip(header, row, strict=True) if value is not _ABSENT}
            print(to_json(record), file=file)


def _csv(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    """Excel takes a file for UTF-8 only with a byte order mark, and a formula for text only after an apostrophe."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        for row in itertools.chain([header], rows):
            writer.writerow(
                f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in map(_cell, row)
            )


def _xlsx(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    for number, row in enumerate(itertools.chain([header], rows)):
        cells = [_escaped(cell) if isinstance(cell, str) else cell for cell in map(_cell, row)]
        longest = max((cell for cell in cells if isinstance(cell, str)), key=len, default="")
        if number > _XLSX_ROWS or len(cells) > _XLSX_COLUMNS or len(longest) > _XLSX_CHARACTERS:
            raise InputError(
                f"Row {number:,} ({quote(longest)}) does not fit a workbook, which holds {_XLSX_ROWS:,} rows of "
                f"{_XLSX_COLUMNS:,} cells of {_XLSX_CHARACTERS:,} characters. Write .csv or .jsonl instead."
            )
        sheet.append([as_text(cell) if isinstance(cell, str) and cell else cell for cell in cells])
    book.save(path)


def _escaped(text: str) -> str:
    return _ESCAPED_IN_XLSX.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
