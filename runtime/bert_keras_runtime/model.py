"""A .tflite file from raw text to the dicts of `predict`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

from bert_keras_runtime import batching
from bert_keras_runtime.errors import InputError
from bert_keras_runtime.interface import Fields
from bert_keras_runtime.lite_file import Arrays, LiteFile
from bert_keras_runtime.outputs import Prediction

_TOKENS_A_BATCH = 512  # A larger batch is no faster in LiteRT, and takes more memory.


class Model:
    """What `load` returns. Its `interface` names the task, and the fields that it takes."""

    parallel_calls = 1  # For the server. An engine on each core is no faster than one on all, and takes more memory.

    def __init__(self, file: LiteFile) -> None:
        self._file, self.interface, self.content_id = file, file.interface, file.content_id
        if file.inputs != "text":
            raise InputError(
                f"{file.path} takes token ids, and the runtime has no tokenizer of its own. Export it with "
                "--inputs text, "
                "or open it with bert_keras.load."
            )

    @overload
    def predict(self, inputs: str | bytes | Mapping[str, Any]) -> Prediction: ...
    @overload
    def predict(self, inputs: Iterable[Any]) -> list[Prediction]: ...
    def predict(self, inputs: Iterable[Any]) -> Prediction | list[Prediction]:
        """Answers inputs.

        Args:
            inputs: Strings or dicts of fields; or one string or dict.

        Returns:
            A dict for each input, in order. One string or dict gives one dict.

        Example:
            print(bert_keras_runtime.load("reviews.tflite").predict("A fine film.")["label"])
        """
        if isinstance(inputs, str | bytes | Mapping):
            return self.predict([inputs])[0]
        return list(self.stream(inputs))

    def stream(self, inputs: Iterable[Any]) -> Iterator[Prediction]:
        """Answers any number of inputs, in flat memory.

        Args:
            inputs: Strings or dicts of fields.

        Returns:
            A dict for each input, in order.

        Example:
            for prediction in bert_keras_runtime.load("reviews.tflite").stream(["Fine.", "Dull."]):
                print(prediction["label"])
        """
        if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable) or hasattr(inputs, "columns"):
            raise InputError(f"The inputs are a {type(inputs).__name__}. Pass a list of strings or of dicts.")
        answers = batching.in_order(self.checked(inputs), self.measure, self.answer, tokens=_TOKENS_A_BATCH)
        return (self.present(example, arrays) for example, arrays in answers)

    # The steps of `stream`, which the server takes one by one.

    def checked(self, inputs: Iterable[Any]) -> Iterator[dict[str, Any]]:
        return (self.interface.checked(given, f"Input {number}") for number, given in enumerate(inputs, 1))

    def measure(self, example: Mapping[str, Any]) -> tuple[Fields, int]:
        return batching.measure(self.interface, example)

    def answer(self, fields: Fields, inputs: Sequence[Mapping[str, Any]]) -> Sequence[Arrays]:
        return self._file.answer(fields, inputs)

    def present(self, example: Mapping[str, Any], answer: Arrays) -> Prediction:
        return self.interface.outputs.present(example, answer)
