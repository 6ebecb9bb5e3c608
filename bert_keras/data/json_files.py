"""JSON Lines, a JSON array, or an object with the array under "data": all streamed a record at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bert_keras.data.limits import MAX_JSON_DEPTH, MAX_RECORD_CHARACTERS, too_long
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError

_WRAPPER = re.compile(r'\{(?:\s*"\w+"\s*:\s*(?:"[^"]*"|[\w.]+)\s*,)*\s*"data"\s*:\s*(?=\[\s*[{\]])')
_IS_LINES = re.compile(r"\.(jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)


class _Cursor:
    """A position in a file of which only a window is in memory."""

    def __init__(self, file: TextFile) -> None:
        self._file, self._chunks = file, file.chunks()
        self.text, self.at, self._line = "", 0, 1

    @property
    def where(self) -> str:
        return self._file.where(self._line)

    def move_to(self, index: int) -> None:
        self._line += self.text.count("\n", self.at, index)
        self.at = index

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self.move_to(_SPACE.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
                break
            except json.JSONDecodeError as error:
                is_cut_off = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if is_cut_off and len(self.text) - self.at > MAX_RECORD_CHARACTERS:
                    raise too_long(self.where) from None
                if not (is_cut_off and self._read_more()):
                    self.move_to(error.pos)
                    raise self.invalid(error.msg) from None
            except RecursionError:
                raise self._too_deep() from None
            except ValueError as error:
                raise self.invalid(str(error)) from None
        level = [value]
        for _ in range(MAX_JSON_DEPTH + 1):
            containers = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
            if not containers:
                self.move_to(end)
                return value
            level = [inner for container in containers for inner in container]
        raise self._too_deep()

    def invalid(self, reason: str) -> InputError:
        return InputError(f"{self.where}: this is not valid JSON ({reason}). Mend the line.")

    def _too_deep(self) -> InputError:
        return InputError(f"{self.where}: the JSON nests deeper than the limit of {MAX_JSON_DEPTH}. Flatten it.")

    def _read_more(self) -> bool:
        """At least doubles what is unread, so that a long record is parsed only a few times."""
        added: list[str] = []
        for chunk in self._chunks:
            added.append(chunk)
            if sum(map(len, added)) > len(self.text) - self.at:
                break
        if not any(added):
            return False
        self.text, self.at = self.text[self.at :] + "".join(added), 0
        return True


def read_records(file: TextFile) -> Iterator[tuple[str, Any]]:
    cursor = _Cursor(file)
    while cursor.peek():
        # A line that is one whole record is no wrapper, whatever its fields are named.
        if wrapper := not _IS_LINES.search(file.name) and _WRAPPER.match(cursor.text, cursor.at):
            cursor.move_to(wrapper.end())
        if not cursor.skip("["):
            yield from _unwrapped(cursor.where, cursor.value())
            continue
        while not cursor.skip("]"):
            yield cursor.where, cursor.value()
            if not cursor.skip(",") and cursor.peek() != "]":
                raise cursor.invalid("expected , or ] after a record")
        while wrapper and not cursor.skip("}"):  # Its other fields, such as "version".
            if not (cursor.skip(",") or cursor.skip(":")) or not cursor.peek():
                raise cursor.invalid("expected , or } after the data")
            cursor.value()


def _unwrapped(where: str, record: Any) -> Iterator[tuple[str, Any]]:
    """The record, or those within it if it is a whole table, which its start did not show."""
    fields = record if isinstance(record, dict) else {}
    data, values = fields.get("data"), list(fields.values())
    if data and _all_are(dict, data) and ("schema" in fields or all("paragraphs" in article for article in data)):
        rows = iter(data)  # SQuAD's articles, or pandas's to_json(orient="table").
    elif _all_are(str, fields.get("columns")) and _all_are(list, data):  # orient="split"
        rows = (dict(zip(fields["columns"], row, strict=False)) for row in fields["data"])
    elif _all_are(dict, values) and any(values) and all(value.keys() == values[0].keys() for value in values):
        rows = ({name: column[index] for name, column in fields.items()} for index in values[0])  # orient="columns"
    else:
        return iter([(where, record)])
    return ((f"{where}, record {number}", row) for number, row in enumerate(rows, 1))


def _all_are(kind: type, items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, kind) for item in items)
