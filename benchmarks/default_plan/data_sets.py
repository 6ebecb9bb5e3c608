"""The benchmark's data sets. Each gives its task, its training rows and its test rows, as dicts."""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class DataSet(NamedTuple):
    task: str
    metric: str
    read: Callable[[Path], tuple[list[dict], list[dict]]]
    is_chinese: bool = False


def table(path: Path, columns: dict[str, int], has_header: bool = True) -> list[dict]:
    lines = path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
    rows = [line.split("\t") for line in (lines[1:] if has_header else lines)]
    return [{field: row[place] for field, place in columns.items()} for row in rows]


def tagged(path: Path) -> list[dict]:
    sentences = []
    for block in path.read_text().strip().split("\n\n"):
        rows = [line.split() for line in block.splitlines() if not line.startswith("-DOCSTART-")]
        if rows:
            sentences.append({"words": [row[0] for row in rows], "tags": [row[-1] for row in rows]})
    return sentences


def banking(data: Path, intents: slice) -> tuple[list[dict], list[dict]]:
    sides = []
    for name in ("train", "test"):
        with (data / f"banking77/{name}.csv").open(newline="") as file:
            sides.append([{"text": row["text"], "label": row["category"]} for row in csv.DictReader(file)])
    chosen = list(dict.fromkeys(row["label"] for row in sides[0]))[intents]
    train, test = ([row for row in side if row["label"] in chosen] for side in sides)
    return train, test


def sst2(data: Path) -> tuple[list[dict], list[dict]]:
    train, test = (table(data / f"sst2/{name}.tsv", {"text": 0, "label": 1}) for name in ("train", "dev"))
    return [row for row in train if len(row["text"].split()) >= 6], test  # Most of the others are fragments.


def stsb(data: Path) -> tuple[list[dict], list[dict]]:
    columns = {"text": 5, "text_pair": 6, "label": 4}
    return table(data / "stsb/sts-train.csv", columns, False), table(data / "stsb/sts-dev.csv", columns, False)


def mrpc(data: Path) -> tuple[list[dict], list[dict]]:
    columns = {"text": 3, "text_pair": 4, "label": 0}
    return table(data / "mrpc/train.tsv", columns), table(data / "mrpc/dev.tsv", columns)


def goemotions(data: Path) -> tuple[list[dict], list[dict]]:
    sides = (table(data / f"goemotions/{name}.tsv", {"text": 0, "labels": 1}, False) for name in ("train", "dev"))
    train, test = ([row | {"labels": row["labels"].split(",")} for row in side] for side in sides)
    return train, test


def emotions(data: Path) -> tuple[list[dict], list[dict]]:
    """The rows of GoEmotions that have one label, under its name. Neutral is left out, since it is no emotion."""
    names = (data / "goemotions/labels.txt").read_text().split()
    train, test = (
        [{"text": row["text"], "label": names[int(row["labels"][0])]} for row in side if len(row["labels"]) == 1]
        for side in goemotions(data)
    )
    return [row for row in train if row["label"] != "neutral"], [row for row in test if row["label"] != "neutral"]


def conll2003(data: Path) -> tuple[list[dict], list[dict]]:
    return tagged(data / "conll2003/eng.train"), tagged(data / "conll2003/eng.testa")


def chnsenticorp(data: Path) -> tuple[list[dict], list[dict]]:
    train, test = (table(data / f"chnsenticorp/{name}.tsv", {"text": 1, "label": 0}) for name in ("train", "dev"))
    seen = {row["text"] for row in train}
    return train, [row for row in test if row["text"] not in seen]


def lcqmc(data: Path) -> tuple[list[dict], list[dict]]:
    rows = table(data / "lcqmc/dev.tsv", {"text": 0, "text_pair": 1, "label": 2}, False)
    return rows[1000:], rows[:1000]


def resumes(data: Path) -> tuple[list[dict], list[dict]]:
    return tagged(data / "resume_ner/train.char.bmes"), tagged(data / "resume_ner/test.char.bmes")


def cluener(data: Path) -> tuple[list[dict], list[dict]]:
    train, test = ((data / f"cluener/{name}.json").read_text().splitlines() for name in ("train", "dev"))
    return list(map(json.loads, train)), list(map(json.loads, test))


# The plan's rules were chosen on these,
CHOSEN_ON = {
    "banking_first_20": DataSet("classification", "accuracy", lambda data: banking(data, slice(20))),
    "sst2": DataSet("classification", "accuracy", sst2),
    "mrpc": DataSet("classification", "accuracy", mrpc),
    "stsb": DataSet("regression", "spearman", stsb),
    "conll_tagging": DataSet("tagging", "f1", conll2003),
    "goemotions": DataSet("multilabel", "f1", goemotions),
}
# and are reported on these.
REPORTED_ON = {
    "banking_last_57": DataSet("classification", "accuracy", lambda data: banking(data, slice(20, None))),
    "emotions": DataSet("classification", "accuracy", emotions),
    "conll_spans": DataSet("spans", "f1", conll2003),
    "chnsenticorp": DataSet("classification", "accuracy", chnsenticorp, is_chinese=True),
    "lcqmc": DataSet("classification", "accuracy", lcqmc, is_chinese=True),
    "resumes": DataSet("tagging", "f1", resumes, is_chinese=True),
    "cluener": DataSet("spans", "f1", cluener, is_chinese=True),
}
DATA_SETS = CHOSEN_ON | REPORTED_ON
