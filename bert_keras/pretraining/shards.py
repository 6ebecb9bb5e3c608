"""A prepared corpus on disk: one long stream of tokens, cut into shards, and where each document starts.

It is read by offset, a few hundred tokens at a time, so memory does not depend on its size, and a worker fetches
only what it needs from an object store.
"""

import bisect
import glob
import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bert_keras.errors import InputError
from bert_keras.system import remote, storage
from bert_keras.system.reporting import log
from bert_keras.system.storage import PathLike

FORMAT_VERSION = 1
MANIFEST = "corpus.json"
DOCUMENTS = "documents.bin"
TOKEN, OFFSET = np.dtype("<u4"), np.dtype("<u8")
# A token is stored as its id, with three flags in the highest bits.
BEGINS_WORD, BEGINS_SENTENCE, BEGINS_DOCUMENT = (np.uint32(1 << bit) for bit in (29, 30, 31))
SHARD_TOKENS = 2**25
MARKER = storage.Marker(MANIFEST, ("format_version", "documents", "tokens"))
_REQUESTS_AT_ONCE = 32


def ids_of(stream: np.ndarray) -> np.ndarray:
    return (stream & (BEGINS_WORD - 1)).astype(np.int32)


def shard_name(number: int) -> str:
    return f"tokens-{number:05d}.bin"


def _parts(start: int, stop: int) -> list[tuple[str, int, int]]:
    """Returns each shard that a range of the stream touches, as its file and the range's offset and size in it."""
    edges = [start, *range((start // SHARD_TOKENS + 1) * SHARD_TOKENS, stop, SHARD_TOKENS), stop]
    return [(shard_name(a // SHARD_TOKENS), a % SHARD_TOKENS, b - a) for a, b in itertools.pairwise(edges)]


def append(folder: Path, written: int, stream: np.ndarray) -> None:
    for name, _, size in _parts(written, written + len(stream)):
        with (folder / name).open("ab") as file:
            file.write(stream[:size].tobytes())
        stream = stream[size:]


def recognizes(folder: PathLike) -> bool:
    if not remote.is_url(folder):
        return MARKER.is_in(storage.local(folder))
    system, root = remote.opened(str(folder))
    with remote.reaching(str(folder)):
        return not glob.has_magic(root) and system.isfile(f"{root}/{MANIFEST}")


class PreparedCorpus:
    def __init__(self, folder: PathLike) -> None:
        self.folder, self._store = folder, remote.opened(str(folder)) if remote.is_url(folder) else None
        self.manifest = storage.read_json(remote.fetched(f"{str(folder).rstrip('/')}/{MANIFEST}"))
        storage.check_format_version(folder, self.manifest, FORMAT_VERSION)
        self.documents, self.tokens = self.manifest["documents"], self.manifest["tokens"]
        if self._size_on_disk() != self.tokens * TOKEN.itemsize + (self.documents + 1) * OFFSET.itemsize:
            raise InputError(f"The prepared corpus {folder} is incomplete. Delete that folder, and prepare it again.")
        # Every so many documents' offsets stay in memory, so that finding a document takes one small read.
        self._step = max(self.documents // 4096, 256)
        self._landmarks = self.each(self.start_of, range(0, self.documents, self._step))

    def each(self, read: Callable[[int], Any], numbers: Iterable[int]) -> list[Any]:
        """Returns `read` of each number. An object store answers slowly, so it is asked for many at once."""
        if not self._store:
            return list(map(read, numbers))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(read, numbers))

    def _size_on_disk(self) -> int:
        if not self._store:
            return sum(path.stat().st_size for path in storage.local(self.folder).glob("*.bin"))
        system, root = self._store
        with remote.reaching(str(self.folder)):
            return sum(file["size"] for file in system.glob(f"{root}/*.bin", detail=True).values())

    def _read(self, name: str, dtype: np.dtype, offset: int, count: int) -> np.ndarray:
        start, size = offset * dtype.itemsize, count * dtype.itemsize
        if self._store:
            system, root = self._store
            with remote.reaching(str(self.folder)):
                return np.frombuffer(
                    system.cat_file(f"{root}/{name}", start=start, end=start + size) if size else b"", dtype
                )
        with Path(self.folder, name).expanduser().open("rb", buffering=0) as file:
            file.seek(start)
            return np.frombuffer(file.read(size), dtype)

    def start_of(self, document: int) -> int:
        return int(self._read(DOCUMENTS, OFFSET, document, 1)[0])

    def document_around(self, offset: int) -> range:
        block = bisect.bisect_right(self._landmarks, offset) - 1
        starts = self._read(DOCUMENTS, OFFSET, block * self._step, self._step + 1)
        after = int(np.searchsorted(starts, offset, "right"))
        return range(int(starts[after - 1]), int(starts[after]))

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate([self._read(name, TOKEN, offset, size) for name, offset, size in _parts(start, stop)])

    def whole(self) -> "Split":
        return Split(self, [range(self.tokens)], self.documents)

    def split(self, share: float) -> tuple["Split", "Split | None"]:
        """Returns the training and the held-out documents. Each side needs two distinct ones, or none are held out."""
        candidates = self.manifest["held_out"]
        hashes = sorted({digest for digest, _ in candidates}, reverse=True)
        if not share or len(hashes) < 4:
            return self.whole(), None
        lowest = hashes[min(max(round(share * self.documents), 2), len(hashes) - 2) - 1]
        documents = sorted(document for digest, document in candidates if digest >= lowest)
        held_out = self.each(lambda document: range(self.start_of(document), self.start_of(document + 1)), documents)
        edges = [0, *(edge for part in held_out for edge in (part.start, part.stop)), self.tokens]
        rest = [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]
        return Split(self, rest, self.documents - len(documents)), Split(self, held_out, len(documents))


class Split:
    """Some whole documents of a corpus, as if they lay end to end."""

    def __init__(self, corpus: PreparedCorpus, ranges: list[range], documents: int) -> None:
        self._corpus, self._ranges, self.documents = corpus, ranges, documents
        self._starts = [0, *itertools.accumulate(map(len, ranges))]
        self.tokens, self.each = self._starts[-1], corpus.each

    def document_around(self, offset: int) -> range:
        shift = self._shift(offset)
        document = self._corpus.document_around(offset + shift)
        return range(document.start - shift, document.stop - shift)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Returns the tokens of a range, which must lie within one document."""
        shift = self._shift(start)
        return self._corpus.read(start + shift, stop + shift)

    def _shift(self, offset: int) -> int:
        part = bisect.bisect_right(self._starts, offset) - 1
        return self._ranges[part].start - self._starts[part]


def describe(manifest: dict[str, Any], unknown_token: str) -> None:
    log.info(
        "The corpus has %s documents, %s sentences and %s tokens, of which %.2f%% are %s.",
        *(f"{manifest[name]:,}" for name in ("documents", "sentences", "tokens")),
        100 * manifest["unknown"] / max(manifest["tokens"], 1),
        unknown_token,
    )
