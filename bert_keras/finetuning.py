"""Fine-tuning: reads and checks the data, trains, keeps the best epoch, and saves the model."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any

from bert_keras import storage, tasks
from bert_keras.checkpoints import formats
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.config import BertConfig
from bert_keras.data.examples import Example, ReadOptions
from bert_keras.errors import check_choice, check_range, listing
from bert_keras.pipeline import Pipeline, task_for_training
from bert_keras.reporting import log
from bert_keras.tasks import units
from bert_keras.tasks.contract import Task
from bert_keras.tasks.units import Units
from bert_keras.training import folder as run_folder
from bert_keras.training.settings import RunSettings, is_chief
from bert_keras.training.step import SelfScoringModel
from bert_keras.training.trainer import Phase, Trainer

FROZEN_ENCODER_RATE = 1e-3  # There is nothing to spoil.
_LARGEST_CONFUSION_TABLE, _LARGEST_CONFUSION_PICTURE = 50, 1000  # In labels.


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneSettings(RunSettings):
    epochs: float = 3
    best_epoch: bool = True  # With held-out data, keep the epoch that scores best on it, not the last.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("epochs", self.epochs, 0.001)


def suitable_rate(config: BertConfig) -> float:
    """Narrow models need, and bear, a higher rate: 2e-5 for Base and Large, up to 1e-4 for Tiny."""
    return min(max(2e-5 * 768 / config.hidden_size, 2e-5), 1e-4)


def finetune(
    task: Any, model: Any, train: Any, held_out: Any, output: storage.PathLike | None, options: dict[str, Any]
) -> Pipeline:
    settings, options = FinetuneSettings.from_recipe("finetune", options)
    reading, strategy = ReadOptions.taken_from(options), settings.make_strategy()
    check_spelling(options, task, settings)
    checkpoint = formats.read(model, options.pop("lowercase", None))
    keeps_labels = bool(options.get("labels")) or isinstance(task, Task)
    task = task_for_training(task, checkpoint, options)
    examples = units.read_labelled(task, train, reading)
    task = adapted(task, checkpoint, examples, keeps_labels)
    held_out = [] if held_out is None else units.read_labelled(task, held_out, reading)

    with run_folder.opened(output, is_chief(strategy)) as folder:
        run = Run(checkpoint, task, settings, strategy, folder)
        run.claim(examples, held_out)
        run.train(examples, held_out)
        return run.finish(output)


def check_spelling(options: dict[str, Any], task: Any, settings: FinetuneSettings) -> None:
    """What is left of the options goes to the task, which could not tell that "epoch" is meant to be "epochs"."""

    def names(*kinds: Any) -> list[str]:
        return [field.name for kind in kinds for field in dataclasses.fields(kind)]

    for name in options:
        if name not in names(*tasks.TASKS.values()):
            check_choice("option", name, [*names(settings, ReadOptions, tasks.task_class(task)), "lowercase", "recipe"])


def adapted(task: Task, checkpoint: Checkpoint, examples: Sequence[Example], keeps_labels: bool) -> Task:
    if "labels" in checkpoint.settings and checkpoint.task == task.name and not keeps_labels:
        # The checkpoint's head is kept only if the data has the very labels that it was trained on.
        anew = dataclasses.replace(task, labels=()).adapted_to(examples)  # type: ignore[call-arg]
        found, stored = anew.settings()["labels"], task.settings()["labels"]
        if set(found) not in (set(stored), set(map(str, range(len(stored))))):
            log.info("The data's labels (%s) are not the checkpoint's (%s).", listing(found), listing(stored))
            return anew
    return task.adapted_to(examples)


class Run:
    """The steps from a checkpoint to a saved model. Early exit and distillation take the same ones."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        task: Task,
        settings: FinetuneSettings,
        strategy: Any,
        folder: run_folder.RunFolder,
    ) -> None:
        self.settings, self.strategy, self.folder = settings, strategy, folder
        with settings.building(strategy):
            loaded = Pipeline.from_checkpoint(checkpoint, task)
        self.pipeline = Pipeline(loaded.tokenizer, loaded.network)  # Its other heads will not fit it any more.
        default_rate = FROZEN_ENCODER_RATE if task.layer_mix else suitable_rate(checkpoint.config)
        self._rate = settings.rate_or(default_rate)
        self._identity = {"task": task.name, "model": checkpoint.source, "lowercase": checkpoint.vocabulary.lowercase}
        self._identity |= settings.identity() | task.settings() | {"learning_rate": self._rate}
        self._identity["model's fingerprint"] = checkpoint.fingerprint()  # Its folder may be written anew.

    def check(self, examples: Sequence[Example]) -> None:
        """A bad label should show now, and not after the first epoch."""
        pipeline = self.pipeline
        if labelled := list(filter(pipeline.task.has_labels, examples)):
            pipeline.task.evaluate(labelled, lambda inputs: _stand_in_predictions(pipeline, inputs))

    def claim(
        self, examples: Sequence[Example], held_out: Sequence[Example], more: dict[str, Any] | None = None
    ) -> None:
        """Makes the folder this run's, unless it holds another."""
        self.check(held_out)
        self._identity |= more or {}
        self.folder.claim(self._identity | {"training data": _digest(examples), "held-out data": _digest(held_out)})

    def prepare(self, examples: Sequence[Example], make_units: Any = None) -> Units:
        pipeline, settings = self.pipeline, self.settings
        return Units(pipeline.task, examples, pipeline.featurize, settings.batch_size, settings.seed, make_units)

    def trainer(self, model: SelfScoringModel, prepared: Units, rate: float, stage: str = "") -> Trainer:
        steps = math.ceil(self.settings.epochs * prepared.steps_per_epoch)
        log.info("Training for %s steps, at a peak rate of %g.", f"{steps:,}", rate)
        return Trainer(model, self.settings, [Phase(steps, prepared.batch)], self.folder.stage(stage), rate)

    def train(
        self, examples: Sequence[Example], held_out: Sequence[Example], model: Any = None, make_units: Any = None
    ) -> None:
        """By default the network learns the labels, with its task's own loss."""
        log.info("Learning from %s examples.", f"{len(examples):,}")
        prepared = self.prepare(examples, make_units)
        trainer = self.trainer(model or self.pipeline.network, prepared, self._rate)
        trainer.board.hyperparameters(self._identity)
        review = _Review(self.pipeline, trainer, held_out, prepared.steps_per_epoch, self.settings.best_epoch)
        trainer.run(review, prepared.steps_per_epoch)
        review.restore_best()

    def finish(self, output: storage.PathLike | None) -> Pipeline:
        is_plain = self.settings.precision == "float32" and self.settings.strategy == "default"
        pipeline = self.pipeline if is_plain else self.pipeline.rebuilt()
        if output is not None and self.folder.is_chief:
            pipeline.save(output)
            log.info("To see the run: tensorboard --logdir %s", self.folder.logs)
        return pipeline


def _stand_in_predictions(pipeline: Pipeline, inputs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [pipeline.predict_examples(inputs[:1])[0] | {"truncated": True}] * len(inputs)


def _digest(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(ascii(sorted(example.items())).encode())
    return f"{len(examples)} examples, digest {digest.hexdigest()[:12]}"


class _Review:
    """Scores the held-out data after each epoch, and keeps a copy of the best weights."""

    def __init__(
        self, pipeline: Pipeline, trainer: Trainer, examples: Sequence[Example], epoch_steps: int, keeps_best: bool
    ) -> None:
        self._pipeline, self._trainer, self._examples = pipeline, trainer, examples
        self._epoch_steps, self._keeps_best = epoch_steps, keeps_best

    def __call__(self, step: int) -> None:
        pipeline, trainer = self._pipeline, self._trainer
        if not self._examples or not trainer.folder.is_chief:
            return
        pipeline.task = pipeline.task.tuned_on(self._examples, pipeline.predict_examples)
        scores = pipeline.task.evaluate(self._examples, pipeline.predict_examples)
        self._show(scores, step)
        score = scores[pipeline.task.main_metric]
        if self._keeps_best and score < trainer.notes.get("score", -math.inf):
            return
        trainer.notes.update(score=score, step=step, settings=pipeline.task.settings())
        if self._keeps_best and step < trainer.steps:
            with storage.staged(self._file(step)) as aside:
                run_folder.write_variables(aside, pipeline.network.weights)

    def restore_best(self) -> None:
        pipeline, notes = self._pipeline, self._trainer.notes
        if not notes:
            return
        pipeline.task = pipeline.task.with_settings(notes["settings"])
        if notes["step"] < self._trainer.steps and self._trainer.folder.is_chief:
            run_folder.read_variables(self._file(notes["step"]), pipeline.network.weights)
        for other in set(self._trainer.folder.checkpoints.glob("best-*")) - {self._file(notes["step"])}:
            storage.remove(other)
        log.info(
            "Keeping epoch %.3g, with %s %.4f.",
            notes["step"] / self._epoch_steps,
            pipeline.task.main_metric,
            notes["score"],
        )

    def _file(self, step: int) -> Any:
        return self._trainer.folder.checkpoints / f"best-{step:09d}.safetensors"

    def _show(self, scores: dict[str, Any], step: int) -> None:
        board, confusion = self._trainer.board, scores.pop("confusion/", None)
        board.scalars("validation", scores, step)
        overall = ", ".join(f"{name} {score:.4f}" for name, score in scores.items() if "/" not in name)
        log.info("Epoch %.3g: %s", step / self._epoch_steps, overall)
        if confusion is not None and len(confusion) <= _LARGEST_CONFUSION_PICTURE:
            labels = self._pipeline.task.settings()["labels"]
            shares = confusion / confusion.sum(1, keepdims=True).clip(1)
            board.heatmaps(
                "confusion", shares[None], step, "A row for each gold label, a column for each predicted one."
            )
            if len(labels) <= _LARGEST_CONFUSION_TABLE:
                rows = [[label, *counts] for label, counts in zip(labels, confusion, strict=True)]
                board.table("confusion_counts", [["gold, by predicted", *labels], *rows], step)
