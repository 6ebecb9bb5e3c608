"""Opens a text file in whichever encoding it was saved, and reads it by lines in flat memory."""

import codecs
import functools
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from bert_keras.data.limits import MAX_RECORD_CHARACTERS, too_long
from bert_keras.errors import InputError, listing, quote
from bert_keras.reporting import log

_CHUNK = 2**18
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
]
_CHINESE_MARKS = "，。、；：？！“”‘’（）《》「」『』【】…—～·．\u3000"
_WESTERN = re.compile("[àáâãäåæçèéêëìíîïñòóôõöøùúûüßœÀÁÄÅÇÉÈÑÓÖØÜ‘’“”–—…€£°«»¿¡©®™·•½´\xa0]{1,2}")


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

    def where(self, line: int) -> str:
        return f"{self.name}, line {line}"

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
                "Mend the line, or name the right encoding with --encoding."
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
            data = file.read(_CHUNK)
            if marked := next((name for mark, name in _MARKS if data.startswith(mark)), None):
                return marked
            even, odd = data[::2].count(0), data[1::2].count(0)
            if max(even, odd) > max(len(data) / 100, 3 * min(even, odd), 2):
                return "utf-16-be" if even > odd else "utf-16-le"
            if data.count(0) > max(len(data) / 1000, 2):
                raise InputError(f"{self.name} is binary, not text. Save it as CSV, TSV, JSON Lines or xlsx.")
            while data and data.isascii():
                data = file.read(_CHUNK)
            data += file.read(_CHUNK)
            data += re.match(b"[\x80-\xbf]*", file.read(3))[0]  # type: ignore[index]  # The rest of a character.
        # Other encodings are rarely valid UTF-8 by chance, so a file that mostly is, is UTF-8 with damage.
        as_utf8 = data.decode(errors="surrogateescape")
        if 2 * len(re.findall("[\udc80-\udcff]", as_utf8)) <= len(re.findall("[^\0-\x7f\udc80-\udcff]", as_utf8)):
            return "utf-8"
        return self._choose_legacy(data)

    def _choose_legacy(self, data: bytes) -> str:
        scores = {encoding: _plausibility(data, encoding) for encoding in ("gb18030", "cp950", "cp1252")}
        best, second = sorted(scores, key=lambda encoding: -scores[encoding])[:2]
        if scores[best] < 0.6 or scores[best] - scores[second] < 0.1:
            raise InputError(
                f"{self.name} is not UTF-8, and there is too little to tell {listing([best, second])} apart. "
                "Name its encoding with --encoding (gb18030, big5, cp1252), or save it as UTF-8."
            )
        log.info("%s is read as %s.", self.name, {"cp950": "Big5", "cp1252": "Windows-1252"}.get(best, "GB18030"))
        return best


def _plausibility(data: bytes, encoding: str) -> float:
    """The share of non-ASCII characters that would be everyday ones, were the file in this encoding."""
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        return 0.0
    runs = re.findall("[^\0-\x7f]+", text)
    if encoding == "cp1252":
        everyday = sum(len(run) for run in runs if _WESTERN.fullmatch(run))
    else:
        # An accent and the letter after it can pass for one ideograph, but only in the middle of Latin text.
        in_chinese = re.findall("(?<![a-z])[^\0-\x7f]+|[^\0-\x7f]{2,}", text)
        everyday = sum(character in _common_characters(encoding) for character in "".join(in_chinese))
    return everyday / max(sum(map(len, runs)), 1)


@functools.cache
def _common_characters(encoding: str) -> frozenset[str]:
    """The first level, of the commonest characters, of GB 2312 or of Big5."""
    leads, lowest_trail = (range(0xB0, 0xD8), 0xA1) if encoding == "gb18030" else (range(0xA4, 0xC7), 0x40)
    pairs = (bytes([lead, trail]) for lead in leads for trail in range(lowest_trail, 0xFF))
    return frozenset(pair.decode(encoding, "ignore") for pair in pairs) | frozenset(_CHINESE_MARKS)
