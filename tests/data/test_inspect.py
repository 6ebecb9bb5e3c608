"""Files as people really bring them are read rightly or refused, and `inspect` shows what was read."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from support import FIXTURES, ROOT, TOKENS, shared, toy_tokenizer

import bert_keras as bk
from bert_keras.cli import inspect as inspect_command
from bert_keras.tasks import TASKS
from bert_keras.tasks.base.reading import stream_examples


def cases_in(folder):
    listed = ROOT.parent / "shared" / folder / "expected.json"
    cases = json.loads(listed.read_text("utf-8")) if listed.exists() else [{"file": "expected.json"}]
    return [case | {"file": f"{folder}/{case['file']}"} for case in cases]


CASES = [*cases_in("cases"), *cases_in("open_cases")]


@pytest.fixture
def inspect(capsys, tmp_path):
    """Of a path, of a file's text, or of JSON Lines."""

    def run(task, data, name="data.txt", **options):
        if isinstance(data, list):
            data, name = "\n".join(map(json.dumps, data)), "data.jsonl"
        if isinstance(data, str):
            (tmp_path / name).write_text(data, "utf-8")
            data = tmp_path / name
        inspect_command.run(task, str(data), **options)
        return json.loads(capsys.readouterr().out)

    return run


def mentions(summary):
    return [entity["text"] for example in summary["sample"] for entity in example["entities"]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_the_files_that_users_have_brought(case, inspect):
    path = shared(case["file"])
    if "refused" in case:
        with pytest.raises(bk.InputError, match=r"--labels|line break|classes of inference"):
            inspect(case["task"], path)
        return
    summary = inspect(case["task"], path)
    sample = json.dumps(summary["sample"], ensure_ascii=False)
    assert summary["examples"] == case.get("examples", summary["examples"])
    assert summary["labels"] == case.get("labels", summary["labels"])
    assert "label_counts" not in case or sorted(summary["labels"].values()) == case["label_counts"]
    assert "mentions" not in case or mentions(summary) == case["mentions"]
    assert all(case[key] in sample for key in ("holds", "also_holds") if key in case)
    assert "lacks" not in case or case["lacks"] not in sample


@pytest.mark.parametrize(
    ("name", "task", "examples", "labels"),
    [("cluener/dev.json", "tagging", 1343, 10), ("banking77/test.csv", "classification", 3080, 77)],
)
def test_published_sets_have_their_published_sizes(inspect, name, task, examples, labels):
    summary = inspect(task, shared(f"data/{name}"))
    assert (summary["examples"], len(summary["labels"])) == (examples, labels)


def test_every_entity_of_litbank_is_used_or_counted(inspect):
    folder = shared("data/litbank/dev")
    lines = [(path, line) for path in folder.rglob("*.ann") for line in path.read_text("utf-8").splitlines()]
    entities = {(path, line.split("\t")[1]) for path, line in lines if line.startswith("T")}
    summary = inspect("tagging", folder)
    (nested,) = (warning for warning in summary["warnings"] if "inside or across" in warning)
    assert sum(summary["labels"].values()) + int(nested.split()[0].replace(",", "")) == len(entities)


def test_it_needs_no_tensorflow():
    script = f"""
import sys
from bert_keras.cli import inspect
inspect.run("tagging", "{FIXTURES}/formats/conll.conll")
assert not {{"tensorflow", "keras"}} & sys.modules.keys()
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script]))["labels"] == {"PER": 1, "LOC": 1}


def test_ends_that_look_inclusive_need_the_flag(inspect):
    rows = [{"text": "Ada left Paris", "entities": [[0, 2, "PER"], [9, 13, "LOC"]]}]
    with pytest.raises(bk.InputError, match="--inclusive_ends"):
        inspect("tagging", rows)
    assert mentions(inspect("tagging", rows, inclusive_ends=True)) == ["Ada", "Paris"]
    assert mentions(inspect("tagging", rows, inclusive_ends=False)) == ["Ad", "Pari"]


@pytest.mark.parametrize(("start", "end"), [(2, 4), (2, 3), (3, 5), (7, 13)], ids=["plain", "inclusive", "js", "bytes"])
def test_a_spans_own_text_shows_how_its_offsets_count(inspect, start, end):
    entity = {"start": start, "end": end, "label": "LOC", "text": "臺北"}
    assert mentions(inspect("tagging", [{"text": "😀去臺北吧", "entities": [entity]}])) == ["臺北"]
    with pytest.raises(bk.InputError, match="Correct its offsets"):
        inspect("tagging", [{"text": "😀去高雄吧", "entities": [entity]}])


def test_numbered_tags_take_their_names_from_the_flag(inspect):
    rows = [{"tokens": ["Ada", "left"], "ner_tags": [2, 0]}]
    assert inspect("tagging", rows, labels=["O", "B-LOC", "B-PER"])["labels"] == {"PER": 1}


def test_answers_counted_from_one(inspect):
    rows = [{"text": "a", "choices": ["b", "c"], "label": label} for label in (1, 2)]
    assert [example["label"] for example in inspect("multiple_choice", rows)["sample"]] == [0, 1]
    assert inspect("multiple_choice", rows[:1], first_choice=1)["sample"][0]["label"] == 0


def test_tuples_and_datasets_of_tuples():
    pairs = [("good", "up"), ("bad", "down")]
    for data in (pairs, tf.data.Dataset.from_tensor_slices((["good", "bad"], ["up", "down"]))):
        assert [(e["text"], e["label"]) for e in stream_examples(TASKS["classification"](), data, True, {})] == pairs


def test_a_run_starts_with_what_it_read_and_what_would_spoil_it(toy, logs):
    rows = [(f"good {n}", "up") for n in range(20)] + [("good 1", "down"), ("bad ж", "Up")]
    model = bk.finetune("classification", toy, rows, [("good 2", "up")], epochs=0.1)
    assert model.task.labels == ("down", "up")
    for part in (
        "Read 22 examples", "up 21, down 1", "differ only in case", "one or two examples", "different labels",
        "1 of the 1 eval texts", 'for "ж" 1',
    ):  # fmt: skip
        assert part in logs.text


def test_evaluate_remembers_the_columns_of_training(toy, tmp_path):
    (data := tmp_path / "data.csv").write_text("text,body,label,mood\nx,good,a,up\ny,bad,b,down\n")
    bk.finetune("classification", toy, data, output=tmp_path / "run", text_column="body", label_column="mood", epochs=1)
    model = bk.load(tmp_path / "run")
    assert model.evaluate(data) == model.evaluate([("good", "up"), ("bad", "down")])


def test_parts_of_speech_are_scored_by_accuracy(toy):
    rows = [{"words": ["red", "blue", "sky"], "tags": ["ADJ", "ADJ", "NOUN"]}]
    model = bk.finetune("tagging", toy, rows, epochs=20, learning_rate=0.01)
    assert [entity["text"] for entity in model.predict("red blue sky")["entities"]] == ["red", "blue", "sky"]
    assert model.evaluate([rows[0] | {"tags": ["ADJ", "NOUN", "NOUN"]}])["accuracy"] == pytest.approx(2 / 3)


def test_googles_tfrecords_are_trained_on_as_they_are(toy, tmp_path):
    def record(number):
        ids = [TOKENS.index(token) for token in ("[CLS]", "[MASK]", "[SEP]", "good", "[SEP]", "[PAD]")]
        whole = {"input_ids": ids, "input_mask": [1, 1, 1, 1, 1, 0], "segment_ids": [0, 0, 0, 1, 1, 0]}
        whole |= {
            "masked_lm_positions": [1, 0],
            "masked_lm_ids": [10 + number, 0],
            "next_sentence_labels": [number % 2],
        }
        features = {name: {"int64_list": {"value": values}} for name, values in whole.items()}
        features["masked_lm_weights"] = {"float_list": {"value": [1, 0]}}
        return tf.train.Example(features={"feature": features}).SerializeToString()

    with tf.io.TFRecordWriter(str(path := tmp_path / "examples.tfrecord")) as writer:
        for number in range(8):
            writer.write(record(number))
    ((_, targets),) = bk.pretraining_dataset(path, toy_tokenizer(), batch_size=8).as_numpy_iterator()
    assert sorted(targets["masked_ids"][:, 0]) == list(range(10, 18))
    np.testing.assert_array_equal(targets["sentence_labels"], targets["masked_ids"][:, 0] % 2)
    bk.pretrain(path, tmp_path / "run", model=toy, steps=2, batch_size=4)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(bk.InputError, match="cut off"):
        bk.pretraining_dataset(path, toy_tokenizer())
