"""The last steps of fine-tuning and of distillation: measure the kept model, learn the remaining rows, and save."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_keras import tasks
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.data.examples import Example
from bert_keras.finetuning import confidence, frozen_model, later_life, reading, report, training, unknown_characters
from bert_keras.finetuning.frozen_model import FrozenModel
from bert_keras.finetuning.monitor import SHOWN_MISTAKES, Monitor, show_details
from bert_keras.finetuning.reading import LabelledData
from bert_keras.finetuning.report import Evidence
from bert_keras.finetuning.settings import FinetuneSettings, Request
from bert_keras.finetuning.training import Learner, Trained
from bert_keras.inference import task_selection
from bert_keras.inference.evaluation import Evaluation
from bert_keras.inference.pipeline import Pipeline
from bert_keras.system import storage
from bert_keras.system.reporting import counted, log
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.abilities import HasThresholds
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.scorer import Baseline, predictions_of
from bert_keras.tasks.base.task import Task
from bert_keras.tasks.classification import Classification
from bert_keras.training import history
from bert_keras.training.run import Run
from bert_keras_runtime.outputs import Prediction

_FEWEST_SCORED = 10  # Rows, for a cross-validated score.


def built(run: Run, start: Checkpoint, task: Task) -> Pipeline:
    with run.building():
        loaded = Pipeline.from_checkpoint(start, task)
        run.settings.freeze(loaded.network.encoder)
    return Pipeline(loaded.tokenizer, loaded.network)  # The checkpoint's other heads will not fit it any more.


def check_data(pipeline: Pipeline, data: LabelledData) -> None:
    check_labels(pipeline, data.labelled(data.scored))
    unknown_characters.warn(pipeline.tokenizer, data.examples)


def check_labels(pipeline: Pipeline, examples: Sequence[Example]) -> None:
    """Scores one prediction in place of all, so that a bad label shows now and not after the first epoch."""
    if not examples:
        return

    def first_answer_for_all(inputs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        arrays = pipeline.answer(pipeline.task.schema.fields_of(inputs[0]), inputs[:1])[0]
        return [pipeline.present(inputs[0], arrays) | {"truncated": True}] * len(inputs)

    scorer = pipeline.task.scorer(examples)
    scorer.run(first_answer_for_all)
    for label, where in scorer.unknown_labels.items():
        raise label_names.unknown(label, labels_of(pipeline.task), where)


def for_data(settings: FinetuneSettings, data: LabelledData) -> FinetuneSettings:
    # Only the chief would go back to the best epoch, and the workers would differ in a stage that follows.
    has_later_stage = data.is_held_out.any() or getattr(data.task, "early_exit", False)
    best_epoch = settings.best_epoch and not (settings.strategy == "multi_worker" and has_later_stage)
    return dataclasses.replace(settings, eval_share=data.eval_share, best_epoch=best_epoch)


def identity(start: Checkpoint, data: LabelledData, settings: FinetuneSettings) -> dict[str, Any]:
    """Returns all that decides the result. A model's name is not enough, since its folder may be written again."""
    of_task = {name: value for name, value in data.task.settings().items() if name != "trained_columns"}
    of_model = {
        "model": start.source,
        "lowercase": start.vocabulary.lowercase,
        "model's fingerprint": start.fingerprint(),
        "starting weights' checksum": start.checksum(),
    }
    return {"task": data.task.name} | settings.identity() | of_task | of_model | data.identity


def finished_model(run: Run, task: Task) -> Pipeline:
    return Pipeline.trained(task_selection.read_checkpoint(run.folder.path), type(task), {})


def monitor_of(pipeline: Pipeline, data: LabelledData, request: Request) -> Monitor | None:
    examples = data.labelled(data.scored)
    return Monitor(pipeline, examples, _fits_thresholds(data.task, request)) if examples else None


def _fits_thresholds(task: Task, request: Request) -> bool:
    return isinstance(task, HasThresholds) and task.threshold_setting not in request.given


def frozen_evaluation(
    pipeline: Pipeline, data: LabelledData, frozen: FrozenModel, fits_thresholds: bool = True
) -> Evaluation | None:
    """Scores the linear head by cross-validation, if there are enough rows for that."""
    examples, predictions = _cross_validated(pipeline, data, frozen)
    return _evaluation(data.task, examples, predictions, fits_thresholds) if examples else None


def announce_baseline(pipeline: Pipeline, data: LabelledData, frozen: FrozenModel) -> None:
    if evaluation := frozen_evaluation(pipeline, data, frozen):
        log.info("A linear head on the frozen encoder has a cross-validated %s of %.3f.", *evaluation.main)
    if frozen.problem.are_exclusive and (doubted := int(np.sum(frozen.of_all_rows.doubt > 0.5))):
        looks = counted(doubted, "label looks wrong, and counts", "labels look wrong, and count")
        log.info("%s for little in training. To see which, run `bert-keras review` on the file.", looks)


def _cross_validated(
    pipeline: Pipeline, data: LabelledData, frozen: FrozenModel
) -> tuple[list[Example], list[Prediction]]:
    if frozen.is_scored.sum() < _FEWEST_SCORED:
        return [], []
    examples = [data.examples[int(row)] for row in frozen.rows[frozen.is_scored]]
    return examples, frozen_model.predictions(pipeline, examples, frozen.of_all_rows.logits[frozen.is_scored])


def _evaluation(
    task: Task, examples: Sequence[Example], predictions: Sequence[Prediction], fits_thresholds: bool
) -> Evaluation:
    if fits_thresholds and isinstance(task, HasThresholds):
        predictions = confidence.under_others_thresholds(task, examples, predictions)
    return Evaluation(task, examples, confidence.replayed(predictions), SHOWN_MISTAKES)


def finish(
    run: Run,
    learner: Learner,
    start: Checkpoint,
    data: LabelledData,
    settings: FinetuneSettings,
    request: Request,
    trained: Trained,
    monitor: Monitor | None,
    frozen: FrozenModel | None = None,
) -> dict[str, float]:
    """Returns the scores of the kept model, which are all measured before it learns from the held-out rows."""
    pipeline, keeps_frozen = learner.pipeline, frozen is not None and not trained.epoch
    if keeps_frozen and frozen:
        frozen_model.install(pipeline, frozen.of_all_rows.head)
    if keeps_frozen and data.is_held_out.any():  # The head has now learned those rows, and is cross-validated instead.
        monitor = None

    evidence, temperature, scores = None, 1.0, dict[str, float]()
    if run.is_chief:
        if monitor and settings.calibrate:
            temperature, scores = _calibrate(pipeline, monitor.examples)
        evidence, examples, predictions = _evidence(pipeline, data, settings, request, monitor, frozen, keeps_frozen)
        if evidence:
            scores = evidence.evaluation.numbers() | scores | {"epoch": trained.epoch}
            is_of_kept = monitor is not None or keeps_frozen
            subject = f"The kept model, of epoch {trained.epoch:g}" if is_of_kept else "Before fine-tuning"
            show_details(run.folder.tensorboard, evidence.evaluation, trained.steps, subject)
        if monitor:
            monitor.show_internals(trained.steps, run.folder.tensorboard)
        pipeline.task = _with_thresholds(pipeline.task, start, examples, predictions, settings, request)

    is_learned_last = data.is_held_out & (data.has_labels | (learner.make_instances is not None))
    if is_learned_last.any() and settings.trains_encoder and not keeps_frozen:
        confidence.divide_logits(pipeline, 1 / temperature)
        held_out = reading.selected(data.examples, is_learned_last)
        others = data.labelled_training if learner.make_instances is None else data.training
        training.learn_held_out(run, learner, held_out, others, settings, trained.epoch)
        confidence.divide_logits(pipeline, temperature)
    if run.is_chief:
        baselines = _frozen_baseline(pipeline, data, frozen) if frozen and monitor and not keeps_frozen else []
        report.close(pipeline, data, request, trained, evidence, baselines)
    return scores


def _frozen_baseline(pipeline: Pipeline, data: LabelledData, frozen: FrozenModel) -> list[Baseline]:
    evaluation = frozen_evaluation(pipeline, data, frozen)
    return [Baseline("the frozen encoder's cross-validated head", evaluation.main[1])] if evaluation else []


def _calibrate(pipeline: Pipeline, examples: Sequence[Example]) -> tuple[float, dict[str, float]]:
    error_before = pipeline.score(examples).review.calibration_error()
    temperature = confidence.temperature_of(pipeline, examples)
    confidence.divide_logits(pipeline, temperature)
    error = pipeline.score(examples).review.calibration_error()
    log.info(
        "Calibrated with a temperature of %.3g. The calibration error was %.4f, and is %.4f.",
        temperature,
        error_before,
        error,
    )
    return temperature, {
        "temperature": temperature,
        "calibration_error_before": error_before,
        "calibration_error": error,
    }


def _evidence(
    pipeline: Pipeline,
    data: LabelledData,
    settings: FinetuneSettings,
    request: Request,
    monitor: Monitor | None,
    frozen: FrozenModel | None,
    keeps_frozen: bool,
) -> tuple[Evidence | None, Sequence[Example], Sequence[Prediction]]:
    """Returns the best evidence that there is of how the model does on new texts, and the answers that it rests on."""
    if monitor:
        rows = counted(len(monitor.examples), "row", "rows")
        method = (
            f"on {rows} that were held out until its last steps" if data.is_held_out.any() else f"on {rows} of --eval"
        )
        evidence = Evidence(monitor.evaluation(), "The model's", method, [(data.labelled_training, monitor.examples)])
        if not (settings.abstain or isinstance(data.task, HasThresholds)):
            return evidence, [], []
        with pipeline.predicting() as predict:
            return evidence, monitor.examples, [one for _, one in predictions_of(predict, monitor.examples)]

    examples, predictions = _cross_validated(pipeline, data, frozen) if frozen else ([], [])
    if not frozen or not examples:
        return None, [], []
    folds, splits = frozen.problem.folds(), []
    for fold in set(folds[frozen.is_scored]):
        sides = frozen.rows[folds != fold], frozen.rows[(folds == fold) & frozen.is_scored]
        others, own = ([data.examples[int(row)] for row in side] for side in sides)
        splits.append((others, own))
    evaluation = _evaluation(data.task, examples, predictions, _fits_thresholds(data.task, request))
    subject = "The model's" if keeps_frozen else "No rows were held out. Before fine-tuning, the model's"
    return (
        Evidence(evaluation, subject, f"by cross-validation on {len(examples):,} rows", splits),
        examples,
        predictions,
    )


def _with_thresholds(
    task: Task,
    start: Checkpoint,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    settings: FinetuneSettings,
    request: Request,
) -> Task:
    """Fits the task's thresholds on the predictions. Where there are none, a trained model keeps those that it has."""
    if isinstance(task, HasThresholds) and _fits_thresholds(task, request):
        if later_life.can_do(start, task):
            task = task.with_thresholds_of(start.settings)
        return task.with_best_thresholds(examples, predictions) if examples else task
    if not isinstance(task, Classification) or task.abstain_below is not None:
        return task
    if settings.abstain and predictions:
        return dataclasses.replace(task, abstain_below=confidence.abstention_threshold(predictions, settings.abstain))
    if later_life.can_do(start, task) and (threshold := start.settings.get("abstain_below")) is not None:
        log.warning("The model still abstains below %.4f. To fit that anew, pass --abstain and new rows.", threshold)
        return dataclasses.replace(task, abstain_below=threshold)
    return task


def saved(
    run: Run,
    pipeline: Pipeline,
    start: Checkpoint,
    data: LabelledData,
    settings: FinetuneSettings,
    scores: dict[str, float],
    command: str,
    call: Mapping[str, Any],
) -> Pipeline:
    """Returns the model in float32 on one device, with LoRA merged in and nothing frozen."""
    source = history.name_of(call.get("train", call.get("data")))
    described = {"train": {"source": source, "examples": len(data.examples)} | data.description}
    if scores:
        eval_source = source if call["eval"] is None else history.name_of(call["eval"])
        described["eval"] = {"source": eval_source, "examples": len(data.scored)}
    pipeline.trained_rows = later_life.record_after(start, data.sketches, data.past)
    pipeline.history = history.origin(start) | {
        "command": history.command_line(command, {**call, "output": run.output}),
        "data": described,
        "scores": scores,
        "training": settings.identity(),
        "checksum": pipeline.checkpoint().checksum(),
    }
    if run.keeps_files:
        pipeline.save(run.folder.path)
        if not getattr(data.task, "early_exit", False):  # An extended run makes this stage anew.
            storage.remove(run.folder.stage(training.LAST_STAGE).checkpoints)
        run.finish({"train": source, "train_rows": len(data.examples), "eval_rows": len(data.scored)}, scores)
        if data.task.name in tasks.BUILT_IN:
            log.info("To serve it: bert-keras serve --model %s", shlex.quote(str(run.output)))
    is_frozen = settings.lora_rank is not None or settings.freeze_layers is not None
    is_plain = settings.precision == "float32" and settings.strategy == "default" and not is_frozen
    return pipeline if is_plain else pipeline.rebuilt()
