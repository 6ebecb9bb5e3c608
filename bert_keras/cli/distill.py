"""Train a small model to answer as a large one does."""

from typing import Any

from bert_keras.errors import InputError
from bert_keras.settings.options import NOT_FOR_DISTILLATION, DistillOptions
from bert_keras.settings.validation import names_of
from bert_keras_runtime.json_lines import print_lines

EXAMPLE = (
    "bert-keras distill --teacher runs/mine --student google/bert_uncased_L-2_H-128_A-2 --data texts.csv "
    "--eval dev.csv --output runs/small"
)
REQUIRED = ("teacher", "output")
OPTIONAL = tuple(
    name for name in names_of(("student", "data", "eval"), DistillOptions) if name not in NOT_FOR_DISTILLATION
)


def run(
    teacher: str, output: str, student: str = "", data: str | None = None, eval: str | None = None, **options: Any
) -> None:
    if not student and not options.keys() & {"student_layers", "prune"}:
        raise InputError(f"bert-keras distill needs --student, --student_layers or --prune. For example:\n  {EXAMPLE}")
    from bert_keras.finetuning.distillation import distill

    print_lines([distill(teacher, student or teacher, data, eval, output, (), options)[1]])
