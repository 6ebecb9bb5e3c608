"""The export of a user's own Keras model: inputs by name, strings and numbers alike, and outputs by name."""

import abc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_keras_runtime.errors import InputError, listing, quote
from bert_keras_runtime.interface import Fields, Interface
from bert_keras_runtime.lite_file import Arrays, LiteFile, rows_of
from bert_keras_runtime.model import Model
from bert_keras_runtime.outputs import Labels, Outputs

TASK = "keras"
_UNKNOWN_LIMIT = 2**31 - 1  # The model cuts its texts itself.


class Input(NamedTuple):
    dtype: str  # "string", or the name of a NumPy type.
    shape: tuple[int | None, ...]  # Of one example. An axis of any size is None.

    def sample(self) -> Any:
        sizes = [size or 2 for size in self.shape]
        return np.full(sizes, "Some text.").tolist() if self.dtype == "string" else np.ones(sizes, self.dtype).tolist()

    def checked(self, value: Any, what: str) -> np.ndarray:
        """Returns an array of the input's shape. Where that holds one value, the value may be given alone."""
        kinds = "UO" if self.dtype == "string" else "iub" if np.dtype(self.dtype).kind in "iub" else "iuf"
        try:
            values = np.array(value, object if self.dtype == "string" else None)
        except (ValueError, OverflowError):  # The lists differ in length.
            values = np.array(None)
        if values.size == 1 and all(size in (1, None) for size in self.shape):
            values = values.reshape([1] * len(self.shape))
        fits = values.ndim == len(self.shape) and values.size and values.dtype.kind in kinds
        fits = fits and all(size in (None, own) for size, own in zip(self.shape, values.shape, strict=True))
        if fits and self.dtype == "string" and all(isinstance(text, str) for text in values.flat):
            return values
        if fits and self.dtype != "string" and ("f" in kinds or (values.astype(self.dtype) == values).all()):
            return values.astype(self.dtype)
        raise InputError(f"{what} is {quote(value)}, but must be {self.dtype} of the shape {list(self.shape)}.")


class OwnModel(Model, abc.ABC):
    def __init__(self, inputs: Mapping[str, Input], manifest: Mapping[str, Any], content_id: str) -> None:
        self.inputs, self.content_id = inputs, content_id
        of_ids, of_scores = manifest.get("labels_of_ids", {}), manifest.get("labels_of_scores", {})
        labels = {name: Labels(name, names) for name, names in of_ids.items()}
        labels |= {f"{name}/labels": Labels("", names) for name, names in of_scores.items()}
        self.interface = Interface(
            task=TASK,
            forms={"serving_default": tuple(inputs)},
            outputs=Outputs(labels=labels, keyed_by={name: f"{name}/labels" for name in of_scores}),
            max_bytes=_UNKNOWN_LIMIT,
            max_tokens=_UNKNOWN_LIMIT,
        )

    def checked(self, inputs: Iterable[Any]) -> Iterator[dict[str, Any]]:
        for number, given in enumerate(inputs, 1):
            named = given if isinstance(given, Mapping) else {next(iter(self.inputs)): given}
            if named.keys() != self.inputs.keys():
                raise InputError(f"Input {number} has {listing(named)}, and the model takes {listing(self.inputs)}.")
            yield {name: one.checked(named[name], f"Input {number}: {name}") for name, one in self.inputs.items()}

    def measure(self, example: Mapping[str, Any]) -> tuple[Fields, int]:
        sizes = (sum(map(len, values.flat)) if values.dtype == object else values.size for values in example.values())
        return tuple(self.inputs), min(sum(sizes) // 4 + 2, 512)


class OwnLiteModel(OwnModel):
    def __init__(self, file: LiteFile) -> None:
        self._file = file
        super().__init__(
            {name: _input(one) for name, one in file.input_details().items()}, file.manifest, file.content_id
        )

    def answer(self, fields: Fields, inputs: Sequence[Mapping[str, Any]]) -> Sequence[Arrays]:
        """The file takes one example a call, with each string as its bytes."""

        def as_tensor(values: np.ndarray) -> np.ndarray:
            return self._file.as_bytes(values.item()) if values.dtype == object else values[None]

        batches = ({name: as_tensor(example[name]) for name in fields} for example in inputs)
        return [row for batch in batches for row in rows_of(self._file.run("serving_default", batch))]


def _input(details: Mapping[str, Any]) -> Input:
    _, *sizes = shape = details["shape_signature"].tolist()
    if details["dtype"] == np.uint8 and len(shape) == 1:
        return Input("string", ())
    return Input(np.dtype(details["dtype"]).name, tuple(None if size < 0 else size for size in sizes))
