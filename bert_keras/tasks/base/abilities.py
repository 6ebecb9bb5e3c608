"""What only some tasks can do. A task inherits each ability that it has, and the code that needs one asks for it."""

from __future__ import annotations

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.examples import Example
from bert_keras.system.deferred import tf
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.distillation import Distiller
from bert_keras.tasks.base.task import Task, Tensors
from bert_keras.training.losses import Compared
from bert_keras_runtime.outputs import Prediction


class TakesKerasTargets(Task):
    """It trains under a loss, metrics or an array of labels that a user gives to Keras."""

    @abc.abstractmethod
    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        """The targets beside the logits."""

    @abc.abstractmethod
    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        """The targets for the `y` of `fit`."""


class GrowsLabels(Task):
    """A trained model can learn further labels, and keep those that it has."""

    # For each weight of the head whose last axis runs over labels, the setting that lists them.
    weights_by_label: ClassVar[Mapping[str, str]] = {"dense/kernel": "labels", "dense/bias": "labels"}

    @property
    @abc.abstractmethod
    def label_names(self) -> Sequence[str]:
        """The labels as the data spells them. A tagger's are the types of its entities, and not its tags."""

    @abc.abstractmethod
    def with_more_labels(self, examples: Sequence[Example]) -> Self:
        """This task with the examples' labels that it lacks, after its own."""

    def completed(self, example: Example, prediction: Prediction, labels: Collection[str]) -> Example:
        """The example, with what an older model's `prediction` says of `labels`, which the data does not annotate."""
        return example


class Calibrates(Task):
    """Its head is linear, and gives the logits of its scores, so dividing the head's weights sets a temperature."""

    # Where only some outputs scale with the logits: those, each from the head's layer of the same name.
    linear_outputs: ClassVar[tuple[str, ...]] = ()


class HasThresholds(Task):
    """Its decoding has thresholds, which are fitted on rows that the model has not learned from."""

    threshold_setting: ClassVar[str]  # A user who gives this setting keeps it.

    @abc.abstractmethod
    def with_best_thresholds(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Self: ...

    @abc.abstractmethod
    def under_thresholds(self, prediction: Prediction) -> Prediction:
        """Returns a prediction that was made under other thresholds, as it would be under this task's."""

    def with_thresholds_of(self, stored: Mapping[str, Any]) -> Self:
        """Returns this task with the thresholds among the settings of the model that it is trained from."""
        return self


class ChoosesLabels(Task):
    """It picks a text's labels by a linear head on one vector, so a head can be fitted without any training."""

    labels: tuple[str, ...]
    pairs: bool
    are_exclusive: ClassVar[bool]  # Whether a text has exactly one label.

    @abc.abstractmethod
    def example_with(self, label: str, text: str) -> Example: ...

    @property
    def label_weights(self) -> np.ndarray | None:
        """[labels]: how much each counts in the loss, if the user has said so."""
        return None

    def label_vector(self, example: Example) -> np.ndarray:
        """Returns [labels], with 1 for those that the example has."""
        vector = np.zeros(len(self.labels), np.float32)
        vector[[label_names.id_of(label, self.labels, example.where) for label in self.schema.labels_in(example)]] = 1
        return vector


class Explains(Task):
    """Each word can be given its share in an answer."""

    @abc.abstractmethod
    def explained(self, answer: Tensors) -> tf.Tensor:
        """[batch, outputs], from what `decode` gave. The largest of them is the one that is explained."""


class Distills(Task):
    """A student can learn it from a teacher."""

    distiller: ClassVar[type[Distiller]]

    def for_student(self) -> Distills:
        """The task that a student of this one has."""
        return self


class PreparesTokenIds(Task):
    """It needs more than the encoder's inputs, of rows that a caller has tokenized."""

    @abc.abstractmethod
    def features_of_ids(self, inputs: Tensors, vocabulary: Vocabulary) -> Tensors: ...


class EmbedsTexts(Task):
    """Its encoder gives a vector for a text, by which documents can be ranked for a query."""

    similarity: str

    @abc.abstractmethod
    def as_input(self, text: str, kind: str | None) -> dict[str, Any]:
        """Returns the example for a text whose kind is "query", "document" or None."""


def reads_masks(task: Task) -> bool:
    """Whether the mask token in a text is that token, and not text."""
    return task.reads == "positions" and not task.generated_tokens
