"""The frozen encoder under a cross-validated linear head: a run's baseline, and the point from which it fine-tunes.

A head that starts at random sends large, meaningless gradients into the encoder, which undo what that knows. A fitted
head does not (Kumar et al. 2022).
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_keras.checkpoints import averaging_block
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.config import AVERAGING_BLOCK
from bert_keras.data import near_copies
from bert_keras.data.examples import Example
from bert_keras.finetuning import cross_validation, frozen_vectors, head_update, holding_out, self_training
from bert_keras.finetuning.cross_validation import Fit, Problem
from bert_keras.finetuning.frozen_vectors import FrozenVectors
from bert_keras.finetuning.later_life import Past
from bert_keras.finetuning.linear_heads import Head, Rows
from bert_keras.inference import batching
from bert_keras.inference.pipeline import Pipeline
from bert_keras.modeling.heads import LinearHead
from bert_keras.system.reporting import log
from bert_keras.tasks.base.abilities import ChoosesLabels
from bert_keras_runtime.outputs import Prediction

_MOST_LABELS = 500  # Cross-validation holds several numbers for each row and label.
_POOLED_SPREAD = 0.3  # The pooler's activation is nearly a straight line for values of this size.


@dataclasses.dataclass(frozen=True)
class Embedded:
    """Labelled examples with their vectors, which are followed by those of the labels' names."""

    task: ChoosesLabels
    examples: Sequence[Example]
    names: Sequence[Example]
    vectors: FrozenVectors
    groups: np.ndarray

    def problem(self, vectors: np.ndarray) -> Problem:
        """`vectors` has a row for each example and then for each name."""
        task, count = self.task, len(self.examples)
        targets = np.array([task.label_vector(example) for example in [*self.examples, *self.names]], np.float32)
        rows = Rows(vectors, targets, np.ones(len(vectors), np.float32))
        is_example = np.arange(len(vectors)) < count
        return Problem(
            rows.where(is_example), self.groups, rows.where(~is_example), task.are_exclusive, task.label_weights
        )


class FrozenModel(NamedTuple):
    rows: np.ndarray  # Which of the data's rows it was fitted on. The next four have an entry for each of those.
    problem: Problem
    of_all_rows: Fit
    is_scored: np.ndarray  # Whether the row's cross-validated prediction is an honest one.
    weights: np.ndarray  # What the row counts for in fine-tuning, by its label's rarity and the trust in that label.
    first_head: Head  # Fitted without the held-out rows, which can then tell whether fine-tuning gains.
    starting_head: Head  # Fine-tuning starts from this one.
    guessed: Sequence[Example]  # Unlabelled texts with the labels that were guessed for them, to be trained on too.
    is_small_update: bool  # The head rests more on what the old model knew than on the data.


def suits(pipeline: Pipeline) -> bool:
    task, head = pipeline.task, pipeline.network.head
    is_linear = type(head) is LinearHead and not task.layer_mix
    return isinstance(task, ChoosesLabels) and is_linear and len(task.labels) <= _MOST_LABELS


def sampled_rows(count: int) -> np.ndarray:
    """Returns the rows that a head is fitted on, which are all unless there are very many."""
    return np.sort(np.random.default_rng(0).permutation(count)[: cross_validation.MOST_ROWS])


def embed(pipeline: Pipeline, examples: Sequence[Example]) -> Embedded:
    task = pipeline.task
    assert isinstance(task, ChoosesLabels)
    # A name such as "card_arrival" is one more example of its label, which matters most where the label has few.
    worded = [label for label in task.labels if not re.search(r"\d|^[\0-\x7f]{,2}$", label) and not task.pairs]
    names = [task.example_with(label, re.sub(r"[\W_]+", " ", label)) for label in worded]
    sketches = near_copies.sketches(map(task.schema.whole_text, examples))
    vectors = frozen_vectors.of(pipeline, [*examples, *names])
    embedded = Embedded(task, examples, names, vectors, holding_out.groups_of(task, examples, sketches))
    if embedded.problem(vectors.first).is_judged().mean() >= 0.5:
        return embedded
    # The texts follow a few templates, so they are all near-copies of each other, and only equal ones are kept
    # together.
    return dataclasses.replace(embedded, groups=holding_out.groups_of(task, examples, None))


def poolings_of(start: Checkpoint) -> list[str]:
    """Returns the ways in which the model may sum a text up, with the likely best first."""
    own = start.config.classifier_pooling
    return [AVERAGING_BLOCK, own] if own == "cls" and averaging_block.fits(start.config) else [own]


def best_pooling(embedded: Embedded, poolings: Sequence[str]) -> str:
    def loss(pooling: str) -> float:
        return cross_validation.quick_fit(embedded.problem(embedded.vectors.pooled_by(pooling))).loss

    return min(poolings, key=loss) if len(poolings) > 1 else poolings[0]


def fit(
    pipeline: Pipeline,
    embedded: Embedded,
    rows: np.ndarray,
    is_held_out: np.ndarray,
    past: Past,
    known: Sequence[str],
    unlabelled: Sequence[Example] = (),
) -> FrozenModel:
    """Fits the head on the data's `rows`. One that has `known` labels is updated, and any other is made anew."""
    encoder = pipeline.network.encoder
    vectors = embedded.vectors.pooled_by(encoder.config.classifier_pooling)
    if not known:
        _pass_through_pooler(pipeline, vectors)
    problem = embedded.problem(_through_pooler(pipeline, vectors))
    old_head, is_known = Head(*pipeline.network.head.dense.get_weights()), np.isin(embedded.task.labels, known)

    def fitted(is_chosen: np.ndarray) -> Fit:
        if not known:
            return cross_validation.fit(problem.where(is_chosen))
        return head_update.fit(problem.where(is_chosen), old_head, is_known, past.of_rows(rows[is_chosen]))

    is_trained = ~is_held_out[rows]
    of_all_rows = fitted(np.ones(len(rows), bool))
    of_training_rows = of_all_rows if is_trained.all() else fitted(is_trained)
    guessed: list[Example] = []
    if len(unlabelled) > 1:
        own = frozen_vectors.of(pipeline, unlabelled).pooled_by(encoder.config.classifier_pooling)
        pool = self_training.Pool(_through_pooler(pipeline, own))
        improved, guesses = self_training.improved(problem.where(is_trained), of_training_rows, pool)
        if guesses:
            guessed = _examples_of(embedded.task, unlabelled, guesses, int(is_trained.sum()))
        if not known:  # An update must keep its hold on the old head, and leaves the guesses to fine-tuning.
            of_training_rows = improved
            of_all_rows = improved if is_trained.all() else self_training.improved(problem, of_all_rows, pool)[0]
        gains = f"{len(guesses.places):,} of them get a label" if guesses else "they bring no gain, and are left out"
        log.info("The unlabelled texts were cross-validated: %s.", gains)
    weights = np.ones(len(rows))
    if problem.are_exclusive:
        doubt = of_all_rows.doubt.copy()
        doubt[is_trained] = of_training_rows.doubt  # The held-out labels must not reach the training by this way.
        # Once the other rows are learned, Adam would follow even the faintest wrong label, so those count for nothing.
        weights = (1 - 2 * doubt).clip(0).round(2)
        if problem.label_weights is None:  # The task itself applies the user's.
            weights = problem.weighted(weights).rows.reweighted(problem.balancing_weights()).weights
    is_scored = problem.is_judged() & ~past.is_seen[rows]
    # The best head already fits every training row, and would leave the encoder nothing to learn.
    trusted = problem.weighted(weights).where(is_trained)
    starting_head = of_training_rows.head if known else cross_validation.cautious_head(trusted)
    is_small_update = bool(known) and head_update.stand_in_counts(problem.rows, is_known, past).sum() > len(rows)
    return FrozenModel(
        rows, problem, of_all_rows, is_scored, weights, of_training_rows.head, starting_head, guessed, is_small_update
    )


def _through_pooler(pipeline: Pipeline, vectors: np.ndarray) -> np.ndarray:
    pooler = pipeline.network.encoder.pooler
    return np.asarray(pooler.transform(tf.constant(vectors, pooler.compute_dtype)), np.float32)


def _examples_of(
    task: ChoosesLabels, unlabelled: Sequence[Example], guesses: self_training.Guesses, labelled_rows: int
) -> list[Example]:
    """Returns a sample of the guessed rows, which is small enough for fine-tuning to take at most twice as long."""
    sample = np.random.default_rng(0).permutation(len(guesses.places))[: 2 * labelled_rows]
    guessed = []
    for place, targets in zip(guesses.places[sample], guesses.rows.targets[sample], strict=True):
        text, labels = unlabelled[int(place)], [task.labels[label] for label in np.flatnonzero(targets)]
        target = {"label": labels[0]} if task.are_exclusive else {"labels": labels}
        guessed.append(Example(text | target | {"weight": 0.5}, text.where))
    return guessed


def _pass_through_pooler(pipeline: Pipeline, vectors: np.ndarray) -> None:
    """The pooler was trained for another task, if at all.

    It is set to centre the vectors, and to change little else.
    """
    pooler = pipeline.network.encoder.pooler
    center = vectors.mean(0) if pooler.dense.use_bias else np.zeros(vectors.shape[1])
    scale = _POOLED_SPREAD / max((vectors - center).std(), 1e-3)
    straight_around = 0.0 if pooler.config.pooler_act == "tanh" else 1.5
    kernel, bias = np.eye(len(center)) * scale, straight_around - center * scale
    pooler.dense.set_weights([kernel, bias] if pooler.dense.use_bias else [kernel])


def install(pipeline: Pipeline, head: Head) -> None:
    pipeline.network.head.dense.set_weights(list(head))


def predictions(pipeline: Pipeline, examples: Sequence[Example], logits: np.ndarray) -> list[Prediction]:
    """Returns what the pipeline would answer if its head gave these logits."""
    count = len(logits)
    outputs = {"logits": tf.constant(logits, tf.float32), "exit_layer": tf.zeros(count, tf.int32)}
    one_row_each = {"padding_mask": tf.ones([count, 1]), "example": tf.range(count), "truncated": tf.zeros(count, bool)}
    answers = pipeline.task.decode(outputs, one_row_each) | {"truncated": one_row_each["truncated"]}
    return list(map(pipeline.present, examples, batching.split_rows(answers)))
