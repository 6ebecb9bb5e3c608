"""Fine-tune a model for a task."""

from typing import Any

from bert_keras.cli import flags

EXAMPLE = (
    "bert-keras finetune --task classification --model google-bert/bert-base-uncased --train "
    "train.csv --output runs/mine"
)
REQUIRED = ("task", "model", "train", "output")
OPTIONAL = (
    "eval",
    "epochs",
    "best_epoch",
    "early_exit",
    "accuracy_budget",
    *flags.TRAINING,
    *flags.READING,
    *flags.TASK_SETTINGS,
)


def run(**options: Any) -> None:
    from bert_keras import api

    api.finetune(**options)
