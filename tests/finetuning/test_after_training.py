"""From a first run to a model that one trusts: held-out data, errors, calibration, explanations and the card."""

import csv
import json
import runpy
import shlex
import shutil
from collections import Counter

import keras
import numpy as np
import openpyxl
import pytest
import yaml
from support import FIXTURES, ROOT, WORDS, assert_close, toy_tokenizer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata as hparams

import bert_keras as bk
from bert_keras.cli import main
from bert_keras.data.examples import Example
from bert_keras.finetuning import holding_out
from bert_keras.tasks import TASKS
from bert_keras.tasks.base import verdicts
from bert_keras.tasks.base.entities.scheme import Entity
from bert_keras.tasks.base.reading import read_labelled


def noisy(count, seed):
    """A fifth of the labels are wrong, so a model that has learned them by heart is too sure."""
    random = np.random.default_rng(seed)
    rows = [(random.integers(2), random.random() < 0.2, " ".join(random.choice(WORDS[2:], 4))) for _ in range(count)]
    return [(f"{['good', 'bad'][kind]} {rest}", ["好", "差"][kind ^ is_wrong]) for kind, is_wrong, rest in rows]


@pytest.fixture(scope="module")
def run(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first_run")
    for name, rows in (("train.csv", noisy(64, 0)), ("dev.csv", noisy(200, 1))):
        (folder / name).write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    data = folder / "train.csv", folder / "dev.csv"
    bk.finetune("classification", toy, *data, folder / "reviews", epochs=2, batch_size=2, learning_rate=0.002)
    return folder


def tags_in(folder):
    return set(EventAccumulator(str(folder)).Reload().Tags()["tensors"])


def test_tagging_steps_in_lockstep_with_transformers():
    script, stored = runpy.run_path(ROOT / "scripts/check_training_with_transformers.py"), FIXTURES / "lockstep.json"
    theirs = json.loads(stored.read_text())
    np.testing.assert_allclose(
        script["our_losses"](*script["toy_start"](), theirs["rate"]), theirs["losses"], atol=1e-4
    )


def test_the_held_out_share_is_seeded_stratified_and_shares_no_text():
    task = TASKS["classification"]()
    rows = [(f"text {n}", "common") for n in range(80)] + [(f"other {n}", "rare") for n in range(20)]
    examples = read_labelled(task, [*rows, *((text.upper(), label) for text, label in rows), ("lone", "once")], {})
    groups = holding_out.groups_of(task, examples, None)

    def held_out(seed):
        is_held = holding_out.choose(task, examples, groups, np.ones(len(examples), bool), 0.2, seed)
        return [example for example, is_chosen in zip(examples, is_held, strict=True) if is_chosen]

    assert Counter(example["label"] for example in held_out(0)) == {"common": 32, "rare": 8}
    assert set(Counter(example["text"].lower() for example in held_out(0)).values()) == {2}
    assert held_out(0) == held_out(0) != held_out(1)


@pytest.mark.slow
def test_patience_stops_a_run_and_more_epochs_extend_one(toy, tmp_path, logs):
    def epochs_of(**options):
        seen = []
        noting = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: seen.append(epoch))
        options |= {"eval_share": 0.25, "learning_rate": 0.0, "patience": 2, "callbacks": [noting]}
        bk.finetune("classification", toy, noisy(16, 0), output=tmp_path / "run", **options)
        return seen

    assert epochs_of(epochs=1) == [0]
    assert epochs_of(epochs=9) == [1, 2]
    assert epochs_of(epochs=9) == []
    shutil.rmtree(tmp_path / "run/checkpoints")
    with pytest.raises(bk.InputError, match="cannot be extended"):
        epochs_of(epochs=12)


def test_answers_are_written_beside_the_users_columns(run, tmp_path):
    rows = [["id", "text", "label"], ["007", "=1+1 good", "x"], ["-5", "很差\x01 bad", "y"]]
    with (data := tmp_path / "data.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    model = bk.load(run / "reviews")
    labels = [answer["label"] for answer in model.stream(data)]

    written = model.write_predictions(data, tmp_path / "a.csv").read_bytes()
    header, first, second = csv.reader(written.decode().splitlines())
    assert header[:6] == ["\ufeffid", "text", "label", "predicted_label", "score", "scores/好"]
    assert [first[:4], second[:4]] == [["007", "'=1+1 good", "x", labels[0]], [*rows[2], labels[1]]]
    cell = openpyxl.load_workbook(model.write_predictions(data, tmp_path / "a.xlsx")).active["B2"]
    assert (cell.value, cell.data_type) == ("=1+1 good", "s")
    main.run(["predict", f"--model={run}/reviews", f"--data={data}", f"--output={tmp_path}/a.jsonl"])
    lines = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    assert [list(line.values())[:4] for line in lines] == [[*rows[1], labels[0]], [*rows[2], labels[1]]]
    with pytest.raises(bk.InputError, match="the data itself"):
        model.write_predictions(data, data)


def test_the_errors_and_the_interval(run, tmp_path):
    scores = bk.load(run / "reviews").evaluate(run / "dev.csv", errors=tmp_path / "errors.jsonl")
    errors, accuracy = list(map(json.loads, (tmp_path / "errors.jsonl").read_text().splitlines())), scores["accuracy"]
    assert len(errors) == round(200 * (1 - accuracy)) > 0
    assert all(row["gold"] != row["predicted"] and (row["text"], row["gold"]) in noisy(200, 1) for row in errors)
    assert errors == sorted(errors, key=lambda row: -row["confidence"])
    margin = 1.96 * np.sqrt(accuracy * (1 - accuracy) / 200)
    assert_close(
        [scores["accuracy_low"], scores["accuracy_high"]], [float(accuracy - margin), float(accuracy + margin)], 0.012
    )


def test_the_kinds_of_tagging_mistakes():
    gold = {Entity(0, 2, "A"), Entity(3, 5, "A"), Entity(6, 8, "A"), Entity(9, 10, "A")}
    found = {Entity(0, 1, "A"): 0.9, Entity(3, 5, "B"): 0.8, Entity(9, 10, "A"): 0.7, Entity(11, 12, "A"): 0.6}
    example = Example({"text": "x" * 12, "entities": gold}, "here")
    prediction = {"entities": [entity._asdict() | {"score": score} for entity, score in found.items()]}
    verdict = TASKS["spans"](labels=("A", "B")).scorer([example]).update(example, prediction)
    kinds = [mistake.kind for mistake in verdict.mistakes]
    assert kinds == ["wrong boundary", "wrong type", "spurious", "missed"]


def test_the_calibration_error_by_hand():
    summed = verdicts.Review()
    for predicted, score in (("a", 0.9), ("b", 0.9), ("a", 0.6), ("a", 0.6)):
        summed.add(verdicts.one_answer("a", predicted, score), {})
    assert summed.calibration_error() == pytest.approx((abs(0.9 - 0.5) + abs(0.6 - 1)) / 2)


@pytest.mark.slow
def test_calibration_finds_the_temperature_of_least_loss_and_travels(run, tmp_path):
    def logits(model):
        return np.log([list(answer["scores"].values()) for answer in model.stream(run / "dev.csv")]) @ [-1, 1]

    data, before = (run / "train.csv", run / "dev.csv"), logits(bk.load(run / "reviews"))
    model = bk.finetune("classification", run / "reviews", *data, epochs=1, learning_rate=0.0, calibrate=True)
    signs, temperatures = (
        np.array([1 if label == "差" else -1 for _, label in noisy(200, 1)]),
        np.geomspace(0.2, 20, 2000),
    )
    best = temperatures[np.logaddexp(0, -np.outer(1 / temperatures, signs * before)).sum(1).argmin()]
    assert abs(best - 1) > 0.05
    np.testing.assert_allclose(logits(bk.load(bk.export.checkpoint(model, tmp_path / "hf"))), before / best, rtol=0.01)


def test_each_of_several_labels_gets_its_own_threshold(toy):
    task = TASKS["multilabel"](labels=("a", "b", "rare"))
    examples = read_labelled(task, [{"text": str(n), "labels": ["a", "b"] * (n >= 5)} for n in range(10)] * 6, {})

    def predict(part):
        return [
            {"scores": {"a": int(e["text"]) / 20 + 0.001, "b": 0.6 + int(e["text"]) / 25 + 0.001, "rare": 0.01}}
            for e in part
        ]

    tuned = task.with_best_thresholds(examples, predict(examples))
    assert tuned.label_thresholds == (0.25, 0.77, 0.25)  # The rare label has the one that is best for all together.
    answer = tuned.decode({"logits": np.log(np.float32([[0.3, 0.7, 0.6]]) / np.float32([[0.7, 0.3, 0.4]]))}, {})
    assert answer["label_ids"].numpy().tolist() == [[2, 0, -1]]


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_the_shares_sum_to_the_change_in_the_output(toy, task):
    model = bk.Pipeline.create(task, toy, **({"labels": ["a", "b"]} if task == "multilabel" else {}))
    example = {"text": "Good filmx", "text_pair": "ada"}
    answer = model.predict(example, explain=True)
    shares, baseline = answer["explanation"]["shares"], answer["explanation"]["baseline"]
    assert [example[s["field"]][s["start"] : s["end"]] for s in shares] == ["Good", "filmx", "ada"]
    output = answer["value"] if task == "regression" else max(answer["scores"].values())
    assert sum(share["share"] for share in shares) == pytest.approx(output - baseline, rel=0.011, abs=2e-5)


def test_deleting_the_top_word_moves_the_score_more_than_deleting_another(run):
    model, top, others = bk.load(run / "reviews"), [], []
    for text, _ in noisy(8, 2):
        answer, words = model.predict(text, explain=True), text.split()
        without = model.predict([" ".join(words[:n] + words[n + 1 :]) for n in range(len(words))])
        falls = [answer["score"] - one["scores"][answer["label"]] for one in without]
        top.append(falls[np.argmax([share["share"] for share in answer["explanation"]["shares"]])])
        others.append(np.mean(falls))
    assert np.mean(top) > 2 * np.mean(others) > 0


def test_the_model_card(run, toy, tmp_path, capsys):
    main.run(["inspect", "--model", str(run / "reviews")])
    card, model = json.loads(capsys.readouterr().out), bk.load(run / "reviews")
    assert (card["base_model"], card["data"]["train"]["examples"]) == (str(toy), 64)
    assert card["scores"]["accuracy"] == model.evaluate(run / "dev.csv")["accuracy"]
    _, metadata, text = (run / "reviews/README.md").read_text().split("---\n")
    assert {"type": "accuracy", "value": card["scores"]["accuracy"]} in yaml.safe_load(metadata)["model-index"][0][
        "results"
    ][0]["metrics"]
    assert card["command"] in text
    main.run(shlex.split(card["command"])[1:])  # Other settings would be refused in this folder.

    model.save(tmp_path / "copy")
    (tmp_path / "copy/README.md").write_text("My own words.")
    model.network.head.dense.bias.assign([1.0, 0.0])
    model.save(tmp_path / "copy")
    main.run(["inspect", "--model", str(tmp_path / "copy")])
    assert "scores" not in json.loads(capsys.readouterr().out)
    assert (tmp_path / "copy/README.md").read_text() == "My own words."


@pytest.mark.slow
@pytest.mark.parametrize("name", ["saved_model", "tflite"])
def test_an_export_tells_its_task_and_nothing_of_its_training(run, tmp_path, capsys, name):
    path = getattr(bk.export, name)(bk.load(run / "reviews"), tmp_path / f"export.{name}")
    for model in (run / "reviews", path):
        main.run(["inspect", "--model", str(model)])
    ours, exported = map(json.loads, capsys.readouterr().out.splitlines())
    assert exported["task"] == ours["task"]
    assert ours.keys() - exported.keys() >= {"command", "data", "scores", "base_model"}


SHOWN = {"loss", "accuracy", "confusion", "confusion_counts", "precision_recall/好", "worst_mistakes"}


def test_what_a_run_shows_in_tensorboard(run):
    logs = run / "reviews/logs"
    assert tags_in(logs / "validation") >= SHOWN | {"attention/last_block", "attention_tokens"}
    assert tags_in(logs / "train") >= {"loss", "weights/block_0", "gradients/embeddings"}
    kept = EventAccumulator(str(logs / "kept")).Reload()
    (content,) = kept.PluginTagToContent("hparams").values()
    assert hparams.parse_session_start_info_plugin_data(content).group_name == str(run / "reviews")
    (event,) = kept.Tensors("kept/accuracy")
    accuracy = bk.load(run / "reviews").evaluate(run / "dev.csv")["accuracy"]
    assert np.frombuffer(event.tensor_proto.tensor_content, np.float32) == pytest.approx(accuracy)


@pytest.mark.slow
def test_the_matrix_is_the_saved_models_after_an_interruption_and_an_early_stop(toy, run, tmp_path, logs):
    def interrupt(epoch, _):
        if epoch == 1:
            raise KeyboardInterrupt

    data, folder = (run / "train.csv", run / "dev.csv"), tmp_path / "run"
    options = {"epochs": 30, "batch_size": 4, "learning_rate": 0.003, "patience": 3, "checkpoint_every": 16}
    interrupting = keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        bk.finetune("classification", toy, *data, folder, callbacks=[interrupting], **options)
    bk.finetune("classification", toy, *data, folder, **options)
    assert "Resuming" in logs.text and "Stopping early" in logs.text

    (event,) = EventAccumulator(str(folder / "logs/validation")).Reload().Tensors("confusion_counts")
    _, _, *lines = event.tensor_proto.string_val[0].decode().splitlines()
    shown = [[int(cell) for cell in line.strip("| ").split("|")[2:]] for line in lines]
    model, (texts, gold) = bk.load(folder), zip(*noisy(200, 1), strict=True)
    pairs = Counter(zip(gold, (answer["label"] for answer in model.predict(list(texts))), strict=True))
    assert shown == [[pairs[right, given] for given in model.task.labels] for right in model.task.labels]


@pytest.mark.slow
def test_the_callback_shows_the_same_of_a_users_fit(toy, tmp_path):
    rows = noisy(8, 0)
    pipeline = bk.Pipeline.create("classification", toy, labels=["好", "差"])
    pipeline.network.compile("adam")
    pipeline.network.fit(pipeline.dataset(rows), callbacks=[bk.TensorBoard(tmp_path / "network", rows)], verbose=0)

    text = keras.Input((), dtype="string")
    pooled = bk.BertEncoder.from_pretrained(toy)(toy_tokenizer()(text))["pooled_output"]
    own, data = keras.Model(text, keras.layers.Dense(1, "sigmoid")(pooled)), ([t for t, _ in rows], np.arange(8) % 2)
    own.compile("adam", "binary_crossentropy")
    own.fit(*data, validation_data=data, callbacks=[bk.TensorBoard(tmp_path / "own", data, ["好", "差"])], verbose=0)
    for name in ("network", "own"):
        assert tags_in(tmp_path / name / "validation") >= SHOWN
        assert tags_in(tmp_path / name / "train") >= {"loss", "weights/block_0", "gradients/block_1"}
