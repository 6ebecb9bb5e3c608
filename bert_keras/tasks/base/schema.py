"""A task's examples: which fields they have, and how one is checked and shown. No TensorFlow is needed here."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from bert_keras.data.columns import Column
from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.settings.options import ReadOptions
from bert_keras_runtime.interface import fullest_form


class _NamesColumns(Protocol):
    """What a schema reads of its task."""

    @property
    def columns(self) -> tuple[Column, ...]: ...


OwnTask = TypeVar("OwnTask", bound=_NamesColumns)
Forms = dict[str, tuple[str, ...]]


class Schema(Generic[OwnTask]):
    """As it is, it reads the task's `columns`, and changes nothing in them."""

    merges_alike_labels: ClassVar[bool] = False  # Whether "good" and "Good" are one label.

    def __init__(self, task: OwnTask) -> None:
        self.task, self.columns = task, task.columns
        self.list_fields = tuple(column.field for column in self.columns if column.kind in ("list", "words"))

    @functools.cached_property
    def forms(self) -> Forms:
        """The input fields of each signature. Fields of the kind "list" arrive as one item a line."""
        inputs = [column.field for column in self.columns if column.required and not column.is_target]
        return {"serving_default": tuple(inputs)}

    def fields_of(self, example: Mapping[str, Any]) -> tuple[str, ...]:
        return fullest_form(self.forms, example, example.where if isinstance(example, Example) else "The input")

    def settle_conventions(
        self, examples: Iterator[Example], options: ReadOptions, report: Report
    ) -> Iterator[Example]:
        """Before `prepare`: rewrites what only many examples together can show, such as whether labels count from 1."""
        return examples

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        """Checks and tidies an example as it is read. Each count in `notes` becomes a warning."""
        return example

    def has_labels(self, example: Example) -> bool:
        """For data of which only a part is labelled."""
        targets = [column for column in self.columns if column.is_target]
        required = [column.field in example for column in targets if column.required]
        return all(required) if required else any(column.field in example for column in targets)

    def labels_in(self, example: Example) -> Sequence[str]:
        """What a summary of the data counts, and what a held-out part is stratified by."""
        return [example[column.field] for column in self.columns if column.kind == "label" and column.is_target]

    def texts_in(self, example: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that the model reads. An embedder's second text is a target, and still one of them."""
        fields = [column.field for column in self.columns if column.kind in ("text", "texts") or not column.is_target]
        return {field: example[field] for field in fields if field in example}

    def whole_text(self, example: Mapping[str, Any]) -> str:
        """Returns all that the model reads of an example as one string, by which near-copies are found."""
        texts = self.texts_in(example).values()
        return "\n".join(" ".join(map(str, text)) if isinstance(text, list | tuple) else str(text) for text in texts)

    def show(self, example: Example) -> dict[str, Any]:
        """A prepared example, as `inspect` prints it."""
        return dict(example)
