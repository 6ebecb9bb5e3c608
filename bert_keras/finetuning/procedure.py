"""Fine-tuning from top to bottom. Each step is a function of its own module, and passes plain values to the next.

read and check -> frozen vectors -> cross-validated head -> plan -> train -> choose and finish -> report
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from bert_keras import tasks
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.data.examples import Example, on_disk
from bert_keras.errors import InputError, listing
from bert_keras.finetuning import (
    early_exit,
    finishing,
    frozen_model,
    later_life,
    negative_mining,
    plan,
    reading,
    training,
)
from bert_keras.finetuning.frozen_model import FrozenModel
from bert_keras.finetuning.monitor import Monitor
from bert_keras.finetuning.reading import LabelledData
from bert_keras.finetuning.settings import FinetuneSettings, Request
from bert_keras.inference import head_transfer
from bert_keras.inference.pipeline import Pipeline
from bert_keras.settings.options import Data, FinetuneOptions
from bert_keras.settings.validation import check_names
from bert_keras.system.reporting import log
from bert_keras.system.storage import PathLike
from bert_keras.tasks import TaskLike
from bert_keras.tasks.base.abilities import Calibrates, ChoosesLabels
from bert_keras.tasks.base.head_description import SHARED_NAME
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.task import Task
from bert_keras.tasks.classification import Classification
from bert_keras.tasks.regression import Regression
from bert_keras.training.run import Run


def finetune(
    task: TaskLike,
    model: Any,
    train: Data,
    eval_data: Data | None,
    output: PathLike | None,
    callbacks: Sequence[keras.callbacks.Callback],
    options: Mapping[str, Any],
) -> Pipeline:
    check_names(options, FinetuneOptions, tasks.task_class(task), *tasks.TASKS.values())
    request = Request.of(options, output)
    run = Run(request.settings, output, callbacks)
    start = reading.read_start(model, request)
    start, data = _read(task, start, train, eval_data, request)

    with run.opened():
        pipeline, frozen = _with_first_head(run, start, data, request)
        workload = plan.Workload.of(pipeline, _with_guessed(data, frozen) if frozen else data.training)
        settings = _planned(run, pipeline, start, data, request, workload, frozen)
        if run.claim(
            finishing.identity(start, data, settings), request.open_names, decides_again=early_exit.is_asked(data)
        ):
            return finishing.finished_model(run, data.task)

        if frozen:
            finishing.announce_baseline(pipeline, data, frozen)
        data = _as_taught(start, data, frozen)
        learner = training.Learner(pipeline, pipeline.network)
        monitor = finishing.monitor_of(pipeline, data, request)
        trained = training.Trained(epoch=0, steps=0, notes=Counter())
        if settings.trains_encoder:
            plan.announce(settings, start.config, workload)
            trained = _fine_tune(run, learner, data, settings, monitor, frozen, callbacks)
        if early_exit.is_asked(data):
            early_exit.add_exits(run, pipeline, data, settings, request)

        scores = finishing.finish(run, learner, start, data, settings, request, trained, monitor, frozen)
        call = {"task": data.task.name, "model": model, "train": train, "eval": eval_data, **options}
        return finishing.saved(run, pipeline, start, data, settings, scores, "finetune", call)


def _read(
    task: TaskLike, start: Checkpoint, train: Data, eval_data: Data | None, request: Request
) -> tuple[Checkpoint, LabelledData]:
    settings = request.settings
    if request.others.get("early_exit"):
        start = early_exit.without_exits(start)
        data = early_exit.read(task, start, train, eval_data, request)
    elif settings.mine_negatives:
        data = negative_mining.read(task, start, train, eval_data, request)
    else:
        data = reading.read(task, start, train, eval_data, request)

    for option, is_possible, tasks_with_it in (
        ("calibrate", isinstance(data.task, Calibrates), "tasks whose answers have scores"),
        ("abstain", isinstance(data.task, Classification), "classification"),
        ("decoder_layers", data.task.generated_tokens > 0, "generation"),
        ("accuracy_budget", early_exit.is_asked(data), "early exit"),
    ):
        if request.given.get(option) and not is_possible:
            raise InputError(f"{option} is for {tasks_with_it}, and the task is {data.task.name}. Leave it out.")
    if data.task.compares_instances and settings.batch_size < 2:
        raise InputError("This data is learned against the rest of each batch. Give a batch_size of 2 or more.")
    return start, data


def _known_labels(start: Checkpoint, task: Task) -> Sequence[str]:
    """Returns the labels that the head was trained for, by fine-tuning or, as for next sentences, by pretraining."""
    name = task.head_description.name
    return labels_of(task) if name != SHARED_NAME and start.has(name) else head_transfer.shared_labels(start, task)


def _with_first_head(
    run: Run, start: Checkpoint, data: LabelledData, request: Request
) -> tuple[Pipeline, FrozenModel | None]:
    """Builds the pipeline, with the best head that can be had without training."""
    task, known, labelled = data.task, _known_labels(start, data.task), np.flatnonzero(data.has_labels)
    may_fit = request.settled("fits_head", not request.has_recipe and request.settings.learning_rate != 0)
    # With many rows, fine-tuning makes [CLS] as good as the mean, and [CLS] is faster to serve.
    may_choose = may_fit and isinstance(task, ChoosesLabels) and not known and not task.layer_mix
    poolings = frozen_model.poolings_of(start) if may_choose and len(labelled) < plan.ENOUGH_ROWS else []
    if decided := request.settled("classifier_pooling", None):
        poolings = [decided]

    def built(pooling: str) -> Pipeline:
        config = dataclasses.replace(start.config, classifier_pooling=pooling)
        return finishing.built(run, dataclasses.replace(start, config=config), task)

    pipeline = built(poolings[0] if poolings else start.config.classifier_pooling)
    finishing.check_data(pipeline, data)
    if not (may_fit and len(labelled) and frozen_model.suits(pipeline)):
        if data.unlabelled:
            raise InputError(
                "unlabelled texts are labelled by a linear head on the frozen encoder, which a run with a recipe, "
                "with layer_mix or with over 500 labels does not have. Leave one of them out."
            )
        if isinstance(task, Regression) and task.activation == "linear" and not later_life.can_do(start, task):
            training.start_at_mean(pipeline, [example["label"] for example in data.training])
        return pipeline, None

    rows = labelled[frozen_model.sampled_rows(len(labelled))]
    embedded = frozen_model.embed(pipeline, [data.examples[int(row)] for row in rows])
    if poolings and (best := frozen_model.best_pooling(embedded, poolings)) != poolings[0]:
        pipeline = built(best)
    frozen = frozen_model.fit(pipeline, embedded, rows, data.is_held_out, data.past, known, data.unlabelled)
    frozen_model.install(pipeline, frozen.first_head)
    return pipeline, frozen


def _planned(
    run: Run,
    pipeline: Pipeline,
    start: Checkpoint,
    data: LabelledData,
    request: Request,
    workload: plan.Workload,
    frozen: FrozenModel | None,
) -> FinetuneSettings:
    task, has_task = data.task, later_life.can_do(start, data.task)
    head_name = task.head_description.name
    has_head = frozen is not None or has_task or (head_name != SHARED_NAME and start.has(head_name))
    with run.strategy.scope():
        settings = plan.complete(request, start.config, task, workload.instances, plan.Knowledge(has_head, has_task))

    earlier = start.history.get("training", {}) if has_task else {}
    return dataclasses.replace(
        finishing.for_data(settings, data),
        fits_head=frozen is not None,
        classifier_pooling=pipeline.network.encoder.config.classifier_pooling,
        trains_encoder=_trains_encoder(start, data, request, frozen),
        calibrate=request.settled("calibrate", earlier.get("calibrate", False)),
        abstain=request.settled("abstain", earlier.get("abstain")),
    )


def _trains_encoder(start: Checkpoint, data: LabelledData, request: Request, frozen: FrozenModel | None) -> bool:
    """An encoder would forget what the data does not repeat, and no row of the data could show that."""
    lacking = later_life.lacking_labels(start, data.task, data.labelled(data.examples)) if frozen else []
    reason = ""
    if lacking:
        reason = f"The data has no {listing(lacking)}. To drop those labels, name the others with --labels."
    elif frozen and frozen.is_small_update and "epochs" not in request.given:
        reason = "The data has few rows beside those that the model has learned. To train on both, repeat --train."
    is_asked_to_adapt = bool(request.given.keys() & {"lora_rank", "freeze_layers", "add_tokens"})
    trains_encoder = request.settled("trains_encoder", data.has_labels.any() and (is_asked_to_adapt or not reason))
    if reason and not trains_encoder:
        log.info("So that the model keeps what it knows, only its head is fitted, and no epoch is run. %s", reason)
    return bool(trains_encoder)


def _fine_tune(
    run: Run,
    learner: training.Learner,
    data: LabelledData,
    settings: FinetuneSettings,
    monitor: Monitor | None,
    frozen: FrozenModel | None,
    callbacks: Sequence[keras.callbacks.Callback],
) -> training.Trained:
    """Trains the whole model. Where no epoch beats the frozen model on the scored rows, it goes back to that."""
    if frozen is None:
        return training.train(run, learner, data.labelled_training, monitor, settings, callbacks)
    to_beat = None
    if monitor and run.is_chief:
        to_beat = monitor.scores(0, run.folder.tensorboard, wants_loss=False)[monitor.deciding_metric]
        # Where the head has bad luck on the few held-out rows, any change of the model would look like a gain.
        if data.is_held_out.any():
            cross_validated = finishing.frozen_evaluation(learner.pipeline, data, frozen, monitor.fits_thresholds)
            to_beat = max(to_beat, monitor.deciding_score(cross_validated)) if cross_validated else to_beat
        log.info("Without fine-tuning: %s %.4f", monitor.deciding_metric, to_beat)
        if frozen.guessed:  # The head has learned from all the unlabelled texts, and fine-tuning sees only a sample.
            to_beat += training.luck_of(monitor, settings)
    frozen_model.install(learner.pipeline, frozen.starting_head)
    trained = training.train(run, learner, _with_guessed(data, frozen), monitor, settings, callbacks, to_beat)
    if not trained.epoch:
        frozen_model.install(learner.pipeline, frozen.first_head)
    return trained


def _with_guessed(data: LabelledData, frozen: FrozenModel) -> Sequence[Example]:
    return on_disk([*data.labelled_training, *frozen.guessed]) if frozen.guessed else data.labelled_training


def _as_taught(start: Checkpoint, data: LabelledData, frozen: FrozenModel | None) -> LabelledData:
    """Gives each example its weight or, for entities, those of the model's labels that the data never uses."""
    if frozen:
        weights = np.ones(len(data.examples))
        weights[frozen.rows] = frozen.weights
        pairs = zip(data.examples, weights, strict=True)
        weighted = on_disk(Example(example | {"weight": weight}, example.where) for example, weight in pairs)
        return dataclasses.replace(data, examples=weighted)
    if data.has_labels.all() and (lacking := later_life.lacking_labels(start, data.task, data.examples)):
        return dataclasses.replace(data, examples=later_life.completed(start, data.task, data.examples, lacking))
    return data
