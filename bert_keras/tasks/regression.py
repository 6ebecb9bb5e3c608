"""A number for a text or a pair of texts. Cross-encoder rerankers are this task."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints import sentence_transformers
from bert_keras.checkpoints.record import Head
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import PAIR, SCORE, Column
from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.data.values import as_number
from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.settings.options import ReadOptions
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base import metrics, retrieval_rows, verdicts
from bert_keras.tasks.base.abilities import Distills, Explains, TakesKerasTargets
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.scorer import Baseline, Scorer
from bert_keras.tasks.base.sequence import SequenceDistiller, SequenceSchema, SequenceTask
from bert_keras.tasks.base.task import Task, Tensors
from bert_keras.tasks.base.verdicts import Verdict
from bert_keras.training.losses import Compared
from bert_keras_runtime.outputs import Outputs, Prediction


class _RegressionDistiller(SequenceDistiller):
    def _from_teacher(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(self.task.activated(logits))

    def _from_label(self, example: Example) -> np.ndarray:
        return np.array([example["label"]])

    def _distance(self, target: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(target - self.task.activated(logits)), 1)


class RegressionSchema(SequenceSchema["Regression"]):
    def settle_conventions(
        self, examples: Iterator[Example], options: ReadOptions, report: Report
    ) -> Iterator[Example]:
        """A query with right and wrong answers, as an embedder learns from, becomes scored pairs for a reranker."""
        for example in examples:
            positives, negatives = example.pop("positive", []), example.pop("negative", None)
            if "label" in example or negatives is None:
                yield example
                continue
            positives = positives or list(filter(None, [example.get("text_pair")]))
            if not positives or as_number(positives[0]) is not None:
                raise InputError(
                    f"{example.where} has no score, and no text that answers it. Name the scores with --label_column."
                )
            yield from retrieval_rows.as_scored_pairs(example["text"], positives, negatives, example.where)

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        outputs, activation = self.task.outputs, self.task.activation
        if labelled and outputs > 1:
            raise InputError(f"{example.where} has one value, and this model gives {outputs}. Fine-tune it for one.")
        if labelled and activation != "linear":
            lowest = 0 if activation == "sigmoid" else -1
            check_range(f"{example.where}: under the activation {activation}, the value", example["label"], lowest, 1)
        return example


class RegressionScorer(Scorer[Task]):
    def __init__(self, task: Task, examples: Sequence[Example]) -> None:
        super().__init__(task, examples)
        self._pairs: list[tuple[float, float]] = []

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        self._pairs.append((example["label"], prediction["value"]))
        return verdicts.two_numbers(*self._pairs[-1])

    def result(self) -> dict[str, Any]:
        gold, values = np.array(self._pairs).T
        return {
            "pearson": metrics.pearson(gold, values),
            "spearman": metrics.spearman(gold, values),
            "mse": float(np.mean((gold - values) ** 2)),
        }

    def main_score(self, pairs: np.ndarray) -> float:
        return metrics.spearman(*pairs.T)

    def trivial_baseline(self, training: Sequence[Example]) -> Baseline:
        return Baseline("one value for all", 0.0)


class _RegressionHead(HeadDescription):
    def settings_for(self, head: Head) -> dict[str, Any] | None:
        is_regression = len(head.labels) == 1 or head.problem_type == self.problem_type
        if is_regression and head.architecture == self.architecture:
            return head.options | {"outputs": len(head.labels)}
        return None

    def describe(self, task: Task) -> Head:
        assert isinstance(task, Regression)
        labels = ("value",) if task.outputs == 1 else tuple(f"value_{n}" for n in range(task.outputs))
        options = {} if task.activation == "linear" else sentence_transformers.as_cross_encoder(task.activation)
        return dataclasses.replace(super().describe(task), labels=labels, options=options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regression(SequenceTask, TakesKerasTargets, Explains, Distills):
    activation: str = "linear"
    # Another library's head may have several. Its `value` is then a list.
    outputs: int = setting(1, Role.FROM_DATA, Role.SHAPES_HEAD)

    name = "regression"
    columns = (
        retrieval_rows.QUERY,
        PAIR,
        dataclasses.replace(SCORE, unless="negative"),
        Column("positive", retrieval_rows.POSITIVE_NAMES, "texts", required=False, is_target=True),
        retrieval_rows.NEGATIVE,
    )
    main_metric = "spearman"
    head_learns_faster = False  # It is one direction, which the encoder turns to by itself.
    schema_class = RegressionSchema
    head_description = _RegressionHead(architecture="ForSequenceClassification", problem_type="regression")
    distiller = _RegressionDistiller

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("activation", self.activation, ("linear", "sigmoid", "tanh"))
        check_range("outputs", self.outputs, 1, 2**16)

    def head(self, config: BertConfig) -> keras.Layer:
        return modeling.heads.LinearHead(config, self.outputs)

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        return Compared(targets["label"][:, None], self.per_example(outputs["logits"], features), self.activation)

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        return {"loss": tf.square(self.decode(outputs, features)["value"] - targets["label"])}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        return {"label": tf.reshape(tf.cast(labels, tf.float32), tf.shape(labels)[:1])}

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        values = self.activated(self.per_example(outputs["logits"], features))
        return {"value": tf.reshape(values, [-1]) if self.outputs == 1 else values}

    def activated(self, logits: tf.Tensor) -> tf.Tensor:
        return keras.activations.get(self.activation)(logits)

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        return Outputs(layout={"value": "value"})

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return RegressionScorer(self, examples)

    def explained(self, answer: Tensors) -> tf.Tensor:
        return tf.reshape(answer["value"], [-1, self.outputs])
