"""A judge fits the frozen model to labelled rows, and says what it makes of any row. There is one for each task."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_keras.data.examples import Example
from bert_keras.finetuning import cross_validation, frozen_model, frozen_vectors
from bert_keras.finetuning.linear_heads import Head
from bert_keras.inference.pipeline import Pipeline
from bert_keras.tasks.base.abilities import ChoosesLabels

_COMPARED_PAIRS, _FEWEST_COMPARED_ROWS = 20, 8
_TOLD_APART = 0.8  # Two labels are, if the model ranks a row of each in the right order at least so often.


class Opinions(NamedTuple):
    """Of labelled rows, each by a head that has seen neither the row nor its near-copies."""

    doubt: np.ndarray  # [rows]: the probability that the row's label is wrong.
    suggested: list[Any]  # For each row, what the model would give it.
    agreement: np.ndarray  # [rows], from 0 to 1: how far that is the row's own label.
    alike_labels: list[tuple[str, str]]  # The pairs that the data cannot tell apart.


class Survey(NamedTuple):
    """Of unlabelled rows."""

    vectors: np.ndarray  # [rows, width]
    margins: np.ndarray | None  # [rows]: by how much the best guess leads. It is None before any label is learned.


class Judge(abc.ABC):
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.head: Head | None = None

    @abc.abstractmethod
    def learn(self, examples: Sequence[Example]) -> Opinions:
        """Fits the head, and judges the examples' own labels."""

    @abc.abstractmethod
    def survey(self, examples: Sequence[Example]) -> Survey: ...

    @abc.abstractmethod
    def guesses(self, examples: Sequence[Example]) -> list[Any]:
        """Returns the head's labels for the examples, as a user would write them."""

    @abc.abstractmethod
    def agreement(self, examples: Sequence[Example]) -> np.ndarray:
        """Returns how far the head's guesses are the examples' own labels, from 0 to 1."""


class TextJudge(Judge):
    """For classification and multilabel, where a text has one vector."""

    _pooling = "mean"

    @property
    def _task(self) -> ChoosesLabels:
        assert isinstance(self.pipeline.task, ChoosesLabels)
        return self.pipeline.task

    def learn(self, examples: Sequence[Example]) -> Opinions:
        embedded = frozen_model.embed(self.pipeline, examples)
        if self._task.pairs and len(examples) <= cross_validation.MOST_ROWS:  # [CLS] may know whether two texts match.
            self._pooling = frozen_model.best_pooling(embedded, ["mean", "cls"])
        problem = embedded.problem(embedded.vectors.pooled_by(self._pooling))
        fit, targets = cross_validation.fit_on_sample(problem), problem.rows.targets
        self.head = fit.head
        # The only rows of a label cannot be judged by the others, so nothing else is suggested for them.
        suggested = np.where(problem.is_judged()[:, None], self._chosen(fit.logits), targets > 0)
        alike = [(self._task.labels[one], self._task.labels[other]) for one, other in _alike(fit.logits, targets)]
        return Opinions(fit.doubt, self._named(suggested), _overlap(self._chosen(fit.logits), targets), alike)

    def survey(self, examples: Sequence[Example]) -> Survey:
        vectors = frozen_vectors.of(self.pipeline, examples).pooled_by(self._pooling)
        if self.head is None:
            return Survey(vectors, None)
        logits = self.head.logits(vectors)
        return Survey(vectors, lead_of_best(logits) if self._task.are_exclusive else np.abs(logits).min(1))

    def guesses(self, examples: Sequence[Example]) -> list[Any]:
        return self._named(self._chosen(self._logits(examples)))

    def agreement(self, examples: Sequence[Example]) -> np.ndarray:
        return _overlap(self._chosen(self._logits(examples)), np.array(list(map(self._task.label_vector, examples))))

    def _logits(self, examples: Sequence[Example]) -> np.ndarray:
        assert self.head is not None
        return self.head.logits(frozen_vectors.of(self.pipeline, examples).pooled_by(self._pooling))

    def _chosen(self, logits: np.ndarray) -> np.ndarray:
        """Returns [rows, labels] of bool. The best label is always chosen, since a guess of none helps nobody."""
        is_best = np.arange(logits.shape[1]) == logits.argmax(1)[:, None]
        return is_best if self._task.are_exclusive else is_best | (logits > 0)

    def _named(self, chosen: np.ndarray) -> list[Any]:
        names = [[self._task.labels[label] for label in np.flatnonzero(row)] for row in chosen]
        return [own[0] for own in names] if self._task.are_exclusive else names


def lead_of_best(logits: np.ndarray) -> np.ndarray:
    second, best = np.partition(logits, -2, axis=1)[:, -2:].T
    return best - second


def _overlap(chosen: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return 2 * (chosen * targets).sum(1) / (chosen.sum(1) + targets.sum(1))


def _alike(logits: np.ndarray, targets: np.ndarray) -> list[tuple[int, int]]:
    """Returns those of the most confused pairs of labels whose rows the logits cannot sort, the worst first."""
    confusions = np.zeros((targets.shape[1],) * 2)
    np.add.at(confusions, logits.argmax(1), targets)
    confusions = np.triu(confusions + confusions.T, 1)
    found = []
    for place in np.argsort(-confusions, axis=None)[: min(_COMPARED_PAIRS, np.count_nonzero(confusions))]:
        one, other = divmod(int(place), len(confusions))
        leads = logits[:, one] - logits[:, other]
        of_one, of_other = leads[targets[:, one] > targets[:, other]], leads[targets[:, one] < targets[:, other]]
        if min(len(of_one), len(of_other)) >= _FEWEST_COMPARED_ROWS:
            found.append((np.searchsorted(np.sort(of_other), of_one).mean() / len(of_other), one, other))
    return [(one, other) for rightly_ordered, one, other in sorted(found) if rightly_ordered < _TOLD_APART]
