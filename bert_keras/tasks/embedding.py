"""A vector for a text. It is trained and scored on pairs of texts with a similarity."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.record import Head
from bert_keras.config import BertConfig
from bert_keras.data.columns import PAIR, SCORE, TEXT
from bert_keras.data.examples import Example
from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks import metrics, review
from bert_keras.tasks.contract import Arrays, Featurize, Instances, Predict, Prediction, Tensors, rows_of, unit_inputs
from bert_keras.tasks.distillation import Distiller
from bert_keras.tasks.sequence import SequenceTask
from bert_keras.text import packing
from bert_keras.training.losses import Compared


@dataclasses.dataclass(frozen=True)
class _EmbeddingDistiller(Distiller):
    """A student of the teacher's width learns the vectors themselves. Any student learns the cosines within a batch."""

    fields: tuple[str, ...] = ("text",)

    smallest_batch = 2

    def adapted_to(self, examples: Sequence[Example]) -> Self:
        labelled = list(filter(self.task.has_labels, examples))
        fields = ("text", "text_pair") if any("text_pair" in example for example in examples) else ("text",)
        return dataclasses.replace(self, task=self.task.adapted_to(labelled) if labelled else self.task, fields=fields)

    def teacher_inputs(self, example: Example) -> list[dict[str, Any]]:
        return [{"text": example.get(field, example["text"])} for field in self.fields]

    def record(self, teacher: Any, outputs: Tensors, features: Tensors) -> list[Arrays]:
        vectors = tf.math.l2_normalize(teacher.decode(outputs, features)["embedding"], 1)
        return [{"vector": vector} for vector in vectors.numpy()]

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        features = featurize([one for example in examples for one in self.teacher_inputs(example)])
        groups = _grouped_inputs(features, len(examples), len(self.fields))
        for example, (inputs, sides) in zip(examples, groups, strict=True):
            targets = {"side": sides, "vectors": [record["vector"] for record in example["teacher"]]}
            cosine, is_labelled = example.get("label", 0) / self.task.top_score, self.task.has_labels(example)
            yield inputs, targets | {"cosine": cosine, "label_weight": float(self.label_weight * is_labelled)}

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> tf.Tensor:
        count, width = len(self.fields), outputs["embedding"].shape[-1]
        ours, theirs = self.task.instance_vectors(outputs, features, targets["side"], count), targets["vectors"]
        gaps = tf.einsum("uah,vbh->uabv", ours, ours) - tf.einsum("uah,vbh->uabv", theirs, theirs)
        others = tf.math.divide_no_nan(targets["weight"], tf.reduce_sum(targets["weight"]))
        loss = tf.reduce_mean(tf.reduce_sum(tf.square(gaps) * others, -1), [1, 2])
        is_as_wide = tf.cast(tf.shape(theirs)[-1] == width, tf.float32)
        fitted = packing.to_width(tf.reshape(theirs, [-1, tf.shape(theirs)[-1]]), width)
        loss += is_as_wide * tf.reduce_mean(1 - tf.reduce_sum(ours * tf.reshape(fitted, [-1, count, width]), -1), 1)
        labelled = tf.square(tf.reduce_sum(ours[:, 0] * ours[:, -1], -1) - targets["cosine"])
        return loss + targets["label_weight"] * (labelled - loss)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedding(SequenceTask):
    pooling: str = "mean"
    layers: tuple[int, ...] = ()  # To average. 0 is the embeddings, -1 the last block; by default the last.
    normalize: bool = False
    top_score: float = 1.0  # The similarity in the training data that stands for a cosine of 1.

    name = "embedding"
    head_name = "pooling"
    columns = (TEXT, dataclasses.replace(PAIR, required=True, is_target=True), SCORE)
    main_metric = "spearman"
    vector_output = "embedding"
    reads = "all"
    distiller, not_distilled = _EmbeddingDistiller, ("layer_mix", "layers")

    @classmethod
    def settings_for(cls, head: Head) -> dict[str, Any] | None:
        return head.options if head.architecture == "SentenceTransformer" else None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("pooling", self.pooling, ("cls", "mean", "max"))
        if self.pairs:
            raise InputError("An embedding is of one text, so pairs must be False. For pairs, use regression.")

    def forms(self) -> dict[str, tuple[str, ...]]:
        return {"serving_default": ("text",)}

    def adapted_to(self, examples: Sequence[Example]) -> Self:
        return dataclasses.replace(self, top_score=max(abs(example["label"]) for example in examples) or 1.0)

    @property
    def reads_hidden_states(self) -> bool:
        return bool(self.layers)

    def head(self, config: BertConfig) -> keras.Layer:
        states = config.num_hidden_layers + 1
        for layer in self.layers:
            check_range("A layer to pool", layer, -states, states - 1)
        return modeling.heads.PoolingHead(self.pooling, [layer % states for layer in self.layers])

    def large_outputs(self) -> tuple[str, ...]:
        return ("token_vectors",)

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        pairs = _grouped_inputs(featurize(_both_texts(examples)), len(examples), 2)
        for example, (inputs, sides) in zip(examples, pairs, strict=True):
            yield inputs, {"cosine": example["label"] / self.top_score, "side": sides}

    def instance_vectors(self, outputs: Tensors, features: Tensors, sides: tf.Tensor, texts_each: int) -> tf.Tensor:
        """[instances, texts_each, hidden], each of length 1. `sides` tells which of its texts a row belongs to."""
        texts = texts_each * features["example"] + tf.reshape(sides, [-1])
        by_text = features | {"example": texts, "truncated": tf.tile(features["truncated"], [texts_each])}
        vectors = tf.math.l2_normalize(self.decode(outputs, by_text)["embedding"], 1)
        return tf.reshape(vectors, [-1, texts_each, vectors.shape[-1]])

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        vectors = self.instance_vectors(outputs, features, targets["side"], 2)
        return Compared(targets["cosine"][:, None], tf.reduce_sum(vectors[:, 0] * vectors[:, 1], 1)[:, None], "linear")

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        wanted, cosines, *_ = self.compare(outputs, features, targets)
        return {"loss": tf.square(cosines - wanted)[:, 0]}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        raise InputError("An embedding learns from pairs of texts, and not from labels. Use the pipeline's dataset.")

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        vectors = outputs["embedding"]
        if self.windows and self.pooling == "max":
            vectors = tf.math.unsorted_segment_max(vectors, features["example"], packing.example_count(features))
        else:
            vectors = self.per_example(vectors, features)
        return {"embedding": tf.math.l2_normalize(vectors, 1) if self.normalize else vectors}

    def evaluate(self, examples: Sequence[Example], predict: Predict) -> dict[str, Any]:
        predictions = predict(_both_texts(examples))
        cosines = list(map(_cosine, predictions[::2], predictions[1::2]))
        return {"spearman": metrics.spearman([example["label"] for example in examples], cosines)}

    def verdicts(self, inputs: Sequence[Any], predictions: Sequence[Prediction]) -> Iterator[tuple[Example, Any]]:
        for text, cosine in zip(inputs[::2], map(_cosine, predictions[::2], predictions[1::2]), strict=True):
            yield text["example"], review.two_numbers(text["example"]["label"], cosine)

    def main_score(self, pairs: np.ndarray) -> float:
        return metrics.spearman(*pairs.T)


def _cosine(first: Prediction, second: Prediction) -> float:
    one, other = np.array(first["embedding"]), np.array(second["embedding"])
    return float(one @ other / max(float(np.linalg.norm(one) * np.linalg.norm(other)), 1e-24))


def _grouped_inputs(features: Arrays, count: int, texts_each: int) -> Iterator[tuple[Arrays, list[int]]]:
    """The encoder's inputs for each group of texts, and which text of the group each row belongs to."""
    for first in range(0, count * texts_each, texts_each):
        texts = [rows_of(features, first + side) for side in range(texts_each)]
        sides = [side for side, rows in enumerate(texts) for _ in rows]
        yield unit_inputs(features, range(texts[0].start, texts[-1].stop)), sides


def _both_texts(examples: Sequence[Example]) -> list[dict[str, Any]]:
    return [{"text": example[field], "example": example} for example in examples for field in ("text", "text_pair")]
