"""Show a data file as a task will see it. Prints one JSON object, and needs no model."""

from typing import Any

from bert_keras.cli import flags, streams
from bert_keras.errors import InputError
from bert_keras.settings.options import CorpusOptions, ReadOptions
from bert_keras.settings.validation import take

EXAMPLE = "bert-keras inspect --task tagging --data train.conll"
REQUIRED = ("task", "data")
OPTIONAL = ("labels", "layout", *flags.READING)


def run(task: str, data: str, **options: Any) -> None:
    if task == "pretraining":
        from bert_keras.data import corpus

        reading = take(options, CorpusOptions)
        _refuse(options)
        streams.print_lines([corpus.summarize(data, **reading)])
        return
    from bert_keras import tasks
    from bert_keras.data.source import Report
    from bert_keras.tasks import reading as task_reading
    from bert_keras.tasks import summary

    kind, reading, report = tasks.task_class(task), take(options, ReadOptions), Report()
    chosen = kind.with_settings(kind.overruled({}, take(options, ["labels"])))
    _refuse(options)
    examples = task_reading.read_labelled(chosen, data, reading, report=report)
    streams.print_lines([summary.summarize(chosen, examples, report)])


def _refuse(options: dict[str, Any]) -> None:
    for name in options:
        raise InputError(f"--{name} does not go with this task. Leave it out.")
