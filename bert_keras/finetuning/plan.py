"""Chooses every setting that the user has left open. benchmarks/default_plan measures these rules.

The paper's three epochs are for tens of thousands of rows. On a few hundred, they are a few dozen updates, after which
a new head still guesses.
"""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.data.examples import Example
from bert_keras.finetuning.settings import FinetuneSettings, Request
from bert_keras.inference.pipeline import Pipeline
from bert_keras.system.reporting import counted, log
from bert_keras.tasks.base.sequence import SequenceTask
from bert_keras.tasks.base.task import Task

ENOUGH_ROWS = 9000  # From here on, three epochs do.
RATE_OF_NEW_WEIGHTS = 3e-3  # They have far to go, and nothing to lose.
_FEWEST_UPDATES = 100
_SAMPLED_EXAMPLES = 200


class Workload(NamedTuple):
    instances: int  # A text that is read in windows is several.
    tokens: int  # In all of them.

    @classmethod
    def of(cls, pipeline: Pipeline, examples: Sequence[Example]) -> "Workload":
        """Estimates the work of an epoch from an even sample."""
        task, sample = pipeline.task, examples[:: math.ceil(len(examples) / _SAMPLED_EXAMPLES)]
        fields = task.schema.fields_of(sample[0])
        sample = [example for example in sample if task.schema.fields_of(example) == fields]
        features, scale = pipeline.featurize(sample), len(examples) / len(sample)
        trains_on_windows = "window_starts" in features and not isinstance(task, SequenceTask)
        instances = len(features["token_ids"]) if trains_on_windows else len(sample)
        texts_each = max(len(task.schema.texts_in(sample[0])) / len(fields), 1)  # An embedder reads both of a pair.
        return cls(round(scale * instances), round(scale * texts_each * features["padding_mask"].sum()))


class Knowledge(NamedTuple):
    """What the model knows before the first step."""

    has_head: bool  # Its head was trained or fitted, and is not random.
    has_task: bool  # It was fine-tuned for this task, and can forget it.


def complete(request: Request, config: BertConfig, task: Task, rows: int, knowledge: Knowledge) -> FinetuneSettings:
    """Each rule reads the settings before it as they are settled, so a given one changes what depends on it."""
    settings = request.settings
    batch_size = request.settled("batch_size", _batch_size(config, task, rows))
    epochs = request.settled("epochs", _epochs(config, rows, batch_size))
    rate = request.settled("learning_rate", _rate(config, task, settings, knowledge))
    has_far_to_go = not (knowledge.has_head or request.has_recipe) and task.head_learns_faster
    head_rate_factor = round(min(max(RATE_OF_NEW_WEIGHTS / rate, 1), 20)) if has_far_to_go and rate else 1
    return dataclasses.replace(
        settings,
        batch_size=batch_size,
        epochs=epochs,
        learning_rate=rate,
        head_rate_factor=request.settled("head_rate_factor", head_rate_factor),
        stops_by_itself=request.settled("stops_by_itself", not request.has_recipe),
        # A head that predicts tokens reads the whole table, and so changes all of it.
        trains_every_token=request.settled("trains_every_token", task.reads == "positions"),
    )


def _batch_size(config: BertConfig, task: Task, rows: int) -> int:
    size = 32 if rows >= 3000 or task.compares_instances else 16
    if rows >= ENOUGH_ROWS and config.hidden_size <= 256:  # A narrow model's steps are mostly overhead.
        size = 64
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    return math.ceil(size / replicas) * replicas


def _epochs(config: BertConfig, rows: int, batch_size: int) -> int:
    exponent = 1 / 2 if config.hidden_size <= 256 else 1 / 3  # A narrow model has to change more of itself.
    epochs = min(round(3 * max(ENOUGH_ROWS / rows, 1) ** exponent), 25)
    return max(epochs, math.ceil(_FEWEST_UPDATES / math.ceil(rows / batch_size)))


def _rate(config: BertConfig, task: Task, settings: FinetuneSettings, knowledge: Knowledge) -> float:
    rate = peak_rate(config)
    if settings.lora_rank or task.layer_mix:  # Only new weights are trained.
        rate = min(10 * rate, RATE_OF_NEW_WEIGHTS)
    if knowledge.has_task:
        rate /= 3
    elif knowledge.has_head or not task.head_learns_faster:  # At the full rate, the encoder learns the rows by heart.
        rate *= 0.45
    return float(f"{rate:.2g}")


def peak_rate(config: BertConfig) -> float:
    """It falls from 7e-4 for Tiny, over 1.5e-4 for a MiniLM and 4e-5 for Base, to 2e-5 for Large."""
    for_width = (768 / config.hidden_size) ** 1.4
    for_depth = math.sqrt(6 / max(config.num_hidden_layers, 6))
    for_sharing = 0.5 if config.share_layers else 1  # Every update of a shared block acts at every depth.
    return min(5.6e-5 * for_width * for_depth * for_sharing, 1e-3)


def announce(plan: FinetuneSettings, config: BertConfig, workload: Workload) -> None:
    steps = math.ceil(plan.epochs * math.ceil(workload.instances / plan.batch_size))
    head = f" The new head learns {plan.head_rate_factor:g} times as fast." if plan.head_rate_factor > 1 else ""
    log.info(
        "The plan: up to %s in batches of %d, at a peak learning rate of %g.%s It should take about %s here.",
        counted(plan.epochs, "epoch", "epochs"),
        plan.batch_size,
        plan.learning_rate,
        head,
        _in_words(_seconds(config, steps, plan.epochs * workload.tokens)),
    )


def _seconds(config: BertConfig, steps: int, tokens: float) -> float:
    """Guesses roughly, from the time of one product of matrices, of which training mostly consists."""
    hidden, inner, rows = config.hidden_size, config.intermediate_size, 512
    left, right, times = tf.ones([rows, hidden]), tf.ones([hidden, inner]), []
    for _ in range(5):
        started = time.perf_counter()
        tf.matmul(left, right)[0, 0].numpy()
        times.append(time.perf_counter() - started)
    per_multiplication = min(times) / (rows * hidden * inner)
    weights = config.num_hidden_layers * (4 * hidden**2 + 2 * hidden * inner)
    # A token meets each weight of the blocks three times. An update is bound by memory, and costs as much as 150.
    return 10 + config.num_hidden_layers + (1.3 * 3 * tokens + 150 * steps) * weights * per_multiplication


def _in_words(seconds: float) -> str:
    if seconds < 95:
        return f"{round(seconds, -1):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5700 else f"{seconds / 3600:.0f} hours"
