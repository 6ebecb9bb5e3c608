"""Runs that are killed, and runs on several devices, in real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import distributed_fit
import numpy as np
import pytest
import safetensors.numpy
from support import ROOT, command, toy_pretrainer, toy_tokenizer

import bert_keras as bk

SETTINGS = {"steps": 6, "batch_size": 8, "max_length": 32, "learning_rate": 1e-3}


def flags(**options):
    return [f"--{name}={value}" for name, value in options.items()]


def assert_same_weights(first, second, tolerance):
    ours, theirs = (safetensors.numpy.load_file(folder / "model.safetensors") for folder in (first, second))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=tolerance, rtol=0, err_msg=name)


def run_two_workers(arguments):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    workers = [
        subprocess.Popen(arguments(index), env=os.environ | {"TF_CONFIG": config})
        for index, config in enumerate(configs)
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.slow
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(corpus, tmp_path):
    toy_pretrainer(hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1).save_pretrained(
        tmp_path / "start", toy_tokenizer()
    )
    options = SETTINGS | {
        "corpus": corpus,
        "model": tmp_path / "start",
        "steps": 120,
        "long_length": 48,
        "long_share": 0.1,
    }
    bk.pretrain(output=tmp_path / "unbroken", **options)
    arguments, checkpoints = (
        command("pretrain", *flags(**options, output=tmp_path / "run", checkpoint_every=1)),
        tmp_path / "run/checkpoints",
    )

    def is_writing_after(step):
        names = os.listdir(checkpoints) if checkpoints.exists() else []  # noqa: PTH208
        return any(name.startswith(".partial") for name in names) and max(names) > f"step-{step:09d}"

    for step, number, status in ((10, signal.SIGKILL, -9), (60, signal.SIGTERM, 143)):
        with subprocess.Popen(arguments) as process:
            while not is_writing_after(step) and process.poll() is None:
                time.sleep(0.001)
            process.send_signal(number)
        assert process.returncode == status
    resumed = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Resuming" in resumed.stderr
    assert_same_weights(tmp_path / "run", tmp_path / "unbroken", 0)
    assert [path.name for path in checkpoints.iterdir()] == ["step-000000120"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mirrored", "multi_worker"])
def test_two_replicas_match_one_device(toy, corpus, tmp_path, kind):
    def script(index):
        return [
            sys.executable,
            ROOT / "tests/helpers/distributed_fit.py",
            kind,
            corpus,
            tmp_path / f"{index}.npy",
            toy,
            tmp_path / "two",
        ]

    if kind == "mirrored":
        subprocess.run(script(0), check=True)
    else:
        run_two_workers(script)
        run_two_workers(
            lambda _: command(
                "pretrain", *flags(**SETTINGS, corpus=corpus, model=toy, output=tmp_path / "two", strategy=kind)
            )
        )
    np.testing.assert_allclose(np.load(tmp_path / "0.npy"), distributed_fit.fit(corpus), atol=2e-5)
    bk.pretrain(corpus, tmp_path / "one", model=toy, **SETTINGS)
    assert_same_weights(tmp_path / "two", tmp_path / "one", 2e-5)
    assert len(list((tmp_path / "two/logs/train").iterdir())) == 1  # Only the chief writes.
