"""What every objective must do. One that is in a table is covered with no entry here."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import toy_tokenizer

import bert_keras as bk
from bert_keras.pretraining.objectives import SENTENCE_OBJECTIVES, TOKEN_OBJECTIVES

CHOICES = [(name, "next") for name in TOKEN_OBJECTIVES] + [
    ("masked", name) for name in SENTENCE_OBJECTIVES if name != "next"
]


@pytest.mark.parametrize(("objective", "sentence_task"), CHOICES)
def test_it_is_learned_summed_and_saved(toy, corpus, tmp_path, objective, sentence_task):
    settings = {"objective": objective, "sentence_task": sentence_task, "max_length": 16}
    batch = next(iter(bk.pretraining_dataset(corpus, toy_tokenizer(), batch_size=64, **settings)))
    before = bk.BertPretrainer.from_pretrained(toy, objective=objective)
    model = bk.pretrain(corpus, tmp_path / "run", model=toy, steps=30, batch_size=8, learning_rate=3e-3, **settings)
    before.compile(jit_compile=False)
    start, end = (one.test_on_batch(*batch, return_dict=True) for one in (before, model))
    own_loss = next(iter(TOKEN_OBJECTIVES[objective].measures))
    assert end[own_loss] < start[own_loss]
    assert end["loss"] == pytest.approx(sum(value for name, value in end.items() if name.endswith("_loss")))

    model.save(tmp_path / "model.keras")
    for loaded in (
        bk.BertPretrainer.from_pretrained(tmp_path / "run", objective=objective),
        keras.saving.load_model(tmp_path / "model.keras"),
    ):
        tf.nest.map_structure(np.testing.assert_array_equal, loaded(batch[0]), model(batch[0]))
