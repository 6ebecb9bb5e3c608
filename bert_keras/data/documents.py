"""The documents of a collection to search: a text, maybe an id and a title, and any other columns."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bert_keras.data import examples
from bert_keras.data.columns import TEXT, Column, names, spellings
from bert_keras.data.source import Report, peek
from bert_keras.data.text_files import TextFile
from bert_keras.data.values import as_text
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.system.reporting import log, with_count

_TEXT = dataclasses.replace(TEXT, names=(*TEXT.names, *names("passage, contents, context, 问题")))
_ID = Column("id", names("id, _id, doc_id, docid, document_id, 编号"), required=False)
_TITLE = Column("title", names("title, 标题, 標題"), required=False)
_FIRST_UNNAMED = "column 1"
_SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".txt", ".text")


class Document(NamedTuple):
    id: str | None
    text: str
    title: str
    columns: dict[str, Any]  # The others, the title among them.
    where: str

    @property
    def whole_text(self) -> str:
        return f"{self.title} {self.text}" if self.title else self.text


def read(data: Data, options: ReadOptions) -> Iterator[Document]:
    if isinstance(data, str | os.PathLike) and (files := _text_files(Path(data).expanduser())):
        for name, path in files.items():
            yield Document(name, "\n".join(TextFile(path, options.get("encoding")).lines()), "", {}, str(path))
        return
    report = Report()
    sample, rows = peek(examples.read(data, (_TEXT, _ID, _TITLE), False, options, report))
    starts_with_ids = _starts_with_ids(sample)
    for example in rows:
        others = example.cells.as_dict() if example.cells else {}
        if starts_with_ids:
            example["id"] = as_text(others[_FIRST_UNNAMED]).strip()
        for column in (_TEXT, _ID):
            holding = [key for key, cell in others.items() if as_text(cell) == example.get(column.field)]
            named = [key for key in holding if spellings(key) & set(column.all_names)]
            for key in (named or holding)[:1]:
                del others[key]
        title = example.get("title", "")
        yield Document(
            example.get("id") or None, example["text"], "" if title == example["text"] else title, others, example.where
        )
    for note, count in (+report.notes).items():
        log.warning("%s.", with_count(count, note))


def _starts_with_ids(sample: Sequence[examples.Example]) -> bool:
    """Whether a table with no header has, before its texts, a column in which no value repeats, as MS MARCO has."""
    firsts = [example.cells.as_dict().get(_FIRST_UNNAMED) if example.cells else None for example in sample]
    are_ids = all(
        first and first != example["text"] and " " not in first for first, example in zip(firsts, sample, strict=True)
    )
    return are_ids and len(set(firsts)) == len(firsts)


def _text_files(folder: Path) -> dict[str, Path]:
    """Returns a tree's Markdown and text files by their paths in it. Hidden ones, and an index's own, are left out."""
    found: list[Path] = []
    for parent, folders, names_in_it in os.walk(folder, onerror=_raise) if folder.is_dir() else ():
        is_index = "index.json" in names_in_it and "embedder" in folders
        folders[:] = [] if is_index else [name for name in folders if not name.startswith(".")]
        found += [] if is_index else [Path(parent, name) for name in names_in_it if not name.startswith(".")]
    texts = {path.relative_to(folder).as_posix(): path for path in sorted(found) if path.suffix.lower() in _SUFFIXES}
    if texts and len(texts) < len(found):
        skipped = with_count(len(found) - len(texts), "<file is|files are> not read")
        example = min(set(found) - set(texts.values())).name
        log.info("%s: %s, such as %s. Only Markdown and text files are.", folder, skipped, example)
    return texts


def _raise(error: OSError) -> None:
    """A folder that cannot be listed must not pass for an empty one."""
    raise error
