"""Early exit is a later stage of fine-tuning, in which a small classifier after each block learns from the last."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bert_keras import tasks
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.errors import InputError, check_range, quote
from bert_keras.finetuning import exit_threshold, reading, training
from bert_keras.finetuning.reading import LabelledData
from bert_keras.finetuning.settings import FinetuneSettings, Request
from bert_keras.inference import task_selection
from bert_keras.inference.pipeline import Pipeline
from bert_keras.settings.options import Data
from bert_keras.system.reporting import log
from bert_keras.tasks import TaskLike
from bert_keras.tasks.base.network import NetworkTrainer, TaskNetwork
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.tasks.base.task import Featurize, Instances, Task, Tensors, unit_inputs
from bert_keras.tasks.classification import Classification
from bert_keras.training.losses import divergence
from bert_keras.training.run import Run

_DEFAULT_BUDGET = 0.005
_RATE = 1e-3  # The exits are new, and nothing else is trained.


class SelfDistillation(NetworkTrainer):
    """Every exit learns the distribution that the last block's head gives."""

    def __init__(self, network: TaskNetwork) -> None:
        super().__init__(network, ("loss", "agreement"))

    @property
    def trainable_weights(self) -> list[Any]:
        return self.network.exits.trainable_weights

    def measure(self, inputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        logits = self.network.logits_by_layer(inputs)
        exits, head = logits[:, :-1], logits[:, -1:]
        agrees = tf.cast(tf.argmax(exits, -1) == tf.argmax(head, -1), tf.float32)
        return {
            "loss": tf.reduce_mean(divergence(tf.nn.softmax(head), exits), 1),
            "agreement": tf.reduce_mean(agrees, 1),
        }


def is_asked(data: LabelledData) -> bool:
    return isinstance(data.task, Classification) and data.task.early_exit


def without_exits(start: Checkpoint) -> Checkpoint:
    """The exits of an earlier run would not fit an encoder that is trained further."""
    weights = {name: read for name, read in start.weights.items() if not name.startswith("early_exit/")}
    return dataclasses.replace(start, weights=weights)


def read(task: TaskLike, start: Checkpoint, train: Data, eval_data: Data | None, request: Request) -> LabelledData:
    """Reads data of which only a part need be labelled, or for a trained classifier none."""
    kind, given, report = tasks.task_class(task), reading.task_settings(request), Report()
    if not issubclass(kind, Classification):
        raise InputError(f"Early exit is for classification, and the task is {quote(kind.name)}. Try distill.")
    check_range(f"For early exit, the number of blocks in {start.source}", start.config.num_hidden_layers, 2)
    check_range("exit_threshold", given.pop("exit_threshold", 0), 0, 1)
    chosen = task_selection.for_training(task, start, given)
    examples = read_labelled(chosen, train, request.reading, partly=True, report=report)
    labelled, names_labels = (
        list(filter(chosen.schema.has_labels, examples)),
        given.get("labels") or isinstance(task, Task),
    )
    if labelled:  # A few labelled rows may lack some of a trained classifier's labels.
        has_its_labels = isinstance(task, Task) or len(labelled) < len(examples)
        chosen = reading.with_settings_from_data(chosen, start, labelled, given, has_its_labels)
    elif names_labels or start.task != chosen.name or not start.has(chosen.head_description.name):
        raise InputError(
            f"The data has no labels, and {start.source} has no classifier of these labels to learn from. "
            "Give labelled data (--label_column names the column), or a fine-tuned --model and no --labels."
        )
    elif request.given.get("calibrate") or request.given.get("patience"):
        raise InputError("calibrate and patience are for a classifier that is trained. Leave them out, or add labels.")
    else:
        log.info("The data has no labels, so the classifier stays as it is, and only its exits are trained.")
        chosen = task_selection.for_prediction(start, kind, given | {"exit_threshold": 0.0})
    data = reading.split(chosen, start, examples, report, eval_data, request, partly_labelled=True)
    if not data.scored and request.settings.accuracy_budget is not None:
        raise InputError("accuracy_budget is given, but no data to measure accuracy on. Pass --eval too.")
    return data


def add_exits(run: Run, pipeline: Pipeline, data: LabelledData, plan: FinetuneSettings, request: Request) -> None:
    """Teaches the exits the classifier's own answers, and gives the task the threshold at which a text takes one."""
    log.info("Teaching the exits.")
    with run.building():
        learner = training.Learner(pipeline, SelfDistillation(pipeline.network), _without_targets)
    is_rate_for_exits = "learning_rate" in request.given and not data.has_labels.any()
    rate = plan.rate if is_rate_for_exits else _RATE
    stage, _ = training.stage_of(learner, data.training, dataclasses.replace(plan, learning_rate=rate))
    run.train(dataclasses.replace(stage, name="exits"))

    threshold, budget = request.given.get("exit_threshold"), plan.accuracy_budget
    if data.scored and run.is_chief:
        chosen = exit_threshold.choose(pipeline, data.scored, _DEFAULT_BUDGET if budget is None else budget, threshold)
        exit_threshold.report(pipeline, data.scored, chosen, run.folder)
        threshold = chosen.threshold
    elif threshold is None:
        threshold = 0.0
        log.warning("No rows are held out to test a threshold on, so no text exits early. Pass --eval, or more rows.")
    pipeline.task = pipeline.task.with_settings(pipeline.task.settings() | {"exit_threshold": threshold})


def _without_targets(examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
    features = featurize(examples)
    return ((unit_inputs(features, row), {}) for row in range(len(examples)))
