"""How a task's head is stored, and how other libraries spell it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_keras.checkpoints.record import Checkpoint, Head
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.roles import Role, names_with

SHARED_NAME = "classifier"  # Several tasks store their head under it, so only the task that trained it may use it.


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadDescription:
    name: str = SHARED_NAME  # Under which the head's weights are stored.
    architecture: str = ""  # The suffix of the transformers class, such as "ForMultipleChoice".
    problem_type: str | None = None  # What transformers calls the task, among its sequence classifiers.
    # For each setting that needs a stored layer of its own, that layer.
    optional_layers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    borrowed_from: str | None = None  # Another task, whose trained head this one uses as it is.

    def settings_of_model(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The task's settings that follow from the model, whatever it was trained for."""
        return {}

    def settings_if_unnamed(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Returns the settings that a checkpoint has for the task, though it does not name that as its own."""
        return {}

    def settings_for(self, head: Head) -> dict[str, Any] | None:
        """The settings with which the task uses another library's head, or None if the head is for another task."""
        return {} if self.architecture and head.architecture == self.architecture else None

    def describe(self, task: Any) -> Head:
        return Head(
            architecture=self.architecture,
            problem_type=self.problem_type,
            labels=labels_of(task),
            layer_of_setting={"layer_mix": "layer_mix", **self.optional_layers},
        )

    def fits(self, task: Any, trained: Any) -> bool:
        """Whether the head of `trained` means the same for `task`."""
        shaping = names_with(Role.SHAPES_HEAD, task)
        is_alike = all(getattr(task, name) == getattr(trained, name) for name in shaping)
        return is_alike and labels_of(task) == labels_of(trained)
