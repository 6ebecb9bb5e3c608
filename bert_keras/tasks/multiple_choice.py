"""Which of several continuations fits a text, as in SWAG. Each choice is scored as a pair with the text."""

from __future__ import annotations

import dataclasses
import functools
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import LABEL, TEXT, Column, names
from bert_keras.data.examples import Example
from bert_keras.data.source import Report, peek
from bert_keras.errors import InputError, check_range, quote
from bert_keras.settings.options import ReadOptions
from bert_keras.system.deferred import keras, tf
from bert_keras.system.reporting import log
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base import verdicts
from bert_keras.tasks.base.abilities import Calibrates, TakesKerasTargets
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.schema import Forms, Schema
from bert_keras.tasks.base.scorer import Baseline, Scorer
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.base.verdicts import Verdict
from bert_keras.text import flat, packing, unicode
from bert_keras.text.unicode import Text
from bert_keras.training.losses import Compared, cross_entropy, is_correct
from bert_keras_runtime.interface import MAX_CHOICES
from bert_keras_runtime.outputs import Outputs, Prediction

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer

_NO_CHOICE = -1e9
# A table may give each choice a column: "ending0" to "ending3", "choice1" and "choice2", or "A" to "D".
_CHOICE_NAMES = "choice{0}, choice_{0}, ending{0}, ending_{0}, option{0}, option_{0}, {1}"
_CHOICE_COLUMNS = tuple(
    Column(f"choice_{number}", names(_CHOICE_NAMES.format(number, letter)), required=False)
    for number, letter in enumerate(string.ascii_lowercase[:11])
)


class MultipleChoiceSchema(Schema["MultipleChoice"]):
    @functools.cached_property
    def forms(self) -> Forms:
        plain, asked = ("text", "choices"), ("text", "question", "choices")
        if self.task.has_question:
            return {"serving_default": asked, "no_question": plain}
        return {"serving_default": plain, "question": asked}

    def settle_conventions(
        self, examples: Iterator[Example], options: ReadOptions, report: Report
    ) -> Iterator[Example]:
        sample, examples = peek(examples)
        numbered = [(int(e["label"]), len(_gather_choices(e))) for e in sample if _is_numbered(e)]
        has_zero, has_last = any(not n for n, _ in numbered), any(n == count for n, count in numbered)
        first = options.get("first_choice", 1 if has_last and not has_zero else 0)
        check_range("first_choice", first, 0, 1)
        if numbered and not has_zero and "first_choice" not in options:
            log.warning(
                "The labels are taken to count the choices from %d. If they do not, pass --first_choice.", first
            )
        for example in examples:
            if first and _is_numbered(example):
                example["label"] = str(int(example["label"]) - 1)
            yield example

    def labels_in(self, example: Example) -> Sequence[str]:
        return [str(example["label"])]

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        choices = _gather_choices(example)
        if not 1 <= len(choices) <= MAX_CHOICES:
            raise InputError(
                f"{example.where} has {len(choices)} choices. Give it from 1 to {MAX_CHOICES}, as a list named "
                '"choices" or in columns such as "choice1" and "choice2".'
            )
        if labelled:
            example["label"] = _choice_number(example)
        start = example.pop("choice_start", "")
        example["choices"] = [f"{start} {choice}" if start else choice for choice in choices]
        return example


class MultipleChoiceScorer(Scorer["MultipleChoice"]):
    _hits = 0

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        self._hits += prediction["choice"] == example["label"]
        gold, predicted = (f"{n}: {example['choices'][n]}" for n in (example["label"], prediction["choice"]))
        return verdicts.one_answer(gold, predicted, prediction["score"])

    def result(self) -> dict[str, Any]:
        return {"accuracy": self._hits / len(self.examples)}

    def trivial_baseline(self, training: Sequence[Example]) -> Baseline:
        chance = np.mean([1 / len(example["choices"]) for example in self.examples])
        return Baseline("a random choice", float(chance))


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultipleChoice(TakesKerasTargets, Calibrates):
    has_question: bool = setting(False, Role.FROM_DATA)  # Whether `serving_default` takes a `question`.

    name = "multiple_choice"
    columns = (
        dataclasses.replace(
            TEXT, names=("text", "sent1", "startphrase", "context", "article", "passage", "ctx", *TEXT.names)
        ),
        Column("choices", ("choices", "endings", "options"), "list", required=False),
        dataclasses.replace(LABEL, names=("label", "choice", "answer", "answerkey", "target")),
        Column("choice_start", ("sent2",), required=False),  # SWAG: the words with which every choice begins.
        *_CHOICE_COLUMNS,
        Column("question", ("question", "query", "问题"), required=False),  # About a passage, which is then the text.
    )
    answers_rows_alone = False
    main_metric = "accuracy"
    measures = ("loss", "accuracy")
    reads = "first"
    schema_class = MultipleChoiceSchema
    head_description = HeadDescription(architecture="ForMultipleChoice")

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        return dataclasses.replace(self, has_question=any(example.get("question") for example in examples))

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        choices, examples = unicode.split_items(inputs["choices"], MAX_CHOICES)
        if "question" in inputs:  # It goes with each choice, as in RACE, so that it is the passage that is cut.
            choices = unicode.joined(inputs["question"], examples, choices)
        texts = tokenizer.split(inputs["text"])
        rows = packing.truncate(
            tokenizer.vocabulary, [texts.select(examples), tokenizer.split(choices)], self.max_length
        )
        # An empty list still gets a row, so that no tensor is empty.
        return packing.regroup(rows, examples, tf.size(texts.counts)) | {"has_choices": inputs["choices"].lengths() > 0}

    def head(self, config: BertConfig) -> keras.Layer:
        return modeling.heads.LinearHead(config, 1)

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        # In a batch, examples with fewer choices are padded with rows that are all padding.
        logits = tf.where(features["padding_mask"][:, :1] > 0, outputs["logits"], _NO_CHOICE)
        return Compared(targets["label"], tf.reshape(logits, [packing.example_count(features), -1]))

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        labels, logits, *_ = self.compare(outputs, features, targets)
        return {"loss": cross_entropy(labels, logits), "accuracy": is_correct(labels, logits)}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        return {"label": label_names.as_ids(labels, 1)}

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        counts = packing.rows_per_example(features)
        rows, is_choice = flat.grid(counts, tf.maximum(tf.reduce_max(counts), 1))
        scores = tf.nn.softmax(tf.where(is_choice, flat.take(tf.reshape(outputs["logits"], [-1]), rows), _NO_CHOICE))
        has_choices = features["has_choices"]
        scores *= flat.column(tf.cast(has_choices, tf.float32))
        return {
            "choice": tf.where(has_choices, tf.argmax(scores, 1, tf.int32), -1),
            "score": tf.reduce_max(scores, 1),
            "scores": scores,
            "num_choices": tf.where(has_choices, counts, 0),
        }

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        return Outputs(layout={key: key for key in ("choice", "score", "scores")}, lengths={"scores": "num_choices"})

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return MultipleChoiceScorer(self, examples)


def _gather_choices(example: Example) -> list[str]:
    in_columns = [example.pop(column.field) for column in _CHOICE_COLUMNS if column.field in example]
    while in_columns and not in_columns[-1].strip():
        in_columns.pop()
    return example.setdefault("choices", in_columns)


def _is_numbered(example: Example) -> bool:
    return example.get("label", "").isdecimal() and len(example["label"]) < 3


def _choice_number(example: Example) -> int:
    label, choices = example["label"], example["choices"]
    for spellings in (
        list(map(str, range(len(choices)))),
        choices,
        list(string.ascii_uppercase[: len(choices)]),
        list(string.ascii_lowercase[: len(choices)]),
    ):
        if label in spellings:
            return spellings.index(label)
    raise InputError(
        f"{example.where}: the label {quote(label)} names none of the {len(choices)} choices. "
        "Give the right one's position from 0, its letter or its text."
    )
