"""Opens a text file in whichever encoding it was saved, and reads it by lines in flat memory."""

import codecs
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from bert_keras.data.limits import MAX_RECORD_CHARACTERS, too_long
from bert_keras.data.place import Place
from bert_keras.errors import InputError, quote
from bert_keras.system.reporting import log

_CHUNK = 2**18
# What people save tables in. Among all that chardet knows, a short file would often match a rare one better.
# Some data sets put these control characters between their words, and would be taken for binary files.
_SEPARATORS_AS_SPACES = bytes.maketrans(b"\x01\x02\x03\x1c\x1d\x1e\x1f", b" " * 7)
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5hkscs", "cp949"),
    *("cp932", "euc-jp", "cp874", *(f"cp{page}" for page in range(1250, 1257))),
)
_OPENING_LINES = 5
_LEAST_CONFIDENCE = 0.01  # Chinese in UTF-8 with a damaged byte scores below this.


class TextFile:
    def __init__(self, path: Path, encoding: str | None = None, name: str | None = None) -> None:
        self.path, self.name = path, name or str(path)
        try:
            with path.open("rb") as file:
                self._is_gzip = file.read(2) == b"\x1f\x8b"
            self.encoding = codecs.lookup(encoding).name if encoding else self._detect()
            "".encode(self.encoding)  # Refuses the codecs that are not for text, such as hex.
        except LookupError:
            raise InputError(
                f"The encoding {quote(encoding)} is unknown. Try utf-8, gb18030, big5 or cp1252."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise self._unreadable(error) from None

    def where(self, line: int) -> Place:
        return Place(self.name, "line", line)

    def chunks(self) -> Iterator[str]:
        """The text, with every kind of line end as a line feed, and no byte order mark."""
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self.encoding)(), translate=True)
        line, is_first = 1, True
        try:
            with self._open() as file:
                while data := file.read(_CHUNK):
                    text = decoder.decode(data)
                    yield text.removeprefix("\ufeff") if is_first else text
                    line, is_first = line + text.count("\n"), False
                yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            where = self.where(line + before.count(b"\n"))
            raise InputError(
                f"{where}: these bytes are not {self.encoding}, which the file is read as. "
                "Fix the line, or name the right encoding with --encoding."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise self._unreadable(error) from None

    def lines(self) -> Iterator[str]:
        """Without their ends."""
        rest, count = "", 0
        for chunk in self.chunks():
            *whole, rest = (rest + chunk).split("\n") if "\n" in chunk else [rest + chunk]
            if len(whole[0] if whole else rest) > MAX_RECORD_CHARACTERS:
                raise too_long(self.where(count + 1))
            count += len(whole)
            yield from whole
        if rest.strip("\x1a"):  # DOS programs end a file with Ctrl-Z.
            yield rest

    def _open(self) -> IO[Any] | gzip.GzipFile:
        return gzip.open(self.path) if self._is_gzip else self.path.open("rb")

    def _unreadable(self, error: Exception) -> InputError:
        reason = getattr(error, "strerror", None) or error
        return InputError(f"{self.name} cannot be read: {reason}. Check the path, and that it is a whole file.")

    def _detect(self) -> str:
        with self._open() as file:
            lines = iter(lambda: file.readline(_CHUNK), b"")
            sample = bytearray().join(itertools.islice(lines, _OPENING_LINES))
            for line in itertools.filterfalse(bytes.isascii, lines):  # Only these tell one encoding from another.
                sample += line
                if len(sample) > _CHUNK:
                    break
        sample = sample.translate(_SEPARATORS_AS_SPACES)
        found = chardet.detect(sample.rstrip(b"\x1a"), max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
        if found["encoding"] is None:
            raise InputError(f"{self.name} is binary, not text. Save it as CSV, TSV, JSON Lines or xlsx.")
        if found["confidence"] < _LEAST_CONFIDENCE:
            raise InputError(
                f"{self.name} is not UTF-8, and its encoding is uncertain. Name it with --encoding, such as gb18030, "
                "big5 or cp1252. If it should be UTF-8, --encoding utf-8 shows the damaged line."
            )
        if not found["encoding"].lower().startswith(("utf", "ascii")):
            log.warning("%s is read as %s. If that is wrong, pass --encoding.", self.name, found["encoding"])
        return found["encoding"]
