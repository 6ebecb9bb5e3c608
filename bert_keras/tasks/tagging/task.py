"""The tagging task. Whatever a file's tag scheme, an example's gold is entities with character offsets."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.record import Head
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.examples import Example
from bert_keras.errors import InputError
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.abilities import Distills, TakesKerasTargets
from bert_keras.tasks.base.entities import annotations as span_annotations
from bert_keras.tasks.base.entities import scheme
from bert_keras.tasks.base.entities.schema import EntitySchema
from bert_keras.tasks.base.entities.scheme import Entity, Scheme
from bert_keras.tasks.base.entities.scorer import EntityScorer
from bert_keras.tasks.base.entities.task import EntityTask, words_of
from bert_keras.tasks.base.features import window_of
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.task import Arrays, Featurize, Instances, Task, Tensors, rows_of, unit_inputs
from bert_keras.tasks.base.verdicts import Verdict
from bert_keras.tasks.tagging import decoding
from bert_keras.tasks.tagging.distillation import TaggingDistiller
from bert_keras.text import flat
from bert_keras.text.unicode import Text
from bert_keras.training.losses import Compared, cross_entropy
from bert_keras_runtime.outputs import Filler, Labels, Outputs, Prediction

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer


class TaggingSchema(EntitySchema):
    def usable(self, entities: list[Entity], notes: Counter[str]) -> list[Entity]:
        return span_annotations.outermost(entities, notes)


class TaggingScorer(EntityScorer):
    """Tags with no prefix, such as parts of speech, also get an accuracy by word."""

    _right_words = _words = 0
    _has_bare_tags = True

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        self._has_bare_tags &= "tags" in example and not scheme.has_prefixes(example["tags"])
        if self._has_bare_tags:
            for gold, predicted in zip(example["tags"], prediction["tags"], strict=False):
                self._right_words += scheme.parse(gold)[1] == scheme.parse(predicted)[1]
                self._words += 1
        return super().update(example, prediction)

    def result(self) -> dict[str, Any]:
        by_word = {"accuracy": self._right_words / max(self._words, 1)} if self._has_bare_tags else {}
        return super().result() | by_word


class _TaggerHead(HeadDescription):
    def settings_for(self, head: Head) -> dict[str, Any] | None:
        if head.architecture != self.architecture:
            return None
        # Bare labels, such as parts of speech, are the head's tags as they are, and not types to be made into BIO.
        is_bare = all(scheme.parse(label)[1] == label for label in head.labels)
        return {"labels": head.labels, "numbered_tags": head.labels if is_bare else ()}

    def fits(self, task: Task, trained: Task) -> bool:
        assert isinstance(task, Tagging) and isinstance(trained, Tagging)
        return super().fits(task, trained) and (trained.crf or not task.crf)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tagging(EntityTask, TakesKerasTargets, Distills):
    labels: tuple[str, ...] = ()  # Tags such as "B-PER". Plain entity labels, with no "O", are made into BIO.
    crf: bool = False

    name = "tagging"
    schema_class = TaggingSchema
    head_description = _TaggerHead(architecture="ForTokenClassification", optional_layers={"crf": "crf"})
    distiller = TaggingDistiller
    weights_by_label: ClassVar[Mapping[str, str]] = {**EntityTask.weights_by_label, "crf/transitions": "labels"}

    @classmethod
    def with_settings(cls, given: dict[str, Any], stored: dict[str, Any] | None = None) -> Self:
        """Only labels that the user gives say what integer tags stand for. A trained head keeps its own order."""
        named = cls(labels=given.get("labels", ()))
        if stored is None or not named.labels or given.get("numbered_tags"):
            return super().with_settings(given, stored)
        labels = stored["labels"] if set(stored.get("labels", ())) == set(named.labels) else named.labels
        numbered_tags = named.numbered_tags or named.labels
        return super().with_settings(given | {"labels": labels, "numbered_tags": numbered_tags}, stored)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.labels and not self.numbered_tags and all(scheme.parse(label)[1] == label for label in self.labels):
            object.__setattr__(self, "numbered_tags", self.labels)
            object.__setattr__(self, "labels", scheme.complete(self.labels))

    @functools.cached_property
    def scheme(self) -> Scheme:
        return Scheme(self.labels)

    @property
    def types(self) -> Sequence[str]:
        return self.scheme.labels

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        found = self.types_in(examples)
        labels = self.labels or scheme.complete(found, (tag for example in examples for tag in example.get("tags", ())))
        return dataclasses.replace(super().with_settings_from_data(examples), labels=labels)

    def with_more_labels(self, examples: Sequence[Example]) -> Self:
        """A new type gets its tags in the model's own scheme."""
        added = label_names.not_among(self.types_in(examples), self.types)
        _outside, *tags = scheme.complete(added, self.labels)
        return dataclasses.replace(self, labels=(*self.labels, *tags))

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        return super().featurize(tokenizer, inputs) | ({"wants_tags": tf.constant(True)} if "words" in inputs else {})

    def head(self, config: BertConfig) -> keras.Layer:
        label_names.check(self.labels, self.name, at_least=2)
        return modeling.heads.LinearHead(config, len(self.labels), "sequence_output", crf=self.crf)

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        """An instance is a window. Its targets are the tags of the words that begin in it."""
        features = featurize(examples)
        for index, example in enumerate(examples):
            tags = self.token_tags(example, features, index, notes)
            for row in rows_of(features, index):
                window = tags[window_of(features, row)]
                ranks = np.flatnonzero(window >= 0)
                if len(ranks):
                    targets = {"columns": ranks + features["text_columns"][row], "tags": window[ranks]}
                    yield unit_inputs(features, row), targets | {"is_word": np.ones(len(ranks)), "weight": len(ranks)}

    def token_tags(self, example: Example, features: Arrays, index: int, notes: Counter[str]) -> np.ndarray:
        """A tag id for each word's first token, and -1 for its other tokens."""
        ranks, starts, ends = words_of(features, index)
        word_tags = np.full(len(ranks), self.scheme.outside)
        free = 0
        for start, end, label in example["entities"]:
            label = self.types[self.type_id(label, example)]
            low, high = max(np.searchsorted(ends, start, "right"), free), np.searchsorted(starts, end)
            if low < high:
                word_tags[low:high], free = self.scheme.spell(label, high - low), high
                notes["<entity|entities> began or ended inside a word, and <was|were> widened to whole words"] += bool(
                    starts[low] < start or ends[high - 1] > end
                )
            else:
                notes["<entity covers|entities cover> no free word that is read, and <was|were> skipped"] += 1
        tags = np.full(features["token_counts"][index], -1)
        tags[ranks] = word_tags
        return tags

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        logits = tf.gather(outputs["logits"], targets["columns"], batch_dims=1)
        is_word = targets["is_word"]
        words = tf.reduce_sum(is_word, 1)
        if self.crf:
            # A window may start or stop inside an entity, so only the moves between words are constrained.
            transitions = outputs["transitions"][0] + decoding.penalty(self.scheme.may_follow)
            totals = modeling.crf.negative_log_likelihood(
                logits, targets["tags"], tf.cast(words, tf.int32), transitions
            )
        else:
            totals = tf.reduce_sum(cross_entropy(targets["tags"], logits) * is_word, 1)
        return {"loss": totals / tf.maximum(words, 1.0)}

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        if self.crf:
            raise InputError(
                "A CRF scores whole sequences with its own loss. Leave out loss, metrics and class_weight."
            )
        logits = tf.gather(outputs["logits"], targets["columns"], batch_dims=1)
        return Compared(targets["tags"], logits, mask=targets["is_word"])

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        """[batch, length]: a tag id for each token. [CLS], padding and tokens with a negative id are left out."""
        tags = label_names.as_ids(labels, 2)[:, : tf.shape(inputs["padding_mask"])[1]]
        has_tag = (tags >= 0) & tf.cast(inputs["padding_mask"], tf.bool)
        has_tag &= tf.not_equal(tf.range(tf.shape(tags)[1]), inputs["pooled_columns"])
        columns = tf.argsort(flat.integers(~has_tag), stable=True)
        is_word = tf.cast(tf.gather(has_tag, columns, batch_dims=1), tf.float32)
        tags = tf.maximum(tf.gather(tags, columns, batch_dims=1), 0)
        return {"columns": columns, "tags": tags, "is_word": is_word, "weight": tf.reduce_sum(is_word, 1)}

    def word_logits(self, outputs: Tensors, words: decoding.Words, features: Tensors) -> tf.Tensor:
        return decoding.stitch(outputs["logits"], words, features, self.max_length - 2, self.window_stride)

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        words = decoding.find_words(features)
        logits = self.word_logits(outputs, words, features)
        if self.crf:
            lengths = tf.reduce_sum(flat.integers(words.is_real), 1)
            legal, transitions = decoding.constrain(logits, lengths, tf.gather(outputs["transitions"], 0), self.scheme)
            tags = modeling.crf.viterbi(legal, lengths, transitions)
            doubts = -modeling.crf.span_log_probabilities(legal, lengths, transitions, tags, self.scheme.joins)
        else:
            tags, doubts = tf.argmax(logits, -1, tf.int32), 1 - tf.reduce_max(tf.nn.softmax(logits), -1)
        answer = decoding.group(tags, doubts, words, self.scheme, self.max_entities, self.crf)
        if "wants_tags" in features:
            answer["tag_ids"] = tf.where(words.is_real, tags, -1)[:, :-1]
            answer["num_tags"] = tf.reduce_sum(flat.integers(words.is_real), 1)
        return answer

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        """The signature that takes `words` also gives a tag for each."""
        of_entities = super().describe_outputs(vocabulary)
        return of_entities.extended(
            layout={"tags": "tags"},
            labels={"tags": Labels("tag_ids", self.labels)},
            lengths={"tags": "num_tags", "tag_ids": "num_tags"},
            fillers={"tags": Filler("words", scheme.OUTSIDE)},
        )

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return TaggingScorer(self, examples)
