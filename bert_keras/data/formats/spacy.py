"""spaCy's training pairs: `["Ada left", {"entities": [[0, 3, "PER"]]}]`, or `{"cats": {"good": 1.0}}`."""

from typing import Any

from bert_keras.data.source import Records, Source


def flatten(where: str, record: Any, source: Source) -> Records | None:
    match record:
        case [str() as text, {"cats": dict() as scores}] if not source.wants("entities"):
            return iter([(where, {"text": text, "labels": [label for label, score in scores.items() if score == 1]})])
        case [str() as text, dict() as annotations]:
            return iter([(where, {"text": text, **annotations})])
    return None
