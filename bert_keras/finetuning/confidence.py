"""What is fitted on unseen rows after training: a temperature, thresholds, and the score below which to abstain."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
import scipy.optimize
import tensorflow as tf

from bert_keras.data.examples import Example
from bert_keras.inference.pipeline import Pipeline
from bert_keras.system.reporting import log
from bert_keras.tasks.base.abilities import Calibrates, HasThresholds
from bert_keras.tasks.base.batches import TrainingBatches
from bert_keras.tasks.base.network import network_inputs
from bert_keras.tasks.base.scorer import Predict
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.classification import Classification
from bert_keras.text import packing
from bert_keras_runtime.outputs import Prediction

_BATCH_SIZE, _MOST_BATCHES = 32, 160
_LOWEST, _HIGHEST = 0.2, 20.0  # On data without a mistake, the best temperature would be zero.
_THRESHOLD_FOLDS = 4


def replayed(predictions: Sequence[Prediction]) -> Predict:
    """Returns a function that hands out predictions which were made before, for a pass over their examples in order."""
    remaining = iter(predictions)
    return lambda part: list(itertools.islice(remaining, len(part)))


def temperature_of(pipeline: Pipeline, examples: Sequence[Example]) -> float:
    """Temperature scaling (Guo et al. 2017) finds the divisor of the logits at which the task's own loss is least."""
    task = pipeline.task
    assert isinstance(task, Calibrates)
    if isinstance(task, Classification):  # Class weights would make the scores those of another population.
        task = dataclasses.replace(task, class_weights=None)
    batches, recorded = TrainingBatches(task, examples, pipeline.featurize, _BATCH_SIZE, seed=0), []
    network = tf.function(pipeline.network, autograph=False, reduce_retracing=True)
    for inputs, targets in map(batches.batch, range(min(batches.steps_per_epoch, _MOST_BATCHES))):
        features = packing.as_features(tf.nest.map_structure(tf.constant, inputs))
        recorded.append((network(network_inputs(features)), features, tf.nest.map_structure(tf.constant, targets)))

    @tf.function(autograph=False, reduce_retracing=True)
    def loss(outputs: Tensors, features: Tensors, targets: Tensors, temperature: tf.Tensor) -> tf.Tensor:
        cooled = outputs | {name: outputs[name] / temperature for name in task.linear_outputs or outputs}
        return tf.reduce_sum(task.loss(cooled, features, targets)["loss"] * targets["weight"])

    def total(log_temperature: float) -> float:
        return sum(float(loss(*batch, tf.constant(math.exp(log_temperature)))) for batch in recorded)

    bounds = math.log(_LOWEST), math.log(_HIGHEST)
    return math.exp(scipy.optimize.minimize_scalar(total, bounds=bounds, options={"xatol": 0.002}).x)


def divide_logits(pipeline: Pipeline, temperature: float) -> None:
    """The head is linear, so dividing its weights by the temperature divides its logits. Every export then has it."""
    task, head = pipeline.task, pipeline.network.head
    if temperature != 1 and isinstance(task, Calibrates):
        for layer in [getattr(head, name) for name in task.linear_outputs] or [head]:
            for weight in layer.weights:
                weight.assign(weight / temperature)


def under_others_thresholds(
    task: HasThresholds, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> list[Prediction]:
    """Decides each answer by thresholds that were fitted on other rows, so that the score on all of them is honest."""
    decided = list(predictions)
    for fold in range(min(_THRESHOLD_FOLDS, len(examples))):
        others = [row for row in range(len(examples)) if row % _THRESHOLD_FOLDS != fold]
        fitted = task.with_best_thresholds([examples[row] for row in others], [predictions[row] for row in others])
        decided[fold::_THRESHOLD_FOLDS] = map(fitted.under_thresholds, predictions[fold::_THRESHOLD_FOLDS])
    return decided


def abstention_threshold(predictions: Sequence[Prediction], share: float) -> float:
    """Returns the score below which `share` of new texts fall."""
    # Of n scores, a new text falls below the k-th lowest with a probability of k / (n + 1).
    threshold = float(np.quantile([prediction["score"] for prediction in predictions], share, method="weibull"))
    log.info("Answers that score under %.4f will be marked `abstained`: about %.1f%% of them.", threshold, 100 * share)
    if len(predictions) * share < 1:
        log.warning("%d rows cannot show a share of %g, so more texts will fall below it.", len(predictions), share)
    return threshold
