"""A document as an index keeps it, and the digests by which it is found without its text."""

import hashlib
import json
from typing import Any, NamedTuple, Self

from bert_keras.data.values import as_text
from bert_keras.data.writers import to_json


class Record(NamedTuple):
    id: str
    text: str
    title: str
    columns: dict[str, Any]  # The title is among them.

    @property
    def whole_text(self) -> str:
        return f"{self.title} {self.text}" if self.title else self.text

    def text_digest(self) -> bytes:
        return digest(self.whole_text)

    def content_digest(self) -> bytes:
        """Neither the order of the columns counts, nor whether a file has kept their types or their blank cells."""
        cells = sorted((name, spelled(cell)) for name, cell in self.columns.items() if spelled(cell))
        return digest(to_json([self.text, self.title, cells]))

    def to_bytes(self) -> bytes:
        return to_json(self).encode(errors="backslashreplace")

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(*json.loads(stored))


def digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=12).digest()


def spelled(cell: Any) -> str:
    """As a table or a command line spells it, so that 7 equals "7", and True equals "true"."""
    text = to_json(cell) if isinstance(cell, list | dict) else as_text(cell).strip()
    return text.lower() if text.lower() in ("true", "false") else text
