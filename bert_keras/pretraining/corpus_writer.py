"""Writes a stream of tokens as a prepared corpus: its shards, where its documents start, and last its manifest."""

import hashlib
import heapq
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.pretraining import shards
from bert_keras.pretraining.shards import BEGINS_DOCUMENT, BEGINS_SENTENCE
from bert_keras.system import storage

_HELD_OUT_CANDIDATES = 1000


def write(streams: Iterable[np.ndarray], vocabulary: Vocabulary, options: dict[str, Any], folder: Path) -> None:
    """Writes the streams to `folder` as a prepared corpus. The result does not depend on where they are cut.

    `options` are the settings that changed the tokens' flags. They go into the manifest.
    """
    counts = dict.fromkeys(("documents", "sentences", "tokens", "unknown"), 0)
    unknown_id = vocabulary.ids[vocabulary.unknown]
    # The documents with the highest hashes are held out. Copies of a document have its hash, so they stay together.
    candidates: list[tuple[int, int]] = []
    digest, checksum = hashlib.sha256(), 0

    def close_document() -> None:
        if counts["documents"]:
            push = heapq.heappush if len(candidates) < _HELD_OUT_CANDIDATES else heapq.heappushpop
            push(candidates, (int.from_bytes(digest.digest()[:6]), counts["documents"] - 1))

    with (folder / shards.DOCUMENTS).open("wb") as index:
        for stream in streams:
            starts = np.flatnonzero(stream & BEGINS_DOCUMENT)
            continued, *documents = np.split(stream, starts)
            digest.update(continued.tobytes())
            for document in documents:
                close_document()
                digest = hashlib.sha256(document.tobytes())
                counts["documents"] += 1
            index.write((starts + counts["tokens"]).astype(shards.OFFSET).tobytes())
            shards.append(folder, counts["tokens"], stream)
            checksum = zlib_ng.crc32(stream.tobytes(), checksum)
            counts["tokens"] += len(stream)
            counts["sentences"] += int(np.count_nonzero(stream & BEGINS_SENTENCE))
            counts["unknown"] += int(np.count_nonzero(shards.ids_of(stream) == unknown_id))
        close_document()
        index.write(np.array(counts["tokens"], shards.OFFSET).tobytes())
    manifest = {"format_version": shards.FORMAT_VERSION, **counts, "held_out": sorted(candidates, reverse=True)}
    manifest |= {"checksum": f"{checksum:08x}", "vocabulary": digest_of(vocabulary), **options}
    storage.write_json(folder / shards.MANIFEST, manifest)


def digest_of(vocabulary: Vocabulary) -> str:
    return hashlib.sha256(ascii([vocabulary.tokens, vocabulary.merges, vocabulary.settings()]).encode()).hexdigest()[
        :24
    ]
