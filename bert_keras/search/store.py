"""An open index: its embedder, a way to read it as of one moment, and a way to change it."""

import contextlib
import dataclasses
import functools
import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_keras.checkpoints import native
from bert_keras.checkpoints.record import ENCODER_PARTS, part_of
from bert_keras.errors import InputError
from bert_keras.inference import task_selection
from bert_keras.inference.pipeline import Pipeline, finish
from bert_keras.search import changes, database, migration, neighbours
from bert_keras.search import folder as layout
from bert_keras.search.database import Database
from bert_keras.search.records import digest
from bert_keras.search.snapshot import Snapshot
from bert_keras.system import storage
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.embedding.task import Embedding
from bert_keras.text import packing
from bert_keras.text.unicode import Text

_EMBEDDING_PARTS = {*ENCODER_PARTS, "layer_mix"} - {"pooler"}  # A pooler may be new, and random, on each load.


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._manifest = folder.absolute(), layout.read_manifest(folder)
        self.embedder = loaded(folder / layout.EMBEDDER)
        self._check_embedder()
        self.scoring: dict[str, Any] = {name: self._manifest[name] for name in ("keyword_weight", "has_flat_codes")}
        self._path = migration.readable_database(folder, self._manifest, self.embedder, self)
        self._snapshot: Snapshot | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder.resolve(),)

    @staticmethod
    def start(folder: Path, embedder: Pipeline) -> None:
        """Makes an index with no documents, unless the folder has one of this embedder."""
        identity = _identity(embedder)
        storage.check_ours(folder, layout.MARKER)
        with storage.locked(folder):
            if not (folder / layout.MANIFEST).exists():
                layout.write_manifest(folder, {"embedder": identity, "keyword_weight": None, "has_flat_codes": False})
            manifest, has_embedder = layout.read_manifest(folder), (folder / layout.EMBEDDER).exists()
            # From the embedder itself where there is one, since a later release may have other settings to digest.
            if identity != (_identity(loaded(folder / layout.EMBEDDER)) if has_embedder else manifest["embedder"]):
                raise InputError(
                    f"{folder} is an index of another embedder, or of this one with other settings, and their vectors "
                    f"cannot be mixed. Pass {folder} itself as the model, or choose a new folder."
                )
            if not has_embedder:
                database.create(folder / layout.DATABASE)
                with storage.staged(folder / layout.EMBEDDER) as aside:
                    native.write(embedder.checkpoint().without_private_settings(), aside)

    def state(self) -> database.State:
        with _turns_at(self.folder.resolve()), database.transaction(self._path) as stored:
            return stored.state

    def embed_query(self, texts: dict[str, Text]) -> Tensors:
        """A graph function for a query's vector and its tokens."""
        task = self.embedder.task
        features = task.featurize(self.embedder.tokenizer, texts)
        answer = finish(task.decode(self.embedder.head_outputs(features), features), features)
        return answer | {name: features[name] for name in ("token_ids", "padding_mask")}

    @functools.cached_property
    def prompt_tokens(self) -> int:
        """How many tokens stand before a query's own in its row."""
        task = self.embedder.task
        assert isinstance(task, Embedding)
        prompt = self.embedder.tokenizer.tokenize(task.prompt_of("query").strip())["ids"]
        return len(prompt) + packing.special_token_count(self.embedder.vocabulary, 1) - self.end_tokens

    @property
    def end_tokens(self) -> int:
        """How many tokens stand after a query's own."""
        return {"bare": 0, "start_last": 2}.get(self.embedder.vocabulary.row_layout, 1)

    @contextlib.contextmanager
    def reading(self) -> Iterator[tuple[Database, Snapshot]]:
        """No change can be committed while this lasts, so the two agree."""
        with _turns_at(self.folder.resolve()), database.transaction(self._path) as stored:
            if not stored.state.last_number:
                raise InputError(
                    f"{self.folder} is an index that was not finished. Run its command again to finish it."
                )
            if self._snapshot is None or self._snapshot.state != stored.state:
                self._check_same_embedder()
                self._snapshot = Snapshot(stored, self.folder, self._snapshot)
            yield stored, self._snapshot

    @contextlib.contextmanager
    def changing(self) -> Iterator[Path]:
        """Keeps other writers out, and gives the database's path."""
        with storage.locked(self.folder):
            self._check_same_embedder()
            self._path = path = migration.upgraded(self.folder.resolve(), self._path)
            yield path
            changes.discard_embedded(self.folder)
            database.compact_if_sparse(path)
            neighbours.update_graph(self.folder, path)

    def _check_same_embedder(self) -> None:
        if layout.read_manifest(self.folder).get("embedder") != self._manifest.get("embedder"):
            raise InputError(
                f"{self.folder} has been made anew with another embedder since it was opened. Load it again."
            )

    def _check_embedder(self) -> None:
        recorded = self._manifest.get("embedder")
        if recorded is not None and str(recorded).partition("-")[0] != _identity(self.embedder).partition("-")[0]:
            raise InputError(
                f"{self.folder / layout.EMBEDDER} is not the model that made this index's vectors, so queries would "
                'find the wrong documents. Put that model back, or index again. To use it anyway, set "embedder" in '
                f"{layout.MANIFEST} to null."
            )


@functools.cache
def _turns_at(folder: Path) -> threading.Lock:
    """A process's threads share SQLite's lock on a file, so readers that overlapped would never let a writer in."""
    return threading.Lock()


def loaded(model: storage.PathLike) -> Pipeline:
    return Pipeline.trained(task_selection.read_checkpoint(model), None, {})


def _identity(embedder: Pipeline) -> str:
    """The checksum of the weights that decide the vectors, and then a digest of the settings."""
    described = json.dumps([embedder.task.settings() | {"trained_columns": None}, embedder.vocabulary.settings()])
    used = {name: read for name, read in embedder.checkpoint().weights.items() if part_of(name) in _EMBEDDING_PARTS}
    return f"{dataclasses.replace(embedder.checkpoint(), weights=used).checksum()}-{digest(described).hex()}"
