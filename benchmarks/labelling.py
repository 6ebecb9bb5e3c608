"""The labelling loop: python benchmarks/labelling.py DATA ROW [SET...]. It needs `pip install cleanlab small-text`.

readme: the README's commands, with Banking77's own labels typed into the workbook, beside TF-IDF on the same labels.
review: the share of wrong labels among the most doubted tenth of 600 rows, of which a tenth are wrong.
suggest: the frozen model's score after three rounds of 100 labels, by who chose the rows.
tickets: how many of that set's wrong labels are among the first 30 rows.
unlabelled: fine-tuning on a few rows of Banking77 alone, with unlabelled texts, and after pretraining on those.
scale: the time and the memory of the commands, for 10,000 texts and for 100,000.
"""

import csv
import functools
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import openpyxl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import bert_keras as bk
from bert_keras.labelling import setting_up
from bert_keras.tasks.base.reading import read_labelled

sys.path.insert(0, str(Path(__file__).with_name("default_plan")))
import data_sets
from cases import MODELS

data, SEEDS = Path(sys.argv[1]), range(3)
TASKS = {
    "banking": "classification",
    "chnsenticorp": "classification",
    "goemotions": "multilabel",
    "conll2003": "tagging",
}
POOLS = {"banking": 5000, "chnsenticorp": 800, "goemotions": 2000, "conll2003": 1500}


@functools.cache
def rows_of(name):
    """Banking77 is cut down to its first 30 intents in sorted order, and the others to a sample."""
    if name == "banking":
        sides = data_sets.banking(data, slice(None))
        intents = sorted({row["label"] for row in sides[0]})[:30]
        return tuple([row for row in side if row["label"] in intents] for side in sides)
    train, test = getattr(data_sets, name)(data)
    return random.Random(0).sample(train, POOLS[name]), random.Random(0).sample(test, 300)


def model_of(name):
    return MODELS["minilm"][name == "chnsenticorp"]


@functools.cache
def judge_of(name):
    start, task, _ = setting_up.opened("review", TASKS[name], model_of(name), {})
    return setting_up.judge_of(start, task.with_settings_from_data(read_labelled(task, rows_of(name)[0], {})))


def examples_of(name, rows):
    return list(read_labelled(judge_of(name).pipeline.task, rows, {}))


def vectors_of(name, rows):
    return normalize(judge_of(name).survey(examples_of(name, rows)).vectors)


def regression():
    return LogisticRegression(C=20, max_iter=300)


def spoiled(name, rows, draw, is_similar):
    """The first tenth of the rows get a wrong label: any other, or the one whose rows lie nearest."""
    if name == "conll2003":
        rows = sorted(rows, key=lambda row: set(row["tags"]) == {"O"})
        return [row | {"tags": spoiled_tags(row["tags"], draw, is_similar)} for row in rows[:60]] + rows[60:]
    field, vectors = "labels" if name == "goemotions" else "label", vectors_of(name, rows)
    owned = [np.ravel(row[field]).tolist() for row in rows]
    labels = sorted({label for own in owned for label in own})
    means = normalize([vectors[[label in own for own in owned]].mean(0) - vectors.mean(0) for label in labels])
    wrong = []
    for row, own in zip(rows[:60], owned, strict=False):
        others = [labels[n] for n in np.argsort(-means @ means[labels.index(own[0])]) if labels[n] not in own]
        other = others[0] if is_similar else draw.choice(others)
        wrong.append(row | {field: [other, *own[1:]] if field == "labels" else other})
    return wrong + rows[60:]


def spoiled_tags(tags, draw, is_similar):
    """One entity is missed or gets another type. The similar types are places and organizations."""
    first = draw.choice([n for n, tag in enumerate(tags) if tag != "O" and (not n or tags[n - 1][2:] != tag[2:])])
    stop = next((n for n in range(first, len(tags)) if tags[n][2:] != tags[first][2:]), len(tags))
    others = [tag for tag in ("I-ORG", "I-LOC", "I-PER", "I-MISC", "O") if tag[2:] != tags[first][2:]]
    return [*tags[:first], *[others[0] if is_similar else draw.choice(others)] * (stop - first), *tags[stop:]]


def cleanlabs_quality(name, rows):
    import cleanlab

    judge, examples, folds = judge_of(name), examples_of(name, rows), KFold(5, shuffle=True, random_state=0)
    if name == "conll2003":
        words = [own for _, own in sorted(judge._words(examples))]
        labels = [judge._types(*pair).tolist() for pair in zip(examples, words, strict=True)]
        sizes, vectors = list(map(len, labels)), normalize(np.concatenate([own.vectors for own in words]))
        options = {"groups": np.repeat(range(len(sizes)), sizes), "cv": GroupKFold(5), "method": "predict_proba"}
        chances = np.split(
            cross_val_predict(regression(), vectors, np.concatenate(labels), **options), np.cumsum(sizes)[:-1]
        )
        return cleanlab.token_classification.rank.get_label_quality_scores(labels, chances)[0]
    vectors, targets = vectors_of(name, rows), np.array(list(map(judge.pipeline.task.label_vector, examples)))
    targets = targets[:, targets.sum(0) > (3 if name == "goemotions" else 0)]
    predicted = functools.partial(cross_val_predict, regression(), vectors, cv=folds, method="predict_proba")
    if name != "goemotions":
        return cleanlab.rank.get_label_quality_scores(targets.argmax(1), predicted(targets.argmax(1)))
    chances = np.column_stack([predicted(column)[:, 1] for column in targets.T])
    listed = [np.flatnonzero(own).tolist() for own in targets]
    return cleanlab.multilabel_classification.get_label_quality_scores(listed, chances)


def review(name):
    for is_similar in (False, True)[: 1 if name == "chnsenticorp" else 2]:
        shares = []
        for draw in map(random.Random, SEEDS):
            rows = spoiled(name, draw.sample(rows_of(name)[0], 600), draw, is_similar)
            ours = [row["row"] <= 60 for row in bk.review(TASKS[name], model_of(name), rows)[:60]]
            shares.append([np.mean(ours), np.mean(np.argsort(cleanlabs_quality(name, rows))[:60] < 60)])
        print(
            name,
            "similar" if is_similar else "random",
            "noise: ours, cleanlab",
            np.mean(shares, 0).round(3),
            flush=True,
        )
    clean = bk.review(TASKS[name], model_of(name), random.Random(0).sample(rows_of(name)[0], 600))
    print(name, "alarms among 600 rows as published:", sum(row["doubt"] > 0.5 for row in clean), flush=True)


def breaking_ties(name, pool, chosen):
    from small_text import BreakingTies, SklearnClassifier, SklearnDataset

    vectors = vectors_of(name, pool)
    labels = np.unique([pool[n]["label"] for n in chosen], return_inverse=True)[1]
    classifier = SklearnClassifier(regression(), labels.max() + 1).fit(SklearnDataset(vectors[chosen], labels))
    unlabelled, everything = np.setdiff1d(range(len(pool)), chosen), SklearnDataset(vectors, np.zeros(len(pool), int))
    return BreakingTies().query(classifier, everything, unlabelled, np.array(chosen), labels, n=100).tolist()


def suggest(name):
    (train, test), judge, scores = rows_of(name), judge_of(name), []

    def score(pool, chosen):
        judge.learn(examples_of(name, [pool[n] for n in chosen]))
        return judge.agreement(examples_of(name, test)).mean()

    for draw in map(random.Random, SEEDS):
        pool, rounds = draw.sample(train, len(train)), []
        texts = [{field: row[field] for field in ("text", "words") if field in row} for row in pool]
        for _ in range(3):
            labelled = [[pool[n] for n in own] for own in rounds] or None
            rounds.append([row["row"] - 1 for row in bk.suggest(TASKS[name], model_of(name), texts, labelled)])
        ways = [range(100), rounds[0], range(300), np.concatenate(rounds)]
        if TASKS[name] == "classification":  # It starts from our first round, since it needs labels.
            second = rounds[0] + breaking_ties(name, pool, rounds[0])
            ways.append(second + breaking_ties(name, pool, second))
        scores.append([score(pool, chosen) for chosen in ways])
    print(name, "100 at random, ours; 300 at random, ours, small-text's", np.mean(scores, 0).round(3), flush=True)


def readme(_):
    """It works in the current folder, where it leaves the files that the README names."""
    train, test = rows_of("banking")

    def run(command):
        subprocess.run([sys.executable, "-m", "bert_keras", *command.split()], check=True)

    for name, rows, columns in (("texts.csv", train, ["text"]), ("test.csv", test, ["text", "label"])):
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows([columns, *([row[column] for column in columns] for row in rows)])
    start = f"--task classification --model {model_of('banking')}"
    run(f"suggest {start} --data texts.csv --output round_1.xlsx")
    book, labelled = openpyxl.load_workbook("round_1.xlsx"), []
    header, *rows = book.active.rows
    row_column, label_column = ([cell.value for cell in header].index(name) for name in ("row", "label"))
    for cells in rows:
        labelled.append(train[int(cells[row_column].value) - 2])  # The header is row 1.
        cells[label_column].value = labelled[-1]["label"]
    book.save("round_1.xlsx")
    run(f"finetune {start} --train round_1.xlsx --unlabelled texts.csv --output runs/intents")
    run("evaluate --model runs/intents --data test.csv")

    sides = [([row["text"] for row in side], [row["label"] for row in side]) for side in (labelled, test)]
    words = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
    tfidf = make_pipeline(words, LogisticRegression(C=20, class_weight="balanced")).fit(*sides[0])
    print(f"TF-IDF on the same labels: {tfidf.score(*sides[1]):.3f}")


def tickets(_):
    truth = list(csv.DictReader((data / "tickets/first_truth.csv").open(newline="")))
    rows = bk.review("classification", model_of("banking"), list(csv.DictReader((data / "tickets/first.csv").open())))
    print(sum(row["label"] != truth[row["row"] - 1]["label"] for row in rows[:30]), "of the first 30 are wrong")


def unlabelled(_):
    (train, test), others = rows_of("banking"), [row["text"] for row in rows_of("goemotions")[0]]
    pool = random.Random(0).sample(train, len(train))
    texts = [row["text"] for row in pool[300:]]
    with tempfile.TemporaryDirectory() as folder:
        bk.pretrain(texts, folder, model=MODELS["tiny"][0], steps=300, max_length=32, sentence_task="none")
        runs = {
            "Tiny alone": (MODELS["tiny"][0], 100, {}),
            "Tiny after pretraining on the texts": (folder, 100, {}),
            "Tiny with the texts": (MODELS["tiny"][0], 100, {"unlabelled": texts}),
            "MiniLM alone": (model_of("banking"), 100, {}),
            "MiniLM with the texts": (model_of("banking"), 100, {"unlabelled": texts}),
            "MiniLM with texts off topic": (model_of("banking"), 100, {"unlabelled": others}),
            "MiniLM with the texts, 300 labels": (model_of("banking"), 300, {"unlabelled": texts}),
        }
        for title, (model, count, options) in runs.items():
            trained = bk.finetune("classification", model, pool[:count], **options)
            print(f"{title}: {trained.evaluate(test)['accuracy']:.3f}", flush=True)


def scale(size):
    words = " ".join(file.read_text() for file in sorted(data.glob("sotu/*.txt"))).split()
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            texts = [" ".join(words[12 * n : 12 * n + 12]) for n in range(count)]
            Path(folder, "pool.txt").write_text("\n".join(texts))
            with Path(folder, "done.csv").open("w", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *((one, len(one) % 5) for one in texts[:200])])
            command = [sys.executable, "-m", "bert_keras", "suggest", "--task", "classification", "--data", "pool.txt"]
            command += ["--model", MODELS[size][0], "--output", "next.csv"]
            for more in ([], ["--labelled", "done.csv"]):
                started, place = time.perf_counter(), {"cwd": folder, "env": os.environ | {"BERT_KERAS_CACHE": folder}}
                _, status, usage = os.wait4(
                    subprocess.Popen([*command, *more], stderr=subprocess.DEVNULL, **place).pid, 0
                )
                assert not status
                seconds = f"{time.perf_counter() - started:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU-s"
                print(
                    f"{count:,} texts, round {1 + bool(more)}: {seconds}, {usage.ru_maxrss / 1024:.0f} MiB", flush=True
                )


logging.getLogger("bert_keras").setLevel(logging.ERROR)
for argument in sys.argv[3:] or {"review": TASKS, "suggest": TASKS}.get(sys.argv[2], ["minilm"]):
    {row.__name__: row for row in (readme, review, suggest, tickets, unlabelled, scale)}[sys.argv[2]](argument)
