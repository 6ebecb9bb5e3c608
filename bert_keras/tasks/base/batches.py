"""Examples to training instances, and instances to batches that are a function of the seed and the step."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bert_keras.data.examples import Example
from bert_keras.errors import InputError
from bert_keras.system.disk_list import DiskList
from bert_keras.system.reporting import progress
from bert_keras.tasks.base.reading import warn_of
from bert_keras.tasks.base.task import Arrays, Featurize, Task
from bert_keras.training.static_shapes import Shapes
from bert_keras.training.trainer import Batch

_FEATURIZED_AT_ONCE = 256
_BUCKETS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512)


class TrainingBatches:
    """`make_instances` stands in for the task's `training_units`, where the targets are not the labels."""

    def __init__(
        self,
        task: Task,
        examples: Sequence[Example],
        featurize: Featurize,
        batch_size: int,
        seed: int,
        make_instances: Any = None,
    ) -> None:
        self._batch_size, self._seed, self._featurize = batch_size, seed, featurize
        self._truncated = 0
        self.token_ids = np.zeros(1, np.int32)  # Each that occurs in a batch, where 0 also pads.
        self._largest: list[Shapes] = [{}, {}]  # Of the inputs, and of the targets.
        self.notes: Counter[str] = Counter()  # What was amiss in the examples. Each is a warning too.
        instances = self._instances_of(task, examples, make_instances or task.training_units, self.notes)
        self._instances = DiskList(instances, _pack, _unpack)
        remedy = "--max_length, or pass --windows" if "windows" in task.settings() else "--max_length"
        self.notes[f"<text was|texts were> truncated (max_length is {task.max_length}): raise {remedy}"] = (
            self._truncated
        )
        warn_of(self.notes)
        if not self._instances:
            raise InputError(
                f"None of the {len(examples):,} examples has anything to learn from. Check the texts and labels."
            )
        self._is_grouped = self._largest[0]["token_ids"][0] > 1
        self._keys: list[list[int]] = []  # For each instance, the hashes of texts that no other in its batch may have.
        if task.compares_instances:
            self._keys = [targets["distinct_keys"].tolist() for _, targets in self._instances]
        self.steps_per_epoch = len(self._arranged(0, 0)) // batch_size
        self._order = functools.lru_cache(2)(self._shuffle)

    def _instances_of(
        self, task: Task, examples: Sequence[Example], make_instances: Any, notes: Counter[str]
    ) -> Iterator[Batch]:
        shown = progress("Preparing", examples, unit=" examples")
        for _, of_one_form in itertools.groupby(shown, task.schema.fields_of):
            while chunk := list(itertools.islice(of_one_form, _FEATURIZED_AT_ONCE)):
                instances = make_instances(chunk, self._featurize_and_count, notes)
                made = [(inputs, _as_arrays(targets)) for inputs, targets in instances]
                for largest, side in zip(self._largest, zip(*made, strict=True), strict=False):
                    for name, shape in _largest(side).items():
                        largest[name] = tuple(map(max, shape, largest.get(name, shape)))
                self.token_ids = np.unique(
                    np.concatenate([self.token_ids, *(one["token_ids"].ravel() for one, _ in made)])
                )
                yield from made

    def _featurize_and_count(self, inputs: Sequence[dict[str, Any]]) -> Arrays:
        features = self._featurize(inputs)
        self._truncated += int(features["truncated"].sum())
        return features

    @property
    def largest(self) -> list[Shapes]:
        """The shapes of an example that no batch exceeds, for its inputs and for its targets."""
        inputs, targets = self._largest
        return [inputs if self._is_grouped else {name: shape[1:] for name, shape in inputs.items()}, targets]

    def batch(self, step: int, rows: slice = slice(None), in_buckets: bool = False) -> Batch:
        """An epoch's last batch is padded with instances of no weight."""
        epoch, number = divmod(step, self.steps_per_epoch)
        places = self._order(epoch)[number * self._batch_size : (number + 1) * self._batch_size][rows]
        sides = list(zip(*(self._instances[max(place, 0)] for place in places), strict=True))
        shapes = [_largest(side) for side in sides]
        inputs, targets = map(_stack, sides, self._rounded(shapes) if in_buckets else shapes)
        is_real = places >= 0
        targets["weight"] *= is_real
        inputs["padding_mask"][~is_real, :, 1:] = 0  # The encoder then skips nearly all of these rows.
        return inputs if self._is_grouped else {name: values[:, 0] for name, values in inputs.items()}, targets

    def _rounded(self, shapes: list[Shapes]) -> list[Shapes]:
        """XLA compiles once for each shape, so every axis that varies follows one of a few lengths."""
        (rows, length), (most_rows, _) = shapes[0]["token_ids"], self._largest[0]["token_ids"]
        bucket = next((size for size in _BUCKETS if size >= length), 1 << (length - 1).bit_length())

        def rounded(size: int, largest: int) -> int:
            if (size, largest) == (rows, most_rows) and self._is_grouped:
                return min(1 << (rows - 1).bit_length(), largest)
            return min(bucket, largest) if size <= bucket else largest

        return [
            {name: tuple(map(rounded, shape, largest[name])) for name, shape in side.items()}
            for side, largest in zip(shapes, self._largest, strict=True)
        ]

    def _shuffle(self, epoch: int) -> np.ndarray:
        """Every epoch has as many batches as the first, whose order will do if no other is found."""
        orders = (self._arranged(epoch, attempt) for attempt in range(20))
        fitting = next((order for order in orders if len(order) == self.steps_per_epoch * self._batch_size), None)
        return self._arranged(0, 0) if fitting is None else fitting

    def _arranged(self, epoch: int, attempt: int) -> np.ndarray:
        """The instances of an epoch's batches, end to end, with -1 for padding."""
        # The first attempt has no number, so that stored runs resume in the same order.
        entropy = [self._seed, epoch] if attempt == 0 else [self._seed, epoch, attempt]
        random = np.random.default_rng(entropy)
        order = random.permutation(len(self._instances))
        if not self._keys:
            return np.append(order, np.full(-len(order) % self._batch_size, -1))
        batches: list[list[int]] = []
        free_from: dict[int, int] = {}  # For each key, the first batch after the last one that has it.
        first_open = 0
        for place in order:
            keys = list(filter(None, self._keys[place]))
            number = max([first_open, *(free_from.get(key, 0) for key in keys)])
            while number < len(batches) and len(batches[number]) == self._batch_size:
                if number == first_open:
                    first_open += 1
                number += 1
            batches += [[] for _ in range(number + 1 - len(batches))]
            batches[number].append(place)
            free_from |= dict.fromkeys(keys, number + 1)
        return random.permutation([[*batch, *[-1] * (self._batch_size - len(batch))] for batch in batches]).ravel()


def _pack(instance: Batch) -> Any:
    def as_bytes(arrays: Arrays) -> dict[str, Any]:
        return {name: (array.dtype.char, array.shape, array.tobytes()) for name, array in arrays.items()}

    return list(map(as_bytes, instance))


def _unpack(packed: Any) -> Batch:
    def as_arrays(side: dict[str, Any]) -> Arrays:
        return {name: np.frombuffer(data, kind).reshape(shape) for name, (kind, shape, data) in side.items()}

    inputs, targets = map(as_arrays, packed)
    return inputs, targets


def _as_arrays(targets: dict[str, Any]) -> Arrays:
    arrays = {name: np.asarray(value) for name, value in targets.items()}
    arrays["weight"] = np.asarray(float(targets.get("weight", 1)))
    return {name: array.astype(np.float32 if array.dtype.kind == "f" else np.int32) for name, array in arrays.items()}


def _largest(instances: Sequence[Arrays]) -> Shapes:
    return {name: tuple(map(max, zip(*(one[name].shape for one in instances), strict=True))) for name in instances[0]}


def _stack(instances: Sequence[Arrays], shapes: Shapes) -> Arrays:
    """Pads every axis with zeros."""
    stacked = {name: np.zeros((len(instances), *shape), instances[0][name].dtype) for name, shape in shapes.items()}
    for row, one in enumerate(instances):
        for name, values in one.items():
            corner: tuple[Any, ...] = (row, *map(slice, values.shape))
            stacked[name][corner] = values
    return stacked
