"""What an export says of itself: its task, the fields that it takes, and what its outputs mean."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from bert_keras_runtime import migrations
from bert_keras_runtime.errors import InputError, listing, quote
from bert_keras_runtime.outputs import Outputs

MANIFEST = "bert_keras.json"
FORMAT_VERSION = 2  # Of an export's manifest. Version 1 has no "interface".
MAX_CHOICES = 64
Fields = tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interface:
    task: str
    forms: Mapping[str, Fields]  # The input fields of each signature.
    lists: Fields = ()  # The fields that are lists of strings.
    outputs: Outputs
    max_bytes: int  # Of one text. The model reads no further.
    max_tokens: int  # The same in tokens.
    generated_tokens: int = 0  # The most that are tried for one example, over all its beams.
    activation: str = "linear"  # What a regression's value has gone through.
    most_hits: int = 0  # Of a search.
    mask_token: str = "[MASK]"
    # For a file with no input for a field: the list before whose items that field is put.
    prefixes: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def fields_of(self, example: Mapping[str, Any], where: str = "The input") -> Fields:
        return fullest_form(self.forms, example, where)

    def signature_of(self, fields: Fields) -> str:
        return next(name for name, own in self.forms.items() if own == fields)

    def checked(self, given: object, where: str) -> dict[str, Any]:
        """A text, a dict of fields or a tuple of their values, as an example that fills one of the forms."""
        if isinstance(given, str | bytes):
            given = {self.forms["serving_default"][0]: given}
        elif isinstance(given, list | tuple):
            fitting = [fields for fields in self.forms.values() if len(fields) == len(given)]
            given = dict(zip(fitting[0], given, strict=True)) if fitting else given
        if not isinstance(given, Mapping):
            raise InputError(f"{where} is {quote(given)}. Give a string, or a dict of fields.")
        fields = [*self.fields_of(given, where), *(field for field in self.prefixes if field in given)]
        return {field: self._checked_value(field, given[field], where) for field in fields}

    def check_types(self, given: object, where: str) -> None:
        """Refuses a field that is not text. A file's cells may be numbers or blank, and a request's may not."""
        if not isinstance(given, Mapping):
            self.checked(given, where)
            return
        for field in {field for fields in self.forms.values() for field in fields} & given.keys():
            self._checked_value(field, given[field], where)

    def _checked_value(self, field: str, value: object, where: str) -> str | list[str]:
        if field not in self.lists:
            return _as_text(value, f"{where}: the {field}")
        if not isinstance(value, list | tuple):
            raise InputError(f"{where}: the {field} is {quote(value)}, but must be a list of strings. Correct it.")
        if field == "choices" and not 1 <= len(value) <= MAX_CHOICES:
            raise InputError(f"{where} has {len(value)} choices. Give it from 1 to {MAX_CHOICES}.")
        return [_as_text(item, f"{where}: an item of the {field}") for item in value]

    def with_prefixes_moved(self, example: Mapping[str, Any]) -> dict[str, Any]:
        moved = dict(example)
        for field, target in self.prefixes.items():
            if prefix := moved.pop(field, ""):
                moved[target] = [f"{prefix} {item}" for item in moved[target]]
        return moved

    def to_json(self) -> dict[str, Any]:
        limits = {"max_bytes": self.max_bytes, "max_tokens": self.max_tokens}
        return {"forms": self.forms, "lists": self.lists, "outputs": self.outputs.to_json()} | limits

    @classmethod
    def read(cls, manifest: Mapping[str, Any], read_file: Callable[[str], bytes], own_fields: Sequence[str]) -> Self:
        """`read_file` gives the export's other files by name. `own_fields` are the inputs of its default signature."""
        if manifest["format_version"] == 1:
            stored = migrations.interface_of_version_1(manifest, own_fields)
        else:
            stored = manifest["interface"]
        names = {output: json.loads(read_file(f"{output}.json")) for output in stored["outputs"].get("labels", {})}
        return cls(
            task=manifest["task"],
            forms={name: tuple(fields) for name, fields in stored["forms"].items()},
            lists=tuple(stored.get("lists", ())),
            outputs=Outputs.from_json(stored["outputs"], names),
            max_bytes=stored["max_bytes"],
            max_tokens=stored["max_tokens"],
            prefixes=stored.get("prefixes", {}),
            activation=manifest["settings"].get("activation", "linear"),
            most_hits=manifest["settings"].get("top_k") or 0,
            mask_token=manifest.get("tokenizer", {}).get("mask", "[MASK]"),
        )


def fullest_form(forms: Mapping[str, Fields], example: Mapping[str, Any], where: str) -> Fields:
    """Of the forms that the example fills, the one with the most fields."""
    filled = [fields for fields in forms.values() if all(field in example for field in fields)]
    if not filled:
        expected = ", or ".join(dict.fromkeys(" and ".join(fields) for fields in forms.values()))
        raise InputError(f"{where} has {listing(example) or 'no known field'}. Give it {expected}.")
    return max(filled, key=len)


def as_lines(value: str | Sequence[str]) -> str:
    """A list travels as one text, with an item on each line."""
    if isinstance(value, str):
        return value
    return "\n".join((item or " ").replace("\n", " ") for item in value)


def _as_text(value: object, what: str) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        raise InputError(f"{what} is {quote(value)}, but must be a string. Correct it.")
    return value
