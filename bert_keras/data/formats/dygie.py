"""DyGIE's documents: `sentences` of tokens, with `ner` and `relations` for each.

Offsets count the tokens of the whole document, and their ends are inclusive.
"""

import itertools
from typing import Any

from bert_keras.data.source import Records, Source


def flatten(where: str, record: Any, source: Source) -> Records | None:
    is_ours = isinstance(record, dict) and "sentences" in record and record.keys() & {"doc_key", "ner"}
    return _sentences(where, record, source) if is_ours and source.wants("entities") else None


def _sentences(where: str, document: dict[str, Any], source: Source) -> Records:
    sentences, first = document["sentences"], 0
    nothing: list[list[Any]] = [[]] * len(sentences)
    source.report.notes["<event is|events are> not used"] += sum(map(len, document.get("events", ())))
    annotated = zip(sentences, document.get("ner", nothing), document.get("relations", nothing), strict=True)
    for number, (tokens, entities, relations) in enumerate(annotated, 1):
        yield f"{where}, sentence {number}", _fields(tokens, first, entities, relations)
        first += len(tokens)


def _fields(tokens: list[str], first: int, entities: list[Any], relations: list[Any]) -> dict[str, Any]:
    text = " ".join(tokens)
    starts = dict(enumerate([0, *itertools.accumulate(len(token) + 1 for token in tokens)], first))
    types = {(start, end): label for start, end, label, *_ in entities}

    def entity(start: int, end: int, label: str | None = None) -> tuple[Any, ...]:
        low, high = starts[start], starts[end + 1] - 1
        return low, high, label or types.get((start, end), "SPAN"), text[low:high]

    return {
        "text": text,
        "entities": [entity(*one[:3]) for one in entities],
        "relations": [(entity(*one[:2]), entity(*one[2:4]), one[4]) for one in relations],
    }
