"""Pruning takes out the parts that matter least, and leaves an ordinary model."""

import dataclasses

import numpy as np
import pytest
from support import EXAMPLES, assert_close, toy_config, toy_tokenizer

import bert_keras as bk
from bert_keras.checkpoints import pruned

pytestmark = pytest.mark.slow
TEXTS = ["good film", "ada lives in paris", "the food is bad"]


@pytest.mark.parametrize("model_type", ["bert", "albert", "modernbert"])
def test_a_part_that_is_taken_out_equals_one_that_is_silenced(model_type, tmp_path):
    sizes = {"share_layers": True, "embedding_size": 8} if model_type == "albert" else {}
    config = toy_config(model_type=model_type, num_attention_heads=4, **sizes)
    bk.BertEncoder(config).save_pretrained(tmp_path / "whole", toy_tokenizer())
    model = bk.load(tmp_path / "whole", "embedding")
    heads, units = [np.array([0, 2, 3]), np.array([1, 2, 3])], [np.arange(5, 40), np.arange(35)]
    small = bk.Pipeline.from_checkpoint(pruned.with_parts(model.checkpoint(), heads, units), model.task)
    assert small.network.count_params() < model.network.count_params()
    padded = bk.Pipeline.from_checkpoint(pruned.with_all_heads(small.checkpoint()), model.task)
    assert padded.network.encoder.config == dataclasses.replace(config, intermediate_size=35)

    for block, own_heads, own_units in zip(model.network.encoder.blocks, heads, units, strict=False):
        merge, contract = block.attention.merge.kernel, block.contract.kernel
        merge.assign(merge.numpy() * np.isin(np.arange(32) // 8, own_heads)[:, None])
        contract.assign(contract.numpy() * np.isin(np.arange(64), own_units)[:, None])
    for other in (small, padded):
        np.testing.assert_allclose(other.embed(TEXTS), model.embed(TEXTS), atol=1e-5)


@pytest.fixture(scope="module")
def teacher(toy, tmp_path_factory):
    """Its first head and its even units are silent."""
    model = bk.finetune("classification", toy, EXAMPLES["classification"], epochs=40, learning_rate=3e-3, max_length=16)
    for block in model.network.encoder.blocks:
        merge, contract = block.attention.merge.kernel, block.contract.kernel
        merge.assign(merge.numpy() * (np.arange(32) >= 16)[:, None])
        contract.assign(contract.numpy() * (np.arange(64) % 2)[:, None])
    folder = tmp_path_factory.mktemp("teacher")
    model.save(folder)
    return folder


def test_the_parts_that_do_nothing_go_and_the_result_exports(teacher, tmp_path):
    student = bk.distill(teacher, teacher, EXAMPLES["classification"], prune=0.5, epochs=1, learning_rate=0.0)
    config, expected = student.network.encoder.config, bk.load(teacher).predict(TEXTS)
    assert (config.num_attention_heads, config.head_size, config.intermediate_size) == (1, 16, 32)
    student.save(tmp_path / "saved")
    exports = bk.export.checkpoint(student, tmp_path / "theirs"), bk.export.tflite(student, tmp_path / "a.tflite")
    for path in (tmp_path / "saved", *exports):
        assert_close(bk.load(path).predict(TEXTS), expected)


def test_a_new_student_is_pruned_learns_and_is_extended(toy, tmp_path):
    rows = EXAMPLES["tagging"]
    bk.finetune("tagging", toy, rows, output=tmp_path / "teacher", epochs=60, learning_rate=5e-3, max_length=16)
    for epochs in (2, 80):
        student = bk.distill(
            tmp_path / "teacher", toy, rows, output=tmp_path / "run", prune=0.5, epochs=epochs, learning_rate=5e-3
        )
    assert student.evaluate(rows)["f1"] == 1
