"""`predict` and `evaluate`, for anything that can answer a batch: a pipeline, a SavedModel or a TFLite file."""

import abc
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.examples import ReadOptions
from bert_keras.errors import check_range
from bert_keras.reporting import log, progress
from bert_keras.tasks import units
from bert_keras.tasks.contract import Arrays, Prediction, Task
from bert_keras.text import unicode
from bert_keras.text.tokenizer import to_strings

Answer = Callable[[tuple[str, ...], Sequence[dict[str, Any]]], Sequence[Arrays]]
_TIMED_EXAMPLES = 40
_TOKENS_A_BATCH = 2048
_SORTED_AT_ONCE = 1024
_CHARACTERS_AT_ONCE = 2**22
_BYTES_A_TOKEN = 32  # Far more than text needs. Bytes beyond it are not read, which bounds a request's cost.


class Predictor(abc.ABC):
    task: Task
    vocabulary: Vocabulary

    @abc.abstractmethod
    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        """What the task's `decode` gives for each input."""

    def predict(self, inputs: Any, **options: Any) -> Any:
        """A dict for each input, in order. Inputs are strings or dicts of fields, in a list or a DataFrame.

        One string or dict gives one dict. A `pathlib.Path` is read as a file, with the `options` of `evaluate`.
        """
        if isinstance(inputs, str | bytes | Mapping):
            return self.predict([inputs], **options)[0]
        return list(self.stream(inputs, **options))

    def stream(self, data: Any, batch_size: int | None = None, **options: Any) -> Iterator[Prediction]:
        """Predictions for a file or an iterable of any size, in order and in flat memory."""
        examples = units.stream_examples(self.task, data, False, ReadOptions.of(options))
        return self._predict_in_order(examples, len(data) if isinstance(data, list) else None, batch_size)

    def evaluate(
        self, data: Any, per_label: bool = False, batch_size: int | None = None, **options: Any
    ) -> dict[str, float]:
        """Scores on labelled data: a file, a list of dicts or a DataFrame.

        `options` are text_column, pair_column, label_column, encoding and separator.
        Batches are sized by their tokens, and `batch_size` only caps them.
        """
        examples = units.read_labelled(self.task, data, ReadOptions.of(options))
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


def in_order(
    task: Task, answer: Answer, examples: Iterable[dict[str, Any]], bar: Any, batch_size: int | None = None
) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Each example with its answer. Inputs of like length run together, since attention still pays for padding."""
    for chunk in _chunks(examples):
        answers: dict[int, Arrays] = {}
        for fields, indexes in _batches(task, chunk, batch_size):
            answers.update(zip(indexes, answer(fields, [chunk[index] for index in indexes]), strict=True))
            bar.update(len(indexes))
        yield from ((example, answers[index]) for index, example in enumerate(chunk))


def latency(model: Predictor, examples: Sequence[dict[str, Any]]) -> float:
    """The mean milliseconds from raw text to answer, one text a call, on an even sample. The median of three passes."""
    sample = examples[:: -(-len(examples) // _TIMED_EXAMPLES)]
    passes = []
    for _ in range(3):
        started = time.perf_counter()
        for example in sample:
            model.answer(model.task.fields_of(example), [example])
        passes.append(1000 * (time.perf_counter() - started) / len(sample))
    return statistics.median(passes)


def _batches(
    task: Task, chunk: Sequence[dict[str, Any]], batch_size: int | None
) -> Iterator[tuple[tuple[str, ...], list[int]]]:
    forms = [task.fields_of(example) for example in chunk]
    sizes = [min(_size(e, f) // 4 + 2, task.max_tokens) for e, f in zip(chunk, forms, strict=True)]
    order = sorted(range(len(chunk)), key=lambda index: (forms[index], sizes[index]))
    for fields, indexes in itertools.groupby(order, forms.__getitem__):
        batch: list[int] = []
        for index in indexes:
            if batch and ((len(batch) + 1) * sizes[index] > _TOKENS_A_BATCH or len(batch) == batch_size):
                yield fields, batch
                batch = []
            batch.append(index)
        yield fields, batch


def _size(example: dict[str, Any], fields: Iterable[str]) -> int:
    """Bytes of UTF-8, of which a token has about four in English and in Chinese alike."""
    texts = (" ".join(value) if isinstance(value := example[field], list) else value for field in fields)
    return sum(len(text.encode(errors="replace")) for text in texts if isinstance(text, str))


def _chunks(examples: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    chunk, size = [], 0
    for example in examples:
        chunk.append(example)
        size += sum(len(value) for value in example.values() if isinstance(value, str | list))
        if len(chunk) == _SORTED_AT_ONCE or size > _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def max_bytes(task: Task) -> int:
    return max(_BYTES_A_TOKEN * task.max_tokens, 2**16)


def is_list(task: Task, field: str) -> bool:
    return any(column.field == field and column.kind == "list" for column in task.columns)


def input_specs(task: Task, fields: Sequence[str]) -> dict[str, tf.TensorSpec]:
    """A text is string[batch]. A list is string[batch, items], filled up with empty strings."""
    return {field: tf.TensorSpec([None] * (1 + is_list(task, field)), tf.string, field) for field in fields}


def input_tensors(task: Task, fields: Sequence[str], inputs: Sequence[dict[str, Any]]) -> dict[str, tf.Tensor]:
    def items(lists: list[list[str]]) -> tf.Tensor:
        width = max(*map(len, lists), 1)
        filled = [text for row in lists for text in [*(item or " " for item in row), *[""] * (width - len(row))]]
        return tf.reshape(to_strings(filled), [len(lists), width])

    return {f: (items if is_list(task, f) else to_strings)([example[f] for example in inputs]) for f in fields}


def join_lines(task: Task, items: tf.Tensor) -> tf.Tensor:
    """string[batch, items] -> string[batch], with one item a line."""
    items = tf.strings.substr(items, 0, max_bytes(task) + 1)
    is_filler = tf.cumsum(tf.strings.length(items), axis=1, reverse=True) < 1
    breaks = tf.where(is_filler | tf.equal(tf.range(tf.shape(items)[1]), 0), "", "\n")
    return tf.strings.reduce_join(breaks + tf.strings.regex_replace(items, "\n", " "), axis=1)


def decode_inputs(task: Task, strings: dict[str, tf.Tensor]) -> dict[str, unicode.Text]:
    """String tensors to code points, in the order of the task's form. A list becomes one item a line."""
    lines = {
        f: join_lines(task, strings[f]) if strings[f].shape.rank == 2 else strings[f] for f in task.fields_of(strings)
    }
    return {field: unicode.decode_strings(values, max_bytes(task)) for field, values in lines.items()}


def split_rows(answers: Mapping[str, Any]) -> list[Arrays]:
    arrays = {name: values.numpy() if tf.is_tensor(values) else values for name, values in answers.items()}
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
