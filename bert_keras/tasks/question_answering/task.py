"""The question answering task: a start and an end logit for each token, over windows of the context."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import Column
from bert_keras.data.examples import Example
from bert_keras.errors import check_range
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.abilities import Calibrates, Distills, HasThresholds, TakesKerasTargets
from bert_keras.tasks.base.features import tokens_of, window_cap, window_of
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.task import Featurize, Instances, Tensors, rows_of, unit_inputs
from bert_keras.tasks.question_answering import scoring
from bert_keras.tasks.question_answering.distillation import IMPOSSIBLE, AnswerDistiller
from bert_keras.tasks.question_answering.schema import AnswerSchema
from bert_keras.text import flat, packing
from bert_keras.text.unicode import Text
from bert_keras.training.losses import Compared, cross_entropy
from bert_keras_runtime.outputs import Outputs, Prediction, Span

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuestionAnswering(TakesKerasTargets, Calibrates, HasThresholds, Distills):
    max_length: int = 384
    stride: int = 128  # A new window starts every so many tokens of the context.
    max_question_length: int = 64
    max_answer_length: int = 30
    max_windows: int | None = None
    n_best: int = 5
    # Gives no answer when [CLS] outscores the best span by more than this. None: always answers.
    no_answer_threshold: float | None = None

    name = "question_answering"
    columns = (
        Column("question", ("question", "query", "问题", "問題"), flag="text_column"),
        Column("context", ("context", "passage", "paragraph", "document", "text"), flag="pair_column"),
        Column("answers", ("answers", "answer", "answer_text", "答案"), "any", "label_column", is_target=True),
        Column("answer_start", ("answer_start", "start"), "any", required=False, is_target=True),
    )
    main_metric = "f1"
    longest_default_length = 384
    schema_class = AnswerSchema
    head_description = HeadDescription(name="span", architecture="ForQuestionAnswering")
    distiller = AnswerDistiller
    threshold_setting = "no_answer_threshold"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("stride", self.stride, 1)
        check_range("n_best", self.n_best, 1, 100)

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        abstains = self.no_answer_threshold is None and not all(example["answers"] for example in examples)
        return dataclasses.replace(self, no_answer_threshold=0.0) if abstains else self

    @property
    def _question_length(self) -> int:
        return min(self.max_question_length, self.max_length // 2 - 2)

    @property
    def _stride(self) -> int:
        """Short rows get a shorter stride, so that windows still overlap."""
        room = self.max_length - self._question_length - 4
        return min(self.stride, max(room - self.max_answer_length, room // 2))

    @property
    def max_tokens(self) -> int:
        return self.max_length + self._stride * window_cap(self.max_windows, self._stride)

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        context = tokenizer.with_trailing_marks(tokenizer.split(inputs["context"]), inputs["context"])
        texts = [tokenizer.split(inputs["question"]).keep(self._question_length), context]
        cap = window_cap(self.max_windows, self._stride)
        return packing.slide(tokenizer.vocabulary, texts, self.max_length, self._stride, cap)

    def head(self, config: BertConfig) -> keras.Layer:
        return modeling.heads.LinearHead(config, 2, "sequence_output", dropout=False)

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        """An instance is a window. One that does not hold the whole answer points at [CLS]."""
        features = featurize(examples)
        for index, example in enumerate(examples):
            tokens = tokens_of(features, index)
            text, start = max(example["answers"], key=lambda answer: answer[1] >= 0, default=("", -1))
            first = np.searchsorted(features["token_ends"][tokens], start, "right")
            last = np.searchsorted(features["token_starts"][tokens], start + len(text)) - 1
            if text and (start < 0 or last < first):
                notes["<question was|questions were> skipped, since no answer is in the context that is read"] += 1
                continue
            for row in rows_of(features, index):
                window = window_of(features, row)
                is_inside = bool(text) and window.start <= first and last < window.stop
                columns = np.array([first, last]) - window.start + features["text_columns"][row]
                yield (
                    unit_inputs(features, row),
                    {"columns": np.where(is_inside, columns, features["start_columns"][row])},
                )

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        logits = tf.where(features["padding_mask"][:, None] > 0, tf.transpose(outputs["logits"], [0, 2, 1]), IMPOSSIBLE)
        return Compared(targets["columns"], logits, mask=tf.ones_like(targets["columns"], tf.float32))

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        columns, logits, *_ = self.compare(outputs, features, targets)
        return {"loss": tf.reduce_mean(cross_entropy(columns, logits), 1)}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        """[batch, 2]: the columns of the answer's first and last token."""
        return {"columns": tf.ensure_shape(label_names.as_ids(labels, 2), [None, 2])}

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        starts, ends = (tf.gather(outputs["logits"], side, axis=2) for side in (0, 1))  # [rows, length]
        batch, longest = packing.example_count(features), self.max_answer_length
        totals = self._span_totals(starts, ends, features)  # [batch, tokens * longest]
        best, index = tf.math.top_k(totals, self.n_best)
        is_real = best > IMPOSSIBLE / 2
        firsts = flat.column(features["token_firsts"]) + index // longest
        span_starts = tf.where(is_real, flat.take(features["token_starts"], firsts), 0)
        span_ends = tf.where(is_real, flat.take(features["token_ends"], firsts + index % longest), 0)

        # There is no answer only if every window says so, hence the minimum.
        slots = tf.range(tf.shape(starts)[0]) * tf.shape(starts)[1] + features["start_columns"]
        null = tf.math.unsorted_segment_min(
            tf.gather(tf.reshape(starts + ends, [-1]), slots), features["example"], batch
        )
        top, has_span = tf.gather(best, 0, axis=1), tf.gather(is_real, 0, axis=1)
        margin = tf.where(has_span, null - top, 0.0)
        answers = has_span
        if self.no_answer_threshold is None:
            null = tf.fill(tf.shape(null), IMPOSSIBLE)
        else:
            answers &= margin <= self.no_answer_threshold
        # A score is a share of one softmax over every span of the context, and over giving no answer.
        peak = flat.column(tf.maximum(top, null))
        null_share = tf.exp(flat.column(null) - peak)
        mass = tf.reduce_sum(tf.exp(totals - peak), 1, keepdims=True) + null_share
        scores = tf.where(is_real, tf.exp(best - peak) / mass, 0.0)
        null_score = tf.where(has_span, tf.reshape(null_share / mass, [-1]), 0.0)
        return {
            "start": tf.where(answers, tf.gather(span_starts, 0, axis=1), 0),
            "end": tf.where(answers, tf.gather(span_ends, 0, axis=1), 0),
            "score": tf.where(answers, tf.gather(scores, 0, axis=1), null_score),
            "no_answer_margin": margin,
            "candidate_start": span_starts,
            "candidate_end": span_ends,
            "candidate_score": scores,
            "num_candidates": tf.reduce_sum(flat.integers(is_real), 1),
        }

    def _span_totals(self, starts: tf.Tensor, ends: tf.Tensor, features: Tensors) -> tf.Tensor:
        """Each span's start plus end logit, by first token and length. Of several windows, the best counts."""
        in_context, length = features["sources"] >= 0, tf.shape(starts)[1]
        lasts = tf.minimum(flat.column(tf.range(length)) + tf.range(self.max_answer_length), length - 1)
        starts, ends = (tf.where(in_context, logits, IMPOSSIBLE) for logits in (starts, ends))
        totals = tf.expand_dims(starts, 2) + tf.gather(ends, lasts, axis=1)  # [rows, length, longest]

        by_token = tf.math.unsorted_segment_max(
            tf.reshape(totals, [-1, self.max_answer_length]),
            tf.reshape(tf.maximum(features["sources"], 0), [-1]),
            tf.size(features["token_starts"]),
        )
        counts = features["token_counts"]
        columns = tf.range(tf.maximum(tf.reduce_max(counts), self.n_best))
        by_text = flat.take(by_token, flat.column(features["token_firsts"]) + columns)
        by_text = tf.where(
            tf.expand_dims(columns < flat.column(counts), 2), tf.maximum(by_text, IMPOSSIBLE), IMPOSSIBLE
        )
        return tf.reshape(by_text, [-1, tf.size(columns) * self.max_answer_length])

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        keys = ("answer", "start", "end", "score")
        candidates = {key: f"candidate_{key}" for key in keys}
        return Outputs(
            layout={**{key: key for key in keys}, "candidates": candidates, "no_answer_margin": "no_answer_margin"},
            spans={
                "answer": Span("context", "start", "end"),
                "candidate_answer": Span("context", "candidate_start", "candidate_end"),
            },
            lengths=dict.fromkeys(candidates.values(), "num_candidates"),
        )

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return scoring.AnswerScorer(self, examples)

    def with_best_thresholds(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Self:
        if self.no_answer_threshold is None:
            return self
        gains: dict[float, float] = defaultdict(float)  # By margin: the F1 that answering gains over abstaining.
        for example, prediction in zip(examples, predictions, strict=True):
            for best in prediction["candidates"][:1]:
                gains[prediction["no_answer_margin"]] += scoring.f1(example, best["answer"]) - scoring.f1(example, "")
        margins = sorted(gains) or [0.0]
        answered = int(np.argmax(np.cumsum([0, *(gains[margin] for margin in margins)])))
        edges = [margins[0] - 1, *margins, margins[-1] + 1]
        return dataclasses.replace(self, no_answer_threshold=(edges[answered] + edges[answered + 1]) / 2)

    def under_thresholds(self, prediction: Prediction) -> Prediction:
        if self.no_answer_threshold is None or not prediction["candidates"]:
            return prediction
        if prediction["no_answer_margin"] <= self.no_answer_threshold:
            return prediction | prediction["candidates"][0]
        return prediction | {"answer": "", "start": 0, "end": 0}
