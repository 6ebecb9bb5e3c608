"""A training run's folder: its settings, its checkpoints and its logs."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras

from bert_keras.checkpoints import native, tensor_files
from bert_keras.errors import InputError, quote
from bert_keras.system import storage
from bert_keras.training.tensorboard import TensorBoardWriter

FORMAT_VERSION = 1
_OFF_BY_DEFAULT = ("teacher", "lora_rank", "freeze_layers", "add_tokens")  # A run that lacks one did not use it.


class RunFolder:
    """Every worker reads it. Only the chief writes."""

    def __init__(self, path: Path, is_chief: bool, stage: str = "") -> None:
        self.path, self.is_chief = path, is_chief
        self.checkpoints = path / "checkpoints" / stage
        self.logs = path / "logs" / stage
        self.tensorboard = TensorBoardWriter(self.logs if is_chief else None)

    def stage(self, name: str) -> "RunFolder":
        """For a further training within the same run."""
        return RunFolder(self.path, self.is_chief, name) if name else self

    def claim(self, settings: dict[str, Any]) -> None:
        """Records the settings. Once the run has a checkpoint or a model, they must stay the same."""
        marker = self.path / native.RUN_MARKER
        settings = json.loads(json.dumps(settings))
        if any(self.checkpoints.rglob("step-*")) or (self.path / native.MANIFEST).exists():
            stored = storage.read_json(marker)
            storage.check_format_version(marker, stored, FORMAT_VERSION)
            # A setting that the stored run lacks was added by a later release.
            for name, before in (dict.fromkeys(_OFF_BY_DEFAULT) | stored["settings"]).items():
                if settings.get(name) != before:
                    raise InputError(
                        f"{self.path} holds a run whose {name} was {quote(before)}, and now it is "
                        f"{quote(settings.get(name))}. Put it back to resume that run, or choose a new output folder."
                    )
        elif self.is_chief:
            storage.remove(self.logs)
            with storage.staged(marker) as aside:
                storage.write_json(aside, {"format_version": FORMAT_VERSION, "settings": settings})

    def latest(self) -> Path | None:
        return max(self.checkpoints.glob("step-*"), default=None)

    def save(self, step: int, variables: Sequence[keras.Variable], notes: dict[str, Any], stopped_early: bool) -> None:
        """The new checkpoint is whole on disk before the one before it goes."""
        target = self.checkpoints / f"step-{step:09d}"
        if not self.is_chief or target.exists():
            return
        with storage.staged(target) as aside:
            aside.mkdir()
            write_variables(aside / "variables.safetensors", variables)
            storage.write_json(
                aside / "state.json",
                {"format_version": FORMAT_VERSION, "step": step, "notes": notes, "stopped_early": stopped_early},
            )
        for older in sorted(self.checkpoints.glob("step-*"))[:-1]:
            storage.remove(older)

    def restore(self, variables: Sequence[keras.Variable]) -> tuple[int, dict[str, Any], bool]:
        """Loads the last checkpoint. Returns its step, its notes, and whether a callback ended the run there."""
        if not (latest := self.latest()):
            return 0, {}, False
        state = storage.read_json(latest / "state.json")
        storage.check_format_version(latest, state, FORMAT_VERSION)
        read_variables(latest / "variables.safetensors", variables)
        return state["step"], state["notes"], state.get("stopped_early", False)


@contextlib.contextmanager
def opened(output: storage.PathLike | None, is_chief: bool) -> Iterator[RunFolder]:
    """Holds the folder for this run alone. With no `output`, it is a temporary one."""
    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()) if output is None else output).expanduser()
        if is_chief:
            storage.check_ours(path, native.RUN_MARKER)
            stack.enter_context(storage.locked(path))
            for leftover in list(path.glob(f"checkpoints/**/{storage.PARTIAL}*")):
                storage.remove(leftover)
        yield RunFolder(path, is_chief)


def write_variables(path: Path, variables: Sequence[keras.Variable]) -> None:
    tensor_files.write_safetensors(path, {str(index): v.numpy() for index, v in enumerate(variables)})


def read_variables(path: Path, variables: Sequence[keras.Variable]) -> None:
    stored = tensor_files.read_safetensors(path)
    if len(stored) != len(variables):
        raise InputError(
            f"{path} holds {len(stored)} variables, and this run has {len(variables)}. "
            "It is another run's checkpoint: choose a new output folder."
        )
    for index, variable in enumerate(variables):
        variable.assign(stored[str(index)]())
