"""Distillation: the teacher reads the data once, and the student trains on its notes."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from bert_keras import finetuning, predictor, storage
from bert_keras.checkpoints import formats
from bert_keras.checkpoints.record import Checkpoint, part_of
from bert_keras.compression.lessons import LESSONS, Lesson
from bert_keras.data.examples import Example, ReadOptions
from bert_keras.errors import InputError, check_range, listing, quote
from bert_keras.pipeline import Pipeline, load_trained
from bert_keras.reporting import log, progress
from bert_keras.tasks import units
from bert_keras.tasks.contract import Arrays, Task, Tensors
from bert_keras.tasks.network import TaskNetwork, network_inputs
from bert_keras.text import packing
from bert_keras.text.unicode import Text
from bert_keras.training import folder as run_folder
from bert_keras.training.settings import is_chief
from bert_keras.training.step import SelfScoringModel

Comparison = dict[str, dict[str, float]]
# Settings that belong to the teacher's own layers, and what a student has instead.
_NOT_INHERITED = {"layer_mix": False, "early_exit": False, "exit_threshold": None, "class_weights": None, "layers": ()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistillSettings(finetuning.FinetuneSettings):
    student_layers: tuple[int, ...] = ()
    temperature: float = 2.0
    label_weight: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("temperature", self.temperature, 0.1, 100)
        check_range("label_weight", self.label_weight, 0, 1)


class Student(SelfScoringModel):
    def __init__(self, network: TaskNetwork, lesson: Lesson) -> None:
        super().__init__({"loss": "weight"})
        self.network, self.lesson, self.built = network, lesson, True

    def measure(self, inputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        features = packing.as_features(inputs)
        return {"loss": self.lesson.loss(self.network(network_inputs(features), training=training), features, targets)}


def distill(
    teacher_name: Any,
    student_name: Any,
    data: Any,
    held_out: Any,
    output: storage.PathLike | None,
    options: dict[str, Any],
) -> tuple[Pipeline, Comparison]:
    settings, options = DistillSettings.from_recipe("finetune", options)
    reading, strategy = ReadOptions.taken_from(options), settings.make_strategy()
    student = _with_layers(formats.read(student_name, options.pop("lowercase", None)), settings.student_layers)
    max_length = options.pop("max_length", None)
    taught_by = formats.read(teacher_name)
    teacher = _load_teacher(taught_by, options)
    examples = units.read_labelled(teacher.task, data, reading, partly=True)
    if not settings.label_weight:
        examples = [_without_labels(teacher.task, example) for example in examples]
    held_out = [] if held_out is None else units.read_labelled(teacher.task, held_out, reading)
    labelled = list(filter(teacher.task.has_labels, examples))
    log.info("%s of the %s examples have labels to learn from.", f"{len(labelled):,}", f"{len(examples):,}")
    task = _task_of_student(teacher.task, max_length or min(teacher.task.max_length, student.config.max_length))
    lesson = LESSONS[task.name](task, settings.temperature, settings.label_weight).adapted_to(examples)
    smallest = lesson.smallest_batch * settings.accumulation_steps * strategy.num_replicas_in_sync
    check_range("With these accumulation steps and devices, batch_size", settings.batch_size, smallest)

    with run_folder.opened(output, is_chief(strategy)) as folder:
        run = finetuning.Run(student, lesson.task, settings, strategy, folder)
        run.check(labelled)  # Before the teacher's long reading.
        run.claim(examples, held_out, {"teacher": str(teacher_name), "teacher's fingerprint": taught_by.fingerprint()})
        lesson.inherit(teacher.network.head, run.pipeline.network.head)
        take_notes(teacher, lesson, examples)
        with settings.building(strategy):
            learner = Student(run.pipeline.network, lesson)
        run.train(examples, held_out, learner, lesson.units)
        pipeline = run.finish(output)
    comparison = _compare({"teacher": teacher, "student": pipeline}, held_out, examples) if folder.is_chief else {}
    if output is not None:
        log.info("The student is in %s.", output)
    return pipeline, comparison


def _load_teacher(checkpoint: Checkpoint, settings: dict[str, Any]) -> Pipeline:
    named = settings.pop("task", None)
    if unfit := sorted(settings.keys() & _NOT_INHERITED.keys() - {"layers"}):
        raise InputError(f"{unfit[0]} is for fine-tuning, and has no meaning in distillation. Leave it out.")
    if checkpoint.task is None and named is None:
        raise InputError(
            f"{checkpoint.source} is not fine-tuned for any task. Fine-tune it first, or pass --task embedding."
        )
    teacher = load_trained(checkpoint, named, settings)
    task = teacher.task
    if task.name not in LESSONS:
        raise InputError(f"The teacher's task is {quote(task.name)}, and distillation is for {listing(LESSONS)}.")
    is_its_own = checkpoint.task == task.name or task.head_name != Task.head_name
    if teacher.network.head.weights and not (is_its_own and checkpoint.has(task.head_name)):
        raise InputError(f"{checkpoint.source} has no trained head for {task.name}. Fine-tune it first.")
    if task.settings().get("exit_threshold"):
        teacher.task = dataclasses.replace(task, exit_threshold=0.0)  # type: ignore[call-arg]
    return teacher


def _without_labels(task: Task, example: Example) -> Example:
    """An embedding's second text counts as a target, but is still a text to learn from."""
    labels = {column.field for column in task.columns if column.is_target and column.kind != "text"}
    return Example({field: value for field, value in example.items() if field not in labels}, example.where)


def _with_layers(checkpoint: Checkpoint, layers: Sequence[int]) -> Checkpoint:
    config = checkpoint.config
    if not layers:
        return checkpoint
    for layer in layers:
        check_range(f"A layer of {checkpoint.source} to keep", layer, 1, config.num_hidden_layers)
    weights = {
        name: read for name, read in checkpoint.weights.items() if part_of(name) not in ("early_exit", "layer_mix")
    }
    if not config.share_layers:
        weights = {name: read for name, read in weights.items() if part_of(name) != "blocks"} | {
            re.sub(r"^blocks/\d+", f"blocks/{index}", name): read
            for index, layer in enumerate(layers)
            for name, read in weights.items()
            if name.startswith(f"blocks/{layer - 1}/")
        }
    return dataclasses.replace(
        checkpoint, config=dataclasses.replace(config, num_hidden_layers=len(layers)), weights=weights
    )


def _task_of_student(task: Task, max_length: int) -> Task:
    inherited = {name: _NOT_INHERITED.get(name, value) for name, value in task.settings().items()}
    return task.with_settings(inherited | {"max_length": max_length})


def take_notes(teacher: Pipeline, lesson: Lesson, examples: Sequence[Example]) -> None:
    def read(texts: dict[str, Text]) -> tuple[Tensors, Tensors]:
        features = teacher.task.featurize(teacher.tokenizer, texts)
        return teacher.head_outputs(features), features

    def note(_: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> list[Arrays]:
        return lesson.note(teacher.task, *teacher.in_graph(read, inputs))

    questions = [lesson.questions(example) for example in examples]
    with progress("The teacher reads", total=sum(map(len, questions)), unit=" texts") as bar:
        answers = predictor.in_order(teacher.task, note, (question for asked in questions for question in asked), bar)
        for example, asked in zip(examples, questions, strict=True):
            example["notes"] = [next(answers)[1] for _ in asked]


def _compare(models: dict[str, Pipeline], held_out: Sequence[Example], examples: Sequence[Example]) -> Comparison:
    comparison: Comparison = {}
    for name, model in models.items():
        scores = model.task.evaluate(held_out, model.predict_examples) if held_out else {}
        comparison[name] = {metric: score for metric, score in scores.items() if "/" not in metric} | {
            "milliseconds": predictor.latency(model, held_out or examples),
            "megabytes": 4 * model.network.count_params() / 1e6,
        }
    rows = (f"{key:14}" + "".join(f"{own[key]:10.4g}" for own in comparison.values()) for key in comparison["student"])
    log.info("%s", "\n".join([" " * 14 + "".join(f"{name:>10}" for name in comparison), *rows]))
    return comparison
