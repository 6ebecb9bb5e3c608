"""What a model's outputs mean, as plain data, and the one function that turns them into a prediction.

A model answers with arrays of numbers. Each task declares which of them are ids of labels, offsets into a text or
padded lists, and how they group into the dict that a user gets. Every export stores that declaration.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

Prediction = dict[str, Any]
# For each key of a prediction, its output. A dict of outputs gives a list of dicts, one for each of their items.
Layout = Mapping[str, str | Mapping[str, str]]

_FLAGS = ("abstained", "truncated")  # Files with static shapes have integers in place of these booleans.


class Labels(NamedTuple):
    """An output of ids, in which -1 stands for none, and the name of each id."""

    ids: str
    names: Sequence[str]


class Span(NamedTuple):
    """Two outputs that are offsets into an input field, in code points."""

    field: str
    start: str
    end: str


class Filler(NamedTuple):
    """What stands in for the items of a list input that lay past the end of what the model read."""

    field: str
    value: str

    def filled(self, names: list[str], example: Mapping[str, Any]) -> list[str]:
        given = [name for name in names if name]  # Padding has no name.
        return given + [self.value] * (len(example[self.field]) - len(given))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outputs:
    """A task's outputs. Those named by `labels` and `spans` are strings, which are made from the numeric ones."""

    layout: Layout | None = None  # By default, each output is a key of the prediction.
    labels: Mapping[str, Labels] = dataclasses.field(default_factory=dict)
    spans: Mapping[str, Span] = dataclasses.field(default_factory=dict)
    # For each padded list, the output that counts its real items.
    lengths: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # For each output with a number for every label, the entry of `labels` whose names are its keys.
    keyed_by: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # For each output of places in a list, the key of that list in the prediction.
    points_into: Mapping[str, str] = dataclasses.field(default_factory=dict)
    fillers: Mapping[str, Filler] = dataclasses.field(default_factory=dict)
    vector: str | None = None  # The output of floats that is the whole answer, if one is.
    per_token: tuple[str, ...] = ()  # Outputs of the head with a vector for each token. Each has its own signature.

    def extended(self, **more: Mapping[str, Any]) -> Self:
        """These outputs, with further entries in the fields that are dicts."""
        return dataclasses.replace(self, **{name: {**getattr(self, name), **more[name]} for name in more})  # type: ignore[arg-type]

    def present(self, example: Mapping[str, Any], arrays: Mapping[str, Any]) -> Prediction:
        """One example's prediction, from its row of each output."""
        layout = self.layout or {name: name for name in arrays if name != "truncated"}
        prediction: Prediction = {}
        for key, source in layout.items():
            if not isinstance(source, str):
                columns = {inner: self._value(name, example, arrays, prediction) for inner, name in source.items()}
                prediction[key] = _records(columns)
            elif self._is_given(source, arrays):
                prediction[key] = self._value(source, example, arrays, prediction)
        flags = {name: bool(arrays[name]) for name in _FLAGS if name in arrays}
        return prediction | flags

    def as_served(self, example: Mapping[str, Any], arrays: Mapping[str, Any], cuts_lists: bool) -> dict[str, Any]:
        """Every output of one example as plain values, with the strings that a SavedModel adds."""
        groups = [key for key, source in (self.layout or {}).items() if not isinstance(source, str)]
        served = [name for name in arrays if not name.endswith(("_byte", "_utf16")) and name not in groups]
        values = {name: _plain(arrays[name]) for name in served}
        values |= {name: bool(values[name]) for name in _FLAGS if name in values}
        for name, labels in self.labels.items():
            if labels.ids in values:
                values[name] = _looked_up(values[labels.ids], labels.names)
        for name, span in self.spans.items():
            values[name] = _cut(text_of(example, span.field), values[span.start], values[span.end])
        for name, count in self.lengths.items():
            if cuts_lists and name in values:
                values[name] = values[name][: values[count]]
        return values

    def _is_given(self, name: str, arrays: Mapping[str, Any]) -> bool:
        """Some outputs belong to one signature alone, as a tagger's `tags` do."""
        return name not in self.labels or self.labels[name].ids in arrays

    def _value(self, name: str, example: Mapping[str, Any], arrays: Mapping[str, Any], so_far: Prediction) -> Any:
        def numbers(output: str) -> Any:
            values = np.asarray(arrays[output])
            return (values[: int(arrays[self.lengths[name]])] if name in self.lengths else values).tolist()

        if name in self.spans:
            span = self.spans[name]
            return _cut(text_of(example, span.field), numbers(span.start), numbers(span.end))
        if name in self.labels:
            names = _looked_up(numbers(self.labels[name].ids), self.labels[name].names)
            return self.fillers[name].filled(names, example) if name in self.fillers else names
        values = numbers(name)
        if name in self.keyed_by:
            return dict(zip(self.labels[self.keyed_by[name]].names, values, strict=True))
        if name in self.points_into:
            return _looked_up(values, so_far[self.points_into[name]])
        return values.decode() if isinstance(values, bytes) else values

    def to_json(self) -> dict[str, Any]:
        """Without the labels' names, which may be many, and which an export keeps in files of their own."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"labels": {name: labels.ids for name, labels in self.labels.items()}}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], names: Mapping[str, Sequence[str]]) -> Self:
        typed: dict[str, Any] = {
            "labels": {name: Labels(ids, names[name]) for name, ids in stored.get("labels", {}).items()},
            "spans": {name: Span(*span) for name, span in stored.get("spans", {}).items()},
            "fillers": {name: Filler(*filler) for name, filler in stored.get("fillers", {}).items()},
            "per_token": tuple(stored.get("per_token", ())),
        }
        names_of_fields = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in stored.items() if name in names_of_fields} | typed)


def text_of(example: Mapping[str, Any], field: str = "text") -> str:
    """The text that offsets point into. Where an example has `words`, that is those joined by spaces."""
    if field == "text" and "words" in example:
        return " ".join(word or " " for word in example["words"])
    return example[field]


def _plain(array: Any) -> Any:
    values = array if isinstance(array, list) else np.asarray(array).tolist()
    return values.decode() if isinstance(values, bytes) else values


def _cut(text: str, starts: Any, ends: Any) -> Any:
    if isinstance(starts, list):
        return [_cut(text, start, end) for start, end in zip(starts, ends, strict=True)]
    return text[starts:ends]


def _looked_up(ids: Any, items: Sequence[Any]) -> Any:
    if isinstance(ids, list):
        return [_looked_up(one, items) for one in ids]
    return items[ids] if ids >= 0 else ""


def _records(columns: Mapping[str, Any]) -> Any:
    """Lists of equal length, nested to any depth, as lists of dicts."""
    if not all(isinstance(column, list) for column in columns.values()):
        return dict(columns)
    return [_records(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
