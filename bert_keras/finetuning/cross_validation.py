"""The cheap model: the linear head that best predicts rows which it was not fitted on, if some labels are wrong.

Each row is predicted by a head that has seen neither it nor its near-copies. The labels are taken to be a mixture: most
follow from the texts, and a share is wrong at random. The head, its temperature and that share are chosen together, as
those under which the given labels are likeliest. The same mixture then says how far each label can be trusted.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from bert_keras.finetuning import linear_heads
from bert_keras.finetuning.linear_heads import Head, Rows

FOLDS = 5
MOST_ROWS = 10_000  # More would hardly improve a linear head.
_LEAST_TRUST = 0.02  # Even a doubted row counts a little, so that a label of doubted rows alone is still learned.
_WRONG_SHARES = np.array([0.002, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3])
_LOGISTIC_FREEDOM = 20.0


@dataclasses.dataclass(frozen=True)
class Problem:
    rows: Rows
    groups: np.ndarray  # [rows]. Near-copies have the same number, and stay in one fold.
    hints: Rows  # Rows that are always learned from and never scored, such as the labels' own names.
    are_exclusive: bool  # Whether a row has exactly one label.
    label_weights: np.ndarray | None = None  # [labels]: the user's class weights.

    def where(self, is_chosen: np.ndarray) -> "Problem":
        return dataclasses.replace(self, rows=self.rows.where(is_chosen), groups=self.groups[is_chosen])

    def weighted(self, weights: np.ndarray) -> "Problem":
        return dataclasses.replace(self, rows=self.rows._replace(weights=weights.astype(np.float32)))

    def balancing_weights(self) -> np.ndarray:
        """[labels]. By default, a rare label is raised halfway: more would cost accuracy, and less would lose it."""
        return self.rows.counts.clip(1) ** -0.5 if self.label_weights is None else self.label_weights

    def is_judged(self) -> np.ndarray:
        """[rows]. A row cannot be predicted from the others if its own group holds all the rows of its label."""
        if not self.are_exclusive:
            return np.full(len(self.groups), len(set(self.groups)) > 1)
        labels = self.rows.targets.argmax(1)
        label_of_each_group = np.unique(np.column_stack([labels, self.groups]), axis=0)[:, 0]
        return np.bincount(label_of_each_group)[labels] > 1

    def folds(self) -> np.ndarray:
        """[rows]. The groups are dealt out label by label, so that each fold has its share of every label."""
        _, first_rows, group_of_row = np.unique(self.groups, return_index=True, return_inverse=True)
        order = np.argsort(self.rows.targets[first_rows].argmax(1), kind="stable")
        return (np.argsort(order) % FOLDS)[group_of_row]


class Fit(NamedTuple):
    head: Head  # Fitted on all the rows.
    logits: np.ndarray  # [rows, labels], each from a head that has not seen the row.
    doubt: np.ndarray  # [rows]: the probability that the row's label is wrong.
    loss: float  # The mean negative log likelihood of the labels.

    @property
    def trust(self) -> np.ndarray:
        return np.maximum(1 - self.doubt, _LEAST_TRUST).round(2)


class _Mixture(NamedTuple):
    loss: float
    doubt: np.ndarray


def fit(problem: Problem) -> Fit:
    """Cross-validates twice. The second time, each row counts by the trust that the first has put in its label."""
    return best(trusted(problem, quick_fit(problem)), lambda rows: candidates(problem, rows))


def trusted(problem: Problem, earlier: Fit) -> Problem:
    return problem.weighted(problem.rows.weights * earlier.trust) if problem.are_exclusive else problem


def candidates(problem: Problem, rows: Rows) -> list[Head]:
    return [*_discriminants(problem, rows), _logistic(problem, rows)]


def fit_on_sample(problem: Problem, most_rows: int = MOST_ROWS) -> Fit:
    """As `fit`, in a time that is bounded. The groups outside a sample are predicted by the sample's head."""
    if len(problem.groups) <= most_rows:
        return fit(problem)
    turns = np.random.default_rng(0).permutation(problem.groups.max() + 1)[problem.groups]
    is_sampled = turns <= np.sort(turns)[most_rows]
    is_sampled[problem.rows.targets.argmax(0)] = True  # Every label has a row there.
    of_sample = fit(problem.where(is_sampled))
    logits = of_sample.head.logits(problem.rows.vectors).astype(np.float32)
    logits[is_sampled] = of_sample.logits
    loss, doubt = mixture_of(logits, problem.rows.targets, problem.are_exclusive)
    return Fit(of_sample.head, logits, doubt * problem.is_judged(), loss)


def quick_fit(problem: Problem) -> Fit:
    return best(problem, lambda rows: _discriminants(problem, rows))


def _discriminants(problem: Problem, rows: Rows) -> list[Head]:
    return linear_heads.discriminants(rows) if problem.are_exclusive else linear_heads.discriminants_of_each_label(rows)


def _logistic(problem: Problem, rows: Rows) -> Head:
    """Like the discriminants, it leaves out how common each label is, which `_log_priors` adds."""
    if problem.are_exclusive:
        return linear_heads.logistic(rows.reweighted(1 / rows.counts.clip(1e-3)), True, _LOGISTIC_FREEDOM)
    priors = Head(np.zeros((rows.vectors.shape[1], len(rows.counts)), np.float32), _log_priors(problem))
    head = linear_heads.logistic(rows, False, _LOGISTIC_FREEDOM, priors)
    return Head(head.kernel, head.bias - priors.bias)


def unbalanced_head(problem: Problem, rows: Rows, freedom: float) -> Head:
    """Returns logistic regression in which every row counts alike, for data in which most rows have one label."""
    head = linear_heads.logistic(rows, True, freedom)
    return Head(head.kernel, head.bias - _log_priors(problem))


def cautious_head(problem: Problem) -> Head:
    """Returns plain logistic regression, whose penalty leaves it unsure even of the rows that it was fitted on."""
    head = _logistic(problem, problem.rows.followed_by(problem.hints))
    return Head(head.kernel, head.bias + _log_priors(problem))


def plain_head(problem: Problem, rows: Rows) -> Head:
    """Returns a head that is seldom far from the best, with no cross-validation."""
    heads = _discriminants(problem, rows)
    return heads[len(heads) // 2]


def _log_priors(problem: Problem) -> np.ndarray:
    counts = problem.rows.counts
    if problem.are_exclusive:
        return np.log((counts.clip(0.01) * problem.balancing_weights()).clip(1e-6))
    return scipy.special.logit((counts + 0.1) / (problem.rows.weights.sum() + 0.2))


def out_of_fold(problem: Problem, fit_heads: Callable[[Rows], list[Head]]) -> tuple[list[Head], np.ndarray]:
    """Returns the heads that are fitted on all rows, and logits [heads, rows, labels] for rows they have not seen."""
    rows, folds = problem.rows, problem.folds()
    heads = fit_heads(rows.followed_by(problem.hints))
    logits = np.zeros((len(heads), *rows.targets.shape), np.float32)
    for fold in set(folds) if len(set(folds)) > 1 else ():
        without_fold = fit_heads(rows.where(folds != fold).followed_by(problem.hints))
        logits[:, folds == fold] = [head.logits(rows.vectors[folds == fold]) for head in without_fold]
    return heads, logits


def best(problem: Problem, fit_heads: Callable[[Rows], list[Head]]) -> Fit:
    """Of the heads that `fit_heads` gives for any rows, returns the one that best predicts other rows."""
    heads, logits = out_of_fold(problem, fit_heads)
    fits = (_calibrated(problem, head, own_logits) for head, own_logits in zip(heads, logits, strict=True))
    return min(fits, key=lambda one: one.loss)


def _calibrated(problem: Problem, head: Head, logits: np.ndarray) -> Fit:
    """Scales the head so that its probabilities are honest, and adds how common each label is."""
    priors, is_judged = _log_priors(problem), problem.is_judged()
    targets, judged_logits = problem.rows.targets[is_judged], logits[is_judged]
    # The scale is searched around the one at which the logits of the head's own rows have a spread of 1.
    present = head.logits(problem.rows.vectors)[:, problem.rows.counts > 0]
    unit = 1 / max((present - present.mean(0)).std(), 1e-6) if present.size else 1.0

    def mixture(log_scale: float) -> _Mixture:
        return mixture_of(judged_logits * (unit * math.exp(log_scale)) + priors, targets, problem.are_exclusive)

    doubt, loss, log_scale = np.zeros(len(is_judged)), 0.0, math.log(2)
    if is_judged.any():
        bounds, options = (math.log(0.2), math.log(8)), {"xatol": 0.05}
        log_scale = scipy.optimize.minimize_scalar(lambda s: mixture(s).loss, bounds=bounds, options=options).x
        loss, doubt[is_judged] = mixture(log_scale)
    scale = unit * math.exp(log_scale)
    scaled = Head(head.kernel * scale, np.maximum(head.bias * scale, -1e4) + priors)
    return Fit(scaled, logits * scale + priors, doubt, loss)


def mixture_of(logits: np.ndarray, targets: np.ndarray, are_exclusive: bool) -> _Mixture:
    """Finds the share of wrong labels that explains the targets best, and by Bayes's rule each row's doubt."""
    if are_exclusive:
        right = (scipy.special.softmax(logits, axis=1) * targets).sum(1, keepdims=True)  # [rows, 1]
        wrong, shares = (1 - right) / (targets.shape[1] - 1), _WRONG_SHARES
    else:  # Each label of a row is a choice between two answers, and one wrong choice makes the row wrong.
        right = scipy.special.expit(np.where(targets > 0, logits, -logits))  # [rows, labels]
        wrong, shares = 1 - right, _WRONG_SHARES / targets.shape[1]
    losses = [-np.log((1 - share) * right + share * wrong).sum() for share in shares]
    # Rows that are merely hard look a little like wrong ones, so each step to a higher share has to earn its place.
    best = int(np.argmin(losses + 0.5 * np.arange(len(shares))))
    doubts = shares[best] * wrong / ((1 - shares[best]) * right + shares[best] * wrong)
    return _Mixture(float(losses[best] / len(targets)), 1 - (1 - doubts).prod(1))
