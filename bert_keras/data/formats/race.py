"""RACE: an `article` with lists of `questions`, `options` and `answers`."""

from typing import Any

from bert_keras.data.source import Records, Source


def flatten(where: str, record: Any, source: Source) -> Records | None:
    if not isinstance(record, dict) or not record.keys() >= {"article", "questions", "options"}:
        return None
    names = {"questions": "question", "options": "options"} | ({"answers": "answer"} if "answers" in record else {})
    return (
        (
            f"{where}, question {number}",
            {"article": record["article"], **dict(zip(names.values(), values, strict=True))},
        )
        for number, values in enumerate(zip(*(record[name] for name in names), strict=True), 1)
    )
