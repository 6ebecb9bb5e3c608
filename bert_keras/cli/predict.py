"""Predict for TEXT arguments, a --data file or stdin. Prints one JSON line for each input, or writes --output."""

import itertools
from typing import Any

from bert_keras.cli import flags, lite_files, streams
from bert_keras.errors import InputError
from bert_keras.settings.validation import take
from bert_keras_runtime.json_lines import print_lines

EXAMPLE = 'bert-keras predict --model dslim/bert-base-NER "Ada moved to Paris."'
REQUIRED = ("model",)
OPTIONAL = (
    "data",
    "output",
    "explain",
    "task",
    "batch_size",
    "quantize",
    *flags.SEARCHING,
    *flags.READING,
    *flags.TASK_SETTINGS,
)
TAKES_TEXTS = True


def run(texts: list[str], data: str | None = None, output: str | None = None, **options: Any) -> None:
    if options.get("task") == "pretraining":
        raise InputError("A model cannot predict with the task pretraining, which is for evaluate. Choose another.")
    sources, how = streams.sources(texts, data), take(options, (*flags.READING, "batch_size", "explain"))
    are_plain_texts = texts and not any(text.lstrip().startswith("{") for text in texts)
    if are_plain_texts and not (output or how):
        print_lines(lite_files.opened(options.pop("model"), options).stream(texts))
        return
    from bert_keras import loading

    model = loading.load(**options)
    if data or output or how:
        loading.with_task(model, "Reading or writing a file")
    if output:
        model.write_predictions(next(sources) if data else itertools.chain.from_iterable(sources), output, **how)
        return
    for source in sources:
        print_lines(model.stream(source, **how))
