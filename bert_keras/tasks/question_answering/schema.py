"""Answers as SQuAD and its relatives spell them, located in their context."""

import re
from collections import Counter
from typing import Any

from bert_keras.data.examples import Example
from bert_keras.data.values import as_list, as_number, as_single_text, as_text
from bert_keras.tasks.base.schema import Schema


class AnswerSchema(Schema):
    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        """Leaves `answers` as (text, start) pairs. The start is -1 for a text that is not in the context."""
        if labelled:
            answers = example["answers"]
            if isinstance(answers, str) and answers not in example["context"]:  # A list in a table's cell.
                answers = as_list(answers) or answers
            stated = _stated_answers(answers, example.pop("answer_start", None), example.where)
            example["answers"] = [
                _locate(text, start, example["context"], notes) for text, start in stated if text.strip()
            ]
        return example

    def show(self, example: Example) -> dict[str, Any]:
        return example | {"answers": [{"text": text, "start": start} for text, start in example.get("answers", ())]}


def _stated_answers(answers: Any, start: Any, where: str) -> list[tuple[str, Any]]:
    """From a text, a list of texts, SQuAD's list of dicts, or the dict of lists that `datasets` makes."""
    if isinstance(answers, str) and answers.strip() == "[]":
        return []
    texts = as_list(answers.get("text")) if isinstance(answers, dict) else None
    if texts is not None:
        starts = as_list(answers.get("answer_start")) or []
        return [(as_text(text), (starts[index:] or [None])[0]) for index, text in enumerate(texts)]
    listed = None if isinstance(answers, str) else as_list(answers)
    entries = [answers] if listed is None else listed
    return [
        (as_single_text(entry.get("text"), "answer", where), entry.get("answer_start", entry.get("start")))
        if isinstance(entry, dict)
        else (as_single_text(entry, "answer", where), start)
        for entry in entries
    ]


def _locate(text: str, stated: Any, context: str, notes: Counter[str]) -> tuple[str, int]:
    start = as_number(as_text(stated))
    if start is not None and 0 <= start <= len(context) and context.startswith(text, int(start)):
        return text, int(start)
    found = [match.start() for match in re.finditer(re.escape(text.strip()), context)]
    if not found:
        notes["<answer does not occur in its|answers do not occur in their> context"] += 1
    elif start is not None:
        notes[
            "<answer was not at its|answers were not at their> answer_start, and moved to the nearest occurrence"
        ] += 1
    return text.strip(), min(found, key=lambda at: abs(at - (start or 0)), default=-1)
