"""Settings as callers really write them."""

import json

import numpy as np
import pandas
import pytest

import bert_keras as bk
from bert_keras.finetuning import FinetuneSettings
from bert_keras.tasks import TASKS


def test_what_means_the_same_is_the_same_and_suits_json():
    given = TASKS["multilabel"](
        max_length=6.4e1, threshold=np.float32(0.25), pairs=np.True_, labels=pandas.Series([3, 7, 3]).unique()
    )
    plain = TASKS["multilabel"](max_length=64, threshold=0.25, pairs=True, labels=("3", "7"))
    assert json.dumps(given.settings()) == json.dumps(plain.settings())
    assert json.dumps(FinetuneSettings(batch_size=np.int64(8)).identity()["batch_size"]) == "8"


@pytest.mark.parametrize(
    ("kind", "name", "value", "expected"),
    [
        (TASKS["classification"], "labels", "good,bad", "a list"),
        (TASKS["classification"], "labels", ["good", None], "a string"),
        (TASKS["tagging"], "crf", "false", "true or false"),
        (TASKS["embedding"], "layers", -1, "a list"),
        (TASKS["question_answering"], "no_answer_threshold", float("nan"), "a finite number"),
        (FinetuneSettings, "batch_size", 2.5, "a whole number"),
        (FinetuneSettings, "epochs", float("inf"), "a finite number"),
        (FinetuneSettings, "learning_rate", "2e-5", "a finite number"),
    ],
)
def test_a_setting_of_the_wrong_type_is_named(kind, name, value, expected):
    with pytest.raises(bk.InputError, match=f"{name} is .*, but must be {expected}"):
        kind(**{name: value})
