"""SpERT's JSON, in which CoNLL04, SciERC and ADE are shared: `tokens`, and `entities` whose offsets count tokens."""

import itertools
from typing import Any

from bert_keras.data.source import Records, Source


def flatten(where: str, record: Any, source: Source) -> Records | None:
    if not (isinstance(record, dict) and source.wants("entities") and record.keys() >= {"tokens", "entities"}):
        return None
    if record.keys() & {"text", "tags", "ner_tags"} or not all(isinstance(e, dict) for e in record["entities"]):
        return None
    text, starts = " ".join(record["tokens"]), [0, *itertools.accumulate(len(token) + 1 for token in record["tokens"])]
    offsets = [(starts[entity["start"]], starts[entity["end"]] - 1) for entity in record["entities"]]
    entities = [
        (start, end, e["type"], text[start:end]) for (start, end), e in zip(offsets, record["entities"], strict=True)
    ]
    return iter([(where, {"text": text, "entities": entities, "relations": record.get("relations", [])})])
