"""Pretrain with masked tokens and sentence pairs, from scratch or from a checkpoint."""

from typing import Any

from bert_keras.settings.options import PretrainOptions
from bert_keras.settings.validation import names_of

EXAMPLE = "bert-keras pretrain --corpus texts/ --config bert_tiny --vocab vocab.txt --steps 10000 --output runs/mine"
REQUIRED = ("corpus", "output")
OPTIONAL = names_of(("model", "config", "steps"), PretrainOptions)


def run(**options: Any) -> None:
    from bert_keras import api

    api.pretrain(**options)
