"""Writes tests/fixtures/pytorch again as a tf_model.h5. Run it with transformers 4, tf-keras and torch."""

import shutil
from pathlib import Path

import transformers

FIXTURES = Path(__file__).parents[1] / "tests/fixtures"

if __name__ == "__main__":
    model = transformers.TFBertForSequenceClassification.from_pretrained(FIXTURES / "pytorch", from_pt=True)
    model.save_pretrained(FIXTURES / "keras_2")
    shutil.copy(FIXTURES / "pytorch/vocab.txt", FIXTURES / "keras_2")
