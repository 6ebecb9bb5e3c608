"""The first step: reads and checks the starting model and the data, and sets rows aside to score on."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_keras.checkpoints import hub_names
from bert_keras.checkpoints.record import Checkpoint, TrainedRows
from bert_keras.data import near_copies
from bert_keras.data.examples import Example, on_disk
from bert_keras.data.source import Report
from bert_keras.errors import InputError
from bert_keras.finetuning import holding_out, later_life, self_training
from bert_keras.finetuning.later_life import Past
from bert_keras.finetuning.settings import Request
from bert_keras.inference import task_selection
from bert_keras.settings.options import Data
from bert_keras.system.reporting import counted, log
from bert_keras.tasks import TaskLike
from bert_keras.tasks.base import summary
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.tasks.base.task import Task

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 1000
_FEWEST_HELD_OUT = 15  # Fewer rows would tell nothing.
_FLATTERS = "near-copies of them were trained on, which flatters the score"
_WERE_SEEN = "the starting model was trained on some of them, which flatters the score"
_MAY_BE_SEEN = "it cannot be known whether the starting model was trained on them, which would flatter the score"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledData:
    task: Task
    examples: Sequence[Example]  # All of the training data. The arrays have an entry for each.
    is_held_out: np.ndarray
    sketches: TrainedRows
    past: Past
    scored: Sequence[Example]  # The held-out examples, or those of the eval data.
    caveat: str  # Why a score on them may be too high, if it may.
    eval_share: float | None
    unlabelled: Sequence[Example]
    description: dict[str, Any]  # For the model's card.
    identity: dict[str, Any]  # A resumed run must have the same.

    @functools.cached_property
    def has_labels(self) -> np.ndarray:
        return np.array([self.task.schema.has_labels(example) for example in self.examples])

    @functools.cached_property
    def training(self) -> Sequence[Example]:
        return selected(self.examples, ~self.is_held_out)

    @functools.cached_property
    def labelled_training(self) -> Sequence[Example]:
        return self.training if self.has_labels.all() else selected(self.examples, ~self.is_held_out & self.has_labels)

    def labelled(self, examples: Sequence[Example]) -> list[Example]:
        return list(filter(self.task.schema.has_labels, examples))


def selected(examples: Sequence[Example], is_chosen: np.ndarray) -> Sequence[Example]:
    return examples if is_chosen.all() else on_disk(examples[int(row)] for row in np.flatnonzero(is_chosen))


def read_start(model: Any, request: Request) -> Checkpoint:
    lowercase = request.others.get("lowercase", request.decided.get("lowercase"))
    located = hub_names.located(model, dict(request.others))
    return request.settings.resize(task_selection.read_checkpoint(located, lowercase, for_training=True))


def task_settings(request: Request) -> dict[str, Any]:
    """Returns the given options that are the task's own."""
    of_model = ("lowercase", "revision", "subfolder", "unlabelled")
    return {name: value for name, value in request.others.items() if name not in of_model}


def with_settings_from_data(
    task: Task, start: Checkpoint, examples: Sequence[Example], given: Mapping[str, Any], has_its_labels: bool
) -> Task:
    has_trained_labels = start.task == task.name and "labels" in start.settings
    if has_its_labels or given.get("labels") or not has_trained_labels:
        return task.with_settings_from_data(examples)
    named = {name: given[name] for name in ("relation_labels",) if given.get(name)}
    return dataclasses.replace(later_life.task_for_data(task, examples), **named)


def read(task: TaskLike, start: Checkpoint, train: Data, eval_data: Data | None, request: Request) -> LabelledData:
    given, report = task_settings(request), Report()
    chosen = task_selection.for_training(task, start, given)
    examples = read_labelled(chosen, train, request.reading, report=report)
    chosen = with_settings_from_data(chosen, start, examples, given, isinstance(task, Task))
    return split(chosen, start, examples, report, eval_data, request)


def split(
    task: Task,
    start: Checkpoint,
    examples: Sequence[Example],
    report: Report,
    eval_data: Data | None,
    request: Request,
    partly_labelled: bool = False,
) -> LabelledData:
    """Describes the training examples, and finds those to score on: the eval data, or else some that are held out."""
    if eval_data is not None and request.settings.eval_share:
        raise InputError("Both --eval and --eval_share are given. Pass one or the other.")
    resumed = {name: value for name, value in request.decided.items() if name in task.settings()}
    task = dataclasses.replace(task, trained_columns=report.columns, **resumed)
    summed_up = summary.summarize(task, examples, report)
    summary.log_summary(summed_up)
    sketches = later_life.sketched(task, examples)
    past = later_life.past_of(start, task, sketches)

    if eval_data is None:
        given_eval: Sequence[Example] = []
        share, is_held_out, caveat = _hold_out(task, examples, sketches, past, request)
        scored = selected(examples, is_held_out)
    else:
        given_eval = read_labelled(task, eval_data, request.reading, partly_labelled)
        share, is_held_out = None, np.zeros(len(examples), bool)
        scored, caveat = _without_trained_texts(task, given_eval, later_life.record_after(start, sketches, past))
    if request.needs_held_out and not scored:
        flag = request.needs_held_out
        raise InputError(f"--{flag} needs held-out rows to score. Pass --eval FILE or --eval_share 0.2 too.")
    unlabelled: Sequence[Example] = []
    if (texts := request.others.get("unlabelled")) is not None:
        unlabelled = self_training.read(task, texts, request.reading, [examples, given_eval])
    return LabelledData(
        unlabelled=unlabelled,
        task=task,
        examples=examples,
        is_held_out=is_held_out,
        sketches=sketches,
        past=past,
        scored=scored,
        caveat=caveat or ("" if past.is_known else _MAY_BE_SEEN),
        eval_share=share,
        description={"format": summed_up["format"], "labels": summed_up["labels"]},
        identity={
            "training data": _digest(examples),
            "number of training rows": len(examples),
            "held-out data": _digest(given_eval),
        }
        | ({"unlabelled data": _digest(unlabelled)} if unlabelled else {}),
    )


def _hold_out(
    task: Task, examples: Sequence[Example], sketches: TrainedRows, past: Past, request: Request
) -> tuple[float | None, np.ndarray, str]:
    """Returns the share of the unseen rows that is held out, which rows those are, and the caveat on their score."""
    is_unseen, nothing = ~past.is_seen, np.zeros(len(examples), bool)
    share = request.settled("eval_share", _planned_share(len(examples), int(is_unseen.sum()), request))
    if not share:
        return None, nothing, ""
    near, exact = (holding_out.groups_of(task, examples, texts) for texts in (sketches.texts, None))
    # Texts that follow a few templates are all near-copies of each other, and can only be split by less strict rules.
    attempts = [(near, is_unseen, ""), (exact, is_unseen, _FLATTERS)]
    if "eval_share" in request.given or request.needs_held_out:
        attempts += [(near, ~nothing, _WERE_SEEN), (exact, ~nothing, _WERE_SEEN if past.is_seen.any() else _FLATTERS)]
    for groups, is_allowed, caveat in attempts:
        is_held_out = holding_out.choose(task, examples, groups, is_allowed, share, request.settings.seed)
        if is_held_out.sum() > share * is_allowed.sum() / 2:
            log.info("Holding out %s, to be learned last.", counted(is_held_out.sum(), "example", "examples"))
            return share, is_held_out, caveat
    if "eval_share" in request.given:
        raise InputError(
            f"{share:g} of these {len(examples):,} examples cannot be held out with every label left for training "
            "and no text on both sides. Change --eval_share, add examples, or pass --eval."
        )
    log.info("No example can be held out with every label left for training, and no text on both sides.")
    return None, nothing, ""


def _planned_share(rows: int, unseen_rows: int, request: Request) -> float | None:
    if request.settings.strategy == "multi_worker":  # Only the chief scores, and every worker must do the same.
        return None
    is_needed = request.needs_held_out or request.given.get("early_exit")
    if request.has_recipe and not is_needed:
        return None
    can_spare_them = rows >= 4 * _FEWEST_HELD_OUT
    wanted = min(max(_HELD_OUT_SHARE * rows, _FEWEST_HELD_OUT if is_needed or can_spare_them else 0), _MOST_HELD_OUT)
    available = unseen_rows or (rows if request.needs_held_out else 0)
    wanted = min(wanted, available / 2)
    return wanted / available if wanted >= _FEWEST_HELD_OUT else None


def _without_trained_texts(
    task: Task, examples: Sequence[Example], trained: TrainedRows
) -> tuple[Sequence[Example], str]:
    """Returns the eval examples that can give an honest score, and the caveat if too few of them can."""
    sketches = near_copies.sketches(task.schema.whole_text(example) for example in examples)
    is_trained = near_copies.are_among(sketches, trained.texts)
    if not is_trained.any():
        return examples, ""
    shared = f"{is_trained.sum():,} of the {len(examples):,} eval texts are also trained on, or near-copies of them are"
    if (~is_trained).sum() < min(_FEWEST_HELD_OUT, len(examples) / 2):
        log.warning("%s, which flatters the score.", shared)
        return examples, _FLATTERS
    log.warning("%s. They are left out of the score.", shared)
    return selected(examples, ~is_trained), ""


def _digest(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(ascii(sorted(example.items())).encode())
    return f"{len(examples)} examples, digest {digest.hexdigest()[:12]}"
