"""A trained model gets more labels, is scored on newer data, and is compared with its successor."""

import random

import keras
import numpy as np
import pytest
from support import EXAMPLES, WORDS, assert_close, toy_tokenizer

import bert_keras as bk

UNCHANGED = {"epochs": 1, "learning_rate": 0.0}
TEXTS = ["good film", "ada lives in paris"]


@pytest.fixture(scope="module")
def classifier(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    rows = EXAMPLES["classification"]
    bk.finetune("classification", toy, rows, epochs=40, learning_rate=3e-3, max_length=16).save(folder)
    return folder


def odds(model):
    return [answer["scores"]["up"] / answer["scores"]["down"] for answer in model.predict(TEXTS)]


@pytest.mark.slow
def test_known_labels_keep_their_rows_and_those_that_the_data_lacks_stay(classifier):
    grown = bk.finetune("classification", classifier, [("red sky", "colour"), ("good", "up")], **UNCHANGED)
    assert grown.task.labels == ("down", "up", "colour")
    assert odds(grown) == pytest.approx(odds(bk.load(classifier)), rel=1e-3)


@pytest.mark.slow
def test_given_labels_replace_the_set_and_data_that_shares_none_gets_a_new_head(classifier):
    rows = [("red sky", "colour"), ("good", "up")]
    replaced = bk.finetune("classification", classifier, rows, labels=["up", "colour"], **UNCHANGED)
    assert replaced.task.labels == ("up", "colour")
    other = bk.finetune("classification", classifier, [("red", "colour"), ("ada", "name")], **UNCHANGED)
    assert other.task.labels == ("colour", "name")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["multilabel", "tagging", "spans", "relations"])
def test_every_task_with_labels_learns_a_new_one_and_keeps_one_that_is_absent(toy, tmp_path, name):
    bk.finetune(name, toy, EXAMPLES[name], epochs=120, batch_size=8, learning_rate=3e-3, max_length=32).save(tmp_path)
    if name == "multilabel":
        new = [{"text": "red sky", "labels": ["colour"]}, {"text": "good film", "labels": ["up"]}]
    else:
        new = [
            {"text": f"ada lives in {place}", "entities": [[0, 3, "PER"]], "relations": []}
            for place in ("paris", "rome")
        ]
        new.append({"text": "the sky is red", "entities": [[11, 14, "COLOUR"]], "relations": []})
    grown = bk.finetune(name, tmp_path, new, learning_rate=2e-3)
    assert "colour" in str(grown.predict("red sky" if name == "multilabel" else "the sky is red")).lower()
    absent = "art" if name == "multilabel" else "LOC"
    scores = grown.evaluate(EXAMPLES[name], per_label=True)
    assert scores.get(f"recall/{absent}", scores.get("entity_f1")) > 0.7


@pytest.mark.slow
def test_ids_for_only_some_of_the_labels_keep_the_head(classifier):
    again = bk.finetune("classification", classifier, [("good sky", "1"), ("good rome", "1")], **UNCHANGED)
    assert again.task.labels == ("down", "up")
    assert odds(again) == pytest.approx(odds(bk.load(classifier)), rel=1e-3)


@pytest.mark.slow
def test_corrections_win_abstention_stays_and_seen_rows_give_no_score(toy, tmp_path, logs):
    draw = random.Random(0)
    rows = [(" ".join([*draw.sample(WORDS[2:], 5), word]), word) for word in ("good", "bad") * 60]
    flipped = [(text, "good" if label == "bad" else "bad") for text, label in rows[:6]]
    bk.finetune("classification", toy, flipped + rows[6:], output=tmp_path, abstain=0.1, max_length=16)
    corrected = bk.finetune("classification", tmp_path, rows, max_length=16)
    assert corrected.evaluate(rows[:6])["accuracy"] == 1
    assert "abstained" in corrected.predict("good")
    assert not corrected.history["scores"]

    assert "trained_rows.safetensors" in (tmp_path / ".gitignore").read_text()
    shared = bk.export.checkpoint(bk.load(tmp_path), tmp_path / "shared", "bert_keras")
    assert not (shared / "trained_rows.safetensors").exists()
    bk.finetune("classification", shared, rows, epochs=1, max_length=16)
    assert "cannot be known whether the starting model was trained on them" in logs.text


def test_an_unknown_label_is_an_error_with_a_warning(classifier, logs):
    rows = [*EXAMPLES["classification"], {"text": "red sky", "label": "colour"}]
    assert bk.load(classifier).evaluate(rows)["accuracy"] == pytest.approx(4 / 5)
    assert "does not know" in logs.text
    with_one_misspelt = bk.load(classifier).evaluate(
        [*EXAMPLES["classification"] * 250, {"text": "good film", "label": "upp"}]
    )
    assert with_one_misspelt["f1"] == pytest.approx(1000 / 1001)


def test_two_models_are_compared_row_by_row(classifier):
    rows = [*EXAMPLES["classification"] * 20, *[{"text": "good film", "label": "down"}] * 20]
    reversed_model = bk.load(classifier)
    reversed_model.network.head.set_weights([-weight for weight in reversed_model.network.head.get_weights()])
    scores = bk.load(classifier).evaluate(rows, against=reversed_model)
    assert (scores["fixed"], scores["broken"], scores["difference"]) == (80, 20, pytest.approx(0.6))
    margin = 1.96 * np.std([1] * 80 + [-1] * 20) / 10
    assert [scores["difference_low"], scores["difference_high"]] == pytest.approx(
        [0.6 - margin, 0.6 + margin], abs=0.04
    )


@pytest.mark.slow
def test_every_export_abstains_as_the_model_does(classifier, tmp_path):
    threshold = float(np.mean([answer["score"] for answer in bk.load(classifier).predict(TEXTS)]))
    model = bk.load(classifier, abstain_below=threshold)
    expected = model.predict(TEXTS)
    assert sorted(answer["abstained"] for answer in expected) == [False, True]
    for path in (bk.export.saved_model(model, tmp_path / "serving"), bk.export.tflite(model, tmp_path / "a.tflite")):
        assert_close(bk.load(path).predict(TEXTS), expected)


@pytest.mark.slow
def test_an_encoder_that_was_tuned_in_a_users_model_becomes_a_model_folder(toy, tmp_path):
    encoder, inputs = bk.BertEncoder.from_pretrained(toy), toy_tokenizer()(TEXTS)
    model = keras.Model(encoder.input, keras.layers.Dense(1)(encoder.output["pooled_output"]))
    model.compile("adam", "mse")
    model.fit(inputs, np.ones(2), verbose=0)
    encoder.save_pretrained(tmp_path, toy_tokenizer())
    tuned, saved, before = (
        one(inputs)["pooled_output"].numpy() for one in (encoder, *map(bk.BertEncoder.from_pretrained, (tmp_path, toy)))
    )
    assert np.allclose(saved, tuned, atol=1e-6) and not np.allclose(saved, before, atol=1e-4)
