"""CLUENER: `label` maps each type to its mentions, and each mention to its spans, whose ends are inclusive."""

from typing import Any

from bert_keras.data.source import Records, Source


def flatten(where: str, record: Any, source: Source) -> Records | None:
    types = record.get("label") if isinstance(record, dict) and source.wants("entities") else None
    if not isinstance(types, dict) or not all(isinstance(mentions, dict) for mentions in types.values()):
        return None
    entities = [
        {"start": start, "end": end, "label": label, "text": mention}  # The mention shows where its span ends.
        for label, mentions in types.items()
        for mention, spans in mentions.items()
        for start, end in spans
    ]
    return iter([(where, {"text": record["text"], "entities": entities})])
