"""`predict` and `evaluate`, for anything that can answer a batch: a pipeline, a SavedModel or a TFLite file."""

import abc
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.errors import check_range
from bert_keras.pipelines.batching import in_order
from bert_keras.settings.options import Data, PredictOptions, ReadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system.reporting import log, progress
from bert_keras.tasks.contract import Arrays, Prediction, Task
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
            A dict for each input, in order.

        Example:
            for prediction in bk.load("runs/reviews").stream("reviews.csv"):
                print(prediction["label"])
        """
        check_names(options, ReadOptions)
        examples = stream_examples(self.task, data, False, options)
        return self._predict_in_order(examples, len(data) if isinstance(data, list) else None, batch_size)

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
        scores = self.task.evaluate(examples, lambda inputs: self.predict_examples(inputs, batch_size))
        return {
            name: s for name, s in scores.items() if not isinstance(s, np.ndarray) and (per_label or "/" not in name)
        }

    def predict_examples(self, examples: Sequence[dict[str, Any]], batch_size: int | None = None) -> list[Prediction]:
        predictions = list(self._predict_in_order(examples, len(examples), batch_size))
        if cut := sum(prediction["truncated"] for prediction in predictions):
            log.warning("%s of %s texts were truncated.", f"{cut:,}", f"{len(predictions):,}")
        return predictions

    def _predict_in_order(
        self, examples: Iterable[dict[str, Any]], total: int | None, batch_size: int | None
    ) -> Iterator[Prediction]:
        check_range("batch_size", 1 if batch_size is None else batch_size, 1)
        with progress("Predicting", total=total, unit=" texts", leave=False) as bar:
            for example, answer in in_order(self.task, self.answer, examples, bar, batch_size):
                yield self.task.present(example, answer, self.vocabulary) | {"truncated": bool(answer["truncated"])}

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
