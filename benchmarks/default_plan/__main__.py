"""Compares the default plan with two baselines, on labels that are clean, partly wrong, or long-tailed.

    python benchmarks/default_plan DATA RESULTS.jsonl --sets sst2,emotions --rows 300 --seeds 0,1,2
    python benchmarks/default_plan DATA RESULTS.jsonl --report

Each run adds a line to the results, and a run that is there already is skipped. The seed chooses the training rows too.
`peers.py` adds other libraries' lines, and `later_life.py` measures models that are trained again.
"""

import argparse
import functools
import itertools
import logging
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from cases import CONDITIONS, Case, add_result, read_results
from data_sets import DATA_SETS
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import bert_keras as bk

TITLES = {"default": "Default", "tfidf": "TF-IDF", "probe": "Frozen probe", "setfit": "SetFit", "trainer": "Trainer"}
VECTORS: dict[tuple[str, str], np.ndarray] = {}  # By model and text. Every case of a set has the same test rows.


def default(case: Case, train: list[dict], test: list[dict]) -> float:
    data_set, options = DATA_SETS[case.set], {}
    if data_set.task == "multilabel":  # A small sample lacks the rarest labels.
        options["labels"] = sorted({label for row in [*train, *test] for label in row["labels"]})
    return bk.finetune(data_set.task, case.checkpoint, train, seed=case.seed, **options).evaluate(test)[data_set.metric]


def tfidf(case: Case, train: list[dict], test: list[dict]) -> float:
    words = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
    return _logistic(words.fit([row["text"] for row in train]).transform, train, test)


def probe(case: Case, train: list[dict], test: list[dict]) -> float:
    new = list({row["text"] for row in [*train, *test] if (case.checkpoint, row["text"]) not in VECTORS})
    VECTORS.update(zip(((case.checkpoint, text) for text in new), _embedder(case.checkpoint).embed(new), strict=True))
    return _logistic(lambda texts: [VECTORS[case.checkpoint, text] for text in texts], train, test)


@functools.cache
def _embedder(checkpoint: str) -> bk.Predictor:
    return bk.load(checkpoint, "embedding", normalize=True, max_length=128)


def _logistic(vectors_of, train: list[dict], test: list[dict]) -> float:
    """Logistic regression with balanced labels, on all the training rows."""
    sides = [(vectors_of([row["text"] for row in side]), [row["label"] for row in side]) for side in (train, test)]
    return LogisticRegression(C=20, class_weight="balanced", max_iter=1000).fit(*sides[0]).score(*sides[1])


def measure(case: Case, data: Path, results: Path) -> None:
    train, test = case.read(data)
    has_baselines = DATA_SETS[case.set].task == "classification" and "text_pair" not in train[0]
    for method in (default, tfidf, probe) if has_baselines else (default,):
        if (case, method.__name__) not in read_results(results):
            started = time.process_time()
            add_result(results, case, method.__name__, method(case, train, test), time.process_time() - started)


def report(results: Path) -> None:
    """A row's means are over the seeds that all of its methods have."""
    rows = defaultdict(lambda: defaultdict(dict))
    for (case, method), result in read_results(results).items():
        rows[case[:-1]][method][case.seed] = result["score"]
    print("| Model | Set | Rows | Labels | Seeds |", " | ".join(TITLES.values()), "|\n" + "|---" * 10 + "|")
    leads = []
    for row, methods in sorted(rows.items()):
        if seeds := set.intersection(*map(set, methods.values())):
            means = {name: statistics.mean(scores[seed] for seed in seeds) for name, scores in methods.items()}
            cells = [f"{means[name]:.3f}" if name in means else "" for name in TITLES]
            print("|", " | ".join(map(str, (*row, len(seeds), *cells))), "|")
            if row[0] == "minilm" and {"default", "probe"} <= means.keys():
                leads.append(100 * (means["default"] - max(means["probe"], means["tfidf"])))
    if leads:
        print(
            f"\nMiniLM leads the better baseline by {statistics.mean(leads):.1f} points, and at least {min(leads):.1f}."
        )


def main() -> None:
    def names(text: str) -> list[str]:
        return text.split(",")

    def numbers(text: str) -> list[int]:
        return list(map(int, names(text)))

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--sets", type=names, default=list(DATA_SETS))
    parser.add_argument("--models", type=names, default=["minilm"])
    parser.add_argument("--rows", type=numbers, default=[300, 1000])
    parser.add_argument("--conditions", type=names, default=list(CONDITIONS))
    parser.add_argument("--seeds", type=numbers, default=[0, 1, 2])
    parser.add_argument("--report", action="store_true")
    given = parser.parse_args()
    logging.getLogger("bert_keras").setLevel(logging.ERROR)
    grid = itertools.product(given.seeds, given.models, given.sets, given.rows, given.conditions)
    for seed, model, name, rows, condition in () if given.report else grid:
        if condition == "clean" or DATA_SETS[name].task == "classification":
            measure(Case(model, name, rows, condition, seed), given.data, given.results)
    report(given.results)


main()
