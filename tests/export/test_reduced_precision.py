"""int8 and bfloat16 SavedModels. The task contract checks each task's answers in both."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import serving_checks
from support import assert_close, cli, toy_pretrainer, toy_tokenizer

import bert_keras as bk
from bert_keras.export import distance

TEXTS = ["ada lives in [MASK].", "the sky is [MASK], and the film is good, and bob left rome", "[MASK]"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    toy_pretrainer(
        hidden_size=256, intermediate_size=2048, max_position_embeddings=32, initializer_range=0.03
    ).save_pretrained(folder, toy_tokenizer())
    return folder


def scores(model):
    return [[guess["score"] for guess in answer["masks"][0]] for answer in model.predict(TEXTS)]


@pytest.mark.parametrize(("quantize", "share"), [("int8", 1 / 3), ("bfloat16", 0.53)])
@pytest.mark.slow
def test_it_is_small_and_close_and_suits_the_server(wide, tmp_path, logs, quantize, share):
    model = bk.load(wide, "fill_mask", top_k=1)
    folder = bk.export.saved_model(model, tmp_path, quantize=quantize, data=TEXTS)
    assert "of 3 answers agree" in logs.text
    assert next(folder.glob("variables/*.data*")).stat().st_size < share * (wide / "model.safetensors").stat().st_size
    serving_checks.check_ops(folder)
    assert_close(served := scores(bk.load(folder)), scores(model), 5e-3)
    assert served != scores(model)
    assert_close(scores(bk.load(wide, "fill_mask", top_k=1, quantize=quantize)), served, 1e-3)
    with serving_checks.cpp_loader(folder) as run:
        alone = [
            run("serving_default", {"text": np.array([text], object)})["mask_score"][0, 0].tolist() for text in TEXTS
        ]
    assert_close(alone, served, 1e-3)

    if quantize == "int8":
        older_cpu = cli(
            "predict", "--model", folder, TEXTS[0], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, timeout=120
        )
        assert json.loads(older_cpu.stdout)["masks"][0][0]["score"] == pytest.approx(served[0][0], abs=1e-3)
        script = f"import tensorflow as tf, tensorflow_text; tf.saved_model.load({str(folder)!r})"
        loading = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}, capture_output=True
        )
        assert loading.returncode
        assert b"int8_needs_x86_64_and_TF_ENABLE_ONEDNN_OPTS_1" in loading.stderr


def test_what_has_no_meaning_is_refused(toy, tmp_path):
    with pytest.raises(bk.InputError, match="bfloat16"):
        bk.export.saved_model(bk.load(toy), tmp_path, quantize="float16")
    with pytest.raises(bk.InputError, match="Add --quantize"):
        bk.export.saved_model(bk.load(toy), tmp_path, data=TEXTS)
    with pytest.raises(bk.InputError, match="loaded with quantize"):
        bk.export.saved_model(bk.load(toy, quantize="bfloat16"), tmp_path)


def test_generated_texts_agree_only_where_they_are_the_same(toy):
    model = bk.load(toy, "generation", max_length=16)
    (answer,) = model.answer(("text",), [{"text": "ada lives"}])
    as_served = answer | {"output": np.asarray(answer["output"]).item().decode()}
    others = (answer, as_served, answer | {"output": "臺北"})
    assert [distance.between([answer], [one]).of_each[0] > 1 for one in others] == [False, False, True]
