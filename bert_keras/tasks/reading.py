"""A user's data as a task's own checked examples."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from bert_keras.data import examples as example_files
from bert_keras.data.examples import Example
from bert_keras.errors import InputError
from bert_keras.settings.options import ReadOptions
from bert_keras.system.reporting import log
from bert_keras.tasks.contract import Task


def stream_examples(task: Task, source: Any, labelled: bool | None, options: ReadOptions) -> Iterator[Example]:
    notes: Counter[str] = Counter()
    for example in example_files.read(source, task.columns, labelled, options):
        has_labels = task.has_labels(example) if labelled is None else labelled
        notes["labelled examples have an empty text"] += has_labels and example.get(task.columns[0].field) == ""
        yield task.prepare(example, has_labels, notes)
    warn_of(notes)


def read_labelled(task: Task, source: Any, options: ReadOptions, partly: bool = False) -> list[Example]:
    examples = list(stream_examples(task, source, None if partly else True, options))
    if not examples:
        name = source if isinstance(source, str) or hasattr(source, "suffix") else "The data"
        raise InputError(f"{name} holds no examples. Expected at least one {'' if partly else 'labelled '}row.")
    return examples


def warn_of(notes: Counter[str]) -> None:
    for note, count in (+notes).items():
        log.warning("%s %s.", f"{count:,}", note)
