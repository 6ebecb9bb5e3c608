"""Scores that several tasks share. Each is 0 where it would be undefined."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import lazy_loader
import numpy as np

scipy = lazy_loader.load("scipy")


class Confusion(NamedTuple):
    labels: Sequence[str]
    counts: np.ndarray  # [gold, predicted]

    @classmethod
    def of(cls, labels: Sequence[str], pairs: Mapping[tuple[str, str], int]) -> "Confusion":
        """From how often each gold label met each predicted one."""
        ids = {label: index for index, label in enumerate(labels)}
        counts = np.zeros((len(labels), len(labels)), np.int32)
        for (gold, predicted), count in pairs.items():
            counts[ids[gold], ids[predicted]] = count
        return cls(labels, counts)

    def most_confused(self, count: int) -> list[tuple[str, str, int]]:
        """Returns the commonest mistakes, each as the gold label, the predicted one, and how often it was made."""
        mistakes = [(gold, predicted) for gold, predicted in np.argwhere(self.counts) if gold != predicted]
        commonest = sorted(mistakes, key=lambda pair: -self.counts[pair])[:count]
        return [(self.labels[gold], self.labels[other], int(self.counts[gold, other])) for gold, other in commonest]


class SetCounts:
    """Precision, recall and F1 where an example has a set of items, such as entities. An item ends in its label."""

    def __init__(self) -> None:
        self._hits, self._found, self._gold = Counter[Any](), Counter[Any](), Counter[Any]()

    def update(self, gold: Collection[tuple[Hashable, ...]], found: Collection[tuple[Hashable, ...]]) -> None:
        self._hits.update(item[-1] for item in gold if item in found)
        self._found.update(item[-1] for item in found)
        self._gold.update(item[-1] for item in gold)

    def overall(self) -> dict[str, float]:
        return _precision_recall_f1(self._hits.total(), self._found.total(), self._gold.total())

    def by_label(self, labels: Sequence[str]) -> dict[str, Any]:
        """Returns scores such as "f1/positive" for the labels that come up, and the gold "counts/" of all."""
        scores: dict[str, Any] = {"counts/": {label: self._gold[label] for label in labels}}
        for label in labels:
            if self._found[label] or self._gold[label]:
                own = _precision_recall_f1(self._hits[label], self._found[label], self._gold[label])
                scores |= {f"{name}/{label}": score for name, score in own.items()}
        return scores


def _precision_recall_f1(hits: int, found: int, gold: int) -> dict[str, float]:
    return {"precision": hits / max(found, 1), "recall": hits / max(gold, 1), "f1": 2 * hits / max(found + gold, 1)}


def macro_f1(label_scores: Mapping[str, Any], labels: Sequence[str]) -> float:
    """A label that the model lacks is an error in other labels' scores, and is not a further term of the mean."""
    return float(np.mean([label_scores[f"f1/{label}"] for label in labels if f"f1/{label}" in label_scores] or [0]))


def matthews(confusion: Confusion) -> float:
    from sklearn.metrics import matthews_corrcoef  # Here, so that a command that scores nothing does not wait for it.

    gold, predicted = np.nonzero(confusion.counts)
    if len(set(gold)) < 2:
        return 0.0
    return float(matthews_corrcoef(gold, predicted, sample_weight=confusion.counts[gold, predicted].astype(float)))


def pearson(first: Any, second: Any) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def spearman(first: Any, second: Any) -> float:
    return pearson(scipy.stats.rankdata(first), scipy.stats.rankdata(second))
