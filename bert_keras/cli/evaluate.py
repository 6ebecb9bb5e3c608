"""Score a model, or an export of one, on labelled data. Prints one JSON object."""

from typing import Any

from bert_keras.cli import flags
from bert_keras.errors import InputError
from bert_keras.settings.options import (
    ObjectiveOptions,
)
from bert_keras.settings.validation import names_of, take
from bert_keras_runtime.json_lines import print_lines

EXAMPLE = "bert-keras evaluate --model runs/mine --data dev.csv"
REQUIRED = ("model", "data")
_FOR_CORPORA = ("examples", "layout", "seed")
_FOR_EXAMPLES = ("per_label", "errors", "against", "batch_size", *flags.READING)
OPTIONAL = names_of(
    ("task", "quantize", *flags.SEARCHING), _FOR_EXAMPLES, flags.TASK_SETTINGS, _FOR_CORPORA, ObjectiveOptions
)


def run(data: str, **options: Any) -> None:
    from bert_keras import loading

    reads_corpus = options.get("task") == "pretraining"
    how = take(options, (*_FOR_CORPORA, "encoding") if reads_corpus else _FOR_EXAMPLES)
    options.pop("seed", None)  # Nothing else that is scored is random.
    if misplaced := take(options, (*_FOR_CORPORA, *_FOR_EXAMPLES)):
        raise InputError(f"--{next(iter(misplaced))} does not go with this task. Leave it out.")
    print_lines([loading.with_task(loading.load(**options), "evaluate").evaluate(data, **how)])
