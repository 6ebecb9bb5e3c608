"""A number for a text or a pair of texts. Cross-encoder rerankers are this task."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.record import Head
from bert_keras.config import BertConfig
from bert_keras.data.columns import PAIR, SCORE, TEXT
from bert_keras.data.examples import Example
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks import metrics, review
from bert_keras.tasks.contract import Predict, Prediction, Tensors
from bert_keras.tasks.sequence import SequenceDistiller, SequenceTask
from bert_keras.training.losses import Compared


class _RegressionDistiller(SequenceDistiller):
    def _from_teacher(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def _from_label(self, example: Example) -> np.ndarray:
        return np.array([example["label"]])

    def _distance(self, target: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.square(target - logits)[:, 0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regression(SequenceTask):
    name = "regression"
    columns = (TEXT, PAIR, SCORE)
    main_metric = "spearman"
    architecture, problem_type = "ForSequenceClassification", "regression"
    distiller = _RegressionDistiller

    @classmethod
    def settings_for(cls, head: Head) -> dict[str, Any] | None:
        return head.options if head.architecture == cls.architecture and len(head.labels) == 1 else None

    def describe_head(self) -> Head:
        return dataclasses.replace(super().describe_head(), labels=("value",))

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        notes["values lie beyond ±100, which a new head is slow to reach: scale them down"] += (
            abs(example.get("label", 0)) > 100
        )
        return example

    def head(self, config: BertConfig) -> keras.Layer:
        return modeling.heads.LinearHead(config, 1)

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        return Compared(targets["label"][:, None], self.per_example(outputs["logits"], features), "linear")

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        return {"loss": tf.square(self.decode(outputs, features)["value"] - targets["label"])}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        return {"label": tf.reshape(tf.cast(labels, tf.float32), tf.shape(labels)[:1])}

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        return {"value": tf.reshape(self.per_example(outputs["logits"], features), [-1])}

    def evaluate(self, examples: Sequence[Example], predict: Predict) -> dict[str, Any]:
        gold = np.array([example["label"] for example in examples])
        values = np.array([prediction["value"] for prediction in predict(examples)])
        return {
            "pearson": metrics.pearson(gold, values),
            "spearman": metrics.spearman(gold, values),
            "mse": float(np.mean((gold - values) ** 2)),
        }

    def judge(self, example: Example, prediction: Prediction) -> review.Verdict:
        return review.two_numbers(example["label"], prediction["value"])

    def main_score(self, pairs: np.ndarray) -> float:
        return metrics.spearman(*pairs.T)

    def explained(self, answer: Tensors) -> tf.Tensor:
        return answer["value"][:, None]
