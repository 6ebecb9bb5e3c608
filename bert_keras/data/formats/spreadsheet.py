"""A workbook in xlsx, xlsb, xls or ods: the first sheet that is shown and holds anything, as Excel shows it."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_keras.data import tables
from bert_keras.data.cells import Shown
from bert_keras.data.columns import spellings
from bert_keras.data.limits import MAX_SHEET_CELLS, MAX_UNZIPPED_SHEET_BYTES
from bert_keras.data.place import Place
from bert_keras.data.source import Records, Source
from bert_keras.data.values import as_text
from bert_keras.errors import InputError, quote, reading
from bert_keras.system.reporting import log

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"  # A file that is named .xls is often a table of text.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,7})(\d{1,10})"[^>/]*>')


def read(source: Source) -> Records | None:
    if not source.path.is_file():
        return None
    with reading(source.name), source.path.open("rb") as file:
        is_workbook = file.read(4) in (_OLD_WORKBOOK, b"PK\3\4") or source.suffix in (".xlsx", ".xlsm", ".xlsb", ".ods")
    return (
        tables.read_records(_rows(source.path, source.name, tables.known_names(source)), source)
        if is_workbook
        else None
    )


def _rows(path: Path, name: str, known: set[str]) -> Iterator[tables.Row]:
    with reading(name):
        if zipfile.is_zipfile(path):
            _check_archive(path, name)
        sheet = _chosen_sheet(path, name, known)
        if sheet is None:
            return
        # A cell that is merged over several rows is shown beside each of them.
        merged = sorted(sheet.merged_cell_ranges or (), reverse=True)
        shown_until: dict[int, tuple[int, str]] = {}  # By column: the last row, and the cell.
        for row, values in enumerate(sheet.to_python(skip_empty_area=False)):
            cells = list(map(_shown, values))
            while merged and merged[-1][0][0] <= row:
                (_, column), (last_row, _) = merged.pop()
                if column < len(cells):
                    shown_until[column] = last_row, cells[column]
            for column, (last_row, cell) in shown_until.items() if any(cells) else ():
                cells[column] = cell if row <= last_row else cells[column]
            if row >= sheet.start[0]:
                yield Place(name, "row", row + 1), cells


def _chosen_sheet(path: Path, name: str, known: set[str]) -> Any:
    """The first, unless that is a cover: one column of remarks, before a sheet with one of the `known` names."""
    import python_calamine

    with path.open("rb") as file:
        try:
            book = python_calamine.load_workbook(file)
        except python_calamine.PasswordError:
            raise InputError(f"{name} is protected by a password. Save a copy without one.") from None
    shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == python_calamine.SheetVisibleEnum.Visible]
    first = None
    for sheet in (sheet for sheet in map(book.get_sheet_by_name, shown) if sheet.start):
        has_names = any(spellings(cell) & known for row in sheet.to_python(nrows=20) for cell in row)
        is_cover = not has_names and sheet.width == 1
        if first is None or has_names:
            first = sheet
        if not is_cover:
            break
    if first and len(book.sheet_names) > 1:
        log.info("%s has %d sheets. Only %s is read.", name, len(book.sheet_names), quote(first.name))
    return first


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return Shown(as_text(value), int(value) if is_whole else value)


def _check_archive(path: Path, name: str) -> None:
    """A sheet is held as a whole rectangle, so one stray cell in a far corner would take all the memory."""
    with zipfile.ZipFile(path) as archive:
        entries = archive.namelist()
        if "content.xml" not in entries and not any(entry.startswith("xl/") for entry in entries):
            raise InputError(f"{name} is a zip, but no workbook. Unpack it, or save it as xlsx or CSV.")
        size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_UNZIPPED_SHEET_BYTES:
            raise InputError(f"{name} unpacks to {size:,} bytes, and the limit is 1 GiB. Save it as CSV.")
        for entry in (entry for entry in entries if entry.startswith("xl/worksheets/")):
            width, height = _extent(archive.read(entry))
            if width * height > MAX_SHEET_CELLS:
                raise InputError(
                    f"{name} has a sheet of {height:,} rows and {width:,} columns, and the limit is "
                    f"{MAX_SHEET_CELLS:,} cells. Delete any stray cell far from the table, or save it as CSV."
                )


def _extent(sheet: bytes) -> tuple[int, int]:
    letters, height = b"", 0
    for cell in _FILLED_CELL.finditer(sheet):
        letters, height = max(letters, cell[1].rjust(7)), max(height, int(cell[2]))
    digits = (letter - ord("A") + 1 for letter in reversed(letters.strip()))
    return sum(digit * 26**place for place, digit in enumerate(digits)), height
