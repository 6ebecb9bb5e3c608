"""An index's folder: a manifest, the embedder, the database of documents, and maybe a graph of their vectors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bert_keras.system import storage

FORMAT_VERSION = 3
MANIFEST, EMBEDDER, DATABASE = "index.json", "embedder", "documents.sqlite"
MARKER = storage.Marker(MANIFEST, ("format_version", "embedder"))


def recognizes(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and (folder / EMBEDDER).is_dir()


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = storage.read_json(folder / MANIFEST)
    storage.check_format_version(folder / MANIFEST, manifest, FORMAT_VERSION)
    # An index goes on giving the scores that it gave. The first format had no keywords, and the second had flat codes.
    return {"keyword_weight": 0.0, "has_flat_codes": True} | manifest


def write_manifest(folder: Path, manifest: Mapping[str, Any]) -> None:
    with storage.staged(folder / MANIFEST) as aside:
        kept = {name: manifest[name] for name in ("embedder", "keyword_weight", "has_flat_codes")}
        storage.write_json(aside, {"format_version": FORMAT_VERSION} | kept)
