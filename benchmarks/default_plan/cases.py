"""A case is a sample of a data set under a condition. The results file has one line for each case and method."""

import json
import random
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from data_sets import DATA_SETS

MODELS = {  # For English, and for Chinese.
    "tiny": ("google/bert_uncased_L-2_H-128_A-2",) * 2,
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
    "base": ("google-bert/bert-base-uncased", "google-bert/bert-base-chinese"),
}
TEST_ROWS = 1000


def clean(train: list[dict], rows: int, draw: random.Random) -> list[dict]:
    return draw.sample(train, min(rows, len(train)))


def a_tenth_wrong(train: list[dict], rows: int, draw: random.Random) -> list[dict]:
    sample, labels = clean(train, rows, draw), sorted({row["label"] for row in train})
    for place in draw.sample(range(len(sample)), len(sample) // 10):
        others = [label for label in labels if label != sample[place]["label"]]
        sample[place] = sample[place] | {"label": draw.choice(others)}
    return sample


def long_tail(train: list[dict], rows: int, draw: random.Random) -> list[dict]:
    """The label of rank k is drawn 1/k as often as the first, and the second of two labels a quarter as often."""
    counts = Counter(row["label"] for row in train)
    ranked = draw.sample(sorted(counts), len(counts))
    exponent = 2 if len(ranked) == 2 else 1
    chances = {label: rank**-exponent / counts[label] for rank, label in enumerate(ranked, 1)}
    return sorted(train, key=lambda row: draw.expovariate(chances[row["label"]]))[:rows]


CONDITIONS = {"clean": clean, "wrong": a_tenth_wrong, "tail": long_tail}


class Case(NamedTuple):
    model: str
    set: str
    rows: int
    condition: str
    seed: int

    @property
    def checkpoint(self) -> str:
        return MODELS[self.model][DATA_SETS[self.set].is_chinese]

    def read(self, data: Path) -> tuple[list[dict], list[dict]]:
        """Returns the training rows and the test rows. The condition never changes the test rows."""
        train, test = DATA_SETS[self.set].read(data)
        sample = CONDITIONS[self.condition](train, self.rows, random.Random(self.seed))
        return sample, random.Random(0).sample(test, min(TEST_ROWS, len(test)))


def read_results(path: Path) -> dict[tuple[Case, str], dict]:
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else []
    return {(Case(*(line[field] for field in Case._fields)), line["method"]): line for line in lines}


def add_result(path: Path, case: Case, method: str, score: float, seconds: float) -> None:
    with path.open("a") as file:
        print(json.dumps(case._asdict() | {"method": method, "score": score, "seconds": seconds}), file=file)
