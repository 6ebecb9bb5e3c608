"""CSV and TSV: finds the separator and whether quotes are quoting, then streams the rows."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from bert_keras.data import tables
from bert_keras.data.limits import MAX_RECORD_CHARACTERS
from bert_keras.data.source import Records, Source
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError, quote
from bert_keras.system.reporting import log

_SEPARATORS = "\t;,|"
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 30_000
_LONG_CELL = re.compile(rf'([^\n"{_SEPARATORS}]{{200}})[^\n"{_SEPARATORS}]+')  # CleverCSV is quadratic in its length.


def read(source: Source) -> Records:
    return tables.read_records(rows(source), source)


def rows(source: Source) -> Iterator[tables.Row]:
    file, given = source.text, source.options.get("separator")
    sample = list(itertools.islice(file.lines(), _SAMPLE_LINES))
    hint = re.fullmatch(r'"?sep=(.)"?', sample[0]) if sample else None  # Excel's own first line.
    given = given and _NAMED.get(given, given)
    if given and set(given) & set('"\r\n'):
        raise InputError(f"The separator is {quote(given)}. Give --separator no quote and no line break.")
    if given and len(given) > 1:  # No program that writes such a file quotes its cells.
        pattern, most = (r"\s+", 1) if given == tables.FIRST_SPACE else (re.escape(given), 0)
        return (
            (file.where(number), re.split(pattern, line, maxsplit=most)) for number, line in enumerate(file.lines(), 1)
        )
    separator = given or (hint[1] if hint else _detect_delimiter(sample, source)) or "\n"  # No line holds a line feed.
    parse = _quoted if _quotes_are_quoting(file, separator) else _literal
    return (
        (file.where(line), cells)
        for line, _, cells in itertools.islice(parse(file.lines(), separator), bool(hint), None)
    )


def has_header(source: Source) -> bool:
    """Whether the first line is a few names, one of them a usual column's, and so not a text."""
    cells = _names_in(next(source.text.lines(), ""), _SEPARATORS)
    return len(cells) > 1 and all(len(c.split()) <= 2 for c in cells) and bool(tables.known_names(source) & set(cells))


def _names_in(line: str, delimiters: str) -> list[str]:
    return [cell.strip(' "').lower() for cell in re.split(f"[{delimiters}]", line)]


def _most_names(lines: list[str], delimiter: str, known: set[str]) -> int:
    return max((len(known & set(_names_in(line, delimiter))) for line in lines if delimiter in line), default=0)


def _detect_delimiter(sample: list[str], source: Source) -> str | None:
    """A header of known names settles it, and so does a delimiter with no rival. Otherwise CleverCSV decides."""
    known, lines, text = tables.known_names(source), list(filter(str.strip, sample)), "\n".join(sample)
    if source.suffix == ".tsv" and "\t" in text:
        return "\t"
    named = {delimiter: _most_names(lines[:20], delimiter, known) for delimiter in _SEPARATORS}
    if max(named.values()) > 1:
        return max(named, key=named.__getitem__)
    if not lines or (lines[0].strip(' "').lower() in known and "\t" not in text):
        return None
    usual = [d for d in _SEPARATORS if named[d] or sum(d in line for line in lines) > 0.6 * len(lines)]
    if ('"' not in text and len(usual) < 2) or "\t" in usual:  # Texts hold commas and semicolons, but hardly ever tabs.
        return next(iter(usual), None)
    import clevercsv  # It takes a third of a second to import.

    shortened = _LONG_CELL.sub(r"\1", text[:_SAMPLE_CHARACTERS].replace("\0", ""))
    dialect = clevercsv.Detector().detect(shortened, delimiters=usual or list(_SEPARATORS))
    return dialect.delimiter if dialect else next(iter(usual), None)


def _quoted(lines: Iterable[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, how many lines it spans, and its cells."""
    delimiter = "\x1f" if separator == "\n" else separator
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=delimiter in ",;|"
    )
    last = 0
    while True:
        limit = csv.field_size_limit(MAX_RECORD_CHARACTERS)  # The limit is the whole process's, so it is put back.
        try:
            if (cells := next(reader, None)) is None:
                return
        finally:
            csv.field_size_limit(limit)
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
