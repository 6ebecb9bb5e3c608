"""A user's data as a task's own checked examples."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from bert_keras.data import examples as example_files
from bert_keras.data.examples import Example, on_disk
from bert_keras.data.source import Report
from bert_keras.errors import InputError
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.system.reporting import log, with_count
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.task import Task


def stream_examples(
    task: Task, data: Data, labelled: bool | None, options: ReadOptions, report: Report | None = None
) -> Iterator[Example]:
    report = report or Report()
    examples = example_files.read(data, task.columns, labelled, options, report, task.trained_columns, labels_of(task))
    for example in examples if labelled is False else task.schema.settle_conventions(examples, options, report):
        has_labels = task.schema.has_labels(example) if labelled is None else labelled
        if has_labels and example.get(task.columns[0].field) == "":
            report.notes["labelled <example has|examples have> an empty text"] += 1
        yield task.schema.prepare(example, has_labels, report.notes)
    warn_of(report.notes)


def read_labelled(
    task: Task, data: Data, options: ReadOptions, partly: bool = False, report: Report | None = None
) -> Sequence[Example]:
    stream = stream_examples(task, data, None if partly else True, options, report)
    examples = on_disk(stream)
    if not examples:
        name = data if isinstance(data, str | os.PathLike) else "The data"
        raise InputError(f"{name} holds no examples. Expected at least one {'' if partly else 'labelled '}row.")
    return examples


def warn_of(notes: Counter[str]) -> None:
    for note, count in (+notes).items():
        log.warning("%s.", with_count(count, note))
