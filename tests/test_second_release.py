"""What the release with indexes at format 1 and checkpoints at 2 wrote. Its fixture must never be made again."""

import json
import shutil

import pytest
from support import EXAMPLES, FIXTURES, assert_close

import bert_keras as bk
import bert_keras_runtime

TEXTS = ["Ada lives in paris", "good film"]
ROWS = [row | {"text": f"{row['text']} {number}"} for number in range(55) for row in EXAMPLES["classification"]]
RELABELLED = [row | {"label": row["label"].replace("down", "low")} for row in ROWS[:8]]
STOPPED_RUNS = {
    "defaults": ("base", ROWS, {}),
    "relabelled": ("classifier", RELABELLED, {"epochs": 2}),
    "early_exit": ("deeper", ROWS[:40], {"epochs": 2, "early_exit": True}),
}


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """What that release answered. Its files are in the working folder."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(FIXTURES / "second_release.tar.xz")
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.mark.parametrize("name", ["classifier", "classifier.keras"])
def test_a_model(expected, name):
    assert_close(bk.load(name).predict(TEXTS), expected["classifier"])


@pytest.mark.slow
@pytest.mark.parametrize("run", STOPPED_RUNS)
def test_a_stopped_run_ends_with_the_settings_that_it_stored(expected, run, logs):
    model, rows, options = STOPPED_RUNS[run]
    options = options | {"max_length": 16, "checkpoint_every": 1, "learning_rate": 0.01}
    resumed = bk.finetune("classification", model, rows, output=run, **options)
    assert "Resuming" in logs.text
    # That release shipped the threshold 0.1 untested, where today's run tests its own.
    model = bk.load(run, exit_threshold=0.1) if run == "early_exit" else resumed
    assert_close(model.predict(TEXTS), expected[run], 1e-3)


def test_each_tflite_file_in_the_package_and_in_the_runtime_alone(expected):
    assert len(expected["lite"]) == 13
    for name, case in expected["lite"].items():
        path = f"lite/{name}.tflite"
        if name == "embedding":  # That release left out the prompt of a field named "query", which was a fault.
            as_query = bk.load(path).predict(case["inputs"].pop())["embedding"]
            assert as_query != pytest.approx(case["predictions"].pop()["embedding"], abs=1e-3)
        assert_close(bk.load(path).predict(case["inputs"]), case["predictions"])
        if name != "ids":
            assert_close(bert_keras_runtime.load(path).predict(case["inputs"]), case["predictions"])


def test_a_saved_model_with_no_input_for_a_question(expected):
    case = expected["lite"]["multiple_choice"]
    assert_close(bk.load("choices_serving").predict(case["inputs"]), case["predictions"])
