"""CSV and TSV: finds the separator and whether quotes are quoting, then streams the rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from bert_keras.data.limits import MAX_RECORD_CHARACTERS
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError, quote
from bert_keras.reporting import log

_SEPARATORS = "\t,;|"
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_SAMPLE_LINES = 500

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))


def read_rows(file: TextFile, separator: str | None, known_names: set[str]) -> Iterator[tuple[str, list[str]]]:
    sample = list(itertools.islice(file.lines(), _SAMPLE_LINES))
    hint = re.fullmatch(r'"?sep=(.)"?', sample[0]) if sample else None  # Excel's own first line.
    separator = _NAMED.get(separator or "", separator) or (hint[1] if hint else _sniff(sample, file, known_names))
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator is {quote(separator)}. Give --separator one character, or tab.")
    if separator is None:
        separator = "\n"  # One column: no line holds this.
    parse = _quoted if _quotes_are_quoting(file, separator) else _literal
    for line, _, cells in itertools.islice(parse(file.lines(), separator), bool(hint), None):
        yield file.where(line), cells


def has_header(file: TextFile, known_names: set[str]) -> bool:
    """Whether the first line is a few names, one of them a usual column's, and so not a text."""
    cells = [cell.strip(' "').lower() for cell in re.split(f"[{_SEPARATORS}]", next(file.lines(), ""))]
    return len(cells) > 1 and all(len(cell.split()) <= 2 for cell in cells) and not known_names.isdisjoint(cells)


def _quoted(lines: Iterable[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, how many lines it spans, and its cells."""
    delimiter = "\x1f" if separator == "\n" else separator
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=delimiter in ",;|"
    )
    last = 0
    for cells in reader:
        yield last + 1, reader.line_num - last, cells
        last = reader.line_num


def _literal(lines: Iterable[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    return ((number, 1, line.split(separator) if line else []) for number, line in enumerate(lines, 1))


def _quotes_are_quoting(file: TextFile, separator: str) -> bool:
    """True unless the file as a whole only parses with literal quotes, as GLUE's do."""
    line, protects_cells = 0, False
    try:
        for first, span, cells in _quoted(file.lines(), separator):
            line = first + span - 1
            # One stray quote can open a field and another close it rows later, swallowing those between.
            if span > 1 and separator == "\t" and _swallows_rows(cells):
                break
            protects_cells |= separator in ",;" and any(separator in cell for cell in cells)
        else:
            return True
    except csv.Error:
        if protects_cells:
            raise InputError(
                f"{file.where(line + 1)}: a quoted field starts in this row and does not end as CSV expects, "
                'though earlier rows use quotes properly. Close it, and write a quote inside it as "".'
            ) from None
    log.info("%s has unpaired quotes (near line %d), so its quotes are read as text.", file.name, line + 1)
    return False


def _swallows_rows(cells: list[str]) -> bool:
    widths = [line.count("\t") + 1 for line in "\t".join(cells).split("\n")]
    return min(widths) >= max(len(cells), 2)


def _sniff(sample: list[str], file: TextFile, known_names: set[str]) -> str | None:
    """The separator that reveals a header, or else gives most rows the same number of cells."""
    lines = [line for line in sample if line.strip()]

    def merit(separator: str) -> tuple[int, float]:
        rows = [line.split(separator) for line in lines]
        if separator != "\t":
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        names = max(sum(cell.strip(' "').lower() in known_names for cell in row) * (len(row) > 1) for row in rows[:20])
        width, count = Counter(map(len, rows)).most_common(1)[0]
        # Texts hold commas and semicolons, but hardly ever tabs.
        agreement = count / len(rows) + (separator == "\t") / 2 + (separator == ";") / 1000
        return names, agreement if width > 1 else 0.0

    if not lines or (lines[0].strip(' "').lower() in known_names and not any("\t" in line for line in lines)):
        return None
    try:
        merits = {
            separator: merit(separator)
            for separator in (
                "\t" if ".tsv" in file.name.lower() and any("\t" in line for line in lines) else _SEPARATORS
            )
        }
    except csv.Error as error:
        raise InputError(f"{file.name} is not a table ({error}). Save it as CSV or TSV.") from None
    best = max(merits, key=lambda separator: merits[separator])
    return best if merits[best][0] or merits[best][1] > 0.6 else None
