"""Entities as annotation tools write them, checked against their text."""

from collections import Counter
from typing import Any

import numpy as np

from bert_keras.data.examples import Example
from bert_keras.data.values import as_list, as_text
from bert_keras.errors import InputError, quote
from bert_keras.tasks.base.entities.scheme import Entity

_KEYS = (
    ("start", "start_offset", "start_idx", "start_index", "startOffset", "begin"),
    ("end", "end_offset", "end_idx", "end_index", "endOffset"),
    ("label", "type", "labels", "tag", "entity_group", "category"),
    ("text", "entity", "mention", "word", "value"),
)


def spans_in(example: Example) -> list[tuple[int, int, str, str | None]]:
    """Start, end, label and mention, from dicts or from lists such as [0, 3, "PER"]."""
    given = example["entities"]
    spans, found = as_list(given if as_text(given).strip() else []), []
    for span in [given] if spans is None else spans:
        if isinstance(span, dict):
            span = [next((span[key] for key in keys if span.get(key) is not None), None) for keys in _KEYS]
        match list(span) if isinstance(span, list | tuple | np.ndarray) else None:
            case [int() | np.integer() as start, int() | np.integer() as end, str() as label, *rest] | [
                int() | np.integer() as start, int() | np.integer() as end, [str() as label], *rest
            ]:  # fmt: skip
                found.append((int(start), int(end), label, rest[0] if rest and isinstance(rest[0], str) else None))
            case _:
                raise _misfit(example, span)
    return found


def _misfit(example: Example, span: Any) -> InputError:
    return InputError(
        f"{example.where}: the entity {quote(span)} does not fit its text of {len(example['text'])} characters. "
        'Expected "start", "end" (exclusive, in characters) and "label". Correct it, or pass --inclusive_ends.'
    )


def has_spans(example: Example) -> bool:
    return "text" in example and "entities" in example and not ("words" in example and "tags" in example)


def entities_in(example: Example, notes: Counter[str]) -> list[Entity]:
    """In the order given, without the white space at their edges. They may overlap."""
    text, entities = example["text"], []
    for start, end, label, mention in spans_in(example):
        if mention:
            start, end = _locate(example, start, end, mention, notes)
        covered = text[start:end]
        if not (0 <= start < end <= len(text) and covered.strip()):
            raise _misfit(example, [start, end, label])
        entities.append(Entity(end - len(covered.lstrip()), start + len(covered.rstrip()), label))
    return entities


def _locate(example: Example, start: int, end: int, mention: str, notes: Counter[str]) -> tuple[int, int]:
    """A span's own text shows how its offsets count: with an inclusive end, or in JavaScript's units or in bytes."""
    text = example["text"]
    if text[start:end].split() == mention.split():
        return start, end
    if text[start : end + 1] == mention:
        notes["<entity has|entities have> an inclusive end, as the text shows, and <was|were> read so"] += 1
        return start, end + 1
    for encoding, size in (("utf-16-le", 2), ("utf-8", 1)):
        before = len(text.encode(encoding, "replace")[: size * max(start, 0)].decode(encoding, "ignore"))
        if text.startswith(mention, before) and size * (end - start) == len(mention.encode(encoding, "replace")):
            notes[f"<entity counts its|entities count their> offsets in {encoding}, and <was|were> read so"] += 1
            return before, before + len(mention)
    raise InputError(
        f"{example.where}: the entity {quote(mention)} is said to lie at {start} to {end}, where the text has "
        f"{quote(text[start:end])}. Correct its offsets."
    )


def outermost(entities: list[Entity], notes: Counter[str]) -> list[Entity]:
    """A word has one tag, so of entities that overlap, the first and longest is kept."""
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda entity: (entity.start, -entity.end)):
        if kept and entity.start < kept[-1].end:
            notes["<entity lies|entities lie> inside or across others, and <is|are> not used: try the task spans"] += 1
        else:
            kept.append(entity)
    return kept
