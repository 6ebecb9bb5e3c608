"""What every training run does: claim its folder, train stages that can be resumed, and keep the best weights."""

import contextlib
import dataclasses
import math
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from bert_keras.errors import InputError, check_instance
from bert_keras.system import storage
from bert_keras.system.reporting import counted, log
from bert_keras.training import devices
from bert_keras.training import folder as run_folder
from bert_keras.training.settings import RunSettings, is_chief
from bert_keras.training.step import ModelWithLoss
from bert_keras.training.trainer import Phase, Trainer

Callbacks = Sequence[keras.callbacks.Callback]
_LEAST_FALL = 0.02  # Of the loss, that counts as a gain.


class EpochChoice(NamedTuple):
    """How a stage chooses among its validations."""

    metric: str  # Higher is better, and 1 is perfect.
    keeps_best: bool  # Whether the stage ends with the weights that scored best, and not with the last.
    tolerance: float = 0.0  # A later validation is kept unless it is worse than the best by more than this.
    patience: int | None = None  # Validations without a gain, after which the stage ends.
    watches_loss: bool = False  # Whether a falling loss is a gain too, for as long as the score can still rise.
    score_to_beat: float | None = None  # Unless a validation does, the stage ends with the weights that it began with.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """One model that is trained under one schedule of learning rates."""

    model: ModelWithLoss
    settings: RunSettings
    phases: Sequence[Phase]
    name: str = ""  # Of its subfolders, for a stage after the first.
    validate_every: int
    validate: Callable[[int], dict[str, float]] = lambda step: {}  # It gives the scores at a step.
    validates_first: bool = False  # Also before the first step.
    choice: EpochChoice | None = None
    faster_weights: tuple[Sequence[keras.Variable], float] = ((), 1)  # These learn at so many times the rate.
    token_rows: tuple[keras.Variable, np.ndarray] | None = None  # A table, and the only rows of it that are read.


class Ending(NamedTuple):
    steps: int
    kept_step: int  # The model has the weights of this step.


class Run:
    folder: run_folder.RunFolder  # While the run is opened.

    def __init__(self, settings: RunSettings, output: storage.PathLike | None, callbacks: Callbacks) -> None:
        for callback in callbacks:
            _check_callback(callback)
        self.settings, self.output, self.strategy = settings, output, settings.make_strategy()
        self.is_chief = is_chief(self.strategy)
        self.keeps_files = output is not None and self.is_chief

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        out_of_memory = (
            f"Pass --accumulation_steps {2 * self.settings.accumulation_steps}, which makes the same updates in "
            "smaller parts. A run resumes with it. A lower --max_length, --precision bfloat16 and --lora_rank also "
            "save memory."
        )
        with run_folder.opened(self.output, self.is_chief) as folder, devices.explaining_lack_of_memory(out_of_memory):
            self.folder = folder
            devices.announce(self.strategy)
            yield

    def building(self) -> contextlib.AbstractContextManager[None]:
        """Layers that are made in here get this run's devices, precision and seed."""
        return self.settings.building(self.strategy)

    def claim(self, identity: dict[str, Any], decided: Collection[str], decides_again: bool = False) -> bool:
        """Checks that the folder is new or holds this same run, and returns whether that has finished.

        `decided` names what the run has chosen for itself. A finished run that `decides_again` trains nothing when it
        is repeated, and makes the choices that follow its training anew.
        """
        self._identity = identity
        self.folder.claim(identity, decided)
        is_finished = self.folder.is_finished() and not (decides_again and self.folder.has_checkpoints())
        if is_finished:
            log.info(
                "%s has already had all its steps, and its model is kept. To train anew, choose a new folder.",
                self.output,
            )
        return is_finished

    def train(self, stage: Stage, callbacks: Callbacks = ()) -> Ending:
        trainer = Trainer(
            stage.model,
            stage.settings,
            stage.phases,
            self.folder.stage(stage.name),
            stage.faster_weights,
            stage.token_rows,
        )
        if stage.choice is None or not self.is_chief:
            validate = stage.validate if self.is_chief else lambda step: {}
            if stage.validates_first and not trainer.step:
                validate(0)
            trainer.run(validate, stage.validate_every, callbacks)
            return Ending(trainer.step, trainer.step)
        return _Choosing(trainer, stage, stage.choice).run(callbacks)

    def finish(self, sources: Mapping[str, Any], scores: Mapping[str, float]) -> None:
        """Call this once the model is saved in the folder."""
        self.folder.tensorboard.result(self.folder.path, {**self._identity, **sources}, scores)
        self.folder.finish()
        log.info("To see the run: tensorboard --logdir %s", shlex.quote(str(self.folder.logs)))


def _check_callback(callback: keras.callbacks.Callback) -> None:
    check_instance("A callback", callback, keras.callbacks.Callback, "Pass a list of Keras callbacks.")
    if isinstance(callback, keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler):
        raise InputError(
            f"{type(callback).__name__} sets the rate, and this run has its own schedule of warm-up and decay. Leave "
            "it out, or train with `network.fit` and an optimizer of your own."
        )


class _Choosing:
    """Trains one stage, stops it when it no longer gains, and keeps the weights of the validation to end with."""

    def __init__(self, trainer: Trainer, stage: Stage, choice: EpochChoice) -> None:
        self._trainer, self._stage, self._choice, self._folder = trainer, stage, choice, trainer.folder
        # Each checkpoint stores these: the kept "step" and its "score", the "best_score", the "lowest_loss", and
        # "best_step", which is that of the last gain.
        self._notes = trainer.notes

    def run(self, callbacks: Callbacks) -> Ending:
        trainer, notes = self._trainer, self._notes
        if notes and notes["step"] == trainer.step and not self._best_file().exists():
            self._keep_weights()
        if self._choice.score_to_beat is not None and not trainer.step:
            notes.update(step=0, score=self._choice.score_to_beat)
            self._keep_weights()
        trainer.run(self._validate, self._stage.validate_every, callbacks)
        if not (notes and self._choice.keeps_best):
            return Ending(trainer.step, trainer.step)
        if notes["step"] < trainer.step:
            run_folder.read_variables(self._best_file(), trainer.stored_weights)
        self._remove_other_weights(after_step=-1)
        return Ending(trainer.step, notes["step"])

    def _validate(self, step: int) -> dict[str, float]:
        choice, notes, scores = self._choice, self._notes, self._stage.validate(step)
        score, loss = scores[choice.metric], scores.get("loss", math.inf)
        best_score, lowest_loss = notes.get("best_score", -math.inf), notes.get("lowest_loss", math.inf)
        if score > best_score or (choice.watches_loss and loss < (1 - _LEAST_FALL) * lowest_loss):
            notes.update(best_score=max(score, best_score), best_step=step)
        if loss < lowest_loss:
            notes["lowest_loss"] = loss

        # Once the score to beat is beaten, later is better.
        is_better = score > notes["score"] if notes.get("step") == 0 else score >= best_score - choice.tolerance
        if is_better or not choice.keeps_best:
            notes.update(score=score, step=step)
            self._keep_weights()

        epochs_without_gain = (step - notes.get("best_step", step)) / self._stage.validate_every
        if step < self._trainer.steps and choice.watches_loss and score == 1:
            log.info("Stopping early: %s is perfect.", choice.metric)
            self._stage.model.stop_training = True
        elif step < self._trainer.steps and choice.patience and epochs_without_gain >= choice.patience:
            log.info("Stopping early: nothing was gained for %s.", counted(choice.patience, "epoch", "epochs"))
            self._stage.model.stop_training = True
        return scores

    def _best_file(self) -> Path:
        return self._folder.checkpoints / f"best-{self._notes['step']:09d}.safetensors"

    def _keep_weights(self) -> None:
        """The last step's weights are in its checkpoint, until the run is extended."""
        if self._choice.keeps_best and self._notes["step"] < self._trainer.steps:
            with storage.staged(self._best_file()) as aside:
                run_folder.write_variables(aside, self._trainer.stored_weights)
            self._remove_other_weights(after_step=self._trainer.saved_step)

    def _remove_other_weights(self, after_step: int) -> None:
        """A checkpoint may still need the best weights from before it."""
        for path in set(self._folder.checkpoints.glob("best-*.safetensors")) - {self._best_file()}:
            if int(path.stem.removeprefix("best-")) > after_step:
                storage.remove(path)
