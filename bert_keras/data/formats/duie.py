"""DuIE: `spo_list` has triples whose subject and object are mentions, with no offsets."""

import re
from collections.abc import Iterator
from typing import Any

from bert_keras.data.source import Records, Source

_UNTYPED = "SPAN"


def flatten(where: str, record: Any, source: Source) -> Records | None:
    if not (isinstance(record, dict) and "spo_list" in record and source.wants("entities")) or "entities" in record:
        return None
    text, notes, relations = record["text"], source.report.notes, []
    entities: list[tuple[Any, ...]] = []
    for predicate, *ends in _triples(record["spo_list"] or []) if source.labelled is not False else ():
        found = [_occurrences(mention.strip(), text) for mention, _ in ends]
        if not all(found):
            notes["<triple has|triples have> a mention that is not in the text, and <was|were> skipped"] += 1
            continue
        found = [_outside(found[0], found[1]), _outside(found[1], found[0])]
        repeated = sum(len(spans) > 1 for spans in found)
        notes["<mention occurs|mentions occur> more than once in the text, and <was|were> taken to be the first"] += (
            repeated
        )
        relations.append((len(entities), len(entities) + 1, predicate))
        entities += [(*spans[0].span(), label, spans[0][0]) for spans, (_, label) in zip(found, ends, strict=True)]
    return iter([(where, {"text": text, "entities": entities, "relations": relations})])


def _triples(listed: list[Any]) -> Iterator[tuple[Any, ...]]:
    """The predicate, and the mention and type of each end. In DuIE 2, each slot of an object makes a triple."""
    for triple in listed:
        if not isinstance(triple, dict):
            triple = dict(zip(("subject", "predicate", "object"), triple, strict=True))
        objects, types = (
            value if isinstance(value, dict) else {"@value": value}
            for value in (triple["object"], triple.get("object_type"))
        )
        for slot, mention in objects.items():
            predicate = triple["predicate"] + ("" if slot == "@value" else f"_{slot}")
            yield (
                predicate,
                (triple["subject"], triple.get("subject_type") or _UNTYPED),
                (mention, types.get(slot) or _UNTYPED),
            )


def _occurrences(mention: str, text: str) -> list[re.Match[str]]:
    """Those that are whole words, if there are any: "Ada" is not meant to be a part of "Adams"."""
    if not mention:
        return []
    whole = re.finditer(rf"(?<![A-Za-z0-9]){re.escape(mention)}(?![A-Za-z0-9])", text)
    return list(whole) or list(re.finditer(re.escape(mention), text))


def _outside(spans: list[re.Match[str]], others: list[re.Match[str]]) -> list[re.Match[str]]:
    """Those that are not a part of the triple's other end, if there are any."""
    if len(others[0][0]) <= len(spans[0][0]):
        return spans
    covered = {place for other in others for place in range(*other.span())}
    return [span for span in spans if span.start() not in covered] or spans
