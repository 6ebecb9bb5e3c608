"""From records, whatever their columns are called, to a task's own fields."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_keras.data import columns as column_rules
from bert_keras.data import indicators, loop_columns, unused_columns, values
from bert_keras.data.cells import Cells
from bert_keras.data.columns import Column
from bert_keras.data.source import Record, Records, Report, Source, peek
from bert_keras.errors import InputError, quote
from bert_keras.system.reporting import log

WITHOUT_LABEL = "<example has|examples have> no label, and <was|were> skipped"
_TABLES = ("csv", "xlsx")


def of_records(records: Records, source: Source) -> Iterator[tuple[dict[str, Any], str, Cells | None]]:
    """Each example's fields, its place, and its own cells if they are to be written back."""
    labelled, report = source.labelled, source.report
    wanted = {column.field: column for column in source.columns if labelled is not False or not column.is_target}
    if labelled is not False:
        records = ((where, _without_added_columns(record, report)) for where, record in records)
    sample, records = peek(records, 1 if labelled is False else column_rules.SAMPLE_ROWS)
    chosen: dict[str, Any] = {}
    if sample and isinstance(sample[0][1], Record):
        report.columns |= sample[0][1].columns
    else:
        typed = {"label_column": loop_columns.LABEL} if report.written_by == loop_columns.SUGGEST else {}
        records, chosen = indicators.folded(records, list(wanted.values()), source.chosen | typed, source.name)
    mappings = [record for _, record in sample if isinstance(record, Mapping)]
    matcher = _Matcher(source, chosen, mappings)
    for where, given in records:
        record = given if isinstance(given, Mapping) else _by_position(given, source, where)
        cells = {field: cell for field, cell in matcher.fields(record, where).items() if field in wanted}
        if labelled is not False and not source.wants("relations"):
            relations = record.get("relations") or record.get("spo_list")
            report.notes["<relation is|relations are> not used by this task"] += (
                len(relations) if isinstance(relations, list) else 0
            )

        blank = [field for field, cell in cells.items() if _is_no_label(cell, wanted[field], report)]
        if blank and labelled and not report.keeps_unlabelled:
            report.skip(WITHOUT_LABEL)
            continue
        cells = {field: cell for field, cell in cells.items() if field not in blank}
        if labelled is None:
            cells = _without_blank_targets(cells, wanted)
        own = record.cells if isinstance(record, Record) else Cells.of(record)
        converted = {field: values.convert(cell, wanted[field], where) for field, cell in cells.items()}
        yield converted, where, own if labelled is False or report.keeps_unlabelled else None


class _Matcher:
    """Finds the fields among a record's keys, once for each set of keys."""

    def __init__(self, source: Source, chosen: Mapping[str, Any], sample: Sequence[Mapping[str, Any]]) -> None:
        self._source, self._chosen, self._sample = source, chosen, sample
        self._places: dict[tuple[Any, ...], dict[str, list[int]]] = {}

    def fields(self, record: Mapping[str, Any], where: str) -> dict[str, Any]:
        keys = tuple(record)
        if keys not in self._places:
            self._places[keys] = self._match(record, where)
        return column_rules.picked(self._places[keys], list(record.values()))

    def _match(self, record: Mapping[str, Any], where: str) -> dict[str, list[int]]:
        source, keys = self._source, list(record)
        choice = (
            {}
            if isinstance(record, Record)
            else {
                **source.choice_among(keys, rows=[[row.get(key) for key in keys] for row in self._sample]),
                **self._chosen,
            }
        )
        positions = column_rules.match(source.columns, keys, choice, where)
        for column in source.columns:
            if column.flag and column.flag in self._chosen and column.field in positions:
                source.report.columns[column.flag] = keys[positions[column.field]]
        renamed = [f"{field} from {quote(keys[place])}" for field, place in positions.items() if keys[place] != field]
        if renamed and source.path.name and not self._places:
            log.info("%s: taking %s.", source.name, ", ".join(renamed))
        for column in source.needed:
            if column.is_missing_from(positions):
                raise column_rules.missing(column, keys, where)

        places = column_rules.all_places(source.columns, keys, positions)
        if not isinstance(record, Record):
            alike = [other for other in self._sample if other.keys() == record.keys()]
            rows = [[other[key] for key in keys] for other in (record, *alike)]
            unused_columns.check(source, keys, rows, places, choice, where)
        return places


def _without_added_columns(record: Any, report: Report) -> Any:
    """A row from `review` or `suggest` may also come back as JSON or as a dict."""
    if not isinstance(record, Mapping) or loop_columns.SUGGESTED not in record:
        return record
    report.written_by, added = loop_columns.command_of(record), loop_columns.added(record)
    return {key: cell for key, cell in record.items() if key not in added}


def _is_no_label(cell: Any, column: Column, report: Report) -> bool:
    may_be_blank = column.kind == "label" and (report.written_by or report.keeps_unlabelled)
    awaits_labels = report.written_by == loop_columns.SUGGEST or may_be_blank
    if awaits_labels and column.is_target and (not values.as_text(cell).strip() or (column.kind == "any" and not cell)):
        return True
    if not isinstance(cell, str | None):
        return cell is indicators.NOT_SCORED
    if column.kind == "number":
        return column.is_target and ((cell is None and column.required) or (cell == "-" and bool(column.classes)))
    # In a table, an empty cell is more often a row that has slipped.
    return column.kind == "label" and (cell is None or (cell == "" and report.format not in _TABLES))


def _without_blank_targets(cells: dict[str, Any], wanted: Mapping[str, Column]) -> dict[str, Any]:
    """For data of which only a part is labelled. A score without its pair goes too."""
    cells = {
        field: cell for field, cell in cells.items() if not wanted[field].is_target or values.as_text(cell).strip()
    }
    if not any(column.is_missing_from(cells) for column in wanted.values() if column.required):
        return cells
    kept = [field for field in cells if not wanted[field].is_target or wanted[field].kind in ("text", "texts")]
    return {field: cells[field] for field in kept}


def _by_position(record: Any, source: Source, where: str) -> dict[str, Any]:
    """A lone text, or a tuple such as (text, label), (text, text_pair, label) or (words, tags)."""
    columns, needed = source.columns, source.needed
    if isinstance(record, str | bytes):
        if len(needed) > 1:
            form = ", ".join(f'"{column.field}": ...' for column in needed)
            raise InputError(f"{where} is one text, and this task needs more. Give a dict or JSON: {{{form}}}.")
        return {columns[0].field: record}
    if not isinstance(record, tuple | list) or not 0 < len(record) <= len(columns):
        fields = ", ".join(c.field for c in columns if c is columns[0] or (c.required and c in needed))
        raise InputError(f"{where} is {quote(record)}. Expected a string, or a dict with {fields}.")
    if source.wants("words") and len(record) == 2:
        return dict(
            zip(("text", "entities") if isinstance(record[0], str | bytes) else ("words", "tags"), record, strict=True)
        )
    if source.wants("negative") and len(record) == 3 and values.as_number(values.as_text(record[2])) is None:
        return dict(zip(("text", "text_pair", "negative"), record, strict=True))
    required = [column for column in columns if column.required]
    ends_in_label = source.labelled or not isinstance(record[-1], str | bytes)
    return {
        c.field: v
        for c, v in zip(required if ends_in_label and len(record) == len(required) else columns, record, strict=False)
    }
