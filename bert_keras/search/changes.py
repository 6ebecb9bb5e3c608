"""Brings an index in line with some documents: finds what differs, embeds only that, and stores it all in one step."""

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bert_keras.data.documents import Document
from bert_keras.errors import InputError, quote
from bert_keras.inference.pipeline import Pipeline
from bert_keras.search import database, passages
from bert_keras.search.database import Database, Encoded
from bert_keras.search.difference import Difference
from bert_keras.search.records import Record
from bert_keras.system import storage
from bert_keras.system.disk_list import DiskList
from bert_keras.system.reporting import counted, log, progress

_EMBEDDED = "embedded.sqlite"  # What an interrupted run had embedded. It holds no text, and goes when a run ends.
_KEEP = "INSERT OR IGNORE INTO encoded VALUES (?, ?, ?, ?, ?)"
_DOCUMENTS_A_PART = 2048


class Counts(NamedTuple):
    new: int
    changed: int
    removed: int
    unchanged: int


def apply(
    folder: Path,
    path: Path,
    embedder: Pipeline,
    given: Iterable[Document],
    file: Path | None,
    follows: bool,
    is_confirmed: bool,
) -> Counts:
    """`path` is the database's. If the index `follows` the `file`, what came from it and is no longer there goes."""
    whole = file and (file.parent.resolve() / file.name if file.is_symlink() else file.resolve())  # A link may move on.
    paths = (str(whole), os.path.relpath(whole, folder.resolve())) if whole else None
    with database.transaction(path) as stored:
        known_as = stored.source(paths) if paths else database.IN_MEMORY
        difference = Difference(stored, known_as, follows, stored.vanished_sources(folder) if paths else ())
        wanted = DiskList(difference.to_store(_checked(given)), tuple, Record._make)
        difference.finish(is_confirmed)
    with _embedded(folder) as cache:
        _embed_missing(cache, path, embedder, wanted)
        with database.transaction(path, writes=True) as stored:
            source = stored.recorded_source(paths) if paths else database.IN_MEMORY
            for number in difference.newly_held:
                stored.hold(number, source)
            for number in difference.released:
                stored.release(number, source)
            for vanished in difference.sources - {source}:
                stored.forget_source(vanished)
            changed = 0
            for record in progress("Storing", wanted, unit=" documents"):
                if _store(record, source, stored, cache, difference, follows):
                    changed += 1
            for number in difference.gone:
                stored.remove(number)
    return Counts(len(wanted) - changed, changed, len(difference.gone), len(difference.kept))


def _store(
    record: Record, source: int, stored: Database, cache: sqlite3.Connection, difference: Difference, follows: bool
) -> bool:
    """Returns whether it replaced a document."""
    own_id = record.id or difference.inherited_id(record) or stored.free_id(difference.ids)
    encoded, replaces = _encoding(cache, stored, record), False
    assert encoded
    holders = {source}
    for known in stored.known("id", own_id):
        old, old_encoding, sources = (
            stored.record(known.number),
            stored.encoded(known.number),
            stored.sources_of(known.number),
        )
        cache.execute(_KEEP, [known.text_digest, *old_encoding])  # A later one of the new documents may have its text.
        stored.remove(known.number)
        if difference.must_make_way(known):
            stored.insert(old._replace(id=stored.free_id(difference.ids)), old_encoding, False, sources)
        else:
            replaces = True
            holders |= set() if follows else sources  # What `add` has replaced still belongs to its file.
            difference.gone.pop(known.number, None)
    stored.insert(record._replace(id=own_id), encoded, bool(record.id), holders)
    return replaces


def _checked(given: Iterable[Document]) -> Iterator[Document]:
    places: dict[str, str] = {}
    empty: list[str] = []
    count = 0
    for document in given:
        if not document.whole_text.strip():
            empty.append(document.where)
            continue
        if document.id is not None and places.setdefault(document.id, document.where) != document.where:
            raise InputError(
                f"{document.where}: the id {quote(document.id)} is that of another document ({places[document.id]}). "
                "Give each its own."
            )
        count += 1
        yield document
    if empty:
        log.warning(
            "Skipped %s with no text. The first is at %s.", counted(len(empty), "document", "documents"), empty[0]
        )
    if not count:
        raise InputError("The data holds no documents. Expected at least one text.")


@contextlib.contextmanager
def _embedded(folder: Path) -> Iterator[sqlite3.Connection]:
    (folder / _EMBEDDED).touch()
    with database.connected(folder / _EMBEDDED) as cache:
        cache.execute(
            "CREATE TABLE IF NOT EXISTS encoded (text_digest BLOB PRIMARY KEY, spans, tokens, codes, vectors)"
        )
        yield cache


def discard_embedded(folder: Path) -> None:
    for path in folder.glob(f"{_EMBEDDED}*"):
        storage.remove(path)


def _encoding(cache: sqlite3.Connection, stored: Database, record: Record) -> Encoded | None:
    text_digest = record.text_digest()
    row = cache.execute(
        "SELECT spans, tokens, codes, vectors FROM encoded WHERE text_digest = ?", [text_digest]
    ).fetchone()
    if row:
        return Encoded(*row)
    return next((stored.encoded(known.number) for known in stored.known("text_digest", text_digest, 1)), None)


def _embed_missing(cache: sqlite3.Connection, path: Path, embedder: Pipeline, wanted: Sequence[Record]) -> None:
    with database.transaction(path) as stored:
        missing = (one for one in progress("Indexing", wanted, unit=" documents") if not _encoding(cache, stored, one))
        while part := {one.text_digest(): one.whole_text for one in itertools.islice(missing, _DOCUMENTS_A_PART)}:
            encodings = zip(part, passages.encode(embedder, list(part.values())), strict=True)
            cache.execute("BEGIN")
            cache.executemany(_KEEP, [(key, *one) for key, one in encodings])
            cache.execute("COMMIT")
    cache.execute("BEGIN")  # It is never committed: what is added from here on is needed by this run alone.
