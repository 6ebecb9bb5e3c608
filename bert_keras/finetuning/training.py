"""Trains in two stages: epochs that the held-out rows choose among, and then a short one that learns those rows too."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from bert_keras.data.examples import Example
from bert_keras.finetuning.monitor import Monitor
from bert_keras.finetuning.settings import FinetuneSettings
from bert_keras.inference.pipeline import Pipeline
from bert_keras.system.reporting import counted, log
from bert_keras.tasks.base.batches import TrainingBatches
from bert_keras.training.run import EpochChoice, Run, Stage
from bert_keras.training.step import ModelWithLoss
from bert_keras.training.trainer import Phase

LAST_STAGE = "all_rows"
_MOST_PASSES, _OTHER_ROWS = 4, 2  # The passes over the held-out rows, and how many trained rows go with each of those.
_SOON_REACHED = 10


class Learner(NamedTuple):
    """What is trained: a pipeline's network under its task's own loss, unless the other two fields say otherwise."""

    pipeline: Pipeline
    model: ModelWithLoss
    make_instances: Any = None


class Trained(NamedTuple):
    epoch: float  # The one that was kept. At 0, training has gained nothing.
    steps: int  # That were made.
    notes: Counter[str]  # What was amiss in the examples, such as cut texts.


def stage_of(learner: Learner, examples: Sequence[Example], plan: FinetuneSettings) -> tuple[Stage, Counter[str]]:
    pipeline, network = learner.pipeline, learner.pipeline.network
    batches = TrainingBatches(
        pipeline.task, examples, pipeline.featurize, plan.batch_size, plan.seed, learner.make_instances
    )
    stage = Stage(
        model=learner.model,
        settings=plan,
        phases=[Phase(math.ceil(plan.epochs * batches.steps_per_epoch), batches.batch, batches.largest)],
        validate_every=batches.steps_per_epoch,
        faster_weights=(network.head.weights, plan.head_rate_factor),
        token_rows=None
        if plan.trains_every_token
        else (network.encoder.embeddings.tokens.embeddings, batches.token_ids),
    )
    return stage, batches.notes


def train(
    run: Run,
    learner: Learner,
    examples: Sequence[Example],
    monitor: Monitor | None,
    plan: FinetuneSettings,
    callbacks: Sequence[keras.callbacks.Callback],
    score_to_beat: float | None = None,
) -> Trained:
    """Trains on the examples, and leaves the network with the weights of the epoch that the monitor scores best."""
    stage, notes = stage_of(learner, examples, plan)
    steps = counted(stage.phases[-1].end, "step", "steps")
    log.info("Training on %s for up to %s.", counted(len(examples), "example", "examples"), steps)
    if monitor is None:
        return Trained(plan.epochs, run.train(stage, callbacks).steps, notes)

    def validate(step: int) -> dict[str, float]:
        scores = monitor.scores(step, run.folder.tensorboard, wants_loss=learner.make_instances is None)
        overall = ", ".join(f"{name} {score:.4f}" for name, score in scores.items())
        log.info("Epoch %.3g: %s", step / stage.validate_every, overall)
        return scores

    stops_by_itself = plan.stops_by_itself and not plan.patience and plan.strategy != "multi_worker"
    luck = luck_of(monitor, plan)
    choice = EpochChoice(
        metric=monitor.deciding_metric,
        keeps_best=plan.best_epoch,
        tolerance=luck,
        patience=max(2, round(plan.epochs / 4)) if stops_by_itself else plan.patience,
        watches_loss=stops_by_itself,
        score_to_beat=None if score_to_beat is None else score_to_beat + luck / 2,
    )
    ending = run.train(dataclasses.replace(stage, validate=validate, choice=choice), callbacks)
    epoch = ending.kept_step / stage.validate_every
    if epoch:
        log.info("Keeping epoch %.3g.", epoch)
    else:
        log.info("Fine-tuning has not beaten the linear head, so the encoder stays as it was.")
    return Trained(epoch, ending.steps, notes)


def luck_of(monitor: Monitor, plan: FinetuneSettings) -> float:
    """On the few rows that are held out, an epoch often leads by luck. This is about one standard error."""
    return 0.5 / math.sqrt(len(monitor.examples)) if plan.eval_share else 0.0


def learn_held_out(
    run: Run,
    learner: Learner,
    held_out: Sequence[Example],
    others: Sequence[Example],
    plan: FinetuneSettings,
    epoch: float,
) -> None:
    """Learns the held-out rows, among others that keep the model from forgetting. Starting again would cost double."""
    passes = int(np.clip(round(epoch / 2), 1, _MOST_PASSES))
    order = np.random.default_rng(plan.seed).permutation(len(others))
    repeated = np.resize(order, _OTHER_ROWS * passes * len(held_out))
    examples = [*list(held_out) * passes, *(others[int(row)] for row in repeated)]
    log.info("Learning from the %s too.", counted(len(held_out), "held-out example", "held-out examples"))
    with log.silenced():  # The first stage has said what is amiss in the examples.
        stage, _ = stage_of(learner, examples, dataclasses.replace(plan, epochs=1, learning_rate=plan.rate / 2))
    run.train(dataclasses.replace(stage, name=LAST_STAGE))


def start_at_mean(pipeline: Pipeline, values: Sequence[float]) -> None:
    """A regression's new head gives values near 0, and would spend the whole run on reaching prices or years.

    Ratings and similarities are soon reached, and the way there does the encoder good, so their head is left alone.
    """
    if max(map(abs, values)) > _SOON_REACHED:
        kernel, bias = pipeline.network.head.dense.get_weights()
        pipeline.network.head.dense.set_weights([kernel * (np.std(values) or 1), bias + np.mean(values)])
