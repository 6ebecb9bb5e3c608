"""Rows of cells to records: finds the header, if there is one, below any title."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_keras.data import columns as column_rules
from bert_keras.data import indicators, loop_columns, unused_columns
from bert_keras.data.cells import Cells
from bert_keras.data.columns import SAMPLE_ROWS, Column
from bert_keras.data.source import Record, Records, Source
from bert_keras.data.values import as_list, as_number, as_structure
from bert_keras.errors import InputError, listing, quote
from bert_keras.system.reporting import log

Row = tuple[str, list[str]]
_TITLE_ROWS = 20
FIRST_SPACE = "first_space"  # A separator, for lines that are a label and then a text.


def known_names(source: Source) -> set[str]:
    usual = {name for column in source.columns for name in column.all_names} | {
        "id",
        "idx",
        "index",
        loop_columns.SUGGESTED,
    }
    return usual | {
        str(name).strip().lower()
        for name in {**source.remembered, **source.chosen}.values()
        if not str(name).isdecimal()
    }


def read_records(rows: Iterator[Row], source: Source) -> Records:
    """Records by field name, with the user's choice of columns applied."""
    rows = _without_empty(rows, source, keeps_empty_texts=len(source.needed) <= 1)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    start, header = _find_header([cells for _, cells in sample], known_names(source))
    if start:
        log.info("%s: the %d rows above the table are skipped, from %s.", source.name, start, quote(sample[0][1][0]))
    body = sample[start + 1 :] if header else sample[start:]
    if source.labelled is not False and loop_columns.command_of(header):
        source.report.written_by = loop_columns.command_of(header)
        header, rows = _without_added_columns(header, itertools.chain(body, rows), source)
        body = list(itertools.islice(rows, SAMPLE_ROWS))
    table = _Table(source, header, [cells for _, cells in body if cells != header])
    for where, cells in itertools.chain(body, rows):
        if len(header) > 1 and [cell.lstrip("\ufeff") for cell in cells] == header:
            log.info("%s: the header is repeated, and is skipped.", where)
        else:
            yield where, table.record(cells, where)


def _without_added_columns(header: list[str], rows: Iterator[Row], source: Source) -> tuple[list[str], Iterator[Row]]:
    """Returns the table as the user gave it to `review` or `suggest`, with whatever was typed into it since."""
    ours = {place for place, name in enumerate(header) if name in loop_columns.added(header)}

    def theirs(cells: list[str]) -> list[str]:
        kept = [cell for place, cell in enumerate(cells + [""] * (len(header) - len(cells))) if place not in ours]
        return list(map(loop_columns.unguarded, kept)) if source.suffix == ".csv" else kept

    return theirs(header), ((where, theirs(cells)) for where, cells in rows)


class _Table:
    """Which columns hold which fields, as the header and a sample of the rows show."""

    def __init__(self, source: Source, header: list[str], sample: list[list[str]]) -> None:
        self._keys = keys = header or _numbered_keys(max(map(len, sample)))
        columns, needed, may_have_labels = source.columns, source.needed, source.labelled is None
        chosen = source.choice_among(keys, bool(header), sample)
        reads_labels = may_have_labels or any(column.is_target for column in needed)
        by_name = [dict(zip(header, cells, strict=False)) for cells in sample if reads_labels]
        self._marks = marks = indicators.find(columns, by_name, chosen, source.name)
        if marks:
            columns = [column for column in columns if not column.is_target]
            needed = [column for column in needed if not column.is_target]
        rows = [cells[: len(keys)] for cells in sample]
        positions = _choose_positions(header, rows, source.name, columns, chosen, needed, may_have_labels and not marks)
        self._places = column_rules.all_places(columns, keys, positions)
        used = self._places | ({marks.field: list(map(header.index, marks.keys))} if marks else {})
        unused_columns.check(source, keys, rows, used, chosen, source.name)
        for column in columns:
            is_read = column.field in positions and (reads_labels or not column.is_target)
            if is_read and column.kind == "text" and column.flag not in chosen:
                _check_no_lists(column, keys[positions[column.field]], positions[column.field], rows, source.name)

        by_option = {column.flag: positions[column.field] for column in columns if column.field in positions}
        self._chosen = {
            option: header[by_option[option]] if header else by_option[option] + 1
            for option in source.chosen.keys() & by_option.keys()
        }
        self._least_width = max((max(own) + 1 for own in used.values()), default=1)
        self._width = len(header) or None
        # Without a header, rows may carry extra cells, but not if the usual last cell is one that is read.
        if not header and not chosen and Counter(map(len, sample)).most_common(1)[0][0] == self._least_width:
            self._width = self._least_width

    def record(self, cells: list[str], where: str) -> Record:
        if len(cells) < self._least_width or (self._width and any(cell.strip() for cell in cells[self._width :])):
            raise InputError(
                f"{where}: the row has {len(cells)} cells ({listing(cells, 4)}), but the table has "
                f"{self._width or self._least_width} columns. Fill the row in, or put quotes around a text that holds "
                "the separator."
            )
        fields = column_rules.picked(self._places, cells)
        if self._marks:
            fields |= self._marks.read(dict(zip(self._keys, cells, strict=False)), where)
        keys = self._keys if self._width or len(cells) <= len(self._keys) else _numbered_keys(len(cells))
        return Record(fields, Cells(keys, cells), self._chosen)


def _numbered_keys(width: int) -> list[str]:
    return [f"column {number}" for number in range(1, width + 1)]


def _check_no_lists(column: Column, key: str, place: int, rows: list[list[str]], name: str) -> None:
    """The spelling of a list, with its brackets and quotes, is not the text that was meant."""
    cells = [row[place] for row in rows if place < len(row) and row[place].strip()]
    spelled = [cell for cell in cells if re.match(r"\s*[\[{]\s*['\"{]", cell)]
    lists = [cell for cell in spelled if as_list(cell) is not None or as_structure(cell) is not cell]
    if len(lists) > len(cells) / 2:
        raise InputError(
            f"{name}: the cells of {quote(key)} hold lists or objects, such as {quote(lists[0])}, where one text is "
            f"expected. Give each its own row. To read them as spelled, name the column in --{column.flag}."
        )


def _choose_positions(
    header: list[str],
    rows: list[list[str]],
    name: str,
    columns: Sequence[Column],
    chosen: Mapping[str, Any],
    needed: Sequence[Column],
    may_have_labels: bool,
) -> dict[str, int]:
    """Each field's column: by the user's choice, by its name, or by its cells. Says what it took."""
    keys = header or _numbered_keys(max(map(len, rows)))
    positions = column_rules.match(columns, keys, chosen, name)
    if not any(column.field in positions for column in columns if not column.is_target):
        needed = needed or columns[:1]
    if rows and any(column.is_missing_from(positions) for column in needed):
        positions = _guess(columns, rows, positions)
    if may_have_labels:
        positions = _with_optional_labels(columns, rows, positions, chosen, bool(header))
        unused = [key for index, key in enumerate(keys) if index not in positions.values()]
        if unused and not any(column.is_target and column.field in positions for column in columns):
            log.warning("%s is read without labels. If they are in %s, pass --label_column.", name, listing(unused, 4))
    for column in needed:
        if column.is_missing_from(positions) and len(keys) == 1 and not header:
            raise InputError(
                f"{name}: found no {column.field}, since each line is one cell, such as {quote(rows[0][0])}. If a line "
                f"is a label, a space and a text, pass --separator {FIRST_SPACE}. Otherwise name its --separator."
            )
        if column.is_missing_from(positions):
            raise column_rules.missing(column, header or rows[0], name)
    taken = ", ".join(f"{field} from {quote(keys[index])}" for field, index in positions.items())
    log.info("%s: taking %s%s.", name, taken, "" if header else " (there is no header)")
    return positions


def _with_optional_labels(
    columns: Sequence[Column],
    rows: list[list[str]],
    positions: dict[str, int],
    chosen: Mapping[str, Any],
    has_header: bool,
) -> dict[str, int]:
    """Where there may be no labels, they are guessed only without a header, and row numbers never pass for them."""
    if has_header or not rows or "label_column" in chosen:
        return positions
    targets = {column.field for column in columns if column.is_target and column.kind not in ("text", "texts")}

    def is_numbering(index: int) -> bool:
        cells = [row[index].strip() for row in rows if index < len(row) and row[index].strip()]
        return len(set(cells)) == len(cells) > 2 and all(map(str.isdecimal, cells))

    return {
        f: index for f, index in _guess(columns, rows, positions).items() if f not in targets or not is_numbering(index)
    }


def _without_empty(rows: Iterator[Row], source: Source, keeps_empty_texts: bool) -> Iterator[Row]:
    """In a table of one column, a row of "" is an empty text, and a blank line is nothing."""
    skipped = width = 0
    for where, cells in rows:
        if any(cell.strip() for cell in cells) or (keeps_empty_texts and len(cells) == width == 1):
            width = len(cells)
            yield where, cells
        else:
            skipped += 1
    if skipped:
        log.info("%s: %d empty rows are skipped.", source.name, skipped)


def _find_header(rows: list[list[str]], known: set[str]) -> tuple[int, list[str]]:
    """Where the table starts, and its header or []."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    start = next(index for index, count in enumerate(filled) if count >= min(usual, 2))
    for index, cells in enumerate(rows[:_TITLE_ROWS]):
        named = [bool(column_rules.spellings(cell) & known) for cell in cells]
        # A name that comes back further down the column is a value, such as the label "question".
        others = [row for row in rows if row != cells]
        recurs = any(n and row[i : i + 1] == [cells[i]] for i, n in enumerate(named) for row in others)
        if sum(named) >= (1 if index == start else 2) and not recurs:
            return index, cells
    first, rest = rows[start], rows[start + 1 :]
    if any(len(cell) > 30 or as_number(cell) is not None for cell in first):  # Not like names.
        return start, []
    for index, cell in enumerate(first):
        below = [cells[index].strip() for cells in rest if index < len(cells)]
        are_numbers = len(below) > 1 and all(re.fullmatch(r"[\d.,;| +-]+", value) for value in below)
        are_classes = len(below) >= 10 * len(set(below)) > 0 and cell.strip() not in below
        if (are_numbers or are_classes) and not re.fullmatch(r"[\d.,;| +-]+", cell):
            return start, first
    return start, []


def _guess(columns: Sequence[Column], rows: list[list[str]], positions: dict[str, int]) -> dict[str, int]:
    """Settles the open fields where the cells leave no doubt: prose is text, and what else is left the label."""
    width = Counter(map(len, rows)).most_common(1)[0][0]
    values = {i: [cells[i].strip() for cells in rows if i < len(cells)] for i in range(width)}
    free = {i: cells for i, cells in values.items() if i not in positions.values() and any(cells)}

    def is_prose(cells: list[str]) -> bool:
        wordy = sum(bool(re.search(r"[^\W\d]\S* +\S|[^\0-\u2fff]{5}", cell[:300])) for cell in cells)
        return wordy > len(cells) / 2 and len(set(cells)) > len(cells) / 4

    prose = [index for index, cells in free.items() if is_prose(cells) or width == 1]
    others = sorted(free.keys() - prose)
    open_columns = [column for column in columns if column.field not in positions and column.flag]
    texts = [column.field for column in open_columns if column.kind in ("text", "texts")]
    guessed = dict(zip(texts, prose, strict=False)) if len(prose) <= len(texts) and columns[0].field in texts else {}
    targets = [column.field for column in open_columns if column.is_target and column.field not in texts]
    targets = targets or [column.field for column in open_columns if column.is_target and column.field not in guessed]
    if len(targets) == len(others) == 1:
        guessed[targets[0]] = others[0]
    return guessed | positions
