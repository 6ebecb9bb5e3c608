"""`review`, `suggest` and `--unlabelled`, and their tables on the way back from a spreadsheet."""

import csv
import json
import random

import numpy as np
import openpyxl
import pytest
from support import EXAMPLES, LETTERS

import bert_keras as bk
from bert_keras.cli import main
from bert_keras.finetuning import cross_validation, frozen_vectors, self_training
from bert_keras.finetuning.linear_heads import Rows
from bert_keras.tasks import TASKS
from bert_keras.tasks.base.reading import read_labelled

TOPICS = {"colour": ["red", "blue", "sky"], "place": ["paris", "rome", "lives"], "meal": ["food", "good", "bad"]}


def rows_of(count, seed):
    """Each text has words of its topic, and some letters that keep it from being a near-copy of another."""
    draw = random.Random(seed)
    labels = [list(TOPICS)[number % 3] for number in range(count)]
    texts = (" ".join([*draw.choices(TOPICS[label], k=9), "".join(draw.choices(LETTERS, k=4))]) for label in labels)
    return [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read(data, task="classification", **options):
    return [dict(example) for example in read_labelled(TASKS[task](), data, options)]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
def test_review_puts_wrong_labels_first_changes_nothing_and_is_a_training_file(toy, tmp_path, logs, suffix):
    rows = [row | {"row": "mine"} for row in rows_of(60, 0)]
    rows[3]["label"], rows[10]["label"], rows[0]["text"] = "meal", "colour", "=" + rows[0]["text"]
    rows.append(rows[5] | {"text": f"RE: {rows[5]['text'].upper()}", "label": "place"})
    found = bk.review("classification", toy, write_csv(tmp_path / "a.csv", rows), tmp_path / f"review{suffix}")
    first = {row["predicted_row"]: (row["suggested_label"], row["copy_of"]) for row in found[:3]}
    assert (first[5][0], first[12][0], first[62]) == ("colour", "place", ("meal", 7))
    assert "3 are probably wrong" in logs.text
    back = read(tmp_path / f"review{suffix}")
    assert sorted(map(json.dumps, back)) == sorted(map(json.dumps, read(tmp_path / "a.csv")))


def test_review_names_labels_that_are_one_and_takes_several_labels_a_row(toy, logs):
    rows = rows_of(90, 1)
    split = [row | {"label": "dish"} if number % 6 == 2 else row for number, row in enumerate(rows)]
    bk.review("classification", toy, split)
    assert "apart: dish and meal." in logs.text
    several = [{"text": row["text"], "labels": [row["label"]]} for row in rows]
    several[7]["labels"] = ""
    first = bk.review("multilabel", toy, several)[0]
    assert (first["row"], first["labels"], first["suggested_label"]) == (8, "", ["place"])


def test_the_rounds_of_suggest_close_in_a_spreadsheet_and_embed_each_text_once(toy, tmp_path, logs, monkeypatch):
    pool = rows_of(120, 2)
    truth = {row["text"]: row["label"] for row in pool}
    file = write_csv(
        tmp_path / "pool.csv", [{"id": n, "text": row["text"], "category": "x"} for n, row in enumerate(pool)]
    )
    first = bk.suggest("classification", toy, file, count=24, output=tmp_path / "1.xlsx")
    assert {truth[row["text"]] for row in first} == TOPICS.keys()
    assert all((row["label"], row["suggested_label"], row["row"]) == ("", None, int(row["id"]) + 2) for row in first)
    book = openpyxl.load_workbook(tmp_path / "1.xlsx")
    for cells in list(book.active.rows)[1:-2]:  # The last two stay blank.
        cells[4].value = truth[cells[1].value]
    book.save(tmp_path / "1.xlsx")

    with pytest.raises(bk.InputError, match="typed into it"):
        bk.suggest("classification", toy, file, output=tmp_path / "1.xlsx")
    bk.review("classification", toy, tmp_path / "1.xlsx", tmp_path / "reviewed.csv")
    assert len(read(tmp_path / "reviewed.csv", label_column="category")) == 22

    embedded, embed = [], frozen_vectors._embedded
    monkeypatch.setattr(frozen_vectors, "_embedded", lambda *given: embedded.append(given[2]) or embed(*given))
    second = bk.suggest("classification", toy, file, tmp_path / "1.xlsx", 20)
    assert sum(embedded) <= len(TOPICS)  # The labels' names.
    assert not {row["text"] for row in second} & {row["text"] for row in first}
    assert "2 suggested rows have no label" in logs.text
    assert np.mean([row["suggested_label"] == truth[row["text"]] for row in second]) > 0.8
    assert "estimated accuracy" in logs.text

    typed = [row | {"label": truth[row["text"]]} for row in second] + [first[0] | {"label": "other"}]
    merged = read([tmp_path / "1.xlsx", write_csv(tmp_path / "2.csv", typed)])
    assert (len(merged), merged[-1]) == (42, {"text": first[0]["text"], "label": "other"})
    assert "1 text has another label in a later file" in logs.text


def test_a_blank_is_no_label_yet_in_a_round_of_several_labels(tmp_path):
    cells = ["a,b", "", "[]"]
    rows = [{"text": f"t{n}", "row": n, "label": cell, "suggested_label": '["c"]'} for n, cell in enumerate(cells)]
    assert [row["labels"] for row in read(write_csv(tmp_path / "a.csv", rows), "multilabel")] == [["a", "b"], []]


@pytest.mark.slow
def test_a_taggers_missed_spurious_and_mistyped_entities_are_found(toy, tmp_path):
    draw, rows = random.Random(0), []
    for _ in range(90):
        words = [
            draw.choice(["ada", "bob"]),
            *draw.choices(["the", "is", "in", "left"], k=6),
            draw.choice(["paris", "rome"]),
        ]
        rows.append({"words": words, "tags": ["B-PER", *["O"] * 6, "B-LOC"]})
    rows[0]["tags"][0], rows[1]["tags"][3], rows[2]["tags"][-1] = "O", "B-LOC", "B-PER"
    found = {row["row"]: row["suggested_label"].split(":")[0] for row in bk.review("tagging", toy, rows)[:3]}
    assert found == {1: "missed", 2: "spurious", 3: "mistyped"}

    bk.suggest("tagging", toy, ["bob is in the left is in rome"], rows[3:], output=tmp_path / "next.jsonl")
    written = json.loads((tmp_path / "next.jsonl").read_text())
    assert (written["label"], written["suggested_label"]) == ([], [[0, 3, "PER"], [25, 29, "LOC"]])
    (tmp_path / "next.jsonl").write_text(json.dumps(written | {"label": [[0, 3, "PER"]]}))
    assert read(tmp_path / "next.jsonl", "tagging")[0]["entities"] == [(0, 3, "PER")]


def test_other_tasks_and_an_output_that_is_an_input_are_refused(toy, tmp_path):
    with pytest.raises(bk.InputError, match="classification, multilabel and tagging"):
        bk.review("regression", toy, EXAMPLES["regression"])
    with pytest.raises(bk.InputError, match="the data itself"):
        bk.suggest("classification", toy, ["a"], [tmp_path / "1.csv"], output=tmp_path / "1.csv")
    with pytest.raises(bk.InputError, match="unlabelled is for"):
        bk.finetune("regression", toy, EXAMPLES["regression"], unlabelled=["a"])


def test_unlabelled_vectors_help_where_they_are_on_topic_and_do_no_harm_elsewhere():
    draw, gains = np.random.default_rng(0), {"on": [], "off": []}
    for _ in range(4):
        centers, others = draw.normal(size=(2, 8, 30))

        def sample(count, centers=centers):
            return (centers[np.arange(count) % 8] + 1.3 * draw.normal(size=(count, 30))).astype("f")

        rows = Rows(sample(32), np.eye(8, dtype="f")[np.arange(32) % 8], np.ones(32, "f"))
        problem = cross_validation.Problem(rows, np.arange(32), rows.where(np.zeros(32, bool)), True)
        plain, test = cross_validation.fit(problem), sample(2000)
        for name, pool in (("on", sample(600)), ("off", sample(600, others))):
            fits = plain, self_training.improved(problem, plain, self_training.Pool(pool))[0]
            before, after = (np.mean(fit.head.logits(test).argmax(1) == np.arange(2000) % 8) for fit in fits)
            gains[name].append(after - before)
    assert np.mean(gains["on"]) > 0.03 and np.mean(gains["off"]) > -0.005


@pytest.mark.slow
def test_no_near_copy_of_a_scored_row_is_among_the_unlabelled_texts(toy, logs):
    train, held, others = rows_of(30, 3), rows_of(15, 4), ["ada left", "john smith is in the film", "who is bob?"]
    copies = [f"{row['text'].upper()}!" for row in [*train, *held]]
    bk.finetune("classification", toy, train, held, unlabelled=[*copies, *others], epochs=1)
    assert "45 are near-copies of labelled ones, and 3 are tried" in logs.text


@pytest.mark.slow
def test_the_commands_take_several_files(toy, tmp_path, logs):
    def run(*words):
        main.run(list(map(str, words)))

    files = [write_csv(tmp_path / f"{seed}.csv", rows_of(24, seed)) for seed in range(3)]
    common = ("--task", "classification", "--model", toy)
    labelled = ("--labelled", files[0], "--labelled", files[1])
    run("suggest", *common, "--data", files[2], *labelled, "--count", 5, "--output", tmp_path / "next.csv")
    assert "the last 24 rows" in logs.text
    train = ("--train", files[0], "--train", files[1], "--train", tmp_path / "next.csv", "--keep_layers", 1)
    run("finetune", *common, *train, "--unlabelled", files[2], "--epochs", 1, "--output", tmp_path / "run")
    assert bk.load(tmp_path / "run").network.encoder.config.num_hidden_layers == 1
    run("review", *common[:2], "--model", tmp_path / "run", "--data", files[0], "--output", tmp_path / "r.csv")
    assert f"Using {toy}" in logs.text
