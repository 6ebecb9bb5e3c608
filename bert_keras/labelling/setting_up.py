"""What `review` and `suggest` share: the model and its judge, and the user's own row of an example."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bert_keras.checkpoints import hub_names
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.data import loop_columns, writers
from bert_keras.data.cells import Cells
from bert_keras.data.examples import Example
from bert_keras.data.place import Place
from bert_keras.errors import InputError
from bert_keras.inference import task_selection
from bert_keras.inference.pipeline import Pipeline
from bert_keras.labelling.entity_judge import EntityJudge
from bert_keras.labelling.judges import Judge, TextJudge
from bert_keras.settings.options import LabellingOptions, ReadOptions
from bert_keras.settings.validation import check_names, take
from bert_keras.system import storage
from bert_keras.system.reporting import counted, log
from bert_keras.system.storage import PathLike
from bert_keras.tasks import TaskLike, task_class
from bert_keras.tasks.base.abilities import ChoosesLabels
from bert_keras.tasks.base.task import Task
from bert_keras.tasks.tagging import Tagging

Row = tuple[Cells, dict[str, Any]]  # The user's cells, and the columns that are added to them.


def opened(
    command: str, task: TaskLike, model: Any, options: Mapping[str, Any]
) -> tuple[Checkpoint, Task, ReadOptions]:
    check_names(options, LabellingOptions)
    kind, settings = task_class(task), dict(options)
    if not issubclass(kind, ChoosesLabels | Tagging):
        raise InputError(
            f"{command} is for classification, multilabel and tagging, and the task is {kind.name}. For other tasks, "
            "`bert-keras evaluate --errors` lists the rows on which a model and the labels differ."
        )
    reading = take(settings, ReadOptions)
    lowercase = settings.pop("lowercase", None)
    start = task_selection.read_checkpoint(hub_names.located(model, settings), lowercase, for_training=True)
    start = _before_fine_tuning(start, lowercase) if start.task == kind.name else start
    start = dataclasses.replace(start, task=None, settings={})  # The labels are the data's, whatever the model's were.
    return start, task_selection.for_training(task, start, settings), reading


def _before_fine_tuning(start: Checkpoint, lowercase: bool | None) -> Checkpoint:
    """An encoder that was trained on the labels knows them by heart, the wrong ones too, and cannot judge them."""
    seen, name = {start.source}, start.task
    while start.task == name and start.history.get("base_model", start.source) not in seen:
        seen.add(base := start.history["base_model"])
        try:
            start = task_selection.read_checkpoint(base, lowercase, for_training=True)
        except InputError as error:
            raise InputError(
                f"{start.source} was fine-tuned, and may know these labels by heart. The model that it started from "
                f"cannot be read ({error}) Pass a pretrained model."
            ) from None
        log.info("Using %s, since a model that was fine-tuned may know these labels by heart.", base)
    return start


def judge_of(start: Checkpoint, task: Task) -> Judge:
    with log.silenced():  # The head is new, and is never used.
        pipeline = Pipeline.from_checkpoint(start, task)
    return EntityJudge(pipeline) if isinstance(task, Tagging) else TextJudge(pipeline)


def row_number(example: Example, index: int) -> int:
    """Returns the example's line or row in its file, or else its place in the data, counted from 1."""
    return example.where.number if isinstance(example.where, Place) else index + 1


def own_cells(example: Example) -> Cells:
    """Returns the user's row, without the columns of an earlier round."""
    cells = example.cells or Cells.of(example)
    added = loop_columns.added(cells.header)
    kept = [(name, cell) for name, cell in zip(cells.header, cells.values, strict=False) if name not in added]
    return Cells([name for name, _ in kept], [cell for _, cell in kept])


@contextlib.contextmanager
def delivery(output: PathLike | None, inputs: Sequence[Any]) -> Iterator[Callable[[list[Row]], list[dict[str, Any]]]]:
    """Checks the output before the long work. The function that it gives writes the rows, and returns them as dicts."""
    with writers.target(output, *inputs) if output else contextlib.nullcontext() as path:
        if path and path.exists() and not _receipt_of(path).exists():
            raise InputError(f"{output} exists, and may hold labels that were typed into it. Choose another output.")

        def deliver(rows: list[Row]) -> list[dict[str, Any]]:
            if path:
                writers.write(path, rows)
                with contextlib.suppress(OSError):  # Without a receipt, the file is only never replaced.
                    _receipt_of(path).parent.mkdir(parents=True, exist_ok=True)
                    _receipt_of(path).touch()
                log.info("The %s in %s.", counted(len(rows), "row is", "rows are"), output)
            return [_as_dict(cells.as_dict(), added) for cells, added in rows]

        yield deliver


def _receipt_of(table: Path) -> Path:
    """Returns the empty file which shows that a table is still as we wrote it, so that replacing it loses nothing."""
    with table.open("rb") as file:
        return storage.cache_folder() / "tables" / hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _as_dict(own: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    return own | {f"predicted_{name}" if name in own else name: value for name, value in added.items()}
