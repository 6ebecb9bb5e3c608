"""The documents of an index, in SQLite. A change is one transaction, so it is whole or absent for any reader."""

import contextlib
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bert_keras.errors import InputError
from bert_keras.search.records import Record, digest
from bert_keras.system import storage

_SCHEMA = """
CREATE TABLE documents (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, has_own_id INTEGER, text_digest BLOB, content_digest BLOB
);
CREATE INDEX by_text ON documents (text_digest);
CREATE TABLE contents (
    number INTEGER PRIMARY KEY, first_key INTEGER, spans BLOB, tokens BLOB, codes BLOB, vectors BLOB, record BLOB
);
CREATE TABLE holders (number INTEGER, source INTEGER, PRIMARY KEY (number, source)) WITHOUT ROWID;
CREATE INDEX by_source ON holders (source);
CREATE TABLE removed (number INTEGER PRIMARY KEY);
CREATE TABLE column_names (name BLOB PRIMARY KEY);
CREATE TABLE sources (source INTEGER PRIMARY KEY, absolute BLOB, relative BLOB);
CREATE TABLE state (
    origin INTEGER, changes INTEGER, compactions INTEGER, documents INTEGER, last_number INTEGER, last_id INTEGER,
    keys INTEGER, graph TEXT, keys_in_graph INTEGER
);
INSERT INTO state VALUES (random(), 0, 0, 0, 0, 0, 0, NULL, 0);
"""
Paths = tuple[str, str]  # A source's whole path, and its path from the index's folder.
IN_MEMORY = 0  # The source of the documents that came from no file.
_SECONDS_TO_WAIT = 600  # For a writer, which may be adding a million documents.


class State(NamedTuple):
    origin: int  # Random, so that an index that is made anew in the same place is known for another.
    changes: int
    compactions: int
    documents: int
    last_number: int  # A document's number is never used again.
    last_id: int  # Of those that were given to documents with none of their own.
    keys: int  # Each passage has a key, by which the graph knows it.
    graph: str | None
    keys_in_graph: int


class Encoded(NamedTuple):
    """What the embedder makes of a document, as the bytes of little-endian arrays."""

    spans: bytes  # int32[passages, 2]: each one's start and end.
    tokens: bytes  # int32[tokens]
    codes: bytes  # int64[strings]: the hashes of its exact strings.
    vectors: bytes  # float32[passages, size]

    @property
    def passages(self) -> int:
        return len(self.spans) // 8


class Known(NamedTuple):
    number: int
    id: str
    has_own_id: bool
    text_digest: bytes
    content_digest: bytes


def create(path: Path) -> None:
    with storage.staged(path) as aside, contextlib.closing(sqlite3.connect(aside)) as connection:
        connection.executescript(f"BEGIN; {_SCHEMA} COMMIT;")


@contextlib.contextmanager
def connected(path: Path) -> Iterator[sqlite3.Connection]:
    """Each use has its own connection, so threads and processes share nothing."""
    try:
        address = f"{path.resolve().as_uri()}?mode=rw"  # It opens a read-only file too, and never makes a new one.
        with contextlib.closing(sqlite3.connect(address, _SECONDS_TO_WAIT, isolation_level=None, uri=True)) as own:
            own.execute("PRAGMA secure_delete = ON")
            own.execute("PRAGMA trusted_schema = OFF")
            yield own
    except sqlite3.Error as error:
        raise InputError(
            f"{path} could not be used: {error}. If the disk is full, free some space: the index is as it was. If the "
            "file is missing or damaged, copy it again, or index again in a new folder."
        ) from error


@contextlib.contextmanager
def transaction(path: Path, writes: bool = False) -> Iterator["Database"]:
    with connected(path) as connection:
        connection.execute("PRAGMA cache_size = -200000" if writes else "PRAGMA query_only = ON")
        connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        database = Database(connection)
        yield database
        if writes:
            state = database.state._replace(changes=database.state.changes + 1)
            connection.execute(f"UPDATE state SET {', '.join(f'{name} = ?' for name in State._fields)}", state)
        connection.execute("COMMIT")


def compact_if_sparse(path: Path) -> None:
    """Gives back the room of removed documents, once they outnumber the others."""
    with transaction(path) as database:
        if len(database.removed()) <= database.state.documents:
            return
    with transaction(path, writes=True) as database:
        database.forget_removed()
    with connected(path) as connection:
        connection.execute("VACUUM")


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self.state = State(*self._run("SELECT * FROM state").fetchone())

    def known(self, column: str, value: object, most: int = -1) -> list[Known]:
        """Returns the documents with this "id", "number" or "text_digest"."""
        return [Known(*row) for row in self._run(f"SELECT * FROM documents WHERE {column} = ? LIMIT ?", [value, most])]

    def record(self, number: int) -> Record:
        return Record.from_bytes(self._run("SELECT record FROM contents WHERE number = ?", [number]).fetchone()[0])

    def encoded(self, number: int) -> Encoded:
        query = "SELECT spans, tokens, codes, vectors FROM contents WHERE number = ?"
        return Encoded(*self._run(query, [number]).fetchone())

    def encoded_after(self, number: int) -> Iterator[tuple[Any, ...]]:
        """Each later document's number, first key and encoding, in order."""
        return self._run(
            "SELECT number, first_key, spans, tokens, codes, vectors FROM contents "
            "WHERE number > ? AND number NOT IN removed ORDER BY number",
            [number],
        )

    def removed(self) -> list[int]:
        return [number for (number,) in self._run("SELECT number FROM removed")]

    def column_names(self) -> list[str]:
        return ["id", *(name.decode() for (name,) in self._run("SELECT name FROM column_names"))]

    def records_among(self, numbers: np.ndarray) -> Iterator[tuple[int, Record]]:
        query = "SELECT number, record FROM contents WHERE number BETWEEN ? AND ? AND number NOT IN removed"
        rows = self._run(query, [int(numbers[0]), int(numbers[-1])]) if len(numbers) else ()
        return ((number, Record.from_bytes(record)) for number, record in rows)

    def source(self, paths: Paths) -> int | None:
        """A source is known by its whole path or by its path from the index, so the two may be moved together."""
        spellings = [*map(os.fsencode, paths), *map(digest, paths)]  # An older index has only the digests.
        row = self._run("SELECT source FROM sources WHERE absolute IN (?1, ?3) OR relative IN (?2, ?4)", spellings)
        return next((source for (source,) in row), None)

    def recorded_source(self, paths: Paths) -> int:
        values = [self.source(paths), *map(os.fsencode, paths)]
        source = self._run("INSERT OR REPLACE INTO sources VALUES (?, ?, ?)", values).lastrowid
        assert source
        return source

    def vanished_sources(self, folder: Path) -> set[int]:
        """Returns those whose file is no longer at its path. Of an older index's sources, the paths are not known."""
        return {
            source
            for source, absolute, relative in self._run("SELECT * FROM sources")
            if relative.startswith(b"..")
            and not any(os.path.exists(folder / os.fsdecode(p)) for p in (absolute, relative))  # noqa: PTH110
        }

    def sources_of(self, number: int) -> set[int]:
        """Those that hold a document. It stays in the index as long as any does."""
        return {source for (source,) in self._run("SELECT source FROM holders WHERE number = ?", [number])}

    def held_by(self, source: int) -> list[int]:
        return [number for (number,) in self._run("SELECT number FROM holders WHERE source = ?", [source])]

    def hold(self, number: int, source: int) -> None:
        self._run("INSERT OR IGNORE INTO holders VALUES (?, ?)", [number, source])

    def release(self, number: int, source: int) -> None:
        self._run("DELETE FROM holders WHERE number = ? AND source = ?", [number, source])

    def forget_source(self, source: int) -> None:
        self._run("DELETE FROM holders WHERE source = ?", [source])
        self._run("DELETE FROM sources WHERE source = ?", [source])

    def free_id(self, taken: Collection[str]) -> str:
        while True:
            self.state = self.state._replace(last_id=self.state.last_id + 1)
            candidate = str(self.state.last_id)
            if candidate not in taken and not self.known("id", candidate):
                return candidate

    def insert(self, record: Record, encoded: Encoded, has_own_id: bool, sources: Iterable[int]) -> None:
        state, number = self.state, self.state.last_number + 1
        digests = record.text_digest(), record.content_digest()
        self._run("INSERT INTO documents VALUES (?, ?, ?, ?, ?)", [number, record.id, has_own_id, *digests])
        for source in sources:
            self.hold(number, source)
        self._run(
            "INSERT INTO contents VALUES (?, ?, ?, ?, ?, ?, ?)", [number, state.keys, *encoded, record.to_bytes()]
        )
        for name in record.columns:
            self._run("INSERT OR IGNORE INTO column_names VALUES (?)", [name.encode(errors="replace")])
        self.state = state._replace(
            documents=state.documents + 1, last_number=number, keys=state.keys + encoded.passages
        )

    def remove(self, number: int) -> None:
        """The contents are overwritten where they lie. A deletion moves other rows, and may leave copies of them."""
        zeros = ", ".join(f"{name} = zeroblob(length({name}))" for name in (*Encoded._fields, "record"))
        self._run(f"UPDATE contents SET {zeros} WHERE number = ?", [number])
        self._run("DELETE FROM documents WHERE number = ?", [number])
        self._run("DELETE FROM holders WHERE number = ?", [number])
        self._run("INSERT INTO removed VALUES (?)", [number])
        self.state = self.state._replace(documents=self.state.documents - 1)

    def forget_removed(self) -> None:
        self._run("DELETE FROM contents WHERE number IN removed")
        self._run("DELETE FROM removed")
        self.state = self.state._replace(compactions=self.state.compactions + 1)
