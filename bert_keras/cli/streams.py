"""Where a command's texts come from, and how its results leave."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from bert_keras.errors import InputError, quote
from bert_keras.system.reporting import log


def source(texts: list[str], data: str | None) -> Any:
    """The arguments, the file, or else stdin: a text, or a JSON object of fields, on each line."""
    if texts and data:
        raise InputError("Both texts and --data are given. Pass one or the other.")
    if len(texts) == 1 and os.path.isfile(texts[0]):  # noqa: PTH113  Path raises on a long text.
        log.warning("%s is taken as a text. To read the file of that name, pass it with --data.", quote(texts[0]))
    return data or map(_parse, texts or _stdin_lines())


def _stdin_lines() -> Iterator[str]:
    from bert_keras.data.limits import MAX_RECORD_CHARACTERS, too_long

    if sys.stdin.isatty():
        print("Type a text on each line, and end with Ctrl-D.", file=sys.stderr)
    for number, line in enumerate(iter(lambda: sys.stdin.buffer.readline(MAX_RECORD_CHARACTERS), b""), 1):
        if len(line) == MAX_RECORD_CHARACTERS:
            raise too_long(f"stdin, line {number}")
        try:
            yield line.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
        except UnicodeError:
            raise InputError(
                f"stdin, line {number}: this is not UTF-8. Pass the file with --data, which reads other encodings."
            ) from None


def _parse(text: str) -> Any:
    try:
        return json.loads(text) if re.match(r'\s*\{\s*"', text) else text
    except (ValueError, RecursionError):
        return text


def print_lines(results: Iterable[Any]) -> None:
    for result in results:
        # JSON allows these raw, but many programs would take them for line ends.
        line = re.sub(
            "[\x85\u2028\u2029]", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(result, ensure_ascii=False)
        )
        print(line, flush=True)
