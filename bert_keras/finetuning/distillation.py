"""Distillation: the teacher reads the data once, and the student trains on what was recorded."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_keras import tasks
from bert_keras.checkpoints import native
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.data.examples import Example, on_disk
from bert_keras.data.source import Report
from bert_keras.errors import InputError, check_range, listing, quote
from bert_keras.finetuning import finishing, later_life, plan, pruning, reading, static_vectors, training
from bert_keras.finetuning.reading import LabelledData
from bert_keras.finetuning.settings import Request
from bert_keras.inference import batching, task_selection
from bert_keras.inference.pipeline import Pipeline
from bert_keras.modeling import resizing
from bert_keras.settings.options import NOT_FOR_DISTILLATION, Data, ReadOptions, TaskOptions
from bert_keras.settings.validation import check_types, take
from bert_keras.system import remote, storage
from bert_keras.system.reporting import log, progress
from bert_keras.tasks.base import roles
from bert_keras.tasks.base.abilities import Distills
from bert_keras.tasks.base.batches import TrainingBatches
from bert_keras.tasks.base.distillation import Distiller
from bert_keras.tasks.base.head_description import SHARED_NAME
from bert_keras.tasks.base.network import NetworkTrainer, TaskNetwork, network_inputs
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.tasks.base.roles import Role
from bert_keras.tasks.base.task import Arrays, Task, Tensors
from bert_keras.tasks.embedding.task import Embedding
from bert_keras.tasks.regression import Regression
from bert_keras.text import packing
from bert_keras.text.unicode import Text
from bert_keras.training.optimizer import create_optimizer
from bert_keras.training.run import Callbacks, Run
from bert_keras.training.trainer import epoch_dataset

Comparison = dict[str, dict[str, float]]
_PRUNING_EXAMPLES, _PRUNING_BATCH = 4096, 16
_TIMED_TEXTS = [Example({"text": "Heavy rain is expected across the north this weekend."}, "A sample")] * 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teaching:
    """The settings that only distillation has."""

    student_layers: tuple[int, ...] = ()
    prune: float = 0.0
    temperature: float = 2.0
    label_weight: float = 0.5

    def __post_init__(self) -> None:
        check_types(self)
        check_range("prune", self.prune, 0, 0.95)
        check_range("temperature", self.temperature, 0.1, 100)
        check_range("label_weight", self.label_weight, 0, 1)


class Student(NetworkTrainer):
    def __init__(self, network: TaskNetwork, distiller: Distiller) -> None:
        super().__init__(network, ("loss",))
        self.distiller = distiller

    def measure(self, inputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        features = packing.as_features(inputs)
        return {
            "loss": self.distiller.loss(self.network(network_inputs(features), training=training), features, targets)
        }


def distill(
    teacher: Any,
    student: Any,
    data: Data | None,
    eval_data: Data | None,
    output: storage.PathLike | None,
    callbacks: Callbacks,
    options: Mapping[str, Any],
) -> tuple[Pipeline, Comparison]:
    """Returns the student, and how it compares with its teacher. The steps are those of fine-tuning."""
    call = {"teacher": teacher, "student": student, "data": data, "eval": eval_data, **options}
    is_static = student == static_vectors.STUDENT
    if data is None and is_static:
        return _static_without_training(teacher, eval_data, output, options)
    if data is None:
        raise InputError("A student learns from the teacher's answers to texts, and none are given. Pass --data.")
    request = Request.of({"learning_rate": static_vectors.LEARNING_RATE, **options} if is_static else options, output)
    run, of_task = Run(request.settings, output, callbacks), reading.task_settings(request)
    teaching, max_length = Teaching(**take(of_task, Teaching)), of_task.pop("max_length", None)
    taught_by = task_selection.read_checkpoint(teacher)
    loaded = _load_teacher(taught_by, of_task)
    start = reading.read_start(static_vectors.from_teacher(loaded, str(teacher)) if is_static else student, request)
    start = resizing.with_layers(start, teaching.student_layers)
    # What the teacher has learned by heart, it passes on, so its rows cannot score the student either.
    start = dataclasses.replace(start, trained_rows=taught_by.trained_rows or start.trained_rows)
    distiller, rows = _read(loaded, start, data, eval_data, request, teaching, max_length)

    with run.opened():
        # A student that is cut down has lost what it knew, and must learn at the full rate.
        has_head = later_life.can_do(start, rows.task)
        knowledge = plan.Knowledge(has_head, has_task=has_head and not (teaching.student_layers or teaching.prune))
        smaller = (
            _pruned(start, loaded, distiller, rows, teaching.prune, request.settings.seed) if teaching.prune else start
        )
        pipeline = finishing.built(run, smaller, rows.task)
        finishing.check_data(pipeline, rows)
        finishing.check_labels(pipeline, rows.labelled(rows.examples))  # Before the teacher spends long on them.
        workload = plan.Workload.of(pipeline, rows.training)
        with run.strategy.scope():
            settings = finishing.for_data(
                plan.complete(request, start.config, rows.task, workload.instances, knowledge), rows
            )
        smallest = distiller.smallest_batch * settings.accumulation_steps * run.strategy.num_replicas_in_sync
        check_range("With these accumulation steps and devices, batch_size", settings.batch_size, smallest)

        # Pruning need not repeat itself to the last bit, so the identity has the student from before it.
        identity = finishing.identity(start, rows, settings) | dataclasses.asdict(teaching)
        identity |= {"teacher": taught_by.source, "teacher's fingerprint": taught_by.fingerprint()}
        if run.claim(identity, request.open_names):
            pipeline = finishing.finished_model(run, rows.task)
        else:
            plan.announce(settings, smaller.config, workload)
            learner, rows = _ready_to_learn(run, pipeline, loaded, distiller, rows, has_head)
            monitor = finishing.monitor_of(pipeline, rows, request)
            trained = training.train(run, learner, rows.training, monitor, settings, callbacks)
            scores = finishing.finish(run, learner, start, rows, settings, request, trained, monitor)
            pipeline = finishing.saved(run, pipeline, start, rows, settings, scores, "distill", call)
    # The student has learned the held-out rows by now, so it is shown with the scores that it had before.
    known = {"student": pipeline.history.get("scores", {})} if rows.is_held_out.any() else {}
    models = {"teacher": loaded, "student": pipeline}
    return pipeline, _compare(models, rows.scored, rows.examples, known) if run.is_chief else {}


def _read(
    teacher: Pipeline,
    start: Checkpoint,
    data: Data,
    eval_data: Data | None,
    request: Request,
    teaching: Teaching,
    max_length: int | None,
) -> tuple[Distiller, LabelledData]:
    taught, report = teacher.task, Report()
    assert isinstance(taught, Distills)
    examples = read_labelled(taught, data, request.reading, partly=True, report=report)
    if not teaching.label_weight:
        examples = on_disk(_without_labels(taught, example) for example in examples)
    labelled = sum(map(taught.schema.has_labels, examples))
    log.info("%s of the %s examples have labels to learn from.", f"{labelled:,}", f"{len(examples):,}")

    learned = taught.for_student()
    inherited = roles.without(Role.NOT_DISTILLED, learned, learned.settings())
    inherited["max_length"] = min(taught.max_length, start.config.max_length)
    if not start.config.family.has_blocks and isinstance(taught, Embedding):
        inherited |= static_vectors.SETTINGS
    inherited["max_length"] = max_length or inherited["max_length"]
    distiller = learned.distiller(learned.with_settings(inherited), teaching.temperature, teaching.label_weight)
    distiller = distiller.with_settings_from_data(examples)
    if labelled < len(examples):  # There may be too few labelled rows to score on.
        request = dataclasses.replace(request, decided={"eval_share": None, **request.decided})
    return distiller, reading.split(distiller.task, start, examples, report, eval_data, request)


def _ready_to_learn(
    run: Run, student: Pipeline, teacher: Pipeline, distiller: Distiller, rows: LabelledData, has_head: bool
) -> tuple[training.Learner, LabelledData]:
    """Returns the student under the distiller's loss, and the rows with the teacher's answers."""
    task, examples = student.task, list(rows.examples)
    distiller.inherit(teacher.network.head, student.network.head)
    record_teacher(teacher, distiller, examples)
    if isinstance(task, Regression) and task.activation == "linear" and not has_head:
        training.start_at_mean(student, [example["teacher"][0]["logits"][0] for example in examples])
    with run.building():
        learner = training.Learner(student, Student(student.network, distiller), distiller.training_units)
    return learner, dataclasses.replace(rows, examples=examples)


def _pruned(
    start: Checkpoint, teacher: Pipeline, distiller: Distiller, rows: LabelledData, share: float, seed: int
) -> Checkpoint:
    if not start.config.family.has_blocks or start.config.num_decoder_layers:
        raise InputError(
            "Pruning is for an encoder's blocks, and this student has none or a decoder too. Leave it out."
        )
    task, places = rows.task, np.random.default_rng(seed).permutation(len(rows.training))[:_PRUNING_EXAMPLES]
    sample = sorted((rows.training[int(place)] for place in places), key=task.schema.fields_of)
    pipeline = Pipeline.from_checkpoint(start, task)
    distiller.inherit(teacher.network.head, pipeline.network.head)
    record_teacher(teacher, distiller, sample)
    batches = TrainingBatches(task, sample, pipeline.featurize, _PRUNING_BATCH, seed, distiller.training_units)
    student = Student(pipeline.network, distiller)
    if not later_life.can_do(start, task):
        log.info("The student first learns from %s examples, to show which parts the task needs.", f"{len(sample):,}")
        student.compile(create_optimizer(plan.peak_rate(start.config), batches.steps_per_epoch))
        student.fit(epoch_dataset(batches.batch, batches.steps_per_epoch), shuffle=False, verbose=0)
    return pruning.prune(pipeline, student, batches, share)


def _static_without_training(
    teacher: Any, eval_data: Data | None, output: storage.PathLike | None, options: Mapping[str, Any]
) -> tuple[Pipeline, Comparison]:
    unused = dict(options)
    settings, read_options = take(unused, ["task"], TaskOptions), take(unused, ReadOptions)
    if unused:
        raise InputError(f"{min(unused)} is for training, and there is no data. Pass --data, or leave it out.")
    if output is not None:
        with remote.writing(output) as folder:
            storage.check_ours(folder, native.MODEL)
    loaded = _load_teacher(task_selection.read_checkpoint(teacher), settings)
    student = static_vectors.from_teacher(loaded, str(teacher))
    pipeline = Pipeline.trained(student, None, {"max_length": options.get("max_length")})
    examples = [] if eval_data is None else read_labelled(loaded.task, eval_data, read_options)
    if output is not None:
        pipeline.save(output)
    return pipeline, _compare({"teacher": loaded, "student": pipeline}, examples, _TIMED_TEXTS, {})


def _load_teacher(checkpoint: Checkpoint, settings: dict[str, Any]) -> Pipeline:
    named = settings.pop("task", None)
    if unfit := [name for name in (*NOT_FOR_DISTILLATION, "early_exit") if name in settings]:
        raise InputError(f"{unfit[0]} is for fine-tuning, and has no meaning in distillation. Leave it out.")
    if checkpoint.task is None and named is None:
        raise InputError(
            f"{checkpoint.source} is not fine-tuned for any task. Fine-tune it first, or pass --task embedding."
        )
    teacher = Pipeline.trained(checkpoint, named, settings)
    task = teacher.task
    if not isinstance(task, Distills):
        taught = [name for name, kind in tasks.TASKS.items() if issubclass(kind, Distills)]
        raise InputError(f"The teacher's task is {quote(task.name)}, and distillation is for {listing(taught)}.")
    is_its_own = (
        checkpoint.task in (task.name, task.head_description.borrowed_from) or task.head_description.name != SHARED_NAME
    )
    if teacher.network.head.weights and not (is_its_own and checkpoint.has(task.head_description.name)):
        raise InputError(f"{checkpoint.source} has no trained head for {task.name}. Fine-tune it first.")
    teacher.task = task.with_settings({k: v for k, v in task.settings().items() if k != "exit_threshold"})
    return teacher


def _without_labels(task: Task, example: Example) -> Example:
    """An embedding's second text counts as a target, but is still a text to learn from."""
    labels = {column.field for column in task.columns if column.is_target and column.kind != "text"}
    return Example({field: value for field, value in example.items() if field not in labels}, example.where)


def record_teacher(teacher: Pipeline, distiller: Distiller, examples: Sequence[Example]) -> None:
    def read(texts: dict[str, Text]) -> tuple[Tensors, Tensors]:
        features = teacher.task.featurize(teacher.tokenizer, texts)
        return teacher.head_outputs(features), features

    def record(_: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> list[Arrays]:
        return distiller.record(teacher.task, *teacher.in_graph(read, inputs))

    groups = [distiller.teacher_inputs(example) for example in examples]
    with progress("The teacher reads", total=sum(map(len, groups)), unit=" texts") as bar:
        records = batching.in_order(teacher.interface, record, (one for group in groups for one in group), bar)
        for example, group in zip(examples, groups, strict=True):
            example["teacher"] = [next(records)[1] for _ in group]


def _compare(
    models: dict[str, Pipeline], held_out: Sequence[Example], examples: Sequence[Example], known: Comparison
) -> Comparison:
    comparison: Comparison = {}
    for name, model in models.items():
        is_labelled = held_out and all(map(model.task.schema.has_labels, held_out))
        scores = model.score(held_out).numbers() if is_labelled else {}
        comparison[name] = {metric: known.get(name, {}).get(metric, score) for metric, score in scores.items()} | {
            "milliseconds": model.latency(held_out or examples),
            "megabytes": 4 * model.network.count_params() / 1e6,
        }
    rows = (f"{key:14}" + "".join(f"{own[key]:10.4g}" for own in comparison.values()) for key in comparison["student"])
    log.info("%s", "\n".join([" " * 14 + "".join(f"{name:>10}" for name in comparison), *rows]))
    return comparison
