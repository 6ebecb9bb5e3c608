"""How each kind of task is taught: what is noted of the teacher, and what the student is asked to match.

Notes point into the text by character, so teacher and student need not share a vocabulary. A label is a second
teacher: an example's target is a weighted mean of the two.
"""

import abc
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from bert_keras.data.examples import Example
from bert_keras.tasks import embedding
from bert_keras.tasks.contract import Arrays, Featurize, Tensors, rows_of, tokens_of, unit_inputs, window_of
from bert_keras.tasks.sequence import SequenceTask
from bert_keras.tasks.tagging import decoding
from bert_keras.text import packing
from bert_keras.training.step import divergence

Units = Iterator[tuple[Arrays, dict[str, Any]]]
_IMPOSSIBLE = -1e9


@dataclasses.dataclass(frozen=True)
class Lesson(abc.ABC):
    task: Any  # The student's.
    temperature: float
    label_weight: float

    smallest_batch: ClassVar[int] = 1  # On one device, in one accumulation step.

    def adapted_to(self, examples: Sequence[Example]) -> Self:
        return self

    def inherit(self, teacher_head: Any, student_head: Any) -> None:  # noqa: B027
        """Copies what the student takes over as it is."""

    def questions(self, example: Example) -> list[dict[str, Any]]:
        """What the teacher is asked about an example. Its notes are then in `example["notes"]`, in this order."""
        return [example]

    @abc.abstractmethod
    def note(self, teacher: Any, outputs: Tensors, features: Tensors) -> list[Arrays]:
        """For each input, from the teacher's task and its head's outputs."""

    @abc.abstractmethod
    def units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Units:
        """As a task's `training_units`."""

    @abc.abstractmethod
    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> tf.Tensor: ...

    def _soften(self, logits: np.ndarray) -> np.ndarray:
        weights = np.exp((logits - logits.max(-1, keepdims=True)) / self.temperature)
        return weights / weights.sum(-1, keepdims=True)

    def _blend(self, taught: Any, labelled: Any) -> Any:
        return (1 - self.label_weight) * taught + self.label_weight * labelled

    def _divergence(self, shares: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        # The square keeps the gradients' size the same at any temperature (Hinton et al. 2015).
        return divergence(shares, logits / self.temperature) * self.temperature**2


class Classes(Lesson):
    def adapted_to(self, examples: Sequence[Example]) -> Self:
        return dataclasses.replace(self, task=SequenceTask.adapted_to(self.task, examples))

    def note(self, teacher: Any, outputs: Tensors, features: Tensors) -> list[Arrays]:
        return [{"logits": logits} for logits in teacher.per_example(outputs["logits"], features).numpy()]

    def units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Units:
        features = featurize(examples)
        for index, example in enumerate(examples):
            target = self._taught(example["notes"][0]["logits"])
            if self.task.has_labels(example):
                target = self._blend(target, self._labelled(example))
            yield unit_inputs(features, rows_of(features, index)), {"target": target}

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> tf.Tensor:
        return self._distance(targets["target"], self.task.per_example(outputs["logits"], features))

    def _taught(self, logits: np.ndarray) -> np.ndarray:
        return self._soften(logits)

    def _labelled(self, example: Example) -> np.ndarray:
        return np.arange(len(self.task.labels)) == self.task.targets(example)["label"]

    def _distance(self, target: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return self._divergence(target, logits)


class ManyLabels(Classes):
    """Each label is a choice between two classes: absent, with a logit of 0, and present."""

    def _taught(self, logits: np.ndarray) -> np.ndarray:
        return self._soften(np.stack([0 * logits, logits], -1))

    def _labelled(self, example: Example) -> np.ndarray:
        return np.eye(2)[self.task.targets(example)["labels"].astype(int)]

    def _distance(self, target: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self._divergence(target, tf.stack([0 * logits, logits], -1)), 1)


class Values(Classes):
    def _taught(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def _labelled(self, example: Example) -> np.ndarray:
        return np.array([example["label"]])

    def _distance(self, target: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.square(target - logits)[:, 0]


class Tags(Lesson):
    """A CRF reads the same logits, so a student with the teacher's transitions needs nothing more."""

    def inherit(self, teacher_head: Any, student_head: Any) -> None:
        if self.task.crf:
            student_head.crf.set_weights(teacher_head.crf.get_weights())

    def note(self, teacher: Any, outputs: Tensors, features: Tensors) -> list[Arrays]:
        words = decoding.find_words(features)
        logits = teacher.word_logits(outputs, words, features).numpy()
        rows = zip(words.is_real.numpy(), words.starts.numpy(), words.ends.numpy(), logits, strict=True)
        return [{"starts": starts[real], "ends": ends[real], "logits": row[real]} for real, starts, ends, row in rows]

    def units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Units:
        features = featurize(examples)
        for index, example in enumerate(examples):
            taught, tokens = example["notes"][0], tokens_of(features, index)
            if not len(taught["starts"]):
                continue
            # A student's word learns from the teacher's word in which it ends, if it overlaps one at all.
            words = np.searchsorted(taught["starts"], features["token_ends"][tokens]) - 1
            is_taught = (words >= 0) & (taught["ends"][words] > features["token_starts"][tokens])
            shares = self._soften(taught["logits"])[words]
            if self.task.has_labels(example):
                tags = self.task.token_tags(example, features, index, notes)
                shares = self._blend(shares, tags[:, None] == np.arange(shares.shape[1]))
            for row in rows_of(features, index):
                window = window_of(features, row)
                if len(ranks := np.flatnonzero((features["begins_word"][tokens] & is_taught)[window])):
                    targets = {"columns": ranks + 1, "shares": shares[window][ranks], "weight": len(ranks)}
                    yield unit_inputs(features, row), targets

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> tf.Tensor:
        losses = self._divergence(targets["shares"], tf.gather(outputs["logits"], targets["columns"], batch_dims=1))
        return tf.reduce_sum(losses, 1) / tf.maximum(tf.reduce_sum(targets["shares"], [1, 2]), 1.0)


class Spans(Lesson):
    """The teacher's chance that the answer starts, or ends, at each character. What a window lacks goes to [CLS]."""

    def adapted_to(self, examples: Sequence[Example]) -> Self:
        return dataclasses.replace(self, task=self.task.adapted_to(list(filter(self.task.has_labels, examples))))

    def note(self, teacher: Any, outputs: Tensors, features: Tensors) -> list[Arrays]:
        logits, arrays = outputs["logits"].numpy(), {name: values.numpy() for name, values in features.items()}
        best = np.full((len(arrays["token_starts"]), 2), _IMPOSSIBLE, np.float32)
        np.maximum.at(best, arrays["sources"][arrays["sources"] >= 0], logits[arrays["sources"] >= 0])
        notes = []
        for index in range(len(arrays["token_counts"])):
            tokens, nulls = tokens_of(arrays, index), logits[rows_of(arrays, index), 0]
            null = np.full(2, _IMPOSSIBLE) if teacher.no_answer_threshold is None else nulls[nulls.sum(1).argmin()]
            firsts, lasts = arrays["token_starts"][tokens], arrays["token_ends"][tokens] - 1
            notes.append({"characters": np.stack([firsts, lasts]), "logits": np.vstack([best[tokens], null]).T})
        return notes

    def units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Units:
        features = featurize(examples)
        for index, example in enumerate(examples):
            characters, shares = self._chances(example)  # Each [2, places]
            tokens = tokens_of(features, index)
            starts, ends = features["token_starts"][tokens], features["token_ends"][tokens]
            ranks = np.searchsorted(ends, characters[0], "right"), np.searchsorted(starts, characters[1], "right") - 1
            for row in rows_of(features, index):
                inputs, window = unit_inputs(features, row), window_of(features, row)
                target = np.zeros((2, inputs["token_ids"].shape[1]), np.float32)
                for side, rank in enumerate(ranks):
                    inside = (rank >= window.start) & (rank < window.stop)
                    columns = rank[inside] - window.start + features["text_columns"][row]
                    np.add.at(target[side], columns, shares[side, inside])
                target[:, 0] = np.maximum(1 - target.sum(1), 0)
                yield inputs, {"shares": target}

    def _chances(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        taught = example["notes"][0]
        characters, shares = taught["characters"], self._soften(taught["logits"])[:, :-1]
        located = [[start, start + len(text) - 1] for text, start in example.get("answers", ()) if start >= 0]
        if located:
            gold = np.full((2, 1), self.label_weight)
            return np.column_stack([characters, located[0]]), np.hstack([self._blend(shares, 0), gold])
        return characters, self._blend(shares, 0) if example.get("answers") == [] else shares

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> tf.Tensor:
        logits = tf.transpose(outputs["logits"], [0, 2, 1])
        logits = tf.where(features["padding_mask"][:, None] > 0, logits, _IMPOSSIBLE)
        return tf.reduce_mean(self._divergence(targets["shares"], logits), 1)


@dataclasses.dataclass(frozen=True)
class Vectors(Lesson):
    """A student of the teacher's width learns its very vectors. Any student learns the cosines within a batch."""

    fields: tuple[str, ...] = ("text",)

    smallest_batch: ClassVar[int] = 2

    def adapted_to(self, examples: Sequence[Example]) -> Self:
        labelled = list(filter(self.task.has_labels, examples))
        fields = ("text", "text_pair") if any("text_pair" in example for example in examples) else ("text",)
        return dataclasses.replace(self, task=self.task.adapted_to(labelled) if labelled else self.task, fields=fields)

    def questions(self, example: Example) -> list[dict[str, Any]]:
        return [{"text": example.get(field, example["text"])} for field in self.fields]

    def note(self, teacher: Any, outputs: Tensors, features: Tensors) -> list[Arrays]:
        vectors = tf.math.l2_normalize(teacher.decode(outputs, features)["embedding"], 1)
        return [{"vector": vector} for vector in vectors.numpy()]

    def units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Units:
        features = featurize([question for example in examples for question in self.questions(example)])
        groups = embedding.grouped_units(features, len(examples), len(self.fields))
        for example, (inputs, sides) in zip(examples, groups, strict=True):
            targets = {"side": sides, "vectors": [note["vector"] for note in example["notes"]]}
            cosine, is_labelled = example.get("label", 0) / self.task.top_score, self.task.has_labels(example)
            yield inputs, targets | {"cosine": cosine, "label_weight": float(self.label_weight * is_labelled)}

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> tf.Tensor:
        count, width = len(self.fields), outputs["embedding"].shape[-1]
        ours, theirs = self.task.unit_vectors(outputs, features, targets["side"], count), targets["vectors"]
        gaps = tf.einsum("uah,vbh->uabv", ours, ours) - tf.einsum("uah,vbh->uabv", theirs, theirs)
        others = tf.math.divide_no_nan(targets["weight"], tf.reduce_sum(targets["weight"]))
        taught = tf.reduce_mean(tf.reduce_sum(tf.square(gaps) * others, -1), [1, 2])
        is_as_wide = tf.cast(tf.shape(theirs)[-1] == width, tf.float32)
        fitted = packing.to_width(tf.reshape(theirs, [-1, tf.shape(theirs)[-1]]), width)
        taught += is_as_wide * tf.reduce_mean(1 - tf.reduce_sum(ours * tf.reshape(fitted, [-1, count, width]), -1), 1)
        labelled = tf.square(tf.reduce_sum(ours[:, 0] * ours[:, -1], -1) - targets["cosine"])
        return taught + targets["label_weight"] * (labelled - taught)


LESSONS: dict[str, type[Lesson]] = {
    "classification": Classes,
    "next_sentence": Classes,
    "multilabel": ManyLabels,
    "regression": Values,
    "tagging": Tags,
    "question_answering": Spans,
    "embedding": Vectors,
}
