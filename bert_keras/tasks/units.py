"""Examples to training units, and units to batches that are a function of the seed and the step."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bert_keras.data import examples as example_files
from bert_keras.data.examples import Example, ReadOptions
from bert_keras.errors import InputError
from bert_keras.reporting import log, progress
from bert_keras.tasks.contract import Arrays, Featurize, Task
from bert_keras.training.settings import has_accelerator
from bert_keras.training.trainer import Batch

_FEATURIZED_AT_ONCE = 256


def stream_examples(task: Task, source: Any, labelled: bool | None, options: ReadOptions) -> Iterator[Example]:
    notes: Counter[str] = Counter()
    for example in example_files.read(source, task.columns, labelled, options):
        has_labels = task.has_labels(example) if labelled is None else labelled
        notes["labelled examples have an empty text"] += has_labels and example.get(task.columns[0].field) == ""
        yield task.prepare(example, has_labels, notes)
    say(notes)


def read_labelled(task: Task, source: Any, options: ReadOptions, partly: bool = False) -> list[Example]:
    examples = list(stream_examples(task, source, None if partly else True, options))
    if not examples:
        name = source if isinstance(source, str) or hasattr(source, "suffix") else "The data"
        raise InputError(f"{name} holds no examples. Expected at least one {'' if partly else 'labelled '}row.")
    return examples


def say(notes: Counter[str]) -> None:
    for note, count in (+notes).items():
        log.warning("%s %s.", f"{count:,}", note)


class Units:
    """`make_units` stands in for the task's `training_units`, where the targets are not the labels."""

    def __init__(
        self,
        task: Task,
        examples: Sequence[Example],
        featurize: Featurize,
        batch_size: int,
        seed: int,
        make_units: Any = None,
    ) -> None:
        self._batch_size, self._seed = batch_size, seed
        notes: Counter[str] = Counter()

        def featurize_and_count(inputs: Sequence[dict[str, Any]]) -> Arrays:
            features = featurize(inputs)
            notes[f"texts were truncated (max_length is {task.max_length})"] += int(features["truncated"].sum())
            return features

        self._units: list[Batch] = []
        for _, alike in itertools.groupby(progress("Preparing", examples, unit=" examples"), task.fields_of):
            while chunk := list(itertools.islice(alike, _FEATURIZED_AT_ONCE)):
                for inputs, targets in (make_units or task.training_units)(chunk, featurize_and_count, notes):
                    targets = targets | {"weight": float(targets.get("weight", 1))}
                    self._units.append((inputs, {name: _as_array(value) for name, value in targets.items()}))
        say(notes)
        if not self._units:
            raise InputError(
                f"None of the {len(examples):,} examples has anything to learn from. Check the texts and labels."
            )
        self._is_grouped = any(len(inputs["token_ids"]) > 1 for inputs, _ in self._units)
        self.steps_per_epoch = math.ceil(len(self._units) / batch_size)
        # For an accelerator, every batch is as large as the largest unit.
        self._fixed_shapes = [_largest(side) for side in zip(*self._units, strict=True)] if has_accelerator() else None
        self._order = functools.lru_cache(2)(self._shuffle)

    def batch(self, step: int, rows: slice = slice(None)) -> Batch:
        """An epoch's last batch is filled up with units of no weight."""
        epoch, number = divmod(step, self.steps_per_epoch)
        places = np.arange(number * self._batch_size, (number + 1) * self._batch_size)[rows]
        sides = zip(*(self._units[index] for index in self._order(epoch)[places % len(self._units)]), strict=True)
        inputs, targets = (
            _stack(side, self._fixed_shapes[i] if self._fixed_shapes else _largest(side))
            for i, side in enumerate(sides)
        )
        is_real = places < len(self._units)
        targets["weight"] *= is_real
        inputs["padding_mask"][~is_real, :, 1:] = 0  # So they cost next to nothing.
        return inputs if self._is_grouped else {name: values[:, 0] for name, values in inputs.items()}, targets

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, epoch]).permutation(len(self._units))


def _as_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def _largest(units: Sequence[Arrays]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(map(max, zip(*(unit[name].shape for unit in units), strict=True))) for name in units[0]}


def _stack(units: Sequence[Arrays], shapes: dict[str, tuple[int, ...]]) -> Arrays:
    """Pads every axis with zeros."""
    stacked = {name: np.zeros((len(units), *shape), units[0][name].dtype) for name, shape in shapes.items()}
    for row, unit in enumerate(units):
        for name, values in unit.items():
            corner: tuple[Any, ...] = (row, *map(slice, values.shape))
            stacked[name][corner] = values
    return stacked
