"""A folder for each class, with a text in each of its files."""

import re
from pathlib import Path

from bert_keras.data.source import Records, Source
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError, listing

_NOT_CLASSES = {"train", "test", "dev", "valid", "validation"}


def read(source: Source) -> Records | None:
    if not source.path.is_dir():
        return None
    classes = [path for path in _visible(source.path) if path.is_dir()]
    if not classes or _NOT_CLASSES & {path.name.lower() for path in classes} or source.wants("entities"):
        raise InputError(
            f"{source.name} is a folder, with {listing(p.name for p in _visible(source.path)) or 'nothing'} in it. "
            "Pass one file, or a folder with brat's .ann files, a seq.in, or one folder of texts for each class."
        )
    return _texts(classes, source)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _texts(classes: list[Path], source: Source) -> Records:
    outside = len(_visible(source.path)) - len(classes)
    source.report.notes["<file lies|files lie> outside the folders of the classes, and <is|are> not read"] += outside
    for folder in classes:
        for path in _visible(folder):
            if path.is_dir() or not re.fullmatch(r"|\.(txt|text|md|gz|\d+)", path.suffix.lower()):
                source.report.skip("<entry is not a text file|entries are not text files>, and <was|were> skipped")
                continue
            text = "".join(TextFile(path, source.options.get("encoding")).chunks()).strip()
            yield str(path), {"text": text, "label": None if folder.name == "unsup" else folder.name}  # As in IMDb.
