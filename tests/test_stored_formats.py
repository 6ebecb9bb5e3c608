"""What a release wrote keeps opening. The files under fixtures/format_1 must never be made again."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from support import EXAMPLES, FIXTURES, assert_close

import bert_keras as bk
from bert_keras.pretraining import shards

STORED = FIXTURES / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


TEXTS = ["ada lives in paris", "good film"]


@pytest.fixture
def unzipped(tmp_path, monkeypatch):
    """Runs that were stopped at step 2 of 4, exports and .keras files. Gives what the release answered to TEXTS."""
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(STORED / "runs_and_exports.zip") as archive:
        archive.extractall()
    return json.loads((tmp_path / "expected.json").read_text())


def test_a_model_folder():
    assert bk.load(STORED / "model").predict("ada lives")["embedding"] == pytest.approx(EXPECTED["embedding"], abs=1e-5)


@pytest.mark.slow
def test_a_keras_file_in_a_process_that_has_only_imported_the_package():
    inputs = {
        name: ids.numpy().tolist() for name, ids in bk.Tokenizer.from_pretrained(STORED / "model")("ada lives").items()
    }
    script = f"""
import bert_keras, keras, numpy
encoder = keras.saving.load_model("{STORED}/encoder.keras")
inputs = {{name: numpy.array(ids) for name, ids in {inputs}.items()}}
print(encoder(inputs)["sequence_output"].numpy()[0].mean(0).tolist())
"""
    printed = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed) == pytest.approx(EXPECTED["embedding"], abs=1e-5)


@pytest.mark.parametrize(("name", "output"), [("pretrainer", "nsp_logits"), ("tagger", "transitions")])
def test_a_keras_file_with_heads_and_an_optimizer(name, output):
    model = keras.saving.load_model(STORED / f"{name}.keras")
    inputs = bk.Tokenizer.from_pretrained(STORED / "model")("ada lives") | {"masked_positions": np.array([[1]])}
    assert np.ravel(model(inputs)[output]).tolist() == pytest.approx(EXPECTED[name], abs=1e-5)
    assert model.optimizer.iterations.numpy() == 2


def test_a_prepared_corpus():
    corpus = shards.PreparedCorpus(STORED / "prepared")
    document = corpus.document_around(corpus.tokens - 1)
    tokens = bk.Tokenizer.from_pretrained(STORED / "model").tokenize(
        (STORED / "corpus.txt").read_text().split("\n\n")[-1]
    )
    assert shards.ids_of(corpus.read(document.start, document.stop)).tolist() == tokens["ids"]


def test_a_training_checkpoint_resumes(tmp_path, monkeypatch, logs):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    bk.pretrain("corpus.txt", "run", model="model", **EXPECTED["settings"])
    assert "at step 3 of 6" in logs.text
    assert bk.load("run").predict("ada lives")["embedding"] == pytest.approx(EXPECTED["embedding_after_run"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["finetune", "early_exit", "distill"])
def test_a_stopped_run_ends_as_the_release_would_have_ended_it(unzipped, run, logs):
    options = {"output": run, "epochs": 4, "batch_size": 4, "learning_rate": 0.01, "checkpoint_every": 1}
    if run == "finetune":
        model = bk.finetune("tagging", "two_blocks", EXAMPLES["tagging"], EXAMPLES["tagging"], crf=True, **options)
    elif run == "early_exit":
        data = EXAMPLES["classification"]
        model = bk.finetune("classification", "two_blocks", data, early_exit=True, exit_threshold=1, **options)
    else:
        data = EXAMPLES["embedding"]
        model = bk.distill("two_blocks", "two_blocks", data, task="embedding", student_layers=[1], **options)
    assert "at step 2 of 4" in logs.text
    answers = model.predict(TEXTS)
    for answer in [*answers, *unzipped[run]] if run == "finetune" else ():  # The release's CRF scores were wrong.
        answer["entities"] = [entity | {"score": None} for entity in answer["entities"]]
    assert_close(answers, unzipped[run], 1e-3)


@pytest.mark.parametrize("name", ["serving", "tagger.tflite"])
def test_an_export(unzipped, name):
    assert_close(bk.load(name).predict(TEXTS), unzipped["exports"])


@pytest.mark.parametrize("name", ["early_exit.keras", "own_model.keras"])
def test_a_keras_file_with_early_exits_or_of_a_users_own_model(unzipped, name):
    logits = keras.saving.load_model(name)(bk.Tokenizer.from_pretrained("two_blocks")(TEXTS))["logits"]
    assert_close(logits.numpy().tolist(), unzipped[name])


def test_exporting_beside_a_released_config_that_pads_is_refused(unzipped):
    config = Path("serving/batching.config")
    assert "pad_variable_length_inputs: true" in config.read_text()
    with pytest.raises(bk.InputError, match=r"batching\.config"):
        bk.export.saved_model(bk.load("two_blocks"), "serving")
    assert not Path("serving/2").exists()


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    manifest = shutil.copytree(STORED / "model", tmp_path / "model") / "bert_keras.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(bk.InputError, match="Upgrade bert-keras"):
        bk.load(tmp_path / "model")
