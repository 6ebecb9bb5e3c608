"""`where`: conditions on the documents' columns, under the operators that vector stores share."""

import operator
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from bert_keras.errors import InputError, check_choice, quote
from bert_keras.search.records import Record, spelled

_RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_RANGES)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-][0-9]{1,3})?")  # Not a code such as 007.


def check(where: Any, columns: Collection[str]) -> None:
    if not isinstance(where, Mapping):
        raise InputError(f'where is {quote(where)}. Give columns with their values, as in {{"team": "billing"}}.')
    for name, condition in where.items():
        is_joint = str(name).startswith("$") and name not in columns
        check_choice("operator" if is_joint else "column", name, ("$and", "$or") if is_joint else columns)
        for sign, value in [(name, condition)] if is_joint else _by_operator(condition).items():
            check_choice("operator", sign, (name,) if is_joint else _OPERATORS)
            takes_list = is_joint or sign in ("$in", "$nin")
            if takes_list != isinstance(value, list | tuple | set) or isinstance(value, Mapping):
                raise InputError(
                    f"In where, {sign} has {quote(value)}. Give it {'a list' if takes_list else 'one value'}."
                )
            for inner in value if is_joint else ():
                check(inner, columns)


def _by_operator(condition: Any) -> Mapping[str, Any]:
    if isinstance(condition, Mapping):
        return condition
    return {"$in" if isinstance(condition, list | tuple | set) else "$eq": condition}


def _number(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) else None


class Cells:
    """For each column of some documents, the places of those that have each value. A list has each of its items."""

    def __init__(self, records: Iterable[tuple[int, Record]], numbers: np.ndarray) -> None:
        self._count, place_of = len(numbers), {number: place for place, number in enumerate(numbers.tolist())}
        self._places: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._spellings: dict[str, dict[Decimal, set[str]]] = defaultdict(lambda: defaultdict(set))
        for number, record in records:
            for name, cell in {**record.columns, "id": record.id}.items():
                for text in map(spelled, cell if isinstance(cell, list) else [cell]):
                    self._places[name][text].append(place_of[number])
                    if (value := _number(text)) is not None:
                        self._spellings[name][value].add(text)

    def passing(self, where: Mapping[str, Any]) -> np.ndarray:
        passes = np.ones(self._count, bool)
        for name, condition in where.items():
            if name in ("$and", "$or"):
                parts = np.reshape([self.passing(inner) for inner in condition], (len(condition), self._count))
                passes &= parts.all(0) if name == "$and" else parts.any(0)
                continue
            for sign, value in _by_operator(condition).items():
                matches, places = np.zeros(self._count, bool), self._places.get(name, {})
                matches[[place for text in self._matching(name, sign, value) for place in places.get(text, ())]] = True
                passes &= ~matches if sign in ("$ne", "$nin") else matches
        return passes

    def _matching(self, name: str, sign: str, value: Any) -> Iterable[str]:
        """Returns the spellings that meet a condition. Texts, such as ISO dates, have the order of the alphabet."""
        if sign in ("$in", "$nin"):
            return {text for item in value for text in self._matching(name, "$eq", item)}
        text, by_number = spelled(value), self._spellings.get(name, {})
        number = _number(text)
        if sign in _RANGES:
            if number is None or not by_number:
                return [other for other in self._places.get(name, ()) if other and _RANGES[sign](other, text)]
            return [other for own, others in by_number.items() if _RANGES[sign](own, number) for other in others]
        # A string such as "1.10" may be a version, which "1.1" is not.
        is_number = number is not None and not (isinstance(value, str) and number != number.to_integral_value())
        return by_number.get(number, ()) if number is not None and is_number else [text]
