"""Train a small model to answer as a large one does."""

from typing import Any

from bert_keras.cli import flags, streams
from bert_keras.errors import InputError

EXAMPLE = (
    "bert-keras distill --teacher runs/mine --student google/bert_uncased_L-2_H-128_A-2 --data texts.csv "
    "--eval dev.csv --output runs/small"
)
REQUIRED = ("teacher", "data", "output")
OPTIONAL = (
    *("student", "student_layers", "task", "eval", "epochs", "best_epoch", "temperature", "label_weight"),
    *flags.TRAINING,
    *flags.READING,
    *(name for name in flags.TASK_SETTINGS if name not in ("layer_mix", "class_weights", "exit_threshold")),
)


def run(teacher: str, data: str, output: str, student: str = "", eval: str | None = None, **options: Any) -> None:
    if not student and "student_layers" not in options:
        raise InputError(f"bert-keras distill needs --student or --student_layers. For example:\n  {EXAMPLE}")
    from bert_keras.compression.distillation import distill

    _, comparison = distill(teacher, student or teacher, data, eval, output, options)
    streams.print_lines([comparison])
