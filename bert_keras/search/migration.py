"""Migrates older indexes. Opening one changes nothing in its folder, and its first change does.

Format 1 has its documents and vectors in pairs of files under parts/. Format 2 has a table of its cells' digests.
"""

import contextlib
import json
import re
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bert_keras.checkpoints import tensor_files
from bert_keras.errors import interpreting, reading
from bert_keras.inference.pipeline import Pipeline
from bert_keras.search import database, passages
from bert_keras.search import folder as layout
from bert_keras.search.records import Record
from bert_keras.system import storage
from bert_keras.system.reporting import progress

_PARTS = "parts"
_OUR_FILE = re.compile(r"[0-9a-f]{16}\.(jsonl|safetensors)|graph-\d+\.usearch")


def readable_database(folder: Path, manifest: Mapping[str, Any], embedder: Pipeline, owner: object) -> Path:
    """Returns the index's database, or a temporary one that lasts as long as its `owner`."""
    if manifest["format_version"] > 1:
        return folder.resolve() / layout.DATABASE
    aside = tempfile.mkdtemp()
    weakref.finalize(owner, shutil.rmtree, aside, ignore_errors=True)
    _write_database(folder, manifest, embedder, Path(aside, layout.DATABASE))
    return Path(aside, layout.DATABASE)


def upgraded(folder: Path, readable: Path) -> Path:
    """Brings the folder to today's format, and returns its database."""
    manifest, path = layout.read_manifest(folder), folder / layout.DATABASE
    if manifest["format_version"] == 1:
        with storage.staged(path) as aside:
            shutil.copyfile(readable, aside)
    if manifest["format_version"] < layout.FORMAT_VERSION:
        layout.write_manifest(folder, manifest)
    with database.connected(path) as connection:
        connection.execute("DROP TABLE IF EXISTS cells")
        _remove_parts(folder, database.Database(connection).state.graph)
    return path


def _write_database(folder: Path, manifest: Mapping[str, Any], embedder: Pipeline, path: Path) -> None:
    """Its vectors are kept as they are, and in their order, so its graph holds too."""
    database.create(path)
    with interpreting(folder), database.transaction(path, writes=True) as stored:
        for part in progress("Reading the index", manifest["parts"], unit=" parts"):
            stem = folder / _PARTS / Path(part["name"]).name
            with reading(stem.with_suffix(".jsonl")), stem.with_suffix(".jsonl").open("rb") as file:
                records = [Record(**json.loads(line)) for line in file]
            arrays = tensor_files.read_safetensors(stem.with_suffix(".safetensors"))
            places, texts = arrays["passages"](), [record.whole_text for record in records]
            spans = np.split(places[:, 1:], np.cumsum(np.bincount(places[:, 0]))[:-1])
            encodings = passages.with_keywords(
                texts, embedder.tokenizer.split_strings(texts), spans, arrays["vectors"]()
            )
            for record, encoded in zip(records, encodings, strict=True):
                stored.insert(record, encoded, has_own_id=True, sources=())  # Neither was stored.
        stored.state = stored.state._replace(last_id=stored.state.documents)
        if manifest["graph"]:
            graph = f"{_PARTS}/{Path(manifest['graph']).name}.usearch"
            stored.state = stored.state._replace(graph=graph, keys_in_graph=stored.state.keys)


def _remove_parts(folder: Path, kept_graph: str | None) -> None:
    for path in folder.glob(f"{_PARTS}/*"):
        if _OUR_FILE.fullmatch(path.name) and f"{_PARTS}/{path.name}" != kept_graph:
            storage.remove(path)
    with contextlib.suppress(OSError):  # It may hold the graph, or files of the user's.
        (folder / _PARTS).rmdir()
