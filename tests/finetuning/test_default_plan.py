"""A run that names no settings gives a good model, or says that it did not."""

import csv
import dataclasses
import json
import random
import re

import numpy as np
import pytest
from support import (
    TINY,
    TOKENS,
    WORDS,
    assert_close,
    from_hub,
    messages,
    shared,
    toy_config,
    toy_pretrainer,
    toy_tokenizer,
)

import bert_keras as bk
from bert_keras.finetuning import plan
from bert_keras.finetuning.confidence import replayed, under_others_thresholds
from bert_keras.finetuning.monitor import Monitor
from bert_keras.finetuning.settings import Request
from bert_keras.inference import task_selection
from bert_keras.tasks import TASKS
from bert_keras.tasks.base.reading import read_labelled


def banking(split, intents=slice(20), each=40):
    with shared(f"data/banking77/{split}.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    by_intent = {intent: [] for intent in sorted({row["category"] for row in rows})[intents]}
    for row in rows:
        by_intent.get(row["category"], []).append({"text": row["text"], "label": row["category"]})
    return [row for own in by_intent.values() for row in random.Random(0).sample(own, min(each, len(own)))]


def stored_settings(folder):
    return json.loads((folder / "run.json").read_text())["settings"]


def by_keyword(count, seed):
    """The label is "up" if the text has "good", and "down" if it has "bad"."""
    draw = random.Random(seed)
    pairs = (draw.choice([("good", "up"), ("bad", "down")]) for _ in range(count))
    return [{"text": " ".join([*draw.sample(WORDS[2:], 4), word]), "label": label} for word, label in pairs]


@pytest.fixture(scope="module")
def intents(tmp_path_factory):
    from_hub(TINY)
    folder = tmp_path_factory.mktemp("intents") / "model"
    bk.finetune("classification", TINY, banking("train", each=30), output=folder, abstain=0.05)
    return folder


@pytest.mark.slow
def test_tiny_learns_twenty_intents_from_thirty_rows_each(intents):
    assert bk.load(intents).evaluate(banking("test"))["accuracy"] > 0.85  # Chance is 0.05.


@pytest.mark.slow
def test_it_abstains_on_unknown_intents_more_than_on_its_own(intents):
    own, unknown = (bk.load(intents).predict(banking("test", part)) for part in (slice(20), slice(20, 40)))
    assert sum(answer["abstained"] for answer in own) / len(own) < 0.12
    assert sum(answer["abstained"] for answer in unknown) / len(unknown) > 0.25


@pytest.mark.slow
def test_one_more_intent_is_learned_and_the_others_stay(intents):
    """How much an intent takes from the others depends on how like them it is, so three are tried."""
    differences, accuracies = [], []
    for new in (slice(20, 21), slice(21, 22), slice(22, 23)):
        grown = bk.finetune("classification", intents, banking("train", new, 30) + banking("train", each=5))
        differences.append(grown.evaluate(banking("test"), against=intents)["difference"])
        accuracies.append(grown.evaluate(banking("test", new))["accuracy"])
    assert np.mean(differences) > -0.02
    assert np.mean(accuracies) > 0.8


@pytest.fixture(scope="module")
def planned(toy, tmp_path_factory):
    """A run with no settings, and what it said."""
    folder = tmp_path_factory.mktemp("planned")
    with messages() as said:
        bk.finetune("classification", toy, by_keyword(200, 0), output=folder, max_length=16)
    return folder, "\n".join(said)


def test_a_run_says_its_plan_stops_by_itself_and_ends_with_a_report(planned):
    folder, said = planned
    assert bk.load(folder).evaluate(by_keyword(100, 1))["accuracy"] > 0.95
    for words in (
        "The plan: ",
        "cross-validated",
        "Stopping early",
        "95% interval",
        "commonest label",
        "TF-IDF scores",
    ):
        assert words in said
    assert re.search(r"weakest first\n.* (up|down)\n", said)
    assert "has not learned" not in said


@pytest.mark.slow
def test_an_option_replaces_only_itself(toy, planned, tmp_path):
    chosen = stored_settings(planned[0])
    bk.finetune("classification", toy, by_keyword(200, 0), output=tmp_path, max_length=16, epochs=chosen["epochs"])
    assert stored_settings(tmp_path) == chosen
    assert bk.load(tmp_path).checkpoint().checksum() == bk.load(planned[0]).checkpoint().checksum()


def test_an_epoch_that_only_beats_the_heads_bad_luck_is_not_kept(toy, monkeypatch, logs):
    """On the held-out rows, the head scores 0.2 and every epoch 0.4. By cross-validation, the head does far better."""
    monkeypatch.setattr(Monitor, "scores", lambda _, step, *__, **___: {"accuracy": 0.4 if step else 0.2})
    bk.finetune("classification", toy, by_keyword(120, 0), max_length=16, epochs=1)
    assert "has not beaten the linear head" in logs.text


@pytest.mark.slow
def test_a_recipe_has_no_plan_and_says_that_it_has_not_learned(toy, tmp_path, logs):
    rows, held_out = by_keyword(200, 0), by_keyword(100, 1)
    bk.finetune("classification", toy, rows, held_out, tmp_path, recipe="default", learning_rate=1e-7, max_length=16)
    settings = stored_settings(tmp_path)
    assert [settings[name] for name in ("epochs", "batch_size", "eval_share", "fits_head")] == [3, 32, None, False]
    assert "has not learned" in logs.text
    assert "only 21 updates" in logs.text


def test_a_mean_pooled_classifier_is_a_plain_bert_to_other_libraries(toy, tmp_path):
    start = task_selection.read_checkpoint(toy)
    start = dataclasses.replace(start, config=dataclasses.replace(start.config, classifier_pooling="averaging_block"))
    model, texts = bk.Pipeline.from_checkpoint(start, TASKS["classification"](labels=("a", "b"))), ["good film", "ada"]
    exported = bk.load(bk.export.checkpoint(model, tmp_path))
    config = exported.network.encoder.config
    assert (config.classifier_pooling, config.num_hidden_layers) == ("cls", 3)
    assert_close(exported.predict(texts), model.predict(texts), 1e-5)


@pytest.mark.slow
def test_the_saved_model_has_learned_the_held_out_rows_too(toy):
    """Each row has a word of its own, so the held-out ones can only be learned from themselves."""
    draw = random.Random(0)
    rows = [{"text": word, "label": draw.random()} for word in [*WORDS, *"abcdefghijklmnopqr"]]
    table = bk.load(toy).network.encoder.embeddings.tokens.embeddings.numpy()
    model = bk.finetune("regression", toy, rows, eval_share=0.25, epochs=2, max_length=8)
    has_changed = (model.network.encoder.embeddings.tokens.embeddings.numpy() != table).any(1)
    changed = {token for token, is_new in zip(TOKENS, has_changed, strict=True) if is_new and "[" not in token}
    assert changed == {row["text"] for row in rows}


@pytest.mark.slow
def test_eval_rows_that_are_near_copies_of_training_rows_are_left_out(toy, logs):
    rows, fresh = by_keyword(30, 0), by_keyword(20, 1)
    copies = [row | {"text": f"RE: {row['text'].upper()}!"} for row in rows[:12]]
    model = bk.finetune("classification", toy, rows, fresh + copies, epochs=1, max_length=16)
    assert "also trained on" in logs.text
    assert 15 <= model.history["data"]["eval"]["examples"] <= 20


@pytest.mark.slow
def test_cut_texts_are_named_as_the_cause(toy, logs):
    rows = [(f"{'the sky is blue ' * 4}{word} {n}", word) for n in range(8) for word in ("good", "bad")]
    bk.finetune("classification", toy, rows, max_length=8, epochs=1)
    assert re.search(r"not learned.*truncated \(max_length is 8\)", logs.text)


def test_a_rare_label_that_is_found_is_above_chance():
    task = TASKS["classification"](labels=("common", "rare"))
    examples = read_labelled(task, [("a", "common")] * 585 + [("b", "rare")] * 15, {})

    def is_above_chance(answers):
        scorer = task.scorer(examples)
        scorer.run(replayed([{"label": one, "score": 1, "scores": {"common": 1, "rare": 0}} for one in answers]))
        return scorer.is_above_chance()

    assert is_above_chance(["common"] * 586 + ["rare"] * 14)
    assert not is_above_chance(["common"] * 600)


def test_thresholds_are_never_scored_on_the_rows_that_chose_them():
    """The scores say nothing of the labels, so only a threshold that has seen a row can do well on it."""
    task, random_numbers = TASKS["multilabel"](labels=("a",)), np.random.default_rng(0)
    examples = read_labelled(task, [{"text": "x", "labels": ["a"] * (n == 0)} for n in range(8)], {})
    scores = [0.3, *random_numbers.uniform(0.1, 0.2, 7)]
    predictions = [{"labels": [], "scores": {"a": score}} for score in scores]
    assert task.with_best_thresholds(examples, predictions).under_thresholds(predictions[0])["labels"] == ["a"]
    assert under_others_thresholds(task, examples, predictions)[0]["labels"] == []


def made_up_row(name, draw):
    """A name among other words. Each task asks for something that follows from it."""
    who, words = draw.choice(["ada", "bob"]), draw.sample(WORDS[:4] + WORDS[6:14], 4)
    place = draw.randrange(5)
    words.insert(place, who)
    text = " ".join(words)
    return {
        "multilabel": {"text": text, "labels": [word for word in ("ada", "good", "film") if word in words]},
        "regression": {
            "text": text,
            "label": 1000 * (who == "ada") + 300 * ("good" in words) + 100 * ("film" in words),
        },
        "tagging": {"words": words, "tags": ["B-PER" if word == who else "O" for word in words]},
        "spans": {"words": words, "tags": ["B-PER" if word == who else "O" for word in words]},
        "question_answering": {"question": "who?", "context": text, "answers": [who]},
        "multiple_choice": {"text": "who", "choices": words, "label": place},
    }[name]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["multilabel", "regression", "tagging", "spans", "question_answering", "multiple_choice"]
)
def test_every_kind_of_task_learns_what_carries_over_to_new_rows(toy, name):
    draw = random.Random(0)
    train, others = ([made_up_row(name, draw) for _ in range(150)] for _ in range(2))
    model = bk.finetune(name, toy, train, max_length=32)
    assert model.evaluate([row for row in others if row not in train])[model.task.main_metric] > 0.8


@pytest.mark.parametrize("width", [128, 384, 768])
def test_the_plan_has_a_floor_of_updates_and_is_no_longer_than_three_epochs_on_much_data(width):
    config, task = toy_config(hidden_size=width), TASKS["tagging"]()
    for rows in (1, 50, 200, 1000, 5000, 9000, 10**6):
        chosen, with_large_batches = (
            plan.complete(Request.of(options, None), config, task, rows, plan.Knowledge(False, False))
            for options in ({}, {"batch_size": 500})
        )
        for one in (chosen, with_large_batches):
            assert one.epochs * -(-rows // one.batch_size) >= 100
        assert rows < 9000 or (chosen.epochs == 3 and chosen.batch_size >= 32)


def test_a_vocabulary_without_capitals_is_lower_cased_for_training_alone(tmp_path, logs):
    toy_pretrainer().save_pretrained(tmp_path / "cased", toy_tokenizer(lowercase=False))
    assert not bk.load(tmp_path / "cased").vocabulary.lowercase
    assert bk.Pipeline.create("classification", tmp_path / "cased", labels=["a", "b"]).vocabulary.lowercase
    assert "lower-cased" in logs.text

    kept = bk.Pipeline.create("classification", tmp_path / "cased", labels=["a", "b"], lowercase=False)
    kept.save(tmp_path / "trained")
    assert not bk.Pipeline.create("classification", tmp_path / "trained").vocabulary.lowercase
