"""What a SavedModel and a TFLite file have in common as predictors, and how each is recognized."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bert_keras import migrations
from bert_keras.errors import InputError, quote
from bert_keras.inference.predictor import Predictor
from bert_keras.tasks.base import registry

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer

EXTRAS = "assets.extra"  # The folder in which a SavedModel carries other files.


class Exported(Predictor):
    def __init__(self, path: Path, manifest: Mapping[str, Any], task: registry.TaskLike | None) -> None:
        kind = registry.task_class(task or manifest["task"])
        if kind.name != manifest["task"]:
            raise InputError(f"{path} was exported for {quote(manifest['task'])}. Leave out the task, or export again.")
        self.path, self.task = path.resolve(), kind.with_settings(migrations.task_settings(manifest["settings"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, type(self.task))

    @functools.cached_property
    def tokenizer(self) -> "Tokenizer":
        from bert_keras.text.tokenizer import Tokenizer  # It needs TensorFlow, which a TFLite file does not.

        return Tokenizer(self.vocabulary)


def versions(base: Path) -> list[int]:
    return [int(path.name) for path in base.glob("*") if path.name.isdecimal()]


def version_folder(path: Path) -> Path | None:
    """The SavedModel at this path, if there is one. As for the server, a folder of versions means the newest."""
    if (path / "saved_model.pb").exists():
        return path
    numbers = versions(path) if path.is_dir() else []
    if not numbers or any(path.glob("*.json")):  # A model folder may have a folder named by a number.
        return None
    newest = path / str(max(numbers))
    if not (newest / "saved_model.pb").exists():
        raise InputError(f"{newest} is the newest version, and holds no saved_model.pb. Delete it, or export again.")
    return newest
