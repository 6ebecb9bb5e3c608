"""Any number of labels for a text or a pair of texts."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.record import Head
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data import label_columns, label_lists
from bert_keras.data.columns import LABEL, PAIR, TEXT, Column
from bert_keras.data.examples import Example, on_disk
from bert_keras.data.source import Report
from bert_keras.data.values import as_label, as_labels, as_list, as_text
from bert_keras.errors import InputError, check_range
from bert_keras.settings.options import ReadOptions
from bert_keras.system.deferred import keras, tf
from bert_keras.system.reporting import log
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base import metrics, verdicts
from bert_keras.tasks.base.abilities import (
    Calibrates,
    ChoosesLabels,
    Distills,
    Explains,
    GrowsLabels,
    HasThresholds,
    TakesKerasTargets,
)
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.schema import Schema
from bert_keras.tasks.base.scorer import Baseline, Scorer
from bert_keras.tasks.base.sequence import SequenceDistiller, SequenceSchema, SequenceTask
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.base.verdicts import Mistake, Verdict
from bert_keras.text import flat
from bert_keras.training.losses import Compared
from bert_keras_runtime.outputs import Labels, Outputs, Prediction

_FEWEST_TO_TUNE = 30  # A threshold that is chosen on fewer examples of its label fits only those.
_LABELS = dataclasses.replace(
    LABEL, field="labels", kind="labels", names=("labels", "tags", "categories", *LABEL.names)
)


class _MultilabelDistiller(SequenceDistiller):
    """Each label is a choice between two classes: absent, with a logit of 0, and present."""

    def _from_teacher(self, logits: np.ndarray) -> np.ndarray:
        return self._soften(np.stack([0 * logits, logits], -1))

    def _from_label(self, example: Example) -> np.ndarray:
        return np.eye(2)[self.task.targets(example)["labels"].astype(int)]

    def _distance(self, target: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self._divergence(target, tf.stack([0 * logits, logits], -1)), 1)


class MultilabelSchema(SequenceSchema["Multilabel"]):
    merges_alike_labels = True

    def settle_conventions(
        self, examples: Iterator[Example], options: ReadOptions, report: Report
    ) -> Iterator[Example]:
        held = on_disk(examples)
        texts: dict[str, str] = {}  # Each distinct cell that is no list, with its first place.
        listed: set[str] = set()
        for example in filter(self.has_labels, held):
            labels = as_labels(example["labels"], example.where)
            if labels is None:
                texts.setdefault(as_text(example["labels"]).strip(), example.where)
            listed.update(as_label(label, "label", example.where) for label in labels or ())

        width = _multi_hot_width([example["labels"] for example in held[:1000] if "labels" in example])
        if width:
            log.info("The labels are rows of %d zeros and ones. Each is named by its position, or by --labels.", width)
        is_settled = width or texts.keys() <= {"", *self.task.labels}
        separator = (
            None if is_settled else label_lists.separator_of(texts, bool(listed), options.get("label_separator"))
        )

        def labels_of_cell(example: Example) -> list[str]:
            labels, text = as_labels(example["labels"], example.where), as_text(example["labels"]).strip()
            if labels is None:
                labels = [text] if text in self.task.labels else label_lists.split(text, separator)
            return [as_label(label, "label", example.where) for label in labels]

        found = listed | {label for text in texts for label in label_lists.split(text, separator)}
        spellings = label_columns.respelled(found, self.task.labels)
        for example in held:
            if "labels" in example and width:
                example["labels"] = _positions_of_ones(example, width)
            elif "labels" in example:
                example["labels"] = [spellings.get(label, label) for label in labels_of_cell(example)]
            yield example

    def labels_in(self, example: Example) -> Sequence[str]:
        return example["labels"]

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        if labelled:
            labels = example["labels"]
            if len(labels) > len(set(labels)) and set(labels) <= {"0", "1"}:
                raise InputError(
                    f"{example.where}: the labels are a row of zeros and ones, unlike those of other rows. "
                    "List the names or ids of the labels that apply instead, as in [2, 5]."
                )
        return example


class MultilabelScorer(Scorer["Multilabel"]):
    def __init__(self, task: Multilabel, examples: Sequence[Example]) -> None:
        super().__init__(task, examples)
        self._counts = metrics.SetCounts()

    def _gold(self, example: Example) -> set[str]:
        return {self.gold_label(label, self.task.labels, example) for label in example["labels"]}

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        gold, chosen, scores = self._gold(example), set(prediction["labels"]), prediction["scores"]
        self._counts.update({(label,) for label in gold}, {(label,) for label in chosen})
        mistakes = [Mistake(scores[label], "", label, "spurious") for label in sorted(chosen - gold)]
        mistakes += [Mistake(1 - scores.get(label, 0.0), label, "", "missed") for label in sorted(gold - chosen)]
        claims = [(score, label in gold) for label, score in scores.items()]
        curves = {label: [(scores[label], label in gold)] for label in self.task.labels[: verdicts.MOST_CURVES]}
        return Verdict((2 * len(gold & chosen), len(gold) + len(chosen)), mistakes, claims, curves)

    def result(self) -> dict[str, Any]:
        by_label = self._counts.by_label([*self.task.labels, *self.unknown_labels])
        return {"f1": self._counts.overall()["f1"], "macro_f1": metrics.macro_f1(by_label, self.task.labels)} | by_label

    def trivial_baseline(self, training: Sequence[Example]) -> Baseline:
        seen = Counter(label for example in training for label in self._gold(example))
        commonest, counts = {(label,) for label, _ in seen.most_common(1)}, metrics.SetCounts()
        for example in self.examples:
            counts.update({(label,) for label in self._gold(example)}, commonest)
        return Baseline("the commonest label", counts.overall()["f1"])


class _MultilabelHead(HeadDescription):
    def settings_for(self, head: Head) -> dict[str, Any] | None:
        is_ours = (head.architecture, head.problem_type) == (self.architecture, self.problem_type)
        return {"labels": head.labels} if is_ours else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Multilabel(
    SequenceTask, ChoosesLabels, TakesKerasTargets, GrowsLabels, Calibrates, HasThresholds, Explains, Distills
):
    labels: tuple[str, ...] = ()
    threshold: float = 0.5
    # Training fits one for each label, in place of `threshold`.
    label_thresholds: tuple[float, ...] = setting((), Role.FROM_DATA, Role.NOT_DISTILLED)

    name = "multilabel"
    columns: ClassVar[tuple[Column, ...]] = (TEXT, PAIR, _LABELS)
    are_exclusive, threshold_setting = False, "threshold"
    main_metric = "f1"
    schema_class: ClassVar[type[Schema]] = MultilabelSchema
    head_description: ClassVar[HeadDescription] = _MultilabelHead(
        architecture="ForSequenceClassification", problem_type="multi_label_classification"
    )
    distiller = _MultilabelDistiller

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("threshold", self.threshold, 0, 1)

    @classmethod
    def with_settings(cls, given: dict[str, Any], stored: dict[str, Any] | None = None) -> Self:
        """One `threshold` that is given replaces the stored ones of each label."""
        replaced: dict[str, Any] = {"label_thresholds": ()} if "threshold" in given else {}
        return super().with_settings(replaced | given, stored)

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        labels = self.labels or label_names.learn(label for example in examples for label in example["labels"])
        return dataclasses.replace(super().with_settings_from_data(examples), labels=labels)

    @property
    def label_names(self) -> Sequence[str]:
        return self.labels

    def with_more_labels(self, examples: Sequence[Example]) -> Self:
        found = label_names.learn(label for example in examples for label in example["labels"])
        return dataclasses.replace(self, labels=self.labels + label_names.not_among(found, self.labels))

    def completed(self, example: Example, prediction: Prediction, labels: Collection[str]) -> Example:
        added = [label for label in prediction["labels"] if label in labels]
        return Example(example | {"labels": [*example["labels"], *added]}, example.where)

    def head(self, config: BertConfig) -> keras.Layer:
        label_names.check(self.labels, self.name, at_least=1)
        head = modeling.heads.LinearHead(config, len(self.labels))
        # The bias starts at about one label for each text. From even odds, the first updates would saturate the pooler.
        head.dense.bias.assign(np.full(len(self.labels), -np.log(len(self.labels)), np.float32))
        return head

    def targets(self, example: Example) -> dict[str, Any]:
        return {"labels": self.label_vector(example), "weight": example.get("weight", 1.0)}

    def example_with(self, label: str, text: str) -> Example:
        return Example({"text": text, "labels": [label]}, "A label's name")

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        return Compared(targets["labels"], self.per_example(outputs["logits"], features), "sigmoid")

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        labels, logits, *_ = self.compare(outputs, features, targets)
        return {"loss": tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits), 1)}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        return {"labels": tf.ensure_shape(tf.cast(labels, tf.float32), [None, len(self.labels)])}

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        scores = tf.sigmoid(self.per_example(outputs["logits"], features))
        thresholds = tf.constant(self.label_thresholds or self.threshold, tf.float32)
        ranked, ids = tf.math.top_k(tf.where(scores >= thresholds, scores, -1.0), len(self.labels))
        is_chosen = ranked >= 0
        return {
            "label_ids": tf.where(is_chosen, ids, -1),
            "num_labels": tf.reduce_sum(flat.integers(is_chosen), 1),
            "scores": scores,
        }

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        return Outputs(
            layout={"labels": "labels", "scores": "scores"},
            labels={"labels": Labels("label_ids", self.labels)},
            lengths={"labels": "num_labels", "label_ids": "num_labels"},
            keyed_by={"scores": "labels"},
            vector="scores",
        )

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return MultilabelScorer(self, examples)

    def with_best_thresholds(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Self:
        """The labels share the threshold, in hundredths, of the best F1. One with many examples gets its own."""
        counts, label_ids = np.zeros((2, len(self.labels), 101)), np.arange(len(self.labels))  # Absent and present.
        for example, prediction in zip(examples, predictions, strict=True):
            bins = (100 * np.array(list(prediction["scores"].values()))).astype(int)
            counts[self.label_vector(example).astype(int), label_ids, bins] += 1
        wrong, hits = counts[..., ::-1].cumsum(-1)[..., ::-1]  # [labels, thresholds]
        gold, candidates = hits[:, :1], np.arange(101) / 100

        def best_of(hits: np.ndarray, wrong: np.ndarray, gold: np.ndarray) -> np.ndarray:
            # Of equal thresholds, the nearest to `threshold` wins.
            merits = 2 * hits / np.maximum(hits + wrong + gold, 1) - 1e-9 * abs(candidates - self.threshold)
            return candidates[1 + merits[..., 1:].argmax(-1)]

        shared = best_of(hits.sum(0), wrong.sum(0), gold.sum(0))
        best = np.where(gold[:, 0] >= _FEWEST_TO_TUNE, best_of(hits, wrong, gold), shared)
        return dataclasses.replace(self, label_thresholds=tuple(best.tolist()))

    def under_thresholds(self, prediction: Prediction) -> Prediction:
        scores, thresholds = prediction["scores"], self.label_thresholds or [self.threshold] * len(self.labels)
        chosen = [label for label, threshold in zip(self.labels, thresholds, strict=True) if scores[label] >= threshold]
        return prediction | {"labels": sorted(chosen, key=scores.get, reverse=True)}

    def with_thresholds_of(self, stored: Mapping[str, Any]) -> Self:
        earlier = dict(zip(stored.get("labels", ()), stored.get("label_thresholds", ()), strict=False))
        thresholds = tuple(earlier.get(label, self.threshold) for label in self.labels) if earlier else ()
        return dataclasses.replace(self, label_thresholds=thresholds)

    def explained(self, answer: Tensors) -> tf.Tensor:
        return answer["scores"]


def _digits(cell: Any) -> list[str]:
    return [as_text(item) for item in as_list(cell, r"[,;| ]") or []]


def _multi_hot_width(cells: Sequence[Any]) -> int | None:
    """The number of labels, if every cell is a row of so many zeros and ones."""
    rows = list(map(_digits, cells))
    width = len(rows[0]) if rows else 0
    is_multi_hot = width > 1 and all(len(row) == width and set(row) <= {"0", "1"} for row in rows)
    return width if is_multi_hot else None


def _positions_of_ones(example: Example, width: int) -> list[str]:
    row = _digits(example["labels"])
    if len(row) != width or not set(row) <= {"0", "1"}:
        raise InputError(f"{example.where}: the labels are not {width} zeros and ones, as before. Fix the row.")
    return [str(position) for position, digit in enumerate(row) if digit == "1"]
