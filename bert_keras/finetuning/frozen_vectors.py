"""The frozen encoder's vectors for texts. Each text is embedded once, and then read from a cache that holds no text."""

import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert_keras.config import AVERAGING_BLOCK
from bert_keras.inference import batching
from bert_keras.inference.pipeline import Pipeline
from bert_keras.modeling import pooling
from bert_keras.system import storage
from bert_keras.system.reporting import log, progress
from bert_keras.tasks.base.sequence import SequenceTask
from bert_keras.tasks.base.task import Arrays, Tensors
from bert_keras.text import packing
from bert_keras.text.unicode import Text

_DAYS_KEPT = 30  # A model's vectors are deleted when they have not been used for so long.
_STORED_AT_ONCE = 2048


class FrozenVectors(NamedTuple):
    first: np.ndarray  # [texts, hidden]: the vector of [CLS]
    mean: np.ndarray  # [texts, hidden]: the mean over all tokens

    def pooled_by(self, classifier_pooling: str) -> np.ndarray:
        """Returns what a pooler reads under this setting of the config."""
        if classifier_pooling == AVERAGING_BLOCK:
            return pooling.as_by_averaging_block(self.first, self.mean).numpy()
        return self.mean if classifier_pooling == "mean" else self.first


def of(pipeline: Pipeline, examples: Sequence[dict[str, Any]]) -> FrozenVectors:
    # Half precision halves the cache, and is far finer than anything that a head can tell apart.
    vectors = np.zeros((len(examples), 2, pipeline.network.encoder.config.hidden_size), np.float16)
    for row, stored in cached(pipeline, examples, _embedded):
        vectors[row] = np.frombuffer(stored, np.float16).reshape(2, -1)
    return FrozenVectors(vectors[:, 0].astype(np.float32), vectors[:, 1].astype(np.float32))


def cached(
    pipeline: Pipeline, examples: Sequence[dict[str, Any]], embed: Callable[..., Iterator[bytes]]
) -> Iterator[tuple[int, bytes]]:
    """Yields each example's place and stored vectors, in any order. `embed` is asked only for those that are new."""
    missing = []
    with _cache(pipeline) as cache:
        for row, example in enumerate(examples):
            key = hashlib.sha256(ascii(pipeline.task.schema.texts_in(example)).encode()).digest()[:16]
            if stored := cache.execute("SELECT vectors FROM texts WHERE key = ?", [key]).fetchone():
                yield row, stored[0]
            else:
                missing.append((row, key))
        embedded = embed(pipeline, (examples[row] for row, _ in missing), len(missing))
        for first in range(0, len(missing), _STORED_AT_ONCE):
            part = [(row, key, next(embedded)) for row, key in missing[first : first + _STORED_AT_ONCE]]
            with contextlib.suppress(sqlite3.OperationalError), cache:  # A full or busy cache only costs time.
                cache.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", [entry[1:] for entry in part])
            yield from ((row, vectors) for row, _, vectors in part)


def answers_of(
    pipeline: Pipeline, function: Callable[[dict[str, Text]], Tensors], examples: Iterator[dict[str, Any]], count: int
) -> Iterator[Arrays]:
    """Runs a function of TensorFlow ops on batches of like lengths, and yields each example's row in order."""

    def answer(_: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> list[Arrays]:
        return batching.split_rows(pipeline.in_graph(function, inputs))

    with progress("Embedding", total=count, unit=" texts", leave=False) as bar:
        for _, row in batching.in_order(pipeline.interface, answer, examples, bar, tokens=pipeline.tokens_a_batch):
            yield row


def _embedded(pipeline: Pipeline, examples: Iterator[dict[str, Any]], count: int) -> Iterator[bytes]:
    task, encoder = pipeline.task, pipeline.network.encoder
    assert isinstance(task, SequenceTask)

    def embed(texts: dict[str, Text]) -> Tensors:
        features = task.featurize(pipeline.tokenizer, texts)
        encoded = encoder.encode({name: features[name] for name in packing.ENCODER_INPUTS}, training=False)
        sequence, mask = tf.cast(encoded["sequence_output"], tf.float32), features["padding_mask"]
        first = tf.gather(sequence, encoder.pooled_columns(mask)[:, 0], batch_dims=1)
        both = [task.per_example(vectors, features) for vectors in (first, pooling.pool(sequence, mask, "mean"))]
        return {"vectors": tf.stack(both, 1)}

    return (row["vectors"].astype(np.float16).tobytes() for row in answers_of(pipeline, embed, examples, count))


@contextlib.contextmanager
def _cache(pipeline: Pipeline) -> Iterator[sqlite3.Connection]:
    """Opens the database of this encoder, by a digest of all that its vectors depend on."""
    task, encoder = pipeline.task, pipeline.network.encoder
    depends_on = [
        encoder.body_checksum(),
        encoder.config.to_dict() | {"classifier_pooling": None},
        encoder.compute_dtype,
        pipeline.vocabulary.to_json(),
        [task.max_length, task.max_tokens, type(task).featurize.__qualname__, getattr(task, "by_character", None)],
    ]
    path = storage.cache_folder() / "vectors" / f"{hashlib.sha256(ascii(depends_on).encode()).hexdigest()[:24]}.sqlite"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch()
        for other in path.parent.glob("*.sqlite"):
            if other.stat().st_mtime < time.time() - _DAYS_KEPT * 24 * 3600:
                other.unlink()
        connection = _with_table(sqlite3.connect(path, timeout=60))
    except (OSError, sqlite3.Error) as error:
        log.info("The vectors are not cached, since %s cannot be used (%s).", path, error)
        connection = _with_table(sqlite3.connect(":memory:"))
    with contextlib.closing(connection):
        yield connection


def _with_table(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.execute("CREATE TABLE IF NOT EXISTS texts (key BLOB PRIMARY KEY, vectors BLOB)")
    return connection
