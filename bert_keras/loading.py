"""`load`: finds out what kind of model a name stands for, and imports only what that kind needs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import bert_keras_runtime
from bert_keras.checkpoints import hub_names
from bert_keras.errors import InputError, listing
from bert_keras.inference import exported
from bert_keras.inference.predictor import Predictor
from bert_keras.search import folder as index_folder
from bert_keras.settings.options import LoadOptions, SearchOptions
from bert_keras.settings.validation import check_names
from bert_keras.system import remote
from bert_keras.system.storage import PathLike
from bert_keras.tasks import TaskLike

if TYPE_CHECKING:
    from bert_keras.pretraining.evaluation import PretrainingEvaluator


@overload
def load(  # type: ignore[overload-overlap]
    model: PathLike, task: Literal["pretraining"], *, lowercase: bool | None = None, **settings: Unpack[LoadOptions]
) -> PretrainingEvaluator: ...
@overload
def load(
    model: PathLike, task: TaskLike | None = None, *, lowercase: bool | None = None, **settings: Unpack[LoadOptions]
) -> Predictor: ...
def load(
    model: PathLike, task: TaskLike | None = None, *, lowercase: bool | None = None, **settings: Unpack[LoadOptions]
) -> Predictor | PretrainingEvaluator:
    """Opens a model to predict with.

    Args:
        model: A hub name, a folder or zip in any supported format, a task network's .keras file, a SavedModel,
            a .tflite file, or an index.
        task: By default the model's own. With "pretraining", the result only has `evaluate(corpus)`.
        lowercase: Overrules the model's casing.
        **settings: They overrule the task's own. Also a hub model's `revision` and `subfolder`; and `quantize`,
            to answer as a SavedModel in "int8" or "bfloat16" would.

    Returns:
        A `Pipeline` for a checkpoint, and an `Index` for an index. An export only predicts and evaluates,
        and that of your own Keras model only has `predict` and `stream`, for strings or dicts of its inputs.

    Example:
        print(bk.load(TINY, "fill_mask", top_k=3).predict("Paris is the [MASK] of France."))
    """
    options: dict[str, Any] = dict(settings)
    model = hub_names.located(model, options)
    given = options if lowercase is None else options | {"lowercase": lowercase}
    if isinstance(model, str | os.PathLike):
        path = _export_at(str(model)) if remote.is_url(model) else Path(model).expanduser()
        if index_folder.recognizes(path):
            return _open_index(path, given if task is None else given | {"task": task})
        if (path.suffix == ".tflite" and path.is_file()) or exported.version_folder(path):
            return _open_export(path, task, given)
    return _open_checkpoint(model, task, lowercase, options)


def _export_at(url: str) -> Path:
    """The copy of an export. For a checkpoint, which its own reader fetches, a path that does not exist."""
    if url.endswith(".tflite"):
        return remote.fetched(url)
    with remote.mirrored(url) as mirror:
        if index_folder.recognizes(mirror.path):
            raise InputError(f"{url} is an index, which is a database and needs a local disk. Copy it, or its export.")
        version = exported.version_folder(mirror.path)
    if version is None:
        return mirror.path
    return remote.fetched(remote.result(url, version, "" if version == mirror.path else version.name))


def _open_index(path: Path, options: dict[str, Any]) -> Predictor:
    from bert_keras.search.index import Index

    check_names(options, SearchOptions)
    return Index(path, **options)


def _open_export(path: Path, task: TaskLike | None, options: dict[str, Any]) -> Any:
    if options:
        raise InputError(
            f"{path} is an export, whose settings are fixed, so {listing(options)} cannot change. Export it again."
        )
    folder = exported.version_folder(path)
    if folder is None:
        from bert_keras.inference.lite_model import LiteModel
        from bert_keras_runtime import lite_file

        return LiteModel(path, task) if lite_file.read_manifest(path)["task"] else bert_keras_runtime.load(path)
    from bert_keras.inference.served_model import OwnServedModel, ServedModel, manifest_of

    return ServedModel(folder, task) if manifest_of(folder)["task"] else OwnServedModel(folder)


def _open_checkpoint(
    model: Any, task: TaskLike | None, lowercase: bool | None, options: dict[str, Any]
) -> Predictor | PretrainingEvaluator:
    from bert_keras.export.saved_model.reduced_precision import ReducedPipeline
    from bert_keras.inference import task_selection
    from bert_keras.inference.pipeline import Pipeline
    from bert_keras.pretraining.evaluation import PretrainingEvaluator

    checkpoint = task_selection.read_checkpoint(model, lowercase)
    if task == "pretraining":
        return PretrainingEvaluator(checkpoint, options)
    quantize = options.pop("quantize", None) or "none"
    pipeline = Pipeline.trained(checkpoint, task, options)
    return pipeline if quantize == "none" else ReducedPipeline(pipeline, quantize)


def with_task(model: Any, wanted: str) -> Predictor:
    """Refuses the export of a user's own Keras model, for work that needs a task's columns or metrics."""
    from bert_keras_runtime.own_model import OwnModel

    if isinstance(model, OwnModel):
        raise InputError(f"{wanted} needs a task, which a Keras model of your own lacks. Call its `predict` in Python.")
    return model
