"""One label for a text or a pair of texts."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.record import Head
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import LABEL, PAIR, TEXT, Column
from bert_keras.data.examples import Example
from bert_keras.errors import InputError, check_range, listing, quote
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base import metrics, verdicts
from bert_keras.tasks.base.abilities import (
    Calibrates,
    ChoosesLabels,
    Distills,
    Explains,
    GrowsLabels,
    TakesKerasTargets,
)
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.schema import Forms
from bert_keras.tasks.base.scorer import Baseline, Scorer
from bert_keras.tasks.base.sequence import SequenceDistiller, SequenceSchema, SequenceTask
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.base.verdicts import Verdict
from bert_keras.training.losses import Compared, cross_entropy, is_correct
from bert_keras_runtime.outputs import Labels, Outputs, Prediction

_OF_ONE_RUN = (Role.FROM_DATA, Role.NOT_DISTILLED)


class ClassificationSchema(SequenceSchema["Classification"]):
    merges_alike_labels = True

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        labels = self.task.labels
        if labelled and example["label"] not in labels and example["label"].isdecimal():
            is_id = label_names.find(example["label"], labels) is not None
            notes[
                f"<label is a number|labels are numbers>, and read as <an id|ids> in the order {listing(labels, 4)}"
            ] += is_id
        return example


class ClassificationScorer(Scorer["Classification"]):
    def __init__(self, task: Classification, examples: Sequence[Example]) -> None:
        super().__init__(task, examples)
        self._pairs: Counter[tuple[str, str]] = Counter()  # By gold and predicted label.
        self._counts = metrics.SetCounts()
        self._abstentions = self._right_answers = 0

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        gold, predicted = self.gold_label(example["label"], self.task.labels, example), prediction["label"]
        self._pairs[gold, predicted] += 1
        self._counts.update([(gold,)], [(predicted,)])
        if prediction.get("abstained"):
            self._abstentions += 1
        elif gold == predicted:
            self._right_answers += 1
        shown = self.task.labels[: verdicts.MOST_CURVES]
        curves = {label: [(prediction["scores"][label], label == gold)] for label in shown}
        return verdicts.one_answer(gold, predicted, prediction["score"])._replace(curves=curves)

    def result(self) -> dict[str, Any]:
        """With two labels, `f1` is the second one's, as in GLUE. With more, it is the mean over the model's labels."""
        labels, total = (*self.task.labels, *self.unknown_labels), self._pairs.total()
        confusion, by_label = metrics.Confusion.of(labels, self._pairs), self._counts.by_label(labels)
        scores: dict[str, Any] = {
            "accuracy": float(np.trace(confusion.counts) / total),
            "f1": by_label.get(f"f1/{labels[1]}", 0.0)
            if len(self.task.labels) == 2
            else metrics.macro_f1(by_label, self.task.labels),
            "matthews": metrics.matthews(confusion),
            "confusion/": confusion,
        }
        if self.task.abstain_below is not None:
            scores["abstained"] = self._abstentions / total
            scores["accuracy_when_answered"] = self._right_answers / max(total - self._abstentions, 1)
        return scores | by_label

    def is_above_chance(self) -> bool:
        """Where one label dominates, always answering it has a high accuracy, but no correlation with the labels."""
        return self.result()["matthews"] * math.sqrt(self._pairs.total()) > 3

    def trivial_baseline(self, training: Sequence[Example]) -> Baseline:
        def label_ids(examples: Sequence[Example]) -> Counter[int | None]:
            return Counter(label_names.find(example["label"], self.task.labels) for example in examples)

        ((commonest, _),) = label_ids(training).most_common(1)
        return Baseline("the commonest label", label_ids(self.examples)[commonest] / len(self.examples))


class _ClassifierHead(HeadDescription):
    def settings_for(self, head: Head) -> dict[str, Any] | None:
        is_classifier = len(head.labels) != 1 and head.problem_type in (None, self.problem_type)
        if is_classifier and head.architecture == self.architecture:
            return head.options | {"labels": head.labels}
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(SequenceTask, ChoosesLabels, TakesKerasTargets, GrowsLabels, Calibrates, Explains, Distills):
    labels: tuple[str, ...] = ()
    class_weights: Any = setting(None, *_OF_ONE_RUN)  # "balanced", or a weight by label.
    early_exit: bool = setting(False, *_OF_ONE_RUN)  # Whether there is a small classifier after each block.
    # A text leaves at this normalized entropy or below. With 0, none does.
    exit_threshold: float | None = setting(None, *_OF_ONE_RUN)
    abstain_below: float | None = setting(None, *_OF_ONE_RUN)  # An answer of a lower score is marked `abstained`.

    name = "classification"
    columns: ClassVar[tuple[Column, ...]] = (TEXT, PAIR, LABEL)
    are_exclusive = True
    main_metric = "accuracy"
    measures = ("loss", "accuracy")
    schema_class = ClassificationSchema
    head_description: ClassVar[HeadDescription] = _ClassifierHead(
        architecture="ForSequenceClassification",
        problem_type="single_label_classification",
        optional_layers={"early_exit": "early_exit", "exit_threshold": "early_exit"},
    )
    distiller = SequenceDistiller

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.class_weights in (None, "balanced") or isinstance(self.class_weights, dict)):
            raise InputError(f'class_weights is {quote(self.class_weights)}. Use "balanced", or a weight by label.')
        for label, weight in self.class_weights.items() if isinstance(self.class_weights, dict) else ():
            check_range(f"The class weight of {quote(label)}", weight, 0)
        check_range("exit_threshold", self.exit_threshold or 0, 0, 1)
        check_range("abstain_below", self.abstain_below or 0, 0, 1)
        if self.exit_threshold and not self.early_exit:
            raise InputError(
                f"exit_threshold is {self.exit_threshold}, but this model has no early exits. "
                "Add them with `bert-keras finetune --early_exit`."
            )
        if self.early_exit and (self.windows or self.layer_mix):
            raise InputError(
                "early_exit does not go with windows or layer_mix, which need every layer and window. Choose one."
            )

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        labels = self.labels or label_names.learn(example["label"] for example in examples)
        counts = Counter(labels[label_names.id_of(e["label"], labels, e.where)] for e in examples)
        weights = self.class_weights
        if weights == "balanced":
            weights = {label: len(examples) / (len(counts) * count) for label, count in counts.items()}
        elif weights:
            weights = {labels[label_names.id_of(str(k), labels, "class_weights")]: float(v) for k, v in weights.items()}
        return dataclasses.replace(super().with_settings_from_data(examples), labels=labels, class_weights=weights)

    @property
    def label_names(self) -> Sequence[str]:
        return self.labels

    def with_more_labels(self, examples: Sequence[Example]) -> Self:
        found = label_names.learn(example["label"] for example in examples)
        return dataclasses.replace(self, labels=self.labels + label_names.not_among(found, self.labels))

    def network_class(self) -> type | None:
        from bert_keras.tasks.networks.early_exit import EarlyExitNetwork  # It imports TensorFlow.

        return EarlyExitNetwork if self.early_exit else None

    def head(self, config: BertConfig) -> keras.Layer:
        label_names.check(self.labels, self.name, at_least=2)
        return modeling.heads.LinearHead(config, len(self.labels))

    def targets(self, example: Example) -> dict[str, Any]:
        label_id = label_names.id_of(example["label"], self.labels, example.where)
        weights = self.class_weights if isinstance(self.class_weights, dict) else {}
        return {"label": label_id, "weight": weights.get(self.labels[label_id], 1.0) * example.get("weight", 1.0)}

    def example_with(self, label: str, text: str) -> Example:
        return Example({"text": text, "label": label}, "A label's name")

    @property
    def label_weights(self) -> np.ndarray | None:
        weights = self.class_weights
        return np.array([weights.get(label, 1.0) for label in self.labels]) if isinstance(weights, dict) else None

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        return Compared(targets["label"], self.per_example(outputs["logits"], features))

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        labels, logits, *_ = self.compare(outputs, features, targets)
        return {"loss": cross_entropy(labels, logits), "accuracy": is_correct(labels, logits)}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        return {"label": label_names.as_ids(labels, 1)}

    def probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits)

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        scores = self.probabilities(self.per_example(outputs["logits"], features))
        answer = {"label_id": tf.argmax(scores, 1, tf.int32), "score": tf.reduce_max(scores, 1), "scores": scores}
        if self.early_exit:
            answer["exit_layer"] = outputs["exit_layer"]
        if self.abstain_below is not None:
            answer["abstained"] = answer["score"] < self.abstain_below
        return answer

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        keys = ["label", "score", "scores", "exit_layer"] if self.early_exit else ["label", "score", "scores"]
        return Outputs(
            layout={key: key for key in keys},
            labels={"label": Labels("label_id", self.labels)},
            keyed_by={"scores": "label"},
            vector="scores",
        )

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return ClassificationScorer(self, examples)

    def explained(self, answer: Tensors) -> tf.Tensor:
        return answer["scores"]


class _NextSentenceSchema(ClassificationSchema):
    @functools.cached_property
    def forms(self) -> Forms:
        return {"serving_default": ("text", "text_pair")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class NextSentence(Classification):
    """Classification by the head that pretraining left, in which label 0 means that the second text follows."""

    labels: tuple[str, ...] = ("is_next", "not_next")
    pairs: bool = True

    name = "next_sentence"
    schema_class = _NextSentenceSchema
    head_description = HeadDescription(name="sentence", optional_layers=Classification.head_description.optional_layers)
    columns = (TEXT, dataclasses.replace(PAIR, required=True), LABEL)
