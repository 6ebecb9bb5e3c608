"""Choose the rows of an unlabelled file that are most worth labelling next."""

from typing import Any

from bert_keras.settings.options import LabellingOptions
from bert_keras.settings.validation import names_of

EXAMPLE = (
    "bert-keras suggest --task classification --model sentence-transformers/all-MiniLM-L6-v2 "
    "--data texts.csv --output round_1.xlsx"
)
REQUIRED = ("task", "model", "data", "output")
OPTIONAL = names_of(("labelled", "count"), LabellingOptions)


def run(**options: Any) -> None:
    from bert_keras import api

    api.suggest(**options)
