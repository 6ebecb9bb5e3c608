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

    sentence_task: str | None = None  # The default that goes with it, in place of the family's.

    @abc.abstractmethod
    def featurize(self, rows: Rows) -> Batch:
        """The inputs and targets that this objective adds to a batch, or changes in it."""

    @abc.abstractmethod
    def head(self, config: BertConfig) -> keras.Layer:
        """A built layer from `pooled_output`, `token_table` and the `sequence_output` at `positions`, to `logits`."""

    def helpers(self, config: BertConfig) -> dict[str, keras.Layer]:
        """More layers for the pretrainer to train and store, by their attributes."""
        return {}

    def corrupt(self, model: Any, inputs: Tensors, training: bool) -> tuple[Tensors, Tensors]:
        """The inputs that the encoder gets, and outputs that making them gave. `model` is the pretrainer."""
        return inputs, {}

    def compare(self, outputs: Tensors, targets: Tensors) -> Compared:
        """For a loss or metrics that a user gives to Keras."""
        return Compared(targets[self.target], outputs[self.output])

    def positions(self, inputs: Tensors) -> tf.Tensor | None:
        """[rows, picks]: the only tokens whose vectors the head reads. With None, it reads all."""
        return None

    @abc.abstractmethod
    def measure(self, outputs: Tensors, targets: Tensors) -> Tensors:
        """The `measures`, each in the shape of its weights."""
