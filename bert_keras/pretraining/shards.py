"""A prepared corpus on disk: one long stream of tokens, cut into shards, and where each document starts.

It is read by offset, a few hundred tokens at a time, so memory does not depend on its size.
"""

import bisect
import itertools
from pathlib import Path

import numpy as np

from bert_keras.errors import InputError
from bert_keras.system import storage

FORMAT_VERSION = 1
MANIFEST = "corpus.json"
DOCUMENTS = "documents.bin"
TOKEN, OFFSET = np.dtype("<u4"), np.dtype("<u8")
# A token is its id, under three flags.
BEGINS_WORD, BEGINS_SENTENCE, BEGINS_DOCUMENT = (np.uint32(1 << bit) for bit in (29, 30, 31))
SHARD_TOKENS = 2**25


def ids_of(stream: np.ndarray) -> np.ndarray:
    return (stream & (BEGINS_WORD - 1)).astype(np.int32)


def _parts(folder: Path, start: int, stop: int) -> list[tuple[Path, int, int]]:
    """The shards that a range of the stream touches: each one's file, and the range's offset and size in it."""
    edges = [start, *range((start // SHARD_TOKENS + 1) * SHARD_TOKENS, stop, SHARD_TOKENS), stop]
    return [
        (folder / f"tokens-{a // SHARD_TOKENS:05d}.bin", a % SHARD_TOKENS, b - a) for a, b in itertools.pairwise(edges)
    ]


def append(folder: Path, written: int, stream: np.ndarray) -> None:
    for path, _, size in _parts(folder, written, written + len(stream)):
        with path.open("ab") as file:
            file.write(stream[:size].tobytes())
        stream = stream[size:]


def _read(path: Path, dtype: np.dtype, offset: int, count: int) -> np.ndarray:
    with path.open("rb", buffering=0) as file:
        file.seek(offset * dtype.itemsize)
        return np.frombuffer(file.read(count * dtype.itemsize), dtype)


class PreparedCorpus:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = storage.read_json(folder / MANIFEST)
        storage.check_format_version(folder, self.manifest, FORMAT_VERSION)
        self.documents, self.tokens = self.manifest["documents"], self.manifest["tokens"]
        expected = self.tokens * TOKEN.itemsize + (self.documents + 1) * OFFSET.itemsize
        if sum(path.stat().st_size for path in folder.glob("*.bin")) != expected:
            raise InputError(f"The prepared corpus {folder} is incomplete. Delete that folder, and it is made again.")
        # Every so many documents' offsets stay in memory, so that finding a document takes one small read.
        self._step = max(self.documents // 4096, 256)
        self._landmarks = [self.start_of(document) for document in range(0, self.documents, self._step)]

    def start_of(self, document: int) -> int:
        return int(_read(self.folder / DOCUMENTS, OFFSET, document, 1)[0])

    def document_around(self, offset: int) -> range:
        block = bisect.bisect_right(self._landmarks, offset) - 1
        starts = _read(self.folder / DOCUMENTS, OFFSET, block * self._step, self._step + 1)
        after = int(np.searchsorted(starts, offset, "right"))
        return range(int(starts[after - 1]), int(starts[after]))

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate(
            [_read(path, TOKEN, offset, size) for path, offset, size in _parts(self.folder, start, stop)]
        )

    def whole(self) -> "Split":
        return Split(self, [range(self.tokens)], self.documents)

    def split(self, share: float) -> tuple["Split", "Split | None"]:
        """Training and held-out documents. Each side needs two distinct ones, or nothing is held out."""
        candidates = self.manifest["held_out"]
        hashes = sorted({digest for digest, _ in candidates}, reverse=True)
        if not share or len(hashes) < 4:
            return self.whole(), None
        lowest = hashes[min(max(round(share * self.documents), 2), len(hashes) - 2) - 1]
        documents = sorted(document for digest, document in candidates if digest >= lowest)
        held_out = [range(self.start_of(document), self.start_of(document + 1)) for document in documents]
        edges = [0, *(edge for part in held_out for edge in (part.start, part.stop)), self.tokens]
        rest = [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]
        return Split(self, rest, self.documents - len(documents)), Split(self, held_out, len(documents))


class Split:
    """Some whole documents of a corpus, as if they lay end to end."""

    def __init__(self, corpus: PreparedCorpus, ranges: list[range], documents: int) -> None:
        self._corpus, self._ranges, self.documents = corpus, ranges, documents
        self._starts = [0, *itertools.accumulate(map(len, ranges))]
        self.tokens = self._starts[-1]

    def document_around(self, offset: int) -> range:
        shift = self._shift(offset)
        document = self._corpus.document_around(offset + shift)
        return range(document.start - shift, document.stop - shift)

    def read(self, start: int, stop: int) -> np.ndarray:
        """A range within one document."""
        shift = self._shift(start)
        return self._corpus.read(start + shift, stop + shift)

    def _shift(self, offset: int) -> int:
        part = bisect.bisect_right(self._starts, offset) - 1
        return self._ranges[part].start - self._starts[part]
