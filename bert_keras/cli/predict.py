"""Predict for TEXT arguments, a --data file or stdin. Prints one JSON line for each input, in order."""

from typing import Any

from bert_keras.cli import flags, streams
from bert_keras.errors import InputError

EXAMPLE = 'bert-keras predict --model dslim/bert-base-NER "Ada moved to Paris."'
REQUIRED = ("model",)
OPTIONAL = ("data", "task", "batch_size", *flags.READING, *flags.TASK_SETTINGS)
TAKES_TEXTS = True


def run(texts: list[str], data: str | None = None, **options: Any) -> None:
    from bert_keras import api

    if options.get("task") == "pretraining":
        raise InputError("The task pretraining is for evaluate alone. Use fill_mask or next_sentence to predict.")
    source, how = streams.source(texts, data), flags.take(options, (*flags.READING, "batch_size"))
    streams.print_lines(api.load(**options).stream(source, **how))
