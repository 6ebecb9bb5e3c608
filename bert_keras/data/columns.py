"""Which of a user's columns is which of a task's fields."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from bert_keras.errors import InputError, listing, quote

SAMPLE_ROWS = 200  # By which columns are told apart where their names do not settle it.
# Where a task takes two texts, these headers are pairs, though each name alone would be the one text.
_FIRST_OF_PAIR, _SECOND_OF_PAIR = ("question", "query"), ("sentence", "document", "text")


@dataclasses.dataclass(frozen=True)
class Column:
    """A field of a task's examples, and how it is found in a user's data.

    Args:
        field: Its name in an example.
        names: The column names that it usually has, the likeliest first.
        kind: "text", "label", "number" or "list"; "words", a list that may come as one text; or "texts", any number of
            them, also from numbered columns. With "labels" or "any", the value stays as it is.
        flag: The option that names its column: "text_column", "pair_column", "negative_column" or "label_column".
        required: Whether every example must have it.
        is_target: Whether it is needed for training and scoring alone, and not for prediction.
        unless: Another field, with which a required one may be missing.
        classes: The words that may stand in a column of numbers. They stay words.

    Example:
        stars = bk.Column("stars", ("stars", "rating"), "number", "label_column", is_target=True)
    """

    field: str
    names: tuple[str, ...]
    kind: str = "text"
    flag: str | None = None
    required: bool = True
    is_target: bool = False
    unless: str | None = None
    classes: tuple[str, ...] = ()

    def is_missing_from(self, fields: Collection[str]) -> bool:
        return self.field not in fields and self.unless not in fields

    @property
    def all_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.names, self.field)))


def names(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


TEXT = Column(
    "text",
    names(
        "text, sentence, text_a, sentence1, sentence_1, sentence_a, text1, text_1, #1 string, premise, question1, "
        "query, question, review, comment_text, comment, content, tweet, message, document, body, "
        "文本, 内容, 內容, 评论, 評論, 评论内容, 評論內容, 评价, 评价内容, 正文, 句子, 句子1, 问题1"
    ),
    flag="text_column",
)
PAIR = Column(
    "text_pair",
    names(
        "text_pair, text_b, sentence2, sentence_2, sentence_b, text2, text_2, #2 string, hypothesis, question2, "
        "passage, 句子2, 问题2"
    ),
    flag="pair_column",
    required=False,
)
LABEL = Column(
    "label",
    names(
        "label, labels, gold_label, class, category, target, sentiment, quality, is_duplicate, "
        "intent, 标签, 標籤, 类别, 類別, 分类, 分類, 情感, 意图"
    ),
    "label",
    "label_column",
    is_target=True,
)
SCORE = dataclasses.replace(LABEL, kind="number", names=names("label, score, value, target, similarity, rating, 分数"))


def spellings(name: object) -> set[str]:
    plain = str(name).strip().lower()
    return {plain, re.sub(r"[ -]+", "_", plain)}


def match(columns: Sequence[Column], keys: Sequence[Any], chosen: Mapping[str, Any], where: str) -> dict[str, int]:
    """Each field's position among `keys`: the one that the user chose, or else by its usual names."""
    header, positions = _Header(keys, where), {}
    for column in columns:
        choice = chosen.get(column.flag or "")
        if choice is not None:
            positions[column.field] = header.chosen(column, choice)
    takes_pairs = any(column.field == "text_pair" for column in columns)
    if takes_pairs and not positions.keys() & {"text", "text_pair"}:
        firsts, seconds = header.places_of(_FIRST_OF_PAIR), header.places_of(_SECOND_OF_PAIR)
        if firsts and seconds:
            positions |= {"text": firsts[0], "text_pair": seconds[0]}
    for column in columns:
        place = None if column.field in positions else header.by_usual_name(column, positions.values())
        if place is not None:
            positions[column.field] = place
    return positions


def text_beside_query(keys: Sequence[Any], rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Says which columns to read of a table with a "text" and a "query". A query that never changes is no text."""
    header = _Header(keys, "")
    queries, texts = header.places_of(_FIRST_OF_PAIR), header.places_of(["text"])
    if not (queries and texts):
        return {}
    if len(rows) > 1 and len({str(row[queries[0] : queries[0] + 1]) for row in rows}) == 1:
        return {"text_column": keys[texts[0]]}
    return {"text_column": keys[queries[0]], "pair_column": keys[texts[0]]}


class _Header:
    def __init__(self, keys: Sequence[Any], where: str) -> None:
        self._keys, self._where = keys, where
        self._places: dict[str, list[int]] = {}
        for index, key in enumerate(keys):
            for spelling in spellings(key):
                self._places.setdefault(spelling, []).append(index)

    def places_of(self, names: Iterable[str]) -> list[int]:
        return sorted(index for name in names for index in self._places.get(name, ()))

    def chosen(self, column: Column, choice: Any) -> int:
        if str(choice).isdecimal() and 1 <= int(choice) <= len(self._keys):
            return int(choice) - 1
        named = self.places_of(spellings(choice))
        if not named:
            raise InputError(
                f"{self._where}: --{column.flag} is {quote(choice)}, but the columns are {listing(self._keys)}. "
                f"Give one of those names, or a position from 1 to {len(self._keys)}."
            )
        return named[0]

    def by_usual_name(self, column: Column, taken: Collection[int]) -> int | None:
        for name in column.all_names:
            found = [index for index in self.places_of([name]) if index not in taken]
            if len(found) > 1:
                raise InputError(
                    f"{self._where}: {len(found)} columns are named {quote(name)}. Rename one, or choose by "
                    f"position with --{column.flag or 'text_column'}."
                )
            if found:
                return found[0]
        return next((place for place in _numbered(column, self._keys) if place not in taken), None)


def _numbered(column: Column, keys: Sequence[Any]) -> list[int]:
    """The places of columns such as "negative_1" and "negative_2"."""
    if column.kind != "texts":
        return []
    stems = (re.fullmatch(r"(\D+?)[ _-]?\d+", str(key).strip().lower()) for key in keys)
    return [place for place, stem in enumerate(stems) if stem and stem[1] in column.all_names]


def all_places(columns: Sequence[Column], keys: Sequence[Any], positions: Mapping[str, int]) -> dict[str, list[int]]:
    """For each field that was found, its own place, and those of any numbered columns that go with it."""
    places = {field: [place] for field, place in positions.items()}
    for column in columns:
        if column.field in places:
            places[column.field] += [place for place in _numbered(column, keys) if place not in positions.values()]
    return places


def picked(places: Mapping[str, list[int]], cells: Sequence[Any]) -> dict[str, Any]:
    return {field: cells[own[0]] if len(own) == 1 else [cells[place] for place in own] for field, own in places.items()}


def missing(column: Column, keys: Sequence[Any], where: str) -> InputError:
    advice = f"Name it with --{column.flag}, by name or by position from 1." if column.flag else "Add it."
    return InputError(
        f"{where}: found no {column.field} among {listing(keys)}. "
        f"Expected a column such as {listing(column.all_names[:3])}. {advice}"
    )
