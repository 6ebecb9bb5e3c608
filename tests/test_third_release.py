"""What the release with indexes, runs and exports at format 2 wrote. Its fixture must never be made again."""

import json
import shutil
from pathlib import Path

import pytest
from support import EXAMPLES, FIXTURES, assert_close

import bert_keras as bk

TEXTS = ["Ada lives in paris", "good film"]
ROWS = [row | {"text": f"{row['text']} {number}"} for number in range(55) for row in EXAMPLES["classification"]]
OPTIONS = {"max_length": 16, "checkpoint_every": 5}
STOPPED_RUNS = {  # The task, the starting model, the rows, and the step of the last checkpoint.
    "planned": ("classification", "base", ROWS, 30),
    "grown": ("classification", "classifier", [("red sky", "colour"), ("blue sky", "colour"), ("good", "up")] * 30, 5),
    "few_shot": ("classification", "base", ROWS[:16], 5),
    "tagging": ("tagging", "base", EXAMPLES["tagging"], 5),
}


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """What that release answered. Its files are in the working folder."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(FIXTURES / "third_release.tar.xz")
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("classifier", "classifier"),
        ("classifier.keras", "classifier"),
        ("classifier.tflite", "tflite"),
        ("serving", "serving"),
    ],
)
def test_a_model_or_an_export(expected, name, key):
    assert_close(bk.load(name).predict(TEXTS), expected[key], 1e-3)


def test_an_index_and_its_export_keep_their_scores(expected):
    index = bk.load("index")
    assert_close({query: index.search(query) for query in expected["index"]}, expected["index"])
    assert_close(bk.load("index.tflite").predict(list(expected["index"])), expected["index.tflite"])


@pytest.mark.slow
@pytest.mark.parametrize("run", STOPPED_RUNS)
def test_a_stopped_run_is_converted_and_finishes_from_its_step(expected, run, logs):
    task, model, rows, step = STOPPED_RUNS[run]
    finished = bk.finetune(task, model, rows, output=run, **OPTIONS)
    assert f"at step {step} of" in logs.text
    assert json.loads(Path(run, "run.json").read_text())["format_version"] == 3
    assert finished.evaluate(rows)[finished.task.main_metric] > 0.6


@pytest.mark.slow
def test_a_finished_run_is_known_and_is_not_taken_for_one_on_other_data(expected):
    options = OPTIONS | {"epochs": 3, "learning_rate": 0.01, "eval_share": 0.1, "abstain": 0.1, "calibrate": True}
    kept = bk.finetune("classification", "base", ROWS, output="finished", **options)
    assert_close(kept.predict(TEXTS), expected["classifier"])
    with pytest.raises(bk.InputError, match="different run"):
        bk.finetune("classification", "base", ROWS[:200], output="finished", **options)
