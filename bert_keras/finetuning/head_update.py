"""Fits a trained head to new data. The data wins wherever it speaks, and the old head stands wherever it is silent."""

import dataclasses

import numpy as np
import scipy.special

from bert_keras.finetuning import cross_validation, linear_heads
from bert_keras.finetuning.cross_validation import Fit, Problem
from bert_keras.finetuning.later_life import Past
from bert_keras.finetuning.linear_heads import Head, Rows

_FREEDOM = 20.0  # How far a label's weights may move, as scikit-learn's C.
_ROWS_TO_KEEP_A_LABEL = 30
_SURENESS = (0.6, 1)  # Of a stand-in, against a typical answer. The less sure ones guard their label's borders.
_KEPT_OF_SOURCE = 0.35
_INSISTING_ROUNDS = 5


def fit(problem: Problem, old_head: Head, is_known: np.ndarray, past: Past) -> Fit:
    """`is_known` [labels] says which columns of `old_head` were trained."""
    rows, are_exclusive = problem.rows, problem.are_exclusive
    start = _with_new_labels_unlikely(old_head, is_known, rows, are_exclusive)
    is_lacking = is_known & (rows.counts == 0)
    freedom = _FREEDOM * ~is_lacking

    # The data alone says which of its labels are doubtful. One that the user has changed is never in doubt.
    contradicts_model = _is_mistaken(start, rows, are_exclusive) & ~past.is_repeated
    doubt = cross_validation.quick_fit(problem).doubt
    doubt[contradicts_model & (past.is_seen | (not past.is_known))] = 0
    must_be_learned = contradicts_model & (doubt < 0.5)

    hints = problem.hints.where(problem.hints.targets @ ~is_known > 0)
    if are_exclusive:
        problem = problem.weighted(1 - doubt * 0.98)
        problem = problem.weighted(problem.rows.reweighted(problem.balancing_weights()).weights)
        hints = hints.followed_by(_stand_ins(start, is_known, stand_in_counts(rows, is_known, past), rows))
    problem = dataclasses.replace(problem, hints=hints)

    def fitted(own_rows: Rows) -> Head:
        return linear_heads.logistic(own_rows, are_exclusive, freedom, start)

    (head,), (logits,) = cross_validation.out_of_fold(problem, lambda own_rows: [fitted(own_rows)])
    for _ in range(_INSISTING_ROUNDS):  # The old encoder may have learned a wrong label by heart.
        is_missed = must_be_learned & _is_mistaken(head, rows, are_exclusive)
        if not is_missed.any():
            break
        problem = problem.weighted(problem.rows.weights * np.where(is_missed, 3, 1))
        head = fitted(problem.rows.followed_by(hints))
    return Fit(head, logits, doubt, cross_validation.mixture_of(logits, rows.targets, are_exclusive).loss)


def stand_in_counts(rows: Rows, is_known: np.ndarray, past: Past) -> np.ndarray:
    """[labels]: how many made-up vectors take the place of the rows that the model learned from and the data lacks."""
    counts = rows.targets.sum(0)
    wanted = np.minimum(_ROWS_TO_KEEP_A_LABEL - counts, past.absent_rows / is_known.sum()).clip(0)
    return (np.where(counts > 0, wanted, _ROWS_TO_KEEP_A_LABEL) * is_known).astype(int)


def _is_mistaken(head: Head, rows: Rows, are_exclusive: bool) -> np.ndarray:
    logits = head.logits(rows.vectors)
    return logits.argmax(1) != rows.targets.argmax(1) if are_exclusive else ((logits > 0) != rows.targets).any(1)


def _with_new_labels_unlikely(head: Head, is_known: np.ndarray, rows: Rows, are_exclusive: bool) -> Head:
    """A new label starts as the mean of the known ones, which wins no text."""
    if not are_exclusive:
        log_odds = scipy.special.logit((rows.counts + 0.1) / (len(rows.targets) + 0.2)).clip(max=0)
        return Head(head.kernel * is_known, np.where(is_known, head.bias, log_odds))
    kernel = np.where(is_known, head.kernel, head.kernel[:, is_known].mean(1, keepdims=True))
    return Head(kernel, np.where(is_known, head.bias, np.median(head.bias[is_known])))


def _stand_ins(head: Head, is_known: np.ndarray, counts: np.ndarray, rows: Rows) -> Rows:
    """Makes `counts` vectors for each label, so that the labels with more rows in the data do not take its texts.

    Each is a real row's vector, moved by the shortest way to where the old head is nearly as sure of the wanted label
    as it typically is of its own answers. It stays a little like its source, as a text near the border would be.
    """
    kernel = head.kernel[:, is_known] - head.kernel[:, is_known].mean(1, keepdims=True)  # [width, known]
    logits = head.logits(rows.vectors)[:, is_known]
    logits -= logits.mean(1, keepdims=True)
    likeness = kernel.T @ kernel  # [known, known]: the logits of a vector that points along each label's weights
    typical_logits = likeness / np.diag(likeness).clip(1e-9)[:, None] * np.median(logits.max(1))

    labels = np.repeat(np.arange(is_known.sum()), counts[is_known])
    draw = np.random.default_rng(0)
    sources, sureness = draw.integers(len(logits), size=len(labels)), draw.uniform(*_SURENESS, (len(labels), 1))
    moves = (sureness * typical_logits[labels] - (1 - _KEPT_OF_SOURCE) * logits[sources]) @ np.linalg.pinv(
        kernel, rcond=1e-3
    )
    targets = np.eye(len(is_known))[np.flatnonzero(is_known)[labels]]
    return Rows(rows.vectors[sources] + moves, targets, np.ones(len(labels)))
