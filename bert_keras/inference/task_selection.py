"""Which task a checkpoint is used for, and with which settings."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import keras

from bert_keras.checkpoints import formats
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.errors import InputError, quote, reading
from bert_keras.system import keras_registry, remote
from bert_keras.tasks.base import registry, roles
from bert_keras.tasks.base.roles import Role
from bert_keras.tasks.base.task import Task


@runtime_checkable
class Trainable(Protocol):
    """A pipeline, which may stand wherever a model's name does."""

    def checkpoint(self) -> Checkpoint: ...


def read_checkpoint(model: Any, lowercase: bool | None = None, for_training: bool = False) -> Checkpoint:
    """Another library's checkpoint names no task of ours, so each task is asked whether the head is its own."""
    if isinstance(model, Checkpoint):
        return model
    if isinstance(model, Trainable) and not isinstance(model, keras.Model):
        return model.checkpoint()
    if isinstance(model, str | os.PathLike) and Path(model).suffix == ".keras":
        path = remote.fetched(model)
        if path.is_file():
            return _read_keras_file(path, lowercase)
    checkpoint = formats.read(model, lowercase, for_training)
    if checkpoint.task and _was_retrained(checkpoint):
        checkpoint = dataclasses.replace(checkpoint, task=None, settings={})
    for task in () if checkpoint.task else registry.TASKS.values():
        settings = task.head_description.settings_for(checkpoint.head)
        if settings is not None:
            return dataclasses.replace(checkpoint, task=task.name, settings=settings)
    return checkpoint


def _was_retrained(checkpoint: Checkpoint) -> bool:
    """transformers keeps our key in config.json when it trains an export further, even for other labels."""
    head, known = checkpoint.head, registry.BUILT_IN.get(checkpoint.task or "")
    if all(task.head_description.settings_for(head) is None for task in registry.TASKS.values()):
        return False
    if not known:
        return bool(head.labels) and tuple(checkpoint.settings.get("labels", head.labels)) != head.labels
    ours = known.head_description.describe(known.with_settings(checkpoint.settings))
    if not ours.architecture:
        return known.head_description.settings_for(head) is None or head.architecture == "SentenceTransformer"
    return (
        ours.architecture != head.architecture
        or head.problem_type not in (None, ours.problem_type)
        or ours.labels not in ((), head.labels)
    )


def _read_keras_file(path: Path, lowercase: bool | None) -> Checkpoint:
    with reading(path), zipfile.ZipFile(path) as archive:
        stored = json.loads(archive.read("config.json"))
    is_ours = stored.get("registered_name") in keras_registry.NETWORKS
    if not is_ours or not stored["config"].get("vocabulary"):
        lacks = "vocabulary" if is_ours else "task of ours"
        raise InputError(
            f"{path} has no {lacks}, so it is not a whole pipeline. Open it with keras.saving.load_model, "
            "or pass a folder that a pipeline's `save` wrote."
        )
    with reading(path):
        network = keras.saving.load_model(path, compile=False)
    vocabulary = (
        network.vocabulary if lowercase is None else dataclasses.replace(network.vocabulary, lowercase=lowercase)
    )
    return dataclasses.replace(network.checkpoint(vocabulary), source=str(path))


def for_prediction(checkpoint: Checkpoint, task: Any, settings: dict[str, Any]) -> Task:
    """The task to predict with: the checkpoint's own unless one is given, at the length it was trained at."""
    if task is None and checkpoint.task not in (None, *registry.BUILT_IN):
        raise InputError(
            f"{checkpoint.source} was trained for {quote(checkpoint.task)}, a task of your own, and loading never "
            f"runs code from a model. Pass its class: load(..., task={checkpoint.task})."
        )
    kind = registry.task_class(task or checkpoint.task or registry.DEFAULT_TASK)
    limit = {"max_length": min(checkpoint.config.max_length, kind.longest_default_length)}
    stored = _stored_settings(checkpoint, kind)
    if (settings.get("num_beams") or 1) > 1:  # A checkpoint may sample by default.
        stored = {name: value for name, value in stored.items() if name not in ("top_k", "top_p")}
    elif settings.get("top_k") or settings.get("top_p"):
        stored = {name: value for name, value in stored.items() if name != "num_beams"}
    return kind.with_settings(
        _given(task, settings), stored=limit | stored | kind.head_description.settings_of_model(checkpoint)
    )


def for_training(task: Any, checkpoint: Checkpoint, settings: dict[str, Any]) -> Task:
    kind = registry.task_class(task)
    limit = {"max_length": min(checkpoint.config.max_length, kind.max_length)}
    stored = _stored_settings(checkpoint, kind)
    inherited = roles.without(Role.FROM_DATA, kind, stored)
    return kind.with_settings(
        _given(task, settings), stored=inherited | limit | kind.head_description.settings_of_model(checkpoint)
    )


def _given(task: Any, settings: dict[str, Any]) -> dict[str, Any]:
    return (task.settings() if isinstance(task, Task) else {}) | {k: v for k, v in settings.items() if v is not None}


def _stored_settings(checkpoint: Checkpoint, kind: type[Task]) -> dict[str, Any]:
    return (
        checkpoint.settings if kind.name == checkpoint.task else kind.head_description.settings_if_unnamed(checkpoint)
    )
