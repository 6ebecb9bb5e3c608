"""Measures models that are trained again: on corrected labels, and on a file that has only some of their labels.

python benchmarks/default_plan/later_life.py DATA tickets|updates minilm|tiny
"""

import csv
import logging
import random
import sys
import tempfile
from pathlib import Path

from cases import MODELS
from data_sets import banking

import bert_keras as bk


def tickets(data: Path, start: str, folder: Path) -> None:
    files = {name: data / f"tickets/{name}.csv" for name in ("first", "corrected", "test")}
    first, corrected = (list(csv.DictReader(files[name].open(newline=""))) for name in ("first", "corrected"))
    old_labels = {row["text"]: row["label"] for row in first}
    corrections = [row for row in corrected if old_labels.get(row["text"], row["label"]) != row["label"]]
    runs = {
        "first.csv": (start, files["first"], folder),
        "corrected.csv, continuing": (folder, files["corrected"], None),
        "the corrections alone, continuing": (folder, corrections, None),
        "corrected.csv, afresh": (start, files["corrected"], None),
    }
    for name, (model, train, output) in runs.items():
        trained = bk.finetune("classification", model, train, output=output)
        taken = round(len(corrections) * trained.evaluate(corrections)["accuracy"])
        print(f"{name}: {trained.evaluate(files['test'])['accuracy']:.3f}, {taken} of {len(corrections)} corrections")


def updates(data: Path, start: str, folder: Path) -> None:
    train, test = banking(data, slice(33))
    intents = list(dict.fromkeys(row["label"] for row in train))
    old, new, unseen = intents[:12], intents[12:13], intents[13:]
    random.Random(0).shuffle(train)

    def rows(labels: list[str], part: slice, source: list[dict] = train) -> list[dict]:
        return [row for label in labels for row in [one for one in source if one["label"] == label][part]]

    def show(name: str, model: bk.Predictor) -> None:
        of_old, of_new, of_unseen = (model.evaluate(rows(part, slice(None), test)) for part in (old, new, unseen))
        shares = f"abstains on {of_old['abstained']:.1%}, and on {of_unseen['abstained']:.1%} of unseen intents"
        print(f"{name}: {of_old['accuracy']:.3f} ({of_new['accuracy']:.3f}); {shares}")

    show("12 intents", bk.finetune("classification", start, rows(old, slice(30)), output=folder, abstain=0.05))
    files = {
        "30 rows of a new intent, and 5 of each old one": rows(new, slice(30)) + rows(old, slice(30, 35)),
        "30 rows each of a new intent and 3 old ones": rows(new, slice(30)) + rows(old[:3], slice(30, 60)),
    }
    for name, update in files.items():
        show(name, bk.finetune("classification", folder, update))


logging.getLogger("bert_keras").setLevel(logging.ERROR)
with tempfile.TemporaryDirectory() as temporary:
    {"tickets": tickets, "updates": updates}[sys.argv[2]](Path(sys.argv[1]), MODELS[sys.argv[3]][0], Path(temporary))
