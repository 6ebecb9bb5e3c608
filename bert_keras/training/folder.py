"""A training run's folder: its settings, its checkpoints and its logs."""

import contextlib
import dataclasses
import hashlib
import json
import math
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from bert_keras import migrations
from bert_keras.checkpoints import native, tensor_files
from bert_keras.errors import InputError, difference
from bert_keras.system import remote, storage
from bert_keras.system.reporting import log
from bert_keras.training.tensorboard import TensorBoardWriter, remove_events

FORMAT_VERSION = 3  # Of run.json.
CHECKPOINT_VERSION = 2
_VARIABLES = "variables.safetensors"
_STEP = "step-" + "[0-9]" * 9
_KINDS_OF_RUN = ("task", "teacher")
_LENGTHS = ("epochs", "steps", "patience")  # Raising one extends a run.


@dataclasses.dataclass
class State:
    step: int = 0
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # The validation that is kept so far.
    stopped_early: bool = False


class SomeRows(NamedTuple):
    """Stands in a checkpoint for a table of which only these rows can change."""

    table: keras.Variable
    rows: np.ndarray

    def numpy(self) -> np.ndarray:
        return tf.gather(self.table.value, self.rows).numpy()

    def assign(self, values: np.ndarray) -> None:
        self.table.value.scatter_update(tf.IndexedSlices(tf.constant(values), tf.constant(self.rows)))


class RunFolder:
    """Every worker reads it. Only the chief writes."""

    def __init__(
        self, path: Path, is_chief: bool, stage: str = "", is_kept: bool = True, mirror: remote.Mirror | None = None
    ) -> None:
        self.path, self.is_chief, self._mirror = path, is_chief, mirror
        self.checkpoints = path / "checkpoints" / stage
        self.logs = path / "logs" / stage
        self.tensorboard = TensorBoardWriter(self.logs if is_chief and is_kept else None)
        self.is_kept, self.is_extended = is_kept, False  # The folder's model is then that of the shorter run.

    def stage(self, name: str) -> "RunFolder":
        """For a further training within the same run."""
        return RunFolder(self.path, self.is_chief, name, self.is_kept, self._mirror) if name else self

    def claim(self, settings: dict[str, Any], decided: Collection[str]) -> None:
        """Records the settings. Once the run has a checkpoint or a model, they must stay the same."""
        settings, earlier = json.loads(json.dumps(settings)), _stored_run(self.path)
        self._record = {"settings": settings, "decided": {name: settings[name] for name in settings if name in decided}}
        if earlier is None:
            if self.is_chief:
                remove_events(self.logs)  # Of an attempt that ended before its first checkpoint.
                self._write_record()
                native.hide_private_files(self.path)
            return
        stored = earlier["settings"]
        longer = [name for name in _LENGTHS if (settings.get(name) or 0) > (stored.get(name) or math.inf)]
        # A setting that the stored run lacks was added by a later release. The kind of run explains most, so it leads.
        for name, before in sorted(stored.items(), key=lambda setting: setting[0] not in _KINDS_OF_RUN):
            if settings.get(name) != before and name not in longer:
                raise InputError(
                    f"{self.path} holds a different run: the {name} {difference(before, settings.get(name))}. Put it "
                    "back to resume that run, or choose a new output folder."
                )
        self.is_extended = bool(longer) or earlier.get("is_extended", False)
        if longer:
            self._extend()
        if self.is_chief and not self.is_finished():
            self._write_record(is_extended=self.is_extended)
            native.hide_private_files(self.path)
            if earlier.get("warning"):
                log.warning("%s: %s", self.path, earlier["warning"])

    def _extend(self) -> None:
        if not self.has_checkpoints():
            raise InputError(
                f"{self.path} has no checkpoints left, so its run cannot be extended. "
                "Start a new run from it, with --model and a new output folder."
            )
        if self.is_chief:
            for later in list(self.checkpoints.glob(f"*/{_STEP}")):  # Later stages build on the first one's end.
                storage.remove(later)

    def _write_record(self, is_extended: bool = False) -> None:
        with storage.staged(self.path / native.RUN.name) as aside:
            storage.write_json(aside, {"format_version": FORMAT_VERSION, **self._record, "is_extended": is_extended})

    def finish(self) -> None:
        """The record says that an extended run is over only once the new model is in its place, in a store too."""
        self.upload()
        self._write_record()
        self.upload()

    def upload(self) -> None:
        """Where the run's folder is a URL, and `path` its local copy."""
        if self._mirror and self.is_chief:
            self._mirror.upload()

    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.rglob(_STEP))

    def saved_steps(self) -> list[Path]:
        """The newest first."""
        return sorted(self.checkpoints.glob(_STEP), reverse=True)

    def latest(self) -> Path | None:
        return next(iter(self.saved_steps()), None)

    def is_finished(self) -> bool:
        """A run writes its model last. Its checkpoints may have been deleted since."""
        return native.recognizes(self.path) and not self.is_extended

    def save(self, state: State, variables: Sequence[keras.Variable], is_last: bool) -> None:
        """The checkpoint before the new one is kept until the run is over, in case the new one is ever damaged."""
        target = self.checkpoints / f"step-{state.step:09d}"
        if not self.is_chief:
            return
        storage.remove(target)  # A damaged one, which resuming has skipped.
        with storage.staged(target) as aside:
            aside.mkdir()
            write_variables(aside / _VARIABLES, variables)
            stored = {"format_version": CHECKPOINT_VERSION, **dataclasses.asdict(state)}
            storage.write_json(aside / "state.json", stored | {"checksum": _checksum(aside / _VARIABLES, stored)})
        for other in [path for path in self.saved_steps() if path < target][0 if is_last else 1 :]:
            storage.remove(other)
        self.upload()

    def restore(self, variables: Sequence[keras.Variable]) -> State:
        """Loads the newest checkpoint that is whole."""
        for path in self.saved_steps():
            stored = _state_if_whole(path)
            if stored is None:
                log.warning("%s is damaged: its checksum does not match. The run goes on from before it.", path)
                continue
            storage.check_format_version(path, stored, CHECKPOINT_VERSION)
            read_variables(path / _VARIABLES, variables)
            return State(**migrations.checkpoint_state(stored))
        return State()


def decisions(output: storage.PathLike | None) -> dict[str, Any]:
    """Returns what the run in `output` has chosen for itself, if it has come as far as a checkpoint."""
    if output is None:
        return {}
    if remote.is_url(output):
        with remote.mirrored(str(output)) as mirror:
            return decisions(mirror.path)
    stored = _stored_run(storage.local(output))
    return stored["decided"] if stored else {}


def _stored_run(path: Path) -> dict[str, Any] | None:
    has_begun = any((path / "checkpoints").rglob(_STEP)) or native.recognizes(path)
    if not has_begun or not native.RUN.is_in(path):
        return None
    stored = storage.read_json(path / native.RUN.name)
    storage.check_format_version(path / native.RUN.name, stored, FORMAT_VERSION)
    return migrations.run(stored)


def _state_if_whole(path: Path) -> dict[str, Any] | None:
    try:
        stored = storage.read_json(path / "state.json")
        checksum = stored.pop("checksum", None)
        return (
            stored if not migrations.has_checksum(stored) or checksum == _checksum(path / _VARIABLES, stored) else None
        )
    except (InputError, FileNotFoundError):
        return None


def _checksum(path: Path, state: dict[str, Any]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(json.dumps(state).encode())).hexdigest()


@contextlib.contextmanager
def opened(output: storage.PathLike | None, is_chief: bool) -> Iterator[RunFolder]:
    """Holds the folder for this run alone. With no `output`, it is a temporary one."""
    with contextlib.ExitStack() as stack:
        mirror = stack.enter_context(remote.mirrored(str(output))) if remote.is_url(output) else None
        if mirror:
            storage.check_ours(mirror.path, native.RUN)
            mirror.fetch(lambda name: not name.startswith("logs/"))
            output = mirror.path
        path = storage.local(stack.enter_context(tempfile.TemporaryDirectory()) if output is None else output)
        if is_chief:
            storage.check_ours(path, native.RUN)
            stack.enter_context(storage.locked(path))
            for stage in [*path.glob("checkpoints"), *path.glob("checkpoints/*/")]:
                if stage.is_dir():
                    storage.remove_leftovers(stage)
        yield RunFolder(path, is_chief, is_kept=output is not None, mirror=mirror)


def write_variables(path: Path, variables: Sequence[keras.Variable]) -> None:
    tensor_files.write_safetensors(path, {str(index): v.numpy() for index, v in enumerate(variables)})


def read_variables(path: Path, variables: Sequence[keras.Variable]) -> None:
    by_number = tensor_files.read_safetensors(path)
    in_order = [by_number[name] for name in sorted(by_number, key=int)]
    stored = migrations.checkpoint_variables(in_order, [getattr(one, "path", "") for one in variables])
    if len(stored) != len(variables):
        raise InputError(
            f"{path} holds {len(stored)} variables, and this run has {len(variables)}. "
            "It is another run's checkpoint: choose a new output folder."
        )
    for variable, read in zip(variables, stored, strict=True):
        variable.assign(read())
