"""Classification with no training (Yin et al. 2019): an NLI model judges whether the text entails each label."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from bert_keras import modeling
from bert_keras.checkpoints.record import Checkpoint, Head
from bert_keras.config import BertConfig
from bert_keras.data.columns import LABEL, PAIR, TEXT
from bert_keras.data.examples import Example
from bert_keras.errors import InputError, listing, quote
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base.abilities import Distills
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.schema import Forms, Schema
from bert_keras.tasks.base.sequence import SequenceTask
from bert_keras.tasks.base.task import Task, Tensors
from bert_keras.tasks.classification import Classification, ClassificationSchema
from bert_keras.tasks.multilabel import Multilabel, MultilabelSchema
from bert_keras.text import packing, unicode
from bert_keras.text.unicode import Text

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer


class _OneText(Schema):
    @functools.cached_property
    def forms(self) -> Forms:
        return {"serving_default": ("text",)}


class _OneLabelSchema(_OneText, ClassificationSchema):
    pass


class _SeveralLabelsSchema(_OneText, MultilabelSchema):
    pass


class _NliHead(HeadDescription):
    def settings_of_model(self, checkpoint: Checkpoint) -> dict[str, Any]:
        if checkpoint.task == ZeroShot.name:
            return {}
        labels = checkpoint.settings.get("labels", ()) if checkpoint.task == self.borrowed_from else ()
        if not any(map(_means_entailment, labels)):
            found = f"has the labels {listing(labels)}" if labels else "is no classifier"
            raise InputError(
                f"zero_shot needs a model for natural language inference, with a label named entailment, and "
                f"{checkpoint.source} {found}. Choose one such as facebook/bart-large-mnli."
            )
        return {"nli_labels": labels}

    def settings_for(self, head: Head) -> None:
        return None

    def describe(self, task: Task) -> Head:
        assert isinstance(task, ByEntailment)
        return dataclasses.replace(super().describe(task), labels=task.nli_labels)

    def fits(self, task: Task, trained: Task) -> bool:
        return True  # The labels are only text to it.


_HEAD = _NliHead(
    architecture="ForSequenceClassification", problem_type="single_label_classification", borrowed_from="classification"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ByEntailment(SequenceTask):
    """An example has a row for each label, so it costs as much as that many texts."""

    labels: tuple[str, ...] = ()
    template: str = "This example is {}."
    multi_label: bool = False
    nli_labels: tuple[str, ...] = ()  # The model's own.
    answers_rows_alone = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.template.count("{}") != 1:
            raise InputError(f"The template {quote(self.template)} needs one {{}}, where a label goes. Add that.")
        if not self.labels or len(set(self.labels)) < len(self.labels):
            raise InputError(
                "zero_shot chooses among labels that you name, each once. Pass them, as in --labels sport,art."
            )
        if self.windows or self.pairs or getattr(self, "early_exit", False):
            raise InputError("zero_shot reads one text, cut to max_length. Leave out windows, pairs and early_exit.")

    @classmethod
    def with_settings(cls, given: dict[str, Any], stored: dict[str, Any] | None = None) -> Any:
        """`multi_label` decides whether examples and answers are those of classification or of multilabel."""
        kind = MultilabelZeroShot if ((stored or {}) | given).get("multi_label") else ZeroShot
        # A model that was stored as the one kind can be opened as the other, which has some other settings.
        known = {field.name for field in dataclasses.fields(kind)}
        stored = {name: value for name, value in (stored or {}).items() if name in known}
        return super().with_settings(given, stored) if cls is kind else kind.with_settings(given, stored)

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        raise InputError("zero_shot is not trained. Fine-tune for classification, or use it as the teacher in distill.")

    def for_student(self) -> Distills:
        kind = Multilabel if self._scores_each_alone else Classification
        return kind(labels=self.labels, max_length=self.max_length)

    @property
    def _scores_each_alone(self) -> bool:
        return self.multi_label or len(self.labels) == 1

    @property
    def max_tokens(self) -> int:
        return self.max_length * len(self.labels)

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        room = self.max_length - packing.special_token_count(tokenizer.vocabulary, 2)
        texts = tokenizer.split(inputs["text"])
        sentences = tokenizer.split(unicode.constant(self._sentences(tokenizer, room)))
        rows = tf.range(tf.size(texts.counts) * len(self.labels))
        text_of_row, label_of_row = rows // len(self.labels), rows % len(self.labels)
        hypotheses = sentences.select(label_of_row)
        premises = texts.select(text_of_row).keep(room - hypotheses.counts)
        features = packing.pack(tokenizer.vocabulary, [premises, hypotheses])
        return packing.regroup(features, text_of_row, tf.size(texts.counts))

    def _sentences(self, tokenizer: Tokenizer, room: int) -> list[str]:
        """One for each label. They are never cut, since the label might be what is lost."""
        sentences = [self.template.replace("{}", label) for label in self.labels]
        with tf.init_scope():
            counts = tokenizer.split(unicode.constant(sentences)).counts.numpy()
        if counts.max() >= room:
            raise InputError(
                f"{quote(sentences[counts.argmax()])} has {counts.max()} tokens, which leaves no room for a text in a "
                f"max_length of {self.max_length}. Shorten the template or the label, or raise max_length."
            )
        return sentences

    def head(self, config: BertConfig) -> keras.Layer:
        return modeling.heads.LinearHead(config, len(self.nli_labels))

    def per_example(self, values: tf.Tensor, features: Tensors) -> tf.Tensor:
        """[batch * labels, NLI's labels] -> a logit for each label [batch, labels], as in transformers' pipeline."""
        entailment = next(place for place, label in enumerate(self.nli_labels) if _means_entailment(label))
        logits = tf.gather(values, entailment, axis=1)
        if self._scores_each_alone:  # That pipeline takes contradiction to be at the other end of the list.
            contradiction = len(self.nli_labels) - 1 if entailment == 0 else 0
            logits -= tf.gather(values, contradiction, axis=1)
        return tf.reshape(logits, [-1, len(self.labels)])

    def explained(self, answer: Tensors) -> tf.Tensor:
        raise InputError("zero_shot has no explanations. Distil it into a classifier, and explain that.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ZeroShot(ByEntailment, Classification):
    name = "zero_shot"
    columns = (TEXT, LABEL)
    schema_class = _OneLabelSchema
    head_description = _HEAD

    def probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits) if self._scores_each_alone else tf.nn.softmax(logits)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultilabelZeroShot(ByEntailment, Multilabel):
    name = ZeroShot.name
    columns = tuple(column for column in Multilabel.columns if column != PAIR)
    schema_class = _SeveralLabelsSchema
    head_description = _HEAD


def _means_entailment(label: str) -> bool:
    return label.lower().startswith("entail")
