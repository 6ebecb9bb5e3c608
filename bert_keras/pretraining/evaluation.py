"""Scoring a pretrained model on a fixed sample of a corpus."""

import math
from collections import defaultdict
from typing import Any

import tensorflow as tf

from bert_keras.checkpoints.record import Checkpoint
from bert_keras.errors import InputError, check_range
from bert_keras.pretraining.dataset import Batches, Examples, ExampleSettings
from bert_keras.pretraining.model import BertPretrainer
from bert_keras.pretraining.records import RecordBatches
from bert_keras.settings.options import Corpus
from bert_keras.system.reporting import log, progress
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.training.step import ModelWithLoss
from bert_keras.training.trainer import Batch

BATCH_SIZE = 16


class Scorer:
    """The means of a model's measures over batches, on one device, whatever strategy trains it."""

    def __init__(self, model: ModelWithLoss) -> None:
        self._model = model
        self._measure = tf.function(
            lambda x, y: model.measure(x, y, training=False), autograph=False, reduce_retracing=True
        )

    def __call__(self, batches: list[Batch]) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        weights: dict[str, float] = defaultdict(float)
        for inputs, targets in progress("Scoring", batches, unit=" batches", leave=False):
            for name, values in self._measure(inputs, targets).items():
                sums[name] += float((values.numpy() * targets[self._model.weight_keys[name]]).sum())
                weights[name] += float(targets[self._model.weight_keys[name]].sum())
        means = {name: sums[name] / weights[name] for name in sums if weights[name]}
        return means | {"loss": self._model.total_loss(means)}


def sample(batches: Batches | RecordBatches, examples: int) -> list[Batch]:
    return [batches(step) for step in range(math.ceil(examples / BATCH_SIZE))]


class PretrainingEvaluator:
    """The model that `load(..., task="pretraining")` returns. It can only evaluate."""

    def __init__(self, checkpoint: Checkpoint, settings: dict[str, Any]) -> None:
        settings = {"objective": "replaced" if checkpoint.has("generator") else "masked"} | settings
        if not checkpoint.has("generator" if settings["objective"] == "replaced" else "masked_lm"):
            raise InputError(
                f"{checkpoint.source} has no masked-language head to evaluate. Choose a pretrained checkpoint."
            )
        settings = settings if checkpoint.has("sentence") else {"sentence_task": "none"} | settings
        self._settings = ExampleSettings.for_model(checkpoint.vocabulary, checkpoint.config.max_length, settings)
        check_range("max_length", self._settings.max_length, 8, checkpoint.config.max_length)
        self._tokenizer = Tokenizer(checkpoint.vocabulary)
        self._score = Scorer(BertPretrainer.from_checkpoint(checkpoint, objective=self._settings.objective))

    def evaluate(
        self, data: Corpus, examples: int = 1024, seed: int = 0, layout: str = "auto", encoding: str | None = None
    ) -> dict[str, float]:
        """Returns the losses and accuracies on a sample of about `examples` rows, spread evenly over the corpus."""
        check_range("examples", examples, 1)
        source = Examples(data, self._tokenizer, self._settings, 0, layout=layout, encoding=encoding)
        batches = source.batches(source.train, self._settings, BATCH_SIZE, seed)
        examples = min(examples, batches.examples_per_epoch)
        log.info(
            "Scoring a sample of %s of the corpus's %s examples.", f"{examples:,}", f"{batches.examples_per_epoch:,}"
        )
        return self._score(sample(batches, examples))
