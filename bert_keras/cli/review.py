"""Write a labelled table back with its most doubtful labels first."""

from typing import Any

from bert_keras.settings.options import LabellingOptions
from bert_keras.settings.validation import names_of

EXAMPLE = (
    "bert-keras review --task classification --model sentence-transformers/all-MiniLM-L6-v2 "
    "--data labelled.csv --output review.xlsx"
)
REQUIRED = ("task", "model", "data", "output")
OPTIONAL = names_of(LabellingOptions)


def run(**options: Any) -> None:
    from bert_keras import api

    api.review(**options)
