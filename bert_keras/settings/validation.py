"""Checks settings against their annotations, since they come from JSON files and from untyped callers."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any

from bert_keras.errors import InputError, check_choice, quote

# By the first word of pydantic's name for the error.
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a finite number",
    "finite": "a finite number",
    "string": "a string",
    "tuple": "a list",
    "dict": "a dict",
}


def check_types(settings: Any) -> None:
    """Checks a dataclass's fields. A value that means the same is converted, as 1e4 is to 10000."""
    for field in dataclasses.fields(settings):
        if (value := getattr(settings, field.name)) is not field.default:
            import pydantic  # Here, so that `--help` does not wait for it.

            plain, annotation = _plain(value), _annotations(settings.__class__).get(field.name, Any)
            if annotation == tuple[str, ...] and isinstance(plain, list | tuple):
                plain = [
                    str(item) if isinstance(item, bool) else item for item in plain
                ]  # Labels may be True and False.
            try:
                # A string in place of a number or a switch is a mistake, though pydantic could parse it.
                checked = _adapter(annotation).validate_python(plain, strict=isinstance(plain, str | bool) or None)
            except pydantic.ValidationError as error:
                first = error.errors()[0]
                expected = _EXPECTED.get(first["type"].partition("_")[0], annotation)
                name = f"An item of {field.name}" if first["loc"] else field.name
                raise InputError(f"{name} is {quote(first['input'])}, but must be {expected}. Change it.") from None
            object.__setattr__(
                settings, field.name, plain if type(plain) is int and type(checked) is float else checked
            )


@functools.cache
def _annotations(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind)
    except NameError:  # A user's task may name a type that is local to a function.
        return {}


def _plain(value: Any) -> Any:
    """Without the types of NumPy and pandas."""
    if isinstance(value, list) or (isinstance(value, tuple) and value and hasattr(value[0], "item")):
        return [item.item() if hasattr(item, "item") else item for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


@functools.cache
def _adapter(annotation: Any) -> Any:
    import pydantic

    rules = pydantic.ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    return pydantic.TypeAdapter(annotation, config=None if dataclasses.is_dataclass(annotation) else rules)


def names_of(*kinds: Any) -> tuple[str, ...]:
    """The names in TypedDicts, dataclasses and tuples."""
    fields = (
        [f.name for f in dataclasses.fields(k)] if dataclasses.is_dataclass(k) else getattr(k, "__annotations__", k)
        for k in kinds
    )
    return tuple(dict.fromkeys(name for names in fields for name in names))


def check_names(options: Mapping[str, object], *kinds: Any) -> None:
    for name in options:
        check_choice("option", name, names_of(*kinds))


def take(options: dict[str, Any], *kinds: Any) -> Any:
    """Removes the options of these kinds from `options`, and returns them."""
    return {name: options.pop(name) for name in names_of(*kinds) if name in options}
