"""The training loop: steps, logs, checkpoints, signals and resuming.

A batch is a function of its step number, so a resumed run needs no data position and replays nothing.
"""

import collections
import contextlib
import itertools
import math
import re
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError
from bert_keras.system.reporting import log, progress
from bert_keras.training import devices
from bert_keras.training.folder import RunFolder, SomeRows, State
from bert_keras.training.optimizer import create_optimizer
from bert_keras.training.replicas import across_replicas
from bert_keras.training.settings import RunSettings
from bert_keras.training.static_shapes import Batch, Shapes, StaticShapes
from bert_keras.training.step import ModelWithLoss

_OWN_FAULTS = (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError)  # No other worker causes these.
_OF_THE_LOOP = ("tokens", "signal", "seconds", "learning_rate", "gradient_norm")  # Beside a step's own logs.
_PROFILED_STEPS = (3, 8)  # Counted from this process's first step, which includes tracing.


class Phase(NamedTuple):
    end: int  # The step at which it is over.
    batch: Callable[[int, slice], Batch]  # From a step, and which of that global batch's rows are wanted.
    largest: list[Shapes] | None = None  # Of an example, where the batches' shapes vary.


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint was saved."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class _RunningMeans:
    def __init__(self) -> None:
        self.count = 0
        self._means: dict[str, float] = collections.defaultdict(float)

    def add(self, values: dict[str, float]) -> dict[str, float]:
        """Returns the means so far."""
        self.count += 1
        for name, value in values.items():
            self._means[name] += (value - self._means[name]) / self.count
        return dict(self._means)


class Trainer:
    def __init__(
        self,
        model: ModelWithLoss,
        settings: RunSettings,
        phases: Sequence[Phase],
        folder: RunFolder,
        faster_weights: tuple[Sequence[keras.Variable], float],
        token_rows: tuple[keras.Variable, np.ndarray] | None,
    ) -> None:
        self.model, self.settings, self.phases, self.folder = model, settings, phases, folder
        self.steps = phases[-1].end
        self.tensorboard = folder.tensorboard
        self._strategy = model.distribute_strategy
        with self._strategy.scope():
            self._adam = create_optimizer(
                settings.rate, self.steps, warmup=settings.warmup, weight_decay=settings.weight_decay,
                bias_correction=settings.bias_correction,
            )  # fmt: skip
            self._adam.multiply_rate(*faster_weights)
            if token_rows:
                self._adam.update_only(*token_rows)
            model.compile(self._adam, accumulation_steps=settings.accumulation_steps, jit_compile=devices.uses_xla())
            model.optimizer.build(model.trainable_weights)
        self.stored_weights = [
            SomeRows(*token_rows) if token_rows and weight is token_rows[0] else weight for weight in model.weights
        ]
        # A checkpoint has the weights, then the random state of dropout, and then the optimizer's variables.
        random_state = [v for v in model.variables if v.name == "seed_generator_state"]
        self._state = [*self.stored_weights, *random_state, *model.optimizer.variables]
        state = folder.restore(self._state)
        self.step = self.saved_step = state.step
        self.notes = state.notes
        self._stopped_early = state.stopped_early and not folder.is_extended
        self._unlogged: list[dict[str, float]] = []  # The measures of each step since the last point in TensorBoard.
        if self.step:
            log.info("Resuming %s at step %d of %d.", folder.path, self.step, self.steps)

    def run(
        self,
        validate: Callable[[int], dict[str, float]],
        validate_every: int,
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> None:
        """Trains to the last step. To Keras's callbacks, the steps between two validations are an epoch."""
        if self.step >= self.steps or self._stopped_early:
            return
        epochs = math.ceil(self.steps / validate_every)
        hooks = keras.callbacks.CallbackList(
            list(callbacks), model=self.model, epochs=epochs, steps=validate_every, verbose=0
        )
        epoch_means = _RunningMeans()
        self.model.stop_training = False
        hooks.on_train_begin()
        with (
            _noting_signals() as signals,
            progress("Training", total=self.steps, initial=self.step, unit="step") as bar,
            contextlib.closing(self._steps(signals)) as steps,
        ):
            while not self._is_over():
                epoch, batch = divmod(self.step, validate_every)
                if not epoch_means.count:
                    hooks.on_epoch_begin(epoch)
                hooks.on_train_batch_begin(batch)
                measures = next(steps)
                self.step += 1
                self._check_finite(measures["loss"])
                logs = epoch_means.add({name: value for name, value in measures.items() if name not in _OF_THE_LOOP})
                hooks.on_train_batch_end(batch, logs)
                self._show_progress(measures, bar)

                if self.step % validate_every == 0 or self._is_over():
                    logs |= {f"val_{name}": score for name, score in validate(self.step).items()}
                    hooks.on_epoch_end(epoch, logs)
                    epoch_means = _RunningMeans()
                if self._is_over():
                    self._stopped_early = self.step < self.steps
                    hooks.on_train_end(logs)  # Before saving, since a callback may put its best weights back.
                self._save_if_due(signals, is_signalled=bool(measures["signal"]))

    def _is_over(self) -> bool:
        return self.step == self.steps or self.model.stop_training or self._stopped_early

    def _show_progress(self, measures: dict[str, float], bar: Any) -> None:
        bar.update()
        self._unlogged.append(measures)
        log_every = min(max(self.steps // 100, 1), 50)
        if self.step % log_every == 0 or self._is_over():
            bar.set_postfix(loss=f"{self._log(self._unlogged):.3f}", refresh=False)
            self._unlogged.clear()

    def _save_if_due(self, signals: list[int], is_signalled: bool) -> None:
        """On several workers, another one may have had the signal."""
        is_last = self._is_over()
        if self.step % self.settings.checkpoint_every == 0 or is_last or is_signalled:
            self._check_finite(sum(float(np.sum(weight.numpy())) for weight in self.stored_weights))
            self.folder.save(State(self.step, self.notes, self._stopped_early), self._state, is_last)
            self.saved_step = self.step
        if is_signalled and not is_last:
            log.info("Stopped, and saved step %d in %s. The same command resumes.", self.step, self.folder.path)
            raise Stopped(signals[0] if signals else signal.SIGTERM)

    def _steps(self, signals: list[int]) -> Generator[dict[str, float], None, None]:
        first = self.step
        profiler = contextlib.ExitStack()
        with profiler:
            for phase in self.phases:
                if self.step >= phase.end:
                    continue
                batches, run_step = iter(self._distribute(phase)), self._step_function()
                while self.step < phase.end:
                    if self.settings.profile and self.folder.is_chief and self.step - first == _PROFILED_STEPS[0]:
                        profiler.enter_context(tf.profiler.experimental.Profile(str(self.folder.logs / "train")))
                    if self.step - first == _PROFILED_STEPS[1]:
                        profiler.close()
                    started = time.perf_counter()
                    with (
                        self._explaining_lost_workers(),
                        tf.profiler.experimental.Trace("train", step_num=self.step, _r=1),
                    ):
                        results = run_step(batches, tf.constant(float(bool(signals))))
                        measures = {name: float(value) for name, value in results.items()}
                    yield measures | {"seconds": time.perf_counter() - started}

    @contextlib.contextmanager
    def _explaining_lost_workers(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            if cause := re.search(r"InputError: (.*)", error.message):  # From the generator of batches.
                raise InputError(cause[1]) from error
            if self.settings.strategy != "multi_worker" or isinstance(error, _OWN_FAULTS):
                raise
            raise InputError(
                f"Another worker was lost at step {self.step + 1} ({type(error).__name__}). The checkpoints in "
                f"{self.folder.path} are whole. Start the same command again on every worker, and the run resumes."
            ) from error

    def _step_function(self) -> Callable[..., dict[str, tf.Tensor]]:
        def on_replica(batch: Any, has_signal: tf.Tensor) -> dict[str, tf.Tensor]:
            rate = self._adam.learning_rate
            self.model.reset_metrics()  # So that the logs are those of this step alone.
            logs = self.model.train_step(batch)
            # Summing the signal makes all workers stop at the same step.
            counts = {"tokens": tf.cast(tf.reduce_sum(batch[0]["padding_mask"]), tf.float32), "signal": has_signal}
            summed = across_replicas(counts)
            return (
                {"loss": tf.constant(0.0), **logs}
                | summed
                | {"learning_rate": rate, "gradient_norm": self._adam.gradient_norm + 0.0}
            )

        @tf.function(autograph=False)
        def step(batches: Any, has_signal: tf.Tensor) -> dict[str, tf.Tensor]:
            results = self._strategy.run(on_replica, (next(batches), has_signal))
            return self._strategy.experimental_local_results(results)[0]

        return step

    def _distribute(self, phase: Phase) -> Any:
        def dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            size = context.get_per_replica_batch_size(self.settings.batch_size)
            local = context.num_replicas_in_sync // context.num_input_pipelines
            replicas = range(context.input_pipeline_id * local, (context.input_pipeline_id + 1) * local)
            steps = range(self.step, phase.end)
            batch = self._for_xla(phase, size) if self.model.jit_compile else phase.batch
            return as_dataset(
                lambda: (batch(step, slice(r * size, (r + 1) * size)) for step in steps for r in replicas),
                batch(self.step, slice(size)),
            )

        return self._strategy.distribute_datasets_from_function(dataset)

    def _for_xla(self, phase: Phase, size: int) -> Callable[[int, slice], Batch]:
        """The shapes depend on the whole phase, so that a resumed run has the same ones."""
        start = max([other.end for other in self.phases if other.end < phase.end], default=0)
        steps, parts = range(start, phase.end), self.settings.accumulation_steps
        shapes = StaticShapes(lambda step: phase.batch(step, slice(size)), steps, phase.largest, parts)
        return lambda step, rows: shapes.padded(phase.batch(step, rows))

    def _log(self, window: list[dict[str, float]]) -> float:
        means = {name: float(np.mean([measures[name] for measures in window])) for name in window[0]}
        del means["signal"]
        means["tokens_per_second"] = means.pop("tokens") / means.pop("seconds")
        means["learning_rate"] = window[-1]["learning_rate"]
        self.tensorboard.scalars("train", means, self.step)
        return means["loss"]

    def _check_finite(self, value: float) -> None:
        if not math.isfinite(value):
            latest = self.folder.latest()
            kept = f"The last good checkpoint is {latest}." if latest else "Nothing was saved."
            raise InputError(
                f"Training diverged at step {self.step}: the loss or the weights are not finite. {kept} "
                "Start again in a new folder with a lower --learning_rate, or a wider --precision."
            )


def as_dataset(batches: Callable[[], Iterator[Batch]], sample: Batch) -> tf.data.Dataset:
    """`sample` gives the types and the ranks."""

    def spec(array: np.ndarray) -> tf.TensorSpec:
        return tf.TensorSpec([None] * array.ndim, array.dtype)

    # There is nothing to tune here, and the end of a pass often waits for the tuner's thread to wake: up to a minute.
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_generator(batches, output_signature=tf.nest.map_structure(spec, sample))
    return dataset.prefetch(2).with_options(options)


def epoch_dataset(batch: Callable[[int], Batch], steps: int, repeats_itself: bool = False) -> tf.data.Dataset:
    """A dataset for `model.fit`, whose every pass yields the next `steps` batches, or else the same ones."""
    firsts = itertools.count(0, 0 if repeats_itself else steps)

    def epoch() -> Iterator[Batch]:
        first = next(firsts)
        return map(batch, range(first, first + steps))

    return as_dataset(epoch, batch(0)).apply(tf.data.experimental.assert_cardinality(steps))


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Records SIGTERM and Ctrl-C, so that the step can finish and be saved. A second signal stops at once."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
