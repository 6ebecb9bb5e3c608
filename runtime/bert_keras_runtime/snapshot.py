"""A private copy of a .tflite file, so that nothing which later happens to its path can reach the loaded model.

LiteRT maps a file and reads it for as long as it answers. If `cp` rewrote that file, the answers would change, or the
process would die of SIGBUS.
"""

import contextlib
import ctypes
import mmap
import os
import re
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from flatbuffers import encode, packer, table
from zlib_ng import zlib_ng

from bert_keras_runtime.errors import InputError, quote

# A file of ours ends in a zip, and the comment of its last entry is the checksum of all the other bytes. The zip itself
# has no comment, since simple readers expect its end record in the file's last 22 bytes.
_CHECKSUM_COMMENT, _END_RECORD_BYTES = b"crc32:%08x", 22
CHECKSUM_BYTES = len(_CHECKSUM_COMMENT % 0)
ENDING_BYTES = CHECKSUM_BYTES + _END_RECORD_BYTES
_BYTES_AT_ONCE = 2**18  # So few stay in the CPU's cache between being read, summed and written.
# Where these fields stand in their tables' lists of offsets, by TFLite's schema.
_SUBGRAPHS, _SIGNATURES, _OPERATORS, _SIGNATURE_KEY, _SIGNATURE_SUBGRAPH = 8, 18, 10, 8, 12


def checksummed_parts(file: BinaryIO, size: int) -> Iterator[tuple[memoryview, int]]:
    """Yields the file's next `size` bytes in parts, each with the checksum so far."""
    buffer, checksum = memoryview(bytearray(_BYTES_AT_ONCE)), 0
    while size > 0 and (count := file.readinto(buffer[:size])):  # type: ignore[attr-defined]
        checksum, size = zlib_ng.crc32(buffer[:count], checksum), size - count
        yield buffer[:count], checksum


def comment_for(checksum: int, ending: bytes) -> bytes:
    """Returns the comment that a file's `ending` must begin with. `checksum` is of the bytes before that."""
    return _CHECKSUM_COMMENT % zlib_ng.crc32(ending[CHECKSUM_BYTES:], checksum)


class Snapshot:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"There is no file {quote(str(path), 200)}. Check the path of the model.")
        self.file, self.path = _nameless_file()
        weakref.finalize(self, self.file.close)
        checksum = 0
        with path.open("rb", buffering=0) as original:
            for part, checksum in checksummed_parts(original, os.fstat(original.fileno()).st_size - ENDING_BYTES):  # noqa: B007
                self.file.write(part)
            ending = original.read()
        self.file.write(ending)
        self.file.flush()
        self.is_whole = ending.startswith(comment_for(checksum, ending))
        self.content_id = f"{self.file.tell():x}-{checksum:08x}"

    @contextlib.contextmanager
    def with_only(self, signature: str) -> Iterator[None]:
        """Empties the other signatures' graphs for as long as an interpreter takes to open the copy.

        XNNPACK packs the weights anew for every graph that reads them, and would so hold them once for each signature.
        It takes no graph at all if the first is empty, so the one that is wanted changes places with the first.
        """
        with mmap.mmap(self.file.fileno(), 0) as content:
            model = table.Table(content, encode.Get(packer.uoffset, content, 0))
            subgraphs, entries = _tables(model, _SUBGRAPHS), model.Vector(model.Offset(_SUBGRAPHS))
            changes: dict[int, int] = {}  # The number to write at each place.
            for described in _tables(model, _SIGNATURES):
                key = described.String(described.Pos + described.Offset(_SIGNATURE_KEY)).decode()
                field = described.Offset(_SIGNATURE_SUBGRAPH)
                index = encode.Get(packer.uint32, content, described.Pos + field) if field else 0
                if key != signature:  # A vector's length stands before it.
                    changes[subgraphs[index].Vector(subgraphs[index].Offset(_OPERATORS)) - 4] = 0
                elif index:  # An entry is the distance from itself to its graph.
                    own = entries + 4 * index
                    changes |= {entries: subgraphs[index].Pos - entries, own: subgraphs[0].Pos - own}
                    changes[described.Pos + field] = 0
            before = {place: content[place : place + 4] for place in changes}
            try:
                for place, number in changes.items():
                    content[place : place + 4] = number.to_bytes(4, "little")
                yield
            finally:
                for place, original in before.items():
                    content[place : place + 4] = original

    def release_pages(self) -> None:
        """Once the weights are packed, their pages in the file are not read again, and Linux may have them back."""
        with contextlib.suppress(FileNotFoundError):
            inode = os.fstat(self.file.fileno()).st_ino
            mappings = re.findall(
                rf"(?m)^(\w+)-(\w+) r--s \S+ \S+ {inode} ", Path("/proc/self/maps").read_text(errors="replace")
            )
            for start, end in ((int(start, 16), int(end, 16)) for start, end in mappings):
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


def _nameless_file() -> tuple[BinaryIO, str]:
    """Returns a file that goes when the process does, however that ends, and a path by which LiteRT can open it."""
    if os.name != "posix":
        named = tempfile.NamedTemporaryFile()  # noqa: SIM115
        return named, named.name  # type: ignore[return-value]
    try:
        file: BinaryIO = tempfile.TemporaryFile()  # noqa: SIM115
    except OSError:  # A container may have no folder that can be written to.
        file = os.fdopen(os.memfd_create("model"), "w+b")
    return file, f"/dev/fd/{file.fileno()}"


def _tables(owner: table.Table, field: int) -> list[table.Table]:
    first, count = owner.Vector(owner.Offset(field)), owner.VectorLen(owner.Offset(field))
    return [table.Table(owner.Bytes, owner.Indirect(first + 4 * place)) for place in range(count)]
