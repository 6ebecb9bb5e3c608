"""Fine-tune a model for a task."""

from typing import Any

from bert_keras.settings.options import FinetuneOptions
from bert_keras.settings.validation import names_of

EXAMPLE = (
    "bert-keras finetune --task classification --model google-bert/bert-base-uncased --train "
    "train.csv --output runs/mine"
)
REQUIRED = ("task", "model", "train", "output")
OPTIONAL = names_of(("eval",), FinetuneOptions)


def run(**options: Any) -> None:
    from bert_keras import api

    api.finetune(**options)
