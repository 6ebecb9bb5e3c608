"""A user's data as a task's own checked examples."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_keras.data import examples as example_files
from bert_keras.data.examples import Example, on_disk
from bert_keras.data.source import Report
from bert_keras.errors import InputError
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.system import remote
from bert_keras.system.reporting import log, with_count
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.task import Task


def stream_examples(
    task: Task, data: Data, labelled: bool | None, options: ReadOptions, report: Report | None = None
) -> Iterator[Example]:
    report = report or Report()
    examples = example_files.read(data, task.columns, labelled, options, report, task.trained_columns, labels_of(task))
    for example in examples if labelled is False else task.schema.settle_conventions(examples, options, report):
        has_labels = task.schema.has_labels(example) if labelled is None or report.keeps_unlabelled else labelled
        if has_labels and example.get(task.columns[0].field) == "":
            report.notes["labelled <example has|examples have> an empty text"] += 1
        yield task.schema.prepare(example, has_labels, report.notes)
    warn_of(report.notes)


def read_labelled(
    task: Task, data: Data, options: ReadOptions, partly: bool = False, report: Report | None = None
) -> Sequence[Example]:
    """Reads one source of examples, or several rounds of them."""
    rounds = read_rounds(task, data, options, partly, report)
    examples = rounds[0] if len(rounds) == 1 else on_disk(itertools.chain(*rounds))
    if not examples:
        name = data if isinstance(data, str | os.PathLike) else "The data"
        raise InputError(f"{name} holds no examples. Expected at least one {'' if partly else 'labelled '}row.")
    return examples


def read_rounds(
    task: Task, data: Data, options: ReadOptions, partly: bool = False, report: Report | None = None
) -> list[Sequence[Example]]:
    """Returns the examples of each source. A text that a later source has too is left out, so the later label wins."""
    first, *later = sources_of(data, partly)
    labelled = None if partly else True
    report = report or Report()
    rounds = [on_disk(stream_examples(task, first, labelled, options, report))]
    for source in later:
        report.of_later_rounds.append(own := Report(keeps_unlabelled=report.keeps_unlabelled))
        rounds.append(on_disk(stream_examples(task, source, labelled, options, own)))
    if not later:
        return rounds

    newest: dict[str, Example] = {}
    relabelled = 0
    for number, examples in reversed(list(enumerate(rounds))):
        replaced = [(old, newest[key]) for old in examples if (key := _key(task, old)) in newest]
        relabelled += sum(
            task.schema.has_labels(old) and _targets(task, old) != _targets(task, new) for old, new in replaced
        )
        rounds[number] = on_disk(example for example in examples if _key(task, example) not in newest)
        newest = {_key(task, example): example for example in examples if task.schema.has_labels(example)} | newest
    if relabelled:
        log.info("%s.", with_count(relabelled, "<text has|texts have> another label in a later file, which wins"))
    return rounds


def sources_of(data: Any, may_be_texts: bool = False) -> list[Data]:
    """Returns the items of a list of files, of DataFrames or of lists of dicts. Any other data is one source."""

    def is_source(item: Any) -> bool:
        if isinstance(item, str):
            return not may_be_texts and (remote.is_url(item) or not re.search(r"\s", item) or os.path.exists(item))  # noqa: PTH110
        is_rows = isinstance(item, list) and all(isinstance(row, Mapping) for row in item)
        return is_rows or isinstance(item, os.PathLike) or hasattr(item, "itertuples")

    return list(data) if isinstance(data, list | tuple) and data and all(map(is_source, data)) else [data]


def _key(task: Task, example: Example) -> str:
    return " ".join(task.schema.whole_text(example).split())


def _targets(task: Task, example: Example) -> list[Any]:
    return [example.get(column.field) for column in task.columns if column.is_target]


def warn_of(notes: Counter[str]) -> None:
    for note, count in (+notes).items():
        log.warning("%s.", with_count(count, note))
