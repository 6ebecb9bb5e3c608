"""What every pretraining objective provides."""

import abc
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.pretraining.masking import Masker
from bert_keras.training.losses import Compared
from bert_keras.training.step import Tensors
from bert_keras.training.trainer import Batch


class Rows(NamedTuple):
    """A batch as it was drawn from the corpus."""

    token_ids: np.ndarray  # [rows, length]
    padding_mask: np.ndarray  # [rows, length]
    begins_word: np.ndarray | None  # [rows, length], if whole words are to be chosen
    sentence_labels: np.ndarray  # [rows]
    draws: np.ndarray  # [Masker.DRAWS, rows, length], uniform random numbers that depend on the example alone
    masker: Masker


class Objective(abc.ABC):
    head_name: str  # The pretrainer's attribute for the head, and its name in a checkpoint.
    output: str  # The pretrainer's output that has the head's logits,
    target: str  # and the target that they predict.
    measures: dict[str, str]  # For each loss and metric, the target that weights it.
    losses: tuple[
        str, ...
    ]  # The measures that are minimized. A loss that a user gives for `output` replaces the first.

    sentence_task: str | None = None  # If set, this replaces the family's default sentence task.

    @abc.abstractmethod
    def featurize(self, rows: Rows) -> Batch:
        """Returns the inputs and targets that this objective adds to a batch, or changes in it."""

    @abc.abstractmethod
    def head(self, config: BertConfig) -> keras.Layer:
        """Returns a built layer that gives `logits`.

        It may read `pooled_output`, `token_table` and the `sequence_output` at `positions`.
        """

    def helpers(self, config: BertConfig) -> dict[str, keras.Layer]:
        """Returns more layers for the pretrainer to train and store, by their attribute names."""
        return {}

    def corrupt(self, model: Any, inputs: Tensors, training: bool) -> tuple[Tensors, Tensors]:
        """Returns the encoder's inputs, and any outputs that came of making them. `model` is the pretrainer."""
        return inputs, {}

    def compare(self, outputs: Tensors, targets: Tensors) -> Compared:
        """Returns the targets and the logits to compare, for a loss or metrics that a user gives to Keras."""
        return Compared(targets[self.target], outputs[self.output])

    def positions(self, inputs: Tensors) -> tf.Tensor | None:
        """Returns the columns [rows, picks] of the only tokens that the head reads, or None if it reads all."""
        return None

    @abc.abstractmethod
    def measure(self, outputs: Tensors, targets: Tensors) -> Tensors:
        """Returns the `measures`, each in the shape of its weights."""
