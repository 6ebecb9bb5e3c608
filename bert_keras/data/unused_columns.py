"""Names the columns that a task does not read, and refuses one that would change what the rows mean."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bert_keras.data.columns import LABEL, PAIR, SAMPLE_ROWS, Column, names, spellings
from bert_keras.data.source import Source
from bert_keras.data.values import as_number, as_text
from bert_keras.errors import InputError, listing, quote
from bert_keras.system.reporting import log

VERDICTS = ("accept", "reject", "ignore")
_ANOTHER_LABEL = re.compile(r"((gold|true|correct(ed)?|final|new)_)?labels?(_?\d|_(gold|true|correct(ed)?|final|new))?")
_CONTEXTS = names("instruction, input, context, question, query, premise, sentence1, text_a, 指令, 上下文, 问题")
_SECOND_TEXTS = (
    *PAIR.all_names,
    *_CONTEXTS,
    *names("answer, response, reply, evidence, aspect, aspect_term, 回答, 答案"),
)
_ID = re.compile(r"(^|[\W_]|q)(id|idx|index)\d?$|^(unnamed.*)?$")


def check(
    source: Source,
    keys: Sequence[Any],
    rows: Sequence[Sequence[Any]],
    places: Mapping[str, Sequence[int]],
    chosen: Collection[str],
    where: str,
) -> None:
    """`rows` are a sample. `places` has the columns of each field, and `chosen` the options that have named one."""
    if source.labelled is False:
        return
    table = _Table(source, keys, rows, places, {*chosen, *source.declined}, where)
    table.check_no_numbered_classes()
    used = {place for own in places.values() for place in own}
    unused = [
        place for place in range(len(keys)) if place not in used and (str(keys[place]) or any(table.cells(place)))
    ]
    for place in unused:
        if not any(table.cells(place)):  # A column of corrections may have its first entry after the sample.
            if any(map(_ANOTHER_LABEL.fullmatch, spellings(keys[place]))) and len(rows) > SAMPLE_ROWS // 2:
                table.check_no_label(place)
            continue
        table.check_no_verdict(place)
        table.check_no_label(place)
        if not source.report.written_by:  # The command that wrote the table has read it without that column.
            table.check_no_second_text(place)
        table.check_no_score(place)
    shown = (str(keys[place]) or f"column {place + 1}" for place in unused)
    new = [name for name in shown if name not in source.report.unused]
    if new:
        log.info("%s: these columns are not used: %s.", source.name, listing(new, 100))
        source.report.unused += new


class _Table:
    def __init__(
        self,
        source: Source,
        keys: Sequence[Any],
        rows: Sequence[Sequence[Any]],
        places: Mapping[str, Sequence[int]],
        settled: set[str],
        where: str,
    ) -> None:
        self._source, self._keys, self._rows, self._places = source, keys, rows, places
        self._settled, self._where = settled, where
        self._target = next((column for column in source.columns if column.flag == "label_column"), None)

    def cells(self, place: int) -> list[str]:
        return [as_text(row[place]).strip() if place < len(row) else "" for row in self._rows]

    def _key_of(self, column: Column) -> str | None:
        return str(self._keys[self._places[column.field][0]]) if column.field in self._places else None

    def _is_named(self, place: int, usual: Collection[str]) -> bool:
        return any(spelling in usual for spelling in spellings(self._keys[place]))

    def check_no_verdict(self, place: int) -> None:
        cells = set(self.cells(place)) - {""}
        if self._is_named(place, ["answer"]) and cells <= set(VERDICTS) and cells != {"accept"}:
            raise InputError(
                f'{self._where}: the column "answer" rejects or ignores some rows, whose labels are then wrong. Pass '
                "Prodigy's own .jsonl file, which is read with its answers, or keep only the accepted rows."
            )

    def check_no_label(self, place: int) -> None:
        target, key = self._target, self._keys[place]
        if target is None or target.kind == "any" or "label_column" in self._settled:
            return
        taken = self._key_of(target)
        usual = target.all_names if taken else (*target.all_names, *LABEL.names)
        looks_like_one = self._is_named(place, usual) or any(map(_ANOTHER_LABEL.fullmatch, spellings(key)))
        if not looks_like_one or (taken and "gold_label" in spellings(taken)):  # SNLI has each annotator's beside it.
            return
        if taken is None:
            raise InputError(
                f"{self._where}: {quote(key)} looks like a label, and would not be used. Name it with --label_column, "
                "or pass --label_column none."
            )
        if not _say_the_same(self.cells(place), self.cells(self._places[target.field][0])):
            raise InputError(
                f"{self._where}: both {quote(taken)} and {quote(key)} look like the {target.field}, and they differ. "
                "Name the right one with --label_column."
            )

    def check_no_second_text(self, place: int) -> None:
        cells = list(filter(None, self.cells(place)))
        are_words = any(as_number(cell) is None and cell not in VERDICTS for cell in cells)
        if not are_words or self._settled & {"text_column", "pair_column"}:
            return
        pair = next((column for column in self._source.columns if column.flag == "pair_column"), None)
        said = f"{self._where}: {quote(self._keys[place])} looks like a second text, and would not be used."
        if pair and not self._key_of(pair) and self._is_named(place, _SECOND_TEXTS):
            raise InputError(f"{said} To read it, name it with --pair_column. Otherwise pass --pair_column none.")
        if not pair and self._target and self._target.kind == "text" and self._is_named(place, _CONTEXTS):
            raise InputError(f"{said} Join the two into one column, or name the one to read with --text_column.")

    def check_no_score(self, place: int) -> None:
        """Where a score may be left out, one under an unusual name must not pass for none."""
        target, key = self._target, self._keys[place]
        may_lack_score = target and target.kind == "number" and not target.required and not self._key_of(target)
        if not may_lack_score or not self._source.labelled or _ID.search(str(key).lower()):
            return
        if as_number(next(filter(None, self.cells(place)))) is not None:
            raise InputError(
                f"{self._where}: found no score, but {quote(key)} is a number. Name the scores with --label_column, by "
                "name or by position from 1. If the rows have none, pass --label_column none."
            )

    def check_no_numbered_classes(self) -> None:
        target = self._target
        if not target or not target.classes or not self._key_of(target) or "label_column" in self._settled:
            return
        cells = set(self.cells(self._places[target.field][0])) - {"", "-1"}
        has_premise = any("premise" in spellings(key) for key in self._keys)
        if cells == {"0", "1", "2"} or (has_premise and len(cells) > 1 and cells <= {"0", "1", "2", "3"}):
            raise InputError(
                f"{self._where}: the numbers in {quote(self._key_of(target))} look like the classes of "
                f"inference (NLI), whose order differs between data sets. Write them as "
                f"{listing(target.classes)}. If they are similarities, name the column with --label_column."
            )


def _say_the_same(cells: Sequence[str], others: Sequence[str]) -> bool:
    """As two equal columns do, and one of numbers beside one of their names."""
    is_one_to_one = len(set(zip(cells, others, strict=True))) == len(set(cells)) == len(set(others))
    are_numbers = [all(as_number(cell) is not None for cell in filter(None, side)) for side in (cells, others)]
    return cells == others or (is_one_to_one and any(cells) and are_numbers[0] != are_numbers[1])
