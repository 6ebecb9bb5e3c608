"""What fine-tuning shows in TensorBoard after each epoch. The callback shows the same of a user's own `fit`."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_keras.data.examples import Example
from bert_keras.errors import InputError
from bert_keras.finetuning import confidence
from bert_keras.inference.evaluation import Evaluation
from bert_keras.inference.pipeline import Pipeline
from bert_keras.pretraining.evaluation import Scorer
from bert_keras.system.reporting import log
from bert_keras.tasks.base import metrics
from bert_keras.tasks.base.abilities import GrowsLabels, HasThresholds
from bert_keras.tasks.base.batches import TrainingBatches
from bert_keras.tasks.base.metrics import Confusion
from bert_keras.training import model_internals
from bert_keras.training.tensorboard import TensorBoardWriter
from bert_keras.training.trainer import Batch

SHOWN_MISTAKES = 20
_LARGEST_CONFUSION, _SHOWN_PAIRS = 100, 30
_DOMINATING_SHARE = 0.7
_LOSS_EXAMPLES, _BATCH_SIZE = 1024, 16


class Monitor:
    """Scores a pipeline on examples as it is trained."""

    def __init__(self, pipeline: Pipeline, examples: Sequence[Example], fits_thresholds: bool = False) -> None:
        self._pipeline, self.examples, self._losses = pipeline, examples, Scorer(pipeline.network)
        self.fits_thresholds = fits_thresholds
        # Where one label dominates, the main score hardly sees the others, so epochs go by the mean over the labels.
        counts = Counter(label for example in examples for label in pipeline.task.schema.labels_in(example))
        has_labels = isinstance(pipeline.task, GrowsLabels) and len(counts) > 1
        self._is_dominated = has_labels and max(counts.values()) > _DOMINATING_SHARE * counts.total()
        self.deciding_metric = "macro_f1" if self._is_dominated else pipeline.task.scorer(examples).main_metric

    @functools.cached_property
    def _batches(self) -> list[Batch]:
        sample = self.examples[:: math.ceil(len(self.examples) / _LOSS_EXAMPLES)]
        batches = TrainingBatches(self._pipeline.task, sample, self._pipeline.featurize, _BATCH_SIZE, seed=0)
        return list(map(batches.batch, range(batches.steps_per_epoch)))

    def evaluation(self) -> Evaluation:
        task = self._pipeline.task
        if not (self.fits_thresholds and isinstance(task, HasThresholds)):
            return self._pipeline.score(self.examples, SHOWN_MISTAKES)
        with self._pipeline.predicting() as predict:
            predictions = confidence.under_others_thresholds(task, self.examples, predict(self.examples))
        return Evaluation(task, self.examples, confidence.replayed(predictions), SHOWN_MISTAKES)

    def scores(self, step: int, tensorboard: TensorBoardWriter, wants_loss: bool = True) -> dict[str, float]:
        """Writes every score to TensorBoard, and returns the overall ones."""
        self.latest = evaluation = self.evaluation()
        added = {"loss": self._losses(self._batches)["loss"]} if wants_loss and self._has_batches else {}
        if self._is_dominated:
            added["macro_f1"] = self.deciding_score(evaluation)
        tensorboard.scalars("validation", evaluation.numbers(per_label=True) | added, step)
        return evaluation.numbers() | added

    def deciding_score(self, evaluation: Evaluation) -> float:
        if self._is_dominated:
            return metrics.macro_f1(evaluation.numbers(per_label=True), list(evaluation.label_counts))
        return evaluation.numbers()[self.deciding_metric]

    def show_internals(self, step: int, tensorboard: TensorBoardWriter) -> None:
        """Draws attention, and histograms of the weights and their gradients."""
        if tensorboard.folder and self._has_batches:
            network, batch = self._pipeline.network, self._batches[0]
            tokens = self._pipeline.vocabulary.readable_tokens
            model_internals.show_attention(tensorboard, network.encoder, batch[0], tokens, step)
            model_internals.show_histograms(tensorboard, network, model_internals.loss_on(network, batch), step)

    @functools.cached_property
    def _has_batches(self) -> bool:
        try:
            return bool(self._batches)
        except InputError as error:  # Data that can be scored may still have nothing to learn from.
            log.warning("There is no validation loss. %s", error)
            return False


def show_details(tensorboard: TensorBoardWriter, evaluation: Evaluation, step: int, subject: str = "") -> None:
    """Shows the confusion matrix, the precision-recall curves and the worst mistakes of the `subject`."""
    if not tensorboard.folder:
        return
    review = evaluation.review
    if isinstance(evaluation.confusion, Confusion):
        _show_confusion(tensorboard, evaluation.confusion, step, subject)
    for name, counts in review.curves.items():
        tensorboard.precision_recall(name, counts, review.misses[name], step)
    mistakes = review.mistakes()
    header = list(dict.fromkeys(name for row in mistakes for name in row)) or ["There are no mistakes."]
    rows = [[_brief(row.get(name)) for name in header] for row in mistakes]
    tensorboard.table("worst_mistakes", [header, *rows], step)


def _show_confusion(tensorboard: TensorBoardWriter, confusion: Confusion, step: int, subject: str) -> None:
    labels, counts = confusion
    shares, pairs = counts / counts.sum(1, keepdims=True).clip(1), confusion.most_confused(_SHOWN_PAIRS)
    tensorboard.table("most_confused", [["gold", "predicted", "count"], *pairs], step)
    if len(labels) <= _LARGEST_CONFUSION:
        rows = [[f"#{index + 1}", label, *counts[index]] for index, label in enumerate(labels)]
        tensorboard.table("confusion_counts", [["number", "gold, by predicted", *labels], *rows], step)
    elif pairs:  # So many names cannot be read, so only the labels of the most confused pairs are drawn.
        shown = sorted({labels.index(label) for pair in pairs for label in pair[:2]})
        labels, counts, shares = [labels[n] for n in shown], counts[np.ix_(shown, shown)], shares[np.ix_(shown, shown)]
    else:
        return
    axes = ("gold", "predicted", "share of the gold label")
    tensorboard.heatmaps("confusion", {subject: shares}, labels, axes, step, counts)


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    text = " ".join(value) if isinstance(value, list) else str(value or "")
    return text if len(text) <= 200 else f"{text[:197]}..."
