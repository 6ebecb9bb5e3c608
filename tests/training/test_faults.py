"""A long run is never lost, and a fault is reported by its true cause."""

import json
import shutil
import signal
import subprocess

import keras
import numpy as np
import openpyxl
import pytest
import tensorflow as tf
from support import EXAMPLES, assert_close, cli, command, toy_pretrainer, toy_tokenizer

import bert_keras as bk
from bert_keras.checkpoints import native, tensor_files

DATA = EXAMPLES["classification"]


def stop_after(step):
    def on_train_batch_end(batch, logs):
        if next(steps) == step:
            signal.raise_signal(signal.SIGINT)

    steps = iter(range(1, 100))
    return [keras.callbacks.LambdaCallback(on_train_batch_end=on_train_batch_end)]


@pytest.mark.slow
def test_a_damaged_checkpoint_is_skipped_and_a_finished_model_is_kept(toy, tmp_path, logs):
    def run(folder, **more):
        options = {"epochs": 5, "batch_size": 4, "checkpoint_every": 1, "learning_rate": 0.01}
        return bk.finetune("classification", toy, DATA, output=tmp_path / folder, **options, **more)

    unbroken = run("unbroken")
    with pytest.raises(KeyboardInterrupt):
        run("run", callbacks=stop_after(2))
    _, newest = sorted(tmp_path.glob("run/checkpoints/step-*/variables.safetensors"))
    stored = sum(read().size for read in tensor_files.read_safetensors(newest).values())
    assert stored < 3.01 * unbroken.network.count_params()  # The weights once, and Adam's two moments.
    newest.write_bytes(newest.read_bytes()[:-50] + b"\1" * 50)
    assert_close(run("run").predict(["good film"]), unbroken.predict(["good film"]), 1e-6)
    assert "checksum" in logs.text
    assert "at step 2 of 5" in logs.text

    shutil.rmtree(tmp_path / "run/checkpoints")
    logs.clear()
    assert_close(run("run").predict(["good film"]), unbroken.predict(["good film"]), 1e-6)
    assert "its model is kept" in logs.text
    assert not (tmp_path / "run/checkpoints").exists()


@pytest.mark.slow
def test_pretraining_does_not_resume_from_other_starting_weights(corpus, tmp_path):
    start, model = tmp_path / "start", toy_pretrainer()
    model.save_pretrained(start, toy_tokenizer())
    options = {"model": start, "steps": 5, "batch_size": 2, "max_length": 16}
    with pytest.raises(KeyboardInterrupt):
        bk.pretrain(corpus, tmp_path / "run", **options, callbacks=stop_after(1))
    model.set_weights([2 * weight for weight in model.get_weights()])
    model.save_pretrained(start, toy_tokenizer())
    with pytest.raises(bk.InputError, match="checksum"):
        bk.pretrain(corpus, tmp_path / "run", **options)


def test_a_flag_given_twice_is_refused():
    assert "--model is given 2 times" in cli("predict", "--model", "a", "--model", "b", "text").stderr


def test_each_answer_from_a_workbook_carries_its_row(toy, tmp_path):
    book = openpyxl.Workbook()
    for row in (["text"], ["good"], [], ["bad"]):
        book.active.append(row)
    book.save(tmp_path / "texts.xlsx")
    assert [answer["row"] for answer in bk.load(toy).stream(tmp_path / "texts.xlsx")] == [2, 3, 4]


@pytest.mark.slow
def test_a_line_on_a_pipe_that_stays_open_is_answered(toy):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["timeout", "120", *command("tokenize", "--model", toy)], **pipes) as process:
        for word in ("good", "bad"):
            process.stdin.write(f"{word}\n".encode())
            assert json.loads(process.stdout.readline())["tokens"] == [word]


def test_a_long_text_does_not_widen_its_neighbours_rows(toy):
    model = bk.Pipeline.create("embedding", toy, max_length=512)
    texts, shapes = ["good film", "bad " * 400, "ada"], []
    inner = model._network_outputs

    def noting_shapes(inputs):
        tf.numpy_function(lambda shape: shapes.append(tuple(shape)), [tf.shape(inputs["token_ids"])], [])
        return inner(inputs)

    model._network_outputs = noting_shapes
    together = model.predict(texts, batch_size=3)
    assert sorted(shapes) == [(1, 402), (2, 4)]
    np.testing.assert_allclose(
        [one["embedding"] for one in together], [model.predict(t)["embedding"] for t in texts], atol=1e-5
    )


def test_a_full_disk_during_a_tf1_export(toy, tmp_path, monkeypatch):
    def save(**_):
        raise tf.errors.ResourceExhaustedError(None, None, "bert_model.ckpt; No space left on device [Op:SaveV2]")

    monkeypatch.setattr(tf.raw_ops, "SaveV2", save)
    with pytest.raises(bk.InputError, match="No space left on device"):
        bk.export.checkpoint(bk.load(toy), tmp_path / "tf1", "tf1")
    assert not list(tmp_path.iterdir())


def test_a_fault_while_loading_gets_its_true_cause(toy, tmp_path, monkeypatch):
    (tmp_path / "serving/1").mkdir(parents=True)
    with pytest.raises(bk.InputError, match="holds no saved_model"):
        bk.load(tmp_path / "serving")
    (tmp_path / "cut.tflite").write_bytes(b"\x1c\0\0\0TFL3" + bytes(99))
    with pytest.raises(bk.InputError, match="cut off"):
        bk.load(tmp_path / "cut.tflite")
    monkeypatch.setattr(native, "Checkpoint", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        bk.load(toy)
