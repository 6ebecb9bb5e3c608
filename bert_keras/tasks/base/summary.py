"""What a data set holds, as its task sees it, and what in it would spoil a training run."""

import array
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.errors import listing
from bert_keras.system.reporting import counted, log, with_count
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.task import Task

SAMPLE_SIZE = 5
_RARE = 2  # A label with no more examples than this is hardly learned.


def summarize(task: Task, examples: Sequence[Example], report: Report) -> dict[str, Any]:
    """It also logs the `warnings`."""
    counts: Counter[str] = Counter()
    inputs, targets = array.array("q"), array.array("q")  # Hashes, which take 16 bytes for each row.
    for example in examples:
        inputs.append(_hash_of_inputs(task, example))
        if task.schema.has_labels(example):
            counts.update(task.schema.labels_in(example))
        targets.append(hash(repr([example.get(column.field) for column in task.columns if column.is_target])))

    warnings = []
    for spellings in label_names.alike(counts):
        fate = (
            f"They are read as one label, {listing(spellings[:1])}"
            if task.schema.merges_alike_labels
            else "Check the data"
        )
        warnings.append(f"The labels {listing(spellings)} differ only in case, spacing or Unicode form. {fate}.")
        for other in spellings[1:] if task.schema.merges_alike_labels else ():
            counts[spellings[0]] += counts.pop(other)
    rare = [label for label, count in counts.items() if count <= _RARE]
    if rare and counts.total() > 10 * _RARE:
        warnings.append(
            f"These labels have only one or two examples: {listing(rare)}. Check their spelling, or add more."
        )
    distinct = np.unique(np.stack([inputs, targets], 1), axis=0)[:, 0]
    if conflicts := np.unique(distinct[1:][distinct[1:] == distinct[:-1]]).tolist():
        places = [examples[int(index)].where for index in np.flatnonzero(np.equal(inputs, conflicts[0]))[:3]]
        warnings.append(f"{len(conflicts):,} texts occur with different labels, as at {' and at '.join(places)}.")
    for warning in warnings:
        log.warning("%s", warning)
    return {
        "format": report.format,
        "examples": len(examples),
        "labels": dict(counts.most_common()),
        "skipped": report.skipped,
        "unused_columns": report.unused,
        "warnings": [*(f"{with_count(count, note)}." for note, count in (+report.notes).items()), *warnings],
        "sample": [task.schema.show(example) for example in examples[:SAMPLE_SIZE]],
    }


def log_summary(summary: dict[str, Any]) -> None:
    labels = [f"{label} {count:,}" for label, count in summary["labels"].items()]
    shown = [*labels[:20], "..."] if len(labels) > 20 else labels
    by_label = f" By label: {', '.join(shown)}." if labels else ""
    first = json.dumps(summary["sample"][0], ensure_ascii=False, default=str)
    log.info(
        "Read %s, in the format %s.%s", counted(summary["examples"], "example", "examples"), summary["format"], by_label
    )
    log.info("The first example is %s", first if len(first) < 500 else f"{first[:300]} ... {first[-200:]}")


def _hash_of_inputs(task: Task, example: Example) -> int:
    return hash(repr(task.schema.texts_in(example)))
