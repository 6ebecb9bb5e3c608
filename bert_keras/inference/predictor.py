"""`predict` and `evaluate`, for anything that can answer a batch: a pipeline, a SavedModel or a TFLite file."""

import abc
import contextlib
import hashlib
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data import beir, writers
from bert_keras.data.examples import Example
from bert_keras.data.place import Place
from bert_keras.data.source import Report
from bert_keras.errors import InputError, check_range
from bert_keras.inference import limits, retrieval, written_rows
from bert_keras.inference.batching import in_order
from bert_keras.inference.evaluation import Evaluation
from bert_keras.inference.journal import Journal
from bert_keras.settings.options import Data, PredictOptions, ReadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system import remote, storage
from bert_keras.system.reporting import counted, log, progress
from bert_keras.system.storage import PathLike
from bert_keras.tasks.base.abilities import EmbedsTexts
from bert_keras.tasks.base.reading import read_labelled, stream_examples
from bert_keras.tasks.base.registry import BUILT_IN
from bert_keras.tasks.base.task import Arrays, Predict, Task
from bert_keras_runtime import batching as runtime_batching
from bert_keras_runtime.batching import TOKENS_A_BATCH
from bert_keras_runtime.interface import Fields, Interface
from bert_keras_runtime.outputs import Prediction

_TIMED_EXAMPLES = 40


class Predictor(abc.ABC):
    """Whatever answers raw text: a pipeline, an export or an index. `bk.load` gives one, which threads may share.

    Example:
        model = bk.load("runs/reviews")
        print(isinstance(model, bk.Predictor), model.task.name)
    """

    task: Task
    vocabulary: Vocabulary
    parallel_calls = 1  # For the server: how many calls of `answer` at once are fastest.
    _described: tuple[Task, Interface] | None = None

    @property
    def interface(self) -> Interface:
        """The fields that it takes, and what its outputs mean."""
        task, described = self.task, self._described
        if described is None or described[0] is not task:
            interface = Interface(
                task=task.name,
                forms=task.schema.forms,
                lists=task.schema.list_fields,
                outputs=task.describe_outputs(self.vocabulary),
                max_bytes=limits.max_bytes(task),
                max_tokens=task.max_tokens,
                generated_tokens=task.generated_tokens,
                activation=getattr(task, "activation", "linear"),
                most_hits=getattr(task, "top_k", None) or 0,
                mask_token=self.vocabulary.mask,
            )
            described = self._described = task, interface
        return described[1]

    def present(self, example: Mapping[str, Any], answer: Arrays) -> Prediction:
        """The dict that a user gets, from an example's row of each output."""
        return self.interface.outputs.present(example, answer)

    @abc.abstractmethod
    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        """What the task's `decode` gives for each input."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """It changes whenever the answers may, apart from the task's settings."""

    @property
    def tokens_a_batch(self) -> int:
        return TOKENS_A_BATCH

    def checked(self, inputs: Iterable[Any]) -> Iterator[Example]:
        """For the server: the examples of a request."""
        inputs = list(inputs)
        for number, given in enumerate(inputs, 1):
            self.interface.check_types(given, f"Input {number}")
        return stream_examples(self.task, inputs, False, {})

    @property
    def content_id(self) -> str:
        """For the server: a name that is the same wherever the same weights answer under the same settings."""
        return hashlib.sha256(ascii([self.fingerprint(), self.task]).encode()).hexdigest()[:16]

    def measure(self, example: Mapping[str, Any]) -> tuple[Fields, int]:
        """For the server: an example's form, and about how many tokens it costs."""
        return runtime_batching.measure(self.interface, example)

    @overload
    def predict(self, inputs: str | bytes | Mapping[str, Any], **options: Unpack[PredictOptions]) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, inputs: Data, **options: Unpack[PredictOptions]) -> list[Prediction]: ...
    def predict(self, inputs: Data, **options: Unpack[PredictOptions]) -> Prediction | list[Prediction]:
        """Answers inputs.

        Args:
            inputs: Strings or dicts of fields, in a list or a DataFrame; one string or dict; or a file, as a `Path`.
            **options: How a file is read, the most inputs in a batch, and `explain`, as for `stream`.

        Returns:
            A dict for each input, in order. One string or dict gives one dict.

        Example:
            print(bk.load("runs/reviews").predict("A fine film.")["label"])
        """
        if isinstance(inputs, str | bytes | Mapping):
            return self.predict([inputs], **options)[0]
        return list(self.stream(inputs, **options))

    def stream(
        self, data: Data, batch_size: int | None = None, *, explain: bool = False, **options: Unpack[ReadOptions]
    ) -> Iterator[Prediction]:
        """Answers a file or an iterable of any size, in flat memory.

        Args:
            data: A file's path, or inputs as for `predict`.
            batch_size: The inputs in a batch. By default, batches are sized by their tokens, to suit the device.
            explain: Add an `explanation`: each word's share in the change from a `baseline` to the answer's score.
            **options: How a file is read.

        Returns:
            A dict for each input, in order. From a CSV file or a workbook, each has its line or `row`.

        Example:
            for prediction in bk.load("runs/reviews").stream("reviews.csv"):
                print(prediction["label"])
        """
        check_names(options, ReadOptions)
        return (prediction for _, prediction in self._stream_with_examples(data, batch_size, explain, options))

    def write_predictions(
        self,
        data: Data,
        output: PathLike,
        batch_size: int | None = None,
        *,
        explain: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Path:
        """Writes the data's own columns and then the answers, row for row, in flat memory.

        If it is interrupted, the same call goes on from where it was.

        Args:
            data: As for `stream`.
            output: A .csv, .xlsx or .jsonl file.
            batch_size: As for `stream`.
            explain: As for `stream`.
            **options: How a file is read.

        Returns:
            The file's path.

        Example:
            bk.load("runs/reviews").write_predictions("reviews.csv", "answers.xlsx")
        """
        check_names(options, ReadOptions)
        with (
            Journal(output, f"{self.fingerprint()} {self.task!r} {explain}") as journal,
            writers.target(output, data) as path,  # The journal outlasts this, since an upload may fail too.
        ):
            answers = self._stream_with_examples(data, batch_size, explain, options, journal)
            count = writers.write(path, written_rows.of_answers(answers, self.interface.outputs, path))
        log.info("The %s in %s.", counted(count, "answer is", "answers are"), output)
        return remote.result(output, path)

    def embed(self, texts: str | Iterable[str], kind: str | None = None, batch_size: int | None = None) -> np.ndarray:
        """An embedding model's vectors.

        Args:
            texts: Any number of texts, or one.
            kind: "query" or "document", which puts the model's prompt for that kind before each text.
            batch_size: As for `stream`.

        Returns:
            A float32 array [texts, size], or [size] for one string.

        Example:
            vectors = bk.load(TINY).embed(["Where is my parcel?", "It has not come."], kind="query")
        """
        task = self.task
        if not isinstance(task, EmbedsTexts) or self.interface.outputs.vector is None:
            raise InputError(f'This model is for {task.name}, and gives no vectors. Load it with task="embedding".')
        if isinstance(texts, str):
            return self.embed([texts], kind, batch_size)[0]
        if isinstance(texts, os.PathLike | Mapping) or hasattr(texts, "columns"):
            raise InputError(
                f"embed got a {type(texts).__name__}, and takes strings. For a file or a table, use predict."
            )
        vectors, truncated = [], 0
        with progress(
            "Embedding", total=len(texts) if isinstance(texts, Sized) else None, unit=" texts", leave=False
        ) as bar:
            for _, answer in self._in_order((task.as_input(text, kind) for text in texts), bar, batch_size):
                vectors.append(answer["embedding"])
                truncated += bool(answer["truncated"])
        if truncated:
            log.warning("%s truncated.", counted(truncated, "text was", "texts were"))
        return np.array(vectors, np.float32) if vectors else self.embed([""], kind)[:0]

    def explainer(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        raise InputError("Explanations take gradients, which only a plain model has. Pass the model folder alone.")

    def _stream_with_examples(
        self, data: Data, batch_size: int | None, explain: bool, options: ReadOptions, journal: Journal | None = None
    ) -> Iterator[tuple[Any, Prediction]]:
        explainer = self.explainer() if explain else None
        report, total = Report(), len(data) if isinstance(data, list) else None

        def predict(examples: Iterable[Example]) -> Iterator[tuple[Example, Prediction]]:
            with progress("Predicting", total=total, unit=" texts", leave=False) as bar:
                for example, prediction in self._predict_in_order(examples, bar, batch_size):
                    yield example, prediction | {"explanation": explainer(example)} if explainer else prediction

        examples = stream_examples(self.task, data, False, options, report)
        for example, prediction in journal.resumed(examples, predict) if journal else predict(examples):
            # A table's title, header and empty rows get no answer, so the count of answers does not tell the row.
            if report.format in ("csv", "xlsx") and isinstance(example.where, Place):
                prediction["row"] = example.where.number
            yield example, prediction

    def evaluate(
        self,
        data: Data,
        per_label: bool = False,
        batch_size: int | None = None,
        *,
        errors: PathLike | None = None,
        against: "Predictor | PathLike | None" = None,
        **options: Unpack[ReadOptions],
    ) -> dict[str, float]:
        """Scores the model on labelled data.

        Args:
            data: A file's path, a list of dicts or a DataFrame. For an embedder, also a folder in BEIR's layout.
            per_label: Also give each label's scores, named as in "f1/good".
            batch_size: As for `stream`.
            errors: A .csv, .xlsx or .jsonl file for the mistakes, the most confident first.
            against: Another model, or its name. It adds the `difference` in the main metric, its interval from
                `difference_low` to `difference_high`, and the rows that this model has `fixed` and `broken`.
            **options: How a file is read.

        Returns:
            The task's metrics by name, and the 95% interval of its main one, as in "f1_low" and "f1_high".

        Example:
            print(bk.load("runs/reviews").evaluate("reviews.csv")["accuracy"])
        """
        check_names(options, ReadOptions)
        other = None if against is None else self._opened_beside(against)
        if beir.recognizes(data):
            if errors or other:
                raise InputError("A folder in BEIR's layout gives scores alone. Leave out errors and against.")
            return retrieval.scores(self.for_retrieval_benchmark(), storage.local(str(data)), batch_size, options)

        with writers.target(errors, data) if errors else contextlib.nullcontext() as errors_path:
            examples = read_labelled(self.task, data, options)
            with self.predicting(batch_size) as predict:
                evaluation = Evaluation(self.task, examples, predict, most_mistakes=math.inf if errors_path else 0)
            evaluation.warn_of_unknown_labels()
            if sys.stderr.isatty():
                log.info("%s", f"The model's {evaluation.headline()}.\n{evaluation.table()}".strip())
            if errors_path:
                evaluation.write_mistakes(errors_path)
        scores = evaluation.numbers(per_label) | evaluation.interval()
        if other:
            with other.predicting(batch_size) as predict:
                scores |= evaluation.against(Evaluation(other.task, examples, predict))
        return scores

    def _opened_beside(self, model: "Predictor | PathLike") -> "Predictor":
        import bert_keras  # Loading is built on this class, so it cannot be imported before it.

        other = model if isinstance(model, Predictor) else bert_keras.load(model, self._task_to_load())
        if other.task.name != self.task.name:
            raise InputError(
                f"This model is for {self.task.name}, and the one to compare it with is for {other.task.name}. "
                "Choose one of the same task."
            )
        return other

    def _task_to_load(self) -> type[Task] | None:
        """Loading needs to be given the class of a task of a user's own."""
        return None if self.task.name in BUILT_IN else type(self.task)

    def for_retrieval_benchmark(self) -> "Predictor":
        """Returns the model that is scored on a folder in BEIR's layout. An index gives one that returns more hits."""
        return self

    def score(self, examples: Sequence[Example], most_mistakes: int = 0) -> Evaluation:
        with self.predicting() as predict:
            return Evaluation(self.task, examples, predict, most_mistakes)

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
            log.warning("%s truncated.", counted(truncated, "text was", "texts were"))

    def _in_order(self, examples: Iterable[Any], bar: Any, batch_size: int | None) -> Iterator[tuple[Any, Arrays]]:
        check_range("batch_size", 1 if batch_size is None else batch_size, 1)
        return in_order(self.interface, self.answer, examples, bar, batch_size, self.tokens_a_batch)

    def _predict_in_order(
        self, examples: Iterable[Any], bar: Any, batch_size: int | None
    ) -> Iterator[tuple[Any, Prediction]]:
        for example, answer in self._in_order(examples, bar, batch_size):
            yield example, self.present(example, answer)

    def latency(self, examples: Sequence[dict[str, Any]]) -> float:
        """Milliseconds from one raw text to its answer: the median of three passes over an even sample."""
        sample = examples[:: math.ceil(len(examples) / _TIMED_EXAMPLES)]
        passes = []
        for _ in range(3):
            started = time.perf_counter()
            for example in sample:
                self.answer(self.task.schema.fields_of(example), [example])
            passes.append(1000 * (time.perf_counter() - started) / len(sample))
        return statistics.median(passes)
