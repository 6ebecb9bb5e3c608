"""Pretrain with masked tokens and sentence pairs, from scratch or from a checkpoint."""

from typing import Any

from bert_keras.cli import flags

EXAMPLE = "bert-keras pretrain --corpus texts/ --config bert_tiny --vocab vocab.txt --steps 10000 --output runs/mine"
REQUIRED = ("corpus", "output")
OPTIONAL = (
    *("model", "config", "vocab", "lowercase", "steps", "max_length", "long_length", "long_share"),
    *("mask_rate", "whole_words", "sentence_task", "held_out", "layout", "encoding", *flags.TRAINING),
)


def run(**options: Any) -> None:
    from bert_keras.pretraining.run import pretrain

    pretrain(**options)
