"""Fine-tuning with early exits: the classifier first, if there are labels, and then its exits, from its answers."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from bert_keras import finetuning, storage, tasks
from bert_keras.checkpoints import formats
from bert_keras.compression import exit_threshold
from bert_keras.data.examples import Example, ReadOptions
from bert_keras.errors import InputError, check_range, quote
from bert_keras.pipeline import Pipeline, task_for_prediction, task_for_training
from bert_keras.reporting import log
from bert_keras.tasks import units
from bert_keras.tasks.classification import Classification
from bert_keras.tasks.contract import Arrays, Featurize, Task, Tensors, unit_inputs
from bert_keras.tasks.network import TaskNetwork
from bert_keras.training import folder as run_folder
from bert_keras.training.settings import is_chief
from bert_keras.training.step import SelfScoringModel, divergence

_UNTESTED_THRESHOLD = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExitSettings(finetuning.FinetuneSettings):
    accuracy_budget: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("accuracy_budget", self.accuracy_budget, 0, 1)

    def identity(self) -> dict[str, Any]:
        """The budget trains nothing, so a finished run may be asked again with another."""
        return {name: value for name, value in super().identity().items() if name != "accuracy_budget"}


class SelfDistillation(SelfScoringModel):
    """Every exit learns the distribution that the last block's head gives."""

    def __init__(self, network: TaskNetwork) -> None:
        super().__init__({"loss": "weight", "agreement": "weight"})
        self.network, self.built = network, True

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


def finetune(
    task: Any, model: Any, train: Any, held_out: Any, output: storage.PathLike | None, options: dict[str, Any]
) -> Pipeline:
    if not issubclass(kind := tasks.task_class(task), Classification):
        raise InputError(f"Early exit is for classification, and the task is {quote(kind.name)}. Try distill.")
    if held_out is None and options.get("accuracy_budget") is not None:
        raise InputError("accuracy_budget is given, but no data to measure accuracy on. Pass --eval too.")
    settings, options = ExitSettings.from_recipe("finetune", options)
    if settings.strategy == "multi_worker":  # The chief alone would go back to it, and the workers would differ.
        settings = dataclasses.replace(settings, best_epoch=False)
    reading, strategy = ReadOptions.taken_from(options), settings.make_strategy()
    finetuning.check_spelling(options, task, settings)
    checkpoint = formats.read(model, options.pop("lowercase", None))
    check_range(f"For early exit, the number of blocks in {checkpoint.source}", checkpoint.config.num_hidden_layers, 2)
    threshold = options.pop("exit_threshold", None)
    check_range("exit_threshold", threshold or 0, 0, 1)
    keeps_labels = bool(options.get("labels")) or isinstance(task, Task)
    task = task_for_training(task, checkpoint, options)
    examples = units.read_labelled(task, train, reading, partly=True)
    if labelled := list(filter(task.has_labels, examples)):
        # A few labelled rows may well lack some of a trained classifier's labels.
        task = finetuning.adapted(task, checkpoint, labelled, keeps_labels or len(labelled) < len(examples))
    elif checkpoint.has(task.head_name) and checkpoint.task == task.name and not keeps_labels:
        log.info("The data has no labels, so the classifier stays as it is, and only its exits are trained.")
        task = task_for_prediction(checkpoint, kind, options | {"exit_threshold": 0.0})
    else:
        raise InputError(
            f"The data has no labels, and {checkpoint.source} has no classifier of these labels to learn from. "
            "Give labelled data (--label_column names the column), or a fine-tuned --model and no --labels."
        )
    held_out = [] if held_out is None else units.read_labelled(task, held_out, reading, partly=True)

    with run_folder.opened(output, is_chief(strategy)) as folder:
        # Exits of an earlier run would not fit an encoder that has trained on.
        weights = {name: read for name, read in checkpoint.weights.items() if not name.startswith("early_exit/")}
        run = finetuning.Run(dataclasses.replace(checkpoint, weights=weights), task, settings, strategy, folder)
        run.claim(examples, held_out)
        if labelled:
            run.train(labelled, list(filter(task.has_labels, held_out)))
        rate = finetuning.FROZEN_ENCODER_RATE if labelled else settings.rate_or(finetuning.FROZEN_ENCODER_RATE)
        log.info("Teaching the exits on %s texts.", f"{len(examples):,}")
        with settings.building(strategy):
            learner = SelfDistillation(run.pipeline.network)
        trainer = run.trainer(learner, run.prepare(examples, _without_targets), rate, stage="exits")
        trainer.run(lambda step: None, trainer.steps)

        if held_out and folder.is_chief:
            chosen = exit_threshold.choose(run.pipeline, held_out, settings.accuracy_budget, threshold)
            exit_threshold.report(run.pipeline, held_out, chosen, folder.path if output else None, trainer.board)
            threshold = chosen.threshold
        elif threshold is None:
            threshold = _UNTESTED_THRESHOLD
            log.warning("The exit threshold is %g, untested. With --eval, it is chosen by its accuracy.", threshold)
        run.pipeline.task = dataclasses.replace(run.pipeline.task, exit_threshold=threshold)  # type: ignore[call-arg]
        return run.finish(output)


def _without_targets(
    examples: Sequence[Example], featurize: Featurize, notes: Counter[str]
) -> Iterator[tuple[Arrays, dict[str, Any]]]:
    features = featurize(examples)
    return ((unit_inputs(features, row), {}) for row in range(len(examples)))
