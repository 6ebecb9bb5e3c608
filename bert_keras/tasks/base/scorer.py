"""Scores predictions one at a time, as a Keras metric does."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from bert_keras.data.examples import Example
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.schema import Schema
from bert_keras.tasks.base.verdicts import Review, Verdict
from bert_keras_runtime.outputs import Prediction

Predict = Callable[[Sequence[dict[str, Any]]], list[Prediction]]
_PREDICTED_AT_ONCE = 1024


class ScoredTask(Protocol):
    """What a scorer reads of its task."""

    @property
    def main_metric(self) -> str: ...
    @property
    def schema(self) -> Schema: ...
    def evaluate(self, examples: Sequence[Example], predict: Predict) -> dict[str, Any]: ...


OwnTask = TypeVar("OwnTask", bound=ScoredTask)


class Baseline(NamedTuple):
    description: str  # It completes "... scores 0.5".
    score: float


class Scorer(abc.ABC, Generic[OwnTask]):
    """For one pass over `examples`. A subclass writes `update` and `result`."""

    def __init__(self, task: OwnTask, examples: Sequence[Example]) -> None:
        self.task, self.examples = task, examples
        self.unknown_labels: dict[str, str] = {}  # The data's labels that the model lacks, and where each first is.

    @property
    def main_metric(self) -> str:
        return self.task.main_metric

    @abc.abstractmethod
    def update(self, example: Example, prediction: Prediction) -> Verdict:
        """Counts one prediction. The verdicts give the list of errors, and the main score's interval."""

    @abc.abstractmethod
    def result(self) -> dict[str, Any]:
        """Scores by name. Those of one label are named as in "f1/good", and "confusion/" is a `Confusion`."""

    def main_score(self, pairs: np.ndarray) -> float:
        """The main metric, from the `pair` of each verdict: [examples, 2]"""
        return float(pairs[:, 0].sum() / max(pairs[:, 1].sum(), 1))

    def trivial_baseline(self, training: Sequence[Example]) -> Baseline | None:
        """What can be scored on the examples without reading their texts."""
        return Baseline("an empty answer", 0.0)

    def is_above_chance(self) -> bool:
        """Whether the predictions clearly follow the texts, by a finer sign than the main score and its baseline."""
        return False

    def predictions(self, predict: Predict) -> Iterator[tuple[Example, Prediction]]:
        return predictions_of(predict, self.examples)

    def run(self, predict: Predict, review: Review | None = None) -> dict[str, Any]:
        for example, prediction in self.predictions(predict):
            verdict = self.update(example, prediction)
            if review is not None:
                review.add(verdict, {"where": str(example.where)} | self.task.schema.texts_in(example))
        return self.result()

    def gold_label(self, label: str, known: Sequence[str], example: Example) -> str:
        """The model's own spelling of a label. One that it lacks stays as it is, so no prediction can match it."""
        label_id = label_names.find(label, known)
        if label_id is None:
            self.unknown_labels.setdefault(label, str(example.where))
            return label
        return known[label_id]


class OwnEvaluation(Scorer):
    """For a task that has its own `evaluate`. There are then no verdicts."""

    def run(self, predict: Predict, review: Review | None = None) -> dict[str, Any]:
        return self.task.evaluate(self.examples, predict)

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        raise TypeError("The task's own evaluate scores all the examples at once.")

    def result(self) -> dict[str, Any]:
        raise TypeError("The task's own evaluate scores all the examples at once.")

    def trivial_baseline(self, training: Sequence[Example]) -> None:
        return None


def predictions_of(predict: Predict, examples: Sequence[Example]) -> Iterator[tuple[Example, Prediction]]:
    """Each example with its prediction, a part at a time: with many labels, all the scores would not fit in memory."""
    for first in range(0, len(examples), _PREDICTED_AT_ONCE):
        part = examples[first : first + _PREDICTED_AT_ONCE]
        yield from zip(part, predict(part), strict=True)
