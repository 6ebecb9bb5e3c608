"""Holds a dataclass's fields to their annotations, since settings come from JSON files and from callers."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from bert_keras.errors import InputError, quote

_EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "a string",
    tuple: "a list",
    dict: "a dict",
}


def check_types(settings: Any) -> None:
    """What means the same is converted, as 1e4 to 10000 and a list to a tuple. Other annotations are left alone."""
    for field in dataclasses.fields(settings):
        if (value := getattr(settings, field.name)) is not field.default:
            object.__setattr__(settings, field.name, _as_type(field.name, value, field.type))


def _as_type(name: str, value: Any, annotation: Any) -> Any:
    kind, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is types.UnionType and arguments[1:] == (types.NoneType,):
        return None if value is None else _as_type(name, value, arguments[0])
    if kind not in _EXPECTED or (kind in (str, dict) and isinstance(value, kind)):
        return value
    if kind is tuple and _is_list(value):
        item_kind = arguments[0] if arguments[1:] == (...,) else Any
        return tuple(item if type(item) is item_kind else _as_item(name, item, item_kind) for item in value)
    if kind is bool and not _is_list(value) and value in (0, 1):
        return bool(value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and (isinstance(value, int) or math.isfinite(value)):
        if kind is int and value == math.floor(value):
            return math.floor(value)
        if kind is float:
            return value if isinstance(value, int) else float(value)
    raise InputError(f"{name} is {quote(value)}, but must be {_EXPECTED[kind]}. Change it.")


def _as_item(name: str, item: Any, kind: Any) -> Any:
    """A label may be given as a number."""
    is_single = item is not None and not isinstance(item, Iterable)
    return _as_type(f"An item of {name}", str(item) if kind is str and is_single else item, kind)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
