"""`predict` and `evaluate`, for anything that can answer a batch: a pipeline, a SavedModel or a TFLite file."""

import abc
import contextlib
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.errors import check_range
from bert_keras.pipelines.batching import in_order
from bert_keras.settings.options import Data, PredictOptions, ReadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system.reporting import log, progress
from bert_keras.tasks.contract import Arrays, Predict, Prediction, Task
from bert_keras.tasks.reading import read_labelled, stream_examples

_TIMED_EXAMPLES = 40


class Predictor(abc.ABC):
    task: Task
    vocabulary: Vocabulary

    @abc.abstractmethod
    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        """What the task's `decode` gives for each input."""

    @overload
    def predict(self, inputs: str | bytes | Mapping[str, Any], **options: Unpack[PredictOptions]) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, inputs: Data, **options: Unpack[PredictOptions]) -> list[Prediction]: ...
    def predict(self, inputs: Data, **options: Unpack[PredictOptions]) -> Prediction | list[Prediction]:
        """Answers inputs.

        Args:
            inputs: Strings or dicts of fields, in a list or a DataFrame; one string or dict; or a file, as a `Path`.
            **options: How a file is read, and the most inputs in a batch.

        Returns:
            A dict for each input, in order. One string or dict gives one dict.

        Example:
            print(bk.load("runs/reviews").predict("A fine film.")["label"])
        """
        if isinstance(inputs, str | bytes | Mapping):
            return self.predict([inputs], **options)[0]
        return list(self.stream(inputs, **options))

    def stream(self, data: Data, batch_size: int | None = None, **options: Unpack[ReadOptions]) -> Iterator[Prediction]:
        """Answers a file or an iterable of any size, in flat memory.

        Args:
            data: A file's path, or inputs as for `predict`.
            batch_size: The most inputs in a batch. Batches are otherwise sized by their tokens.
            **options: How a file is read.

        Returns:
            A dict for each input, in order. From a CSV file or a workbook, each has its line or `row`.

        Example:
            for prediction in bk.load("runs/reviews").stream("reviews.csv"):
                print(prediction["label"])
        """
        check_names(options, ReadOptions)
        return (prediction for _, prediction in self.stream_with_examples(data, batch_size, options))

    def stream_with_examples(
        self, data: Data, batch_size: int | None, options: ReadOptions
    ) -> Iterator[tuple[Any, Prediction]]:
        examples = stream_examples(self.task, data, False, options, report := Report())
        with progress(
            "Predicting", total=len(data) if isinstance(data, list) else None, unit=" texts", leave=False
        ) as bar:
            for example, prediction in self._predict_in_order(examples, bar, batch_size):
                if report.format in ("csv", "xlsx"):  # A table's title, header and empty rows get no answer.
                    prediction["row"] = int(example.where.rpartition(" ")[2])
                yield example, prediction

    def evaluate(
        self, data: Data, per_label: bool = False, batch_size: int | None = None, **options: Unpack[ReadOptions]
    ) -> dict[str, float]:
        """Scores the model on labelled data.

        Args:
            data: A file's path, a list of dicts or a DataFrame.
            per_label: Also give each label's scores, named as in "f1/good".
            batch_size: As for `stream`.
            **options: How a file is read.

        Returns:
            The task's metrics by name.

        Example:
            print(bk.load("runs/reviews").evaluate("reviews.csv")["accuracy"])
        """
        check_names(options, ReadOptions)
        examples = read_labelled(self.task, data, options)
        scores = self.score(examples, batch_size)
        return {
            name: s for name, s in scores.items() if not isinstance(s, np.ndarray) and (per_label or "/" not in name)
        }

    def score(self, examples: Sequence[Example], batch_size: int | None = None) -> dict[str, Any]:
        with self.predicting(batch_size) as predict:
            return self.task.evaluate(examples, predict)

    @contextlib.contextmanager
    def predicting(self, batch_size: int | None = None) -> Iterator[Predict]:
        """A function from examples to predictions. All its calls share one progress bar, and one warning."""
        truncated = 0

        def predict(examples: Sequence[dict[str, Any]]) -> list[Prediction]:
            nonlocal truncated
            predictions = [prediction for _, prediction in self._predict_in_order(examples, bar, batch_size)]
            truncated += sum(prediction["truncated"] for prediction in predictions)
            return predictions

        with progress("Predicting", unit=" texts", leave=False) as bar:
            yield predict
        if truncated:
            log.warning("%s texts were truncated.", f"{truncated:,}")

    def _predict_in_order(
        self, examples: Iterable[Any], bar: Any, batch_size: int | None
    ) -> Iterator[tuple[Any, Prediction]]:
        check_range("batch_size", 1 if batch_size is None else batch_size, 1)
        for example, answer in in_order(self.task, self.answer, examples, bar, batch_size):
            yield (
                example,
                self.task.present(example, answer, self.vocabulary) | {"truncated": bool(answer["truncated"])},
            )

    def latency(self, examples: Sequence[dict[str, Any]]) -> float:
        """Milliseconds from one raw text to its answer: the median of three passes over an even sample."""
        sample = examples[:: -(-len(examples) // _TIMED_EXAMPLES)]
        passes = []
        for _ in range(3):
            started = time.perf_counter()
            for example in sample:
                self.answer(self.task.fields_of(example), [example])
            passes.append(1000 * (time.perf_counter() - started) / len(sample))
        return statistics.median(passes)
