"""What a model that is trained again brings along: its labels, and a record of the rows that it has learned from."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_keras.checkpoints.record import Checkpoint, TrainedRows
from bert_keras.data import near_copies
from bert_keras.data.examples import Example, on_disk
from bert_keras.errors import difference, listing
from bert_keras.inference import head_transfer
from bert_keras.inference.pipeline import Pipeline
from bert_keras.system.reporting import log
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.abilities import GrowsLabels
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.scorer import predictions_of
from bert_keras.tasks.base.task import Task


class Past(NamedTuple):
    """How the rows of a data set relate to those that the starting model was trained on."""

    is_seen: np.ndarray  # [rows]. The model was trained on the text, or on a near-copy of it.
    is_repeated: np.ndarray  # [rows]. It had the same label then.
    is_known: bool  # Without a record, no row counts as seen, though any may have been.
    absent_rows: int = 0  # The model learned from so many rows that the data does not have.

    def of_rows(self, rows: np.ndarray) -> "Past":
        return self._replace(is_seen=self.is_seen[rows], is_repeated=self.is_repeated[rows])


def task_for_data(task: Task, examples: Sequence[Example]) -> Task:
    """`task` has the labels of a trained model. They stay, and the data's new ones are added, unless it shares none."""
    unlabelled = {name: () for name in ("labels", "relation_labels") if hasattr(task, name)}
    anew = type(task).with_settings(task.settings() | unlabelled).with_settings_from_data(examples)
    found, stored = labels_of(anew), labels_of(task)
    are_ids = all(label.isdecimal() and label_names.find(label, stored) is not None for label in found)
    if found and are_ids:
        return task.with_settings_from_data(examples)
    if isinstance(task, GrowsLabels) and isinstance(anew, GrowsLabels):
        added = label_names.not_among(anew.label_names, task.label_names)
        if len(added) < len(anew.label_names):
            if added:
                log.info("Adding the labels %s to the model's %d.", listing(added), len(task.label_names))
            return task.with_more_labels(examples).with_settings_from_data(examples)
    log.info("The head is new, since the list of labels %s.", difference(stored, found))
    return anew


def can_do(start: Checkpoint, task: Task) -> bool:
    """Whether the model can do the task before the first step."""
    return start.task == task.name and (
        head_transfer.head_fits(start, task) or bool(head_transfer.shared_labels(start, task))
    )


def lacking_labels(start: Checkpoint, task: Task, examples: Sequence[Example]) -> list[str]:
    """Returns the labels that the model knows and that no example has."""
    known = head_transfer.shared_labels(start, task)
    if not known or not isinstance(task, GrowsLabels):
        return []
    found = {label for example in examples for label in task.schema.labels_in(example)}
    ids = {label_names.find(label, task.label_names) for label in found}
    return [label for label in known if task.label_names.index(label) not in ids]


def completed(start: Checkpoint, task: Task, examples: Sequence[Example], lacking: Sequence[str]) -> Sequence[Example]:
    """The old model adds the labels that the data lacks, which would otherwise be taught as never occurring."""
    assert isinstance(task, GrowsLabels)
    log.info("The data has no %s, so the model's own answers stand in for them.", listing(lacking))
    with Pipeline.trained(start, type(task), {}).predicting() as predict:
        return on_disk(task.completed(example, own, lacking) for example, own in predictions_of(predict, examples))


def sketched(task: Task, examples: Sequence[Example]) -> TrainedRows:
    """Sketches each example's texts, once alone and once together with its targets."""
    texts = near_copies.sketches(task.schema.whole_text(example) for example in examples)
    digests = b"".join(hashlib.sha256(ascii(_targets(task, example)).encode()).digest() for example in examples)
    # Near-copies stay alike under the same mask, and become unlike under different ones.
    return TrainedRows(texts, texts ^ np.frombuffer(digests, np.uint8).reshape(texts.shape), is_complete=True)


def _targets(task: Task, example: Example) -> list[Any]:
    if isinstance(task, GrowsLabels) and task.schema.has_labels(example):  # A label may be spelled as its id.
        return sorted((label_names.find(label, task.label_names) or 0) for label in task.schema.labels_in(example))
    return [example.get(column.field) for column in task.columns if column.is_target]


def past_of(start: Checkpoint, task: Task, rows: TrainedRows) -> Past:
    record = start.trained_rows
    if record is None:
        never = np.zeros(len(rows.texts), bool)
        was_pretrained_only = not (can_do(start, task) and start.has(task.head_description.name))
        trained_count = start.history.get("data", {}).get("train", {}).get("examples", 0)
        return Past(never, never, was_pretrained_only, absent_rows=max(trained_count - len(never), 0))
    return Past(
        is_seen=near_copies.are_among(rows.texts, record.texts),
        is_repeated=near_copies.are_among(rows.labelled_texts, record.labelled_texts),
        is_known=record.is_complete,
        absent_rows=int(np.sum(~near_copies.are_among(record.texts, rows.texts))),
    )


def record_after(start: Checkpoint, rows: TrainedRows, past: Past) -> TrainedRows:
    """Returns the record of a model that has learned from `rows` too. A row's new label replaces its old one."""
    before = start.trained_rows
    if before is None:
        return dataclasses.replace(rows, is_complete=past.is_known)
    stays = ~near_copies.are_among(before.texts, rows.texts)
    texts = np.concatenate([before.texts[stays], rows.texts])
    return TrainedRows(texts, np.concatenate([before.labelled_texts[stays], rows.labelled_texts]), past.is_known)
