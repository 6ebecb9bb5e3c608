"""Prodigy's JSON Lines. Each task has the annotator's `answer`: "accept", "reject" or "ignore"."""

from typing import Any

from bert_keras.data.formats import json_files
from bert_keras.data.source import Records, Source, peek
from bert_keras.data.unused_columns import VERDICTS
from bert_keras.errors import InputError, interpreting

_ANNOTATIONS = ("_task_hash", "_input_hash", "label", "spans", "accept")


def read(source: Source) -> Records | None:
    records = json_files.read(source) if '"answer"' in "".join(source.first_lines) else None
    sample, records = peek(records or (), 1)
    first = sample[0][1] if sample and isinstance(sample[0][1], dict) else {}
    is_ours = first.get("answer") in VERDICTS and "text" in first and any(key in first for key in _ANNOTATIONS)
    if not is_ours or source.labelled is False or source.chosen.get("label_column") == "answer":
        return None
    return _tasks(records, source)


def _tasks(records: Records, source: Source) -> Records:
    decided: dict[str, tuple[str, list[Any]]] = {}  # By text: its place, and the labels that were accepted one by one.
    for where, task in records:
        with interpreting(where):
            is_binary = "label" in task and "accept" not in task and not source.wants("entities")
            if task["answer"] == "ignore" or (task["answer"] != "accept" and not is_binary):
                source.report.skip("<task was|tasks were> rejected or ignored in Prodigy, and skipped")
            elif is_binary:
                _, labels = decided.setdefault(task["text"], (where, []))
                if task["answer"] == "accept" and task["label"] not in labels:
                    labels.append(task["label"])
            else:
                yield where, _entities(task) if source.wants("entities") else _choices(task)
    for text, (where, labels) in decided.items():
        if not labels and not source.wants("labels"):
            raise InputError(
                f"{where}: the annotator rejected this text's label, which says only what it is not. Use the task "
                "multilabel, which learns from that too."
            )
        yield where, {"text": text, "labels": labels}


def _choices(task: dict[str, Any]) -> dict[str, Any]:
    return {"text": task["text"], "labels": task["accept"]}


def _entities(task: dict[str, Any]) -> dict[str, Any]:
    text = task["text"]

    def entity(span: dict[str, Any]) -> tuple[Any, ...]:
        return span["start"], span["end"], span.get("label") or "SPAN", text[span["start"] : span["end"]]

    entities = [entity(span) for span in task.get("spans") or () if span.get("answer", "accept") == "accept"]
    relations = [
        (entity(relation["head_span"]), entity(relation["child_span"]), relation["label"])
        for relation in task.get("relations") or ()
    ]
    return {"text": text, "entities": entities, "relations": relations}
