"""Learns from unlabelled texts: labels spread from text to similar text, and the head is fitted on the result.

A text gets a label only where two witnesses agree: the head, and label spreading over the graph of nearest neighbours
(Zhou et al. 2004). The whole of this runs inside each fold of the cross-validation, which so can tell whether it helps.
With texts that are off topic it does not, and they are then left out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from bert_keras.data import near_copies
from bert_keras.data.examples import Example, on_disk
from bert_keras.errors import InputError
from bert_keras.finetuning import cross_validation, linear_heads
from bert_keras.finetuning.cross_validation import Fit, Problem
from bert_keras.finetuning.linear_heads import Head, Rows
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.system.reporting import counted, log
from bert_keras.tasks.base.abilities import ChoosesLabels
from bert_keras.tasks.base.reading import stream_examples
from bert_keras.tasks.base.task import Task

_NEIGHBOURS, _STEPS, _SHARE_PASSED_ON = 10, 20, 0.9
_WEIGHT = 4  # The guessed rows together count at most so many times as much as the labelled ones.
# The second attempt takes only texts that lie as near to a labelled one as 70% of the labelled ones do.
_FARTHEST_SHARES = (None, 0.3)


class Guesses(NamedTuple):
    places: np.ndarray  # Among the unlabelled texts.
    rows: Rows


def read(task: Task, data: Data, options: ReadOptions, labelled: Sequence[Sequence[Example]]) -> Sequence[Example]:
    """Returns a sample of the unlabelled texts, with no near-copy of a labelled one, on which a score might rest."""
    if not isinstance(task, ChoosesLabels):
        raise InputError(f"unlabelled is for classification and multilabel, and the task is {task.name}. Leave it out.")
    # The task remembers which columns were chosen, and takes them where this data has them.
    of_texts: ReadOptions = {name: value for name, value in options.items() if not name.endswith("_column")}  # type: ignore[assignment]
    examples = on_disk(stream_examples(task, data, False, of_texts))
    if not examples:
        raise InputError("The unlabelled data holds no texts. Pass some, or leave it out.")
    known = near_copies.sketches(task.schema.whole_text(example) for part in labelled for example in part)
    is_new = ~near_copies.are_among(near_copies.sketches(map(task.schema.whole_text, examples)), known)
    chosen = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(is_new))[: cross_validation.MOST_ROWS])
    log.info(
        "Of %s, %s are near-copies of labelled ones, and %s are tried.",
        counted(len(examples), "unlabelled text", "unlabelled texts"),
        f"{(~is_new).sum():,}",
        f"{len(chosen):,}",
    )
    return on_disk(Example(examples[int(row)], examples[int(row)].where) for row in chosen)


class Pool:
    """The vectors of the unlabelled texts, with the graph that joins each to its nearest neighbours."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors, self._center = vectors, vectors.mean(0)
        self._directions = linear_heads.directions(vectors, self._center)
        edges = self._edges_from(self._directions, _NEIGHBOURS + 1)
        edges.setdiag(0)
        edges += edges.T
        scale = scipy.sparse.diags_array(edges.sum(1).clip(1e-9) ** -0.5)
        self._graph = scale @ edges @ scale

    def _edges_from(self, directions: np.ndarray, count: int) -> scipy.sparse.csr_array:
        cosines, places = linear_heads.nearest(directions, self._directions, count)
        starts = np.arange(len(directions) + 1) * places.shape[1]
        shape = len(directions), len(self.vectors)
        return scipy.sparse.csr_array((cosines.clip(0).ravel() ** 3, places.ravel(), starts), shape=shape)

    def guesses(self, problem: Problem, rows: Rows, farthest_share: float | None) -> Guesses:
        """Labels the texts by `rows` alone."""
        directions = linear_heads.directions(rows.vectors, self._center)
        votes = rows.targets * rows.weights[:, None] / np.sqrt(rows.counts.clip(1))
        spread = seeds = self._edges_from(directions, _NEIGHBOURS).T @ votes  # [texts, labels]
        for _ in range(_STEPS):
            spread = _SHARE_PASSED_ON * (self._graph @ spread) + (1 - _SHARE_PASSED_ON) * seeds

        logits = cross_validation.plain_head(problem, rows).logits(self.vectors)
        is_chosen = (spread.argmax(1) == logits.argmax(1)) & (spread.max(1) > 0)
        if farthest_share is not None:
            usual = np.quantile(linear_heads.nearest(directions, directions, 2)[0].min(1), farthest_share)
            is_chosen &= linear_heads.nearest(self._directions, directions, 1)[0][:, 0] >= usual
        places = np.flatnonzero(is_chosen)
        # With several labels a text, it gets all those that have spread to it nearly as strongly as its best.
        targets = (spread >= spread.max(1, keepdims=True) * (1 if problem.are_exclusive else 0.7))[places].astype("f")
        weight = min(1, _WEIGHT * len(rows.targets) / max(len(places), 1))
        return Guesses(places, Rows(self.vectors[places], targets, np.full(len(places), weight, np.float32)))


def improved(problem: Problem, plain: Fit, pool: Pool) -> tuple[Fit, Guesses | None]:
    """Returns the fit that has learned from the pool too, with its guesses, if that predicts the labels better."""
    trusted = cross_validation.trusted(problem, plain)
    found: tuple[Fit, Guesses | None] = plain, None
    for share in _FARTHEST_SHARES:

        def heads(rows: Rows, share: float | None = share) -> list[Head]:
            return cross_validation.candidates(problem, rows.followed_by(pool.guesses(problem, rows, share).rows))

        fit = cross_validation.best(trusted, heads)
        if _is_better(problem, fit, found[0]):
            # Its own guesses must not vouch for a label, so the doubts stay as they were.
            found = (
                fit._replace(doubt=plain.doubt),
                pool.guesses(problem, trusted.rows.followed_by(problem.hints), share),
            )
    return found


def _is_better(problem: Problem, fit: Fit, other: Fit) -> bool:
    """Guessed labels make a head surer of itself, so it is judged by its best guesses and not by their likelihood."""
    if not problem.are_exclusive:  # Here every label counts, and not only a text's best.
        return fit.loss < other.loss
    judged = np.flatnonzero(problem.is_judged())
    ours, theirs = (problem.rows.targets[judged, one.logits[judged].argmax(1)] for one in (fit, other))
    return bool(ours.sum() > theirs.sum())
