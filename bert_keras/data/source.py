"""A user's file, with what a task wants from it. Each format's reader is given one."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bert_keras.data.columns import Column
from bert_keras.data.text_files import TextFile
from bert_keras.settings.options import ReadOptions

Records = Iterator[tuple[str, Any]]  # Each record follows the words that say where it is, such as "a.csv, line 2".


@dataclasses.dataclass
class Source:
    name: str  # As the user gave it, for messages.
    columns: Sequence[Column]
    labelled: bool | None  # With None, targets are read where there are any, and a blank one counts as absent.
    options: ReadOptions
    path: Path = Path()

    def __post_init__(self) -> None:
        self.suffix = Path(self.name.lower().removesuffix(".gz")).suffix
        self.needed = [c for c in self.columns if c.required and (self.labelled or not c.is_target)]
        self.chosen = {name: v for name, v in self.options.items() if name.endswith("_column") and v is not None}
        self.is_table = self.suffix in (".csv", ".tsv", ".tab") or self.options.get("separator") is not None

    @functools.cached_property
    def text(self) -> TextFile:
        return TextFile(self.path, self.options.get("encoding"), self.name)
