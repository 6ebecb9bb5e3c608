"""How much of a checkpoint's head a task can use: all of it, the rows of the labels that they share, or nothing."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from bert_keras.checkpoints.record import Checkpoint, part_of
from bert_keras.modeling import weights
from bert_keras.system.reporting import log
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.abilities import GrowsLabels
from bert_keras.tasks.base.head_description import SHARED_NAME
from bert_keras.tasks.base.task import Task


def trained_task(checkpoint: Checkpoint, task: Task) -> Task | None:
    """The checkpoint's own task, if it is of this kind."""
    return type(task).with_settings(checkpoint.settings) if checkpoint.task == task.name else None


def head_fits(checkpoint: Checkpoint, task: Task) -> bool:
    trained = trained_task(checkpoint, task)
    if trained is None:
        is_borrowed = checkpoint.task is not None and checkpoint.task == task.head_description.borrowed_from
        return is_borrowed or task.head_description.name != SHARED_NAME
    return task.head_description.fits(task, trained)


def shared_labels(checkpoint: Checkpoint, task: Task) -> list[str]:
    """The task's labels that the checkpoint's head was trained for."""
    trained = trained_task(checkpoint, task)
    if not (isinstance(task, GrowsLabels) and isinstance(trained, GrowsLabels)):
        return []
    new = label_names.not_among(task.label_names, trained.label_names)
    has_head = checkpoint.has(task.head_description.name)
    return [label for label in task.label_names if label not in new] if has_head else []


def with_head_for(checkpoint: Checkpoint, task: Task, new_head: keras.Layer) -> Checkpoint:
    """The checkpoint with a head that fits the task, or with none. What it lacks is taken from `new_head`."""
    if head_fits(checkpoint, task):
        return checkpoint
    name, trained = task.head_description.name, trained_task(checkpoint, task)
    kept = {path: read for path, read in checkpoint.weights.items() if part_of(path) != name}
    shared = shared_labels(checkpoint, task)
    if not shared:
        return dataclasses.replace(checkpoint, weights=kept)

    assert isinstance(task, GrowsLabels)
    log.info("The head keeps what it knows of %d of the %d labels.", len(shared), len(task.label_names))
    for path, read_new in weights.dump({name: new_head}).items():
        setting = task.weights_by_label.get(path.removeprefix(f"{name}/"))
        if path in checkpoint.weights and setting:
            old_labels, new_labels = getattr(trained, setting), getattr(task, setting)
            is_square = path.endswith("transitions")
            kept[path] = _carried(checkpoint.weights[path](), old_labels, read_new(), new_labels, is_square).copy
        else:
            kept[path] = checkpoint.weights.get(path, read_new)
    return dataclasses.replace(checkpoint, weights=kept)


def _carried(
    old: np.ndarray, old_labels: Sequence[str], new: np.ndarray, new_labels: Sequence[str], is_square: bool
) -> np.ndarray:
    """`new` [..., labels], with `old`'s values for the labels that both have. A square has labels along both axes."""
    unknown = label_names.not_among(new_labels, old_labels)
    places = {place: label_names.find(label, old_labels) for place, label in enumerate(new_labels)}
    targets = [place for place in places if new_labels[place] not in unknown and places[place] is not None]
    sources = np.array([places[place] for place in targets], int)
    old, merged = old.reshape(-1, len(old_labels)), new.reshape(-1, len(new_labels)).copy()
    if is_square:
        merged[np.ix_(targets, targets)] = old[np.ix_(sources, sources)]
    else:
        merged[:, targets] = old[:, sources]
    return merged.reshape(new.shape)
