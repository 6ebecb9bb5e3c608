"""The tagging task. Whatever a file's tag scheme, an example's gold is entities with character offsets."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.record import Head
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import TEXT, Column, as_list
from bert_keras.data.examples import Example
from bert_keras.errors import InputError, listing
from bert_keras.settings.options import ReadOptions
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks import labels as label_names
from bert_keras.tasks import metrics
from bert_keras.tasks.contract import (
    Arrays,
    Featurize,
    Instances,
    Predict,
    Prediction,
    Span,
    Task,
    Tensors,
    rows_of,
    unit_inputs,
    window_cap,
    window_of,
)
from bert_keras.tasks.review import Verdict
from bert_keras.tasks.tagging import annotations as span_annotations
from bert_keras.tasks.tagging import decoding, scheme
from bert_keras.tasks.tagging.distillation import TaggingDistiller
from bert_keras.tasks.tagging.scheme import Entity, Scheme
from bert_keras.text import flat, packing
from bert_keras.text.unicode import Text
from bert_keras.training.losses import Compared, cross_entropy

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer


_UNTYPED = "SPAN"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tagging(Task):
    labels: tuple[str, ...] = ()  # Tags such as "B-PER". Plain entity labels, with no "O", are made into BIO.
    numbered_tags: tuple[str, ...] = ()  # The labels as they were given: what integer tags in data stand for.
    crf: bool = False
    by_character: bool | None = None  # Each character of raw text is a word. None: as in the training data.
    max_windows: int | None = None
    max_entities: int = 2048

    name = "tagging"
    columns = (
        dataclasses.replace(TEXT, required=False),
        Column("words", ("words", "tokens"), "list", required=False),
        Column("tags", ("tags", "ner_tags"), "list", required=False, is_target=True),
        Column(
            "entities", ("entities", "spans", "labels", "label"), "any", "label_column", required=False, is_target=True
        ),
    )
    main_metric, calibrates = "f1", True
    set_by_data = ("numbered_tags", "by_character")
    optional_layers = Task.optional_layers | {"crf": "crf"}
    architecture, distiller = "ForTokenClassification", TaggingDistiller

    @classmethod
    def settings_for(cls, head: Head) -> dict[str, Any] | None:
        return {"labels": head.labels} if head.architecture == cls.architecture else None

    @classmethod
    def overruled(cls, stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """Only labels that the user gives say what integer tags stand for. A trained head keeps its own order."""
        names = cls(labels=given.get("labels", ()))
        if not names.labels or given.get("numbered_tags"):
            return stored | given
        labels = stored["labels"] if set(stored.get("labels", ())) == set(names.labels) else names.labels
        return stored | given | {"labels": labels, "numbered_tags": names.numbered_tags or names.labels}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.labels and not self.numbered_tags and all(scheme.parse(label)[1] == label for label in self.labels):
            object.__setattr__(self, "numbered_tags", self.labels)
            object.__setattr__(self, "labels", scheme.complete(self.labels))

    @functools.cached_property
    def scheme(self) -> Scheme:
        return Scheme(self.labels)

    def forms(self) -> dict[str, tuple[str, ...]]:
        return {"words": ("words",), "serving_default": ("text",)}

    def settle_conventions(self, examples: Iterator[Example], options: ReadOptions) -> Iterator[Example]:
        return span_annotations.settle_ends(examples, options)

    def labels_in(self, example: Example) -> Sequence[str]:
        return [entity.label for entity in example["entities"]]

    def show(self, example: Example) -> dict[str, Any]:
        text = _text_of(example)
        entities = [{"text": text[e.start : e.end], **e._asdict()} for e in example.get("entities", ())]
        return {"text": text, "entities": entities}

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        self.fields_of(example)
        if not labelled:
            return example
        named = as_list(example.get("entities"))  # What --label_column names may be a tag for each word.
        if "words" in example and named and all(isinstance(tag, str | int) for tag in named):
            example["tags"] = list(map(str, named))
        if "words" in example and "tags" in example:
            example["entities"] = self._entities_from_tags(example)
        elif "text" in example and "entities" in example:
            example.pop("words", None)
            example["entities"] = span_annotations.outermost(span_annotations.entities_in(example, notes), notes)
        else:
            raise InputError(
                f'{example.where} has {listing(example)}. Give it "words" and "tags", or "text" and "entities".'
            )
        return example

    def _entities_from_tags(self, example: Example) -> list[Entity]:
        words, tags = example["words"], example["tags"]
        if len(words) != len(tags):
            raise InputError(f"{example.where} has {len(words)} words and {len(tags)} tags. Give each word one tag.")
        if any(map(str.isdecimal, tags)):
            if not (names := self.numbered_tags):
                raise InputError(
                    f"{example.where}: the tags are numbers, and nothing in the data names them. They need not be in "
                    "any model's order. Name them, in the data's order, with --labels."
                )
            tags = example["tags"] = [names[label_names.id_of(tag, names, example.where)] for tag in tags]
        if set(tags) <= set("BIMESO") and not set(self.labels) & set("BI"):  # Spans of no type.
            tags = example["tags"] = [tag if tag == scheme.OUTSIDE else f"{tag}-{_UNTYPED}" for tag in tags]
        starts = [0, *itertools.accumulate(len(word or " ") + 1 for word in words)]
        return [Entity(starts[first], starts[stop] - 1, label) for first, stop, label in scheme.entities_of(tags)]

    def adapted_to(self, examples: Sequence[Example]) -> Self:
        found = label_names.learn((entity.label for example in examples for entity in example["entities"]), False)
        labels = self.labels or scheme.complete(found, (tag for example in examples for tag in example.get("tags", ())))
        words = [word for example in examples[:10_000] for word in example.get("words", ())]
        text = "".join(example.get("text", "") for example in examples[:1000])
        is_chinese = sum("\u3400" <= character <= "\u9fff" for character in text) > len(text) / 3
        by_character = sum(len(word) > 1 for word in words) < len(words) / 100 if words else is_chinese
        return dataclasses.replace(
            self, labels=labels, by_character=by_character if self.by_character is None else self.by_character
        )

    def fits_head_of(self, other: Task) -> bool:
        return super().fits_head_of(other) and (not self.crf or getattr(other, "crf", False))

    @property
    def _stride(self) -> int:
        return 3 * (self.max_length - 2) // 4

    @property
    def max_tokens(self) -> int:
        return self.max_length + self._stride * window_cap(self.max_windows, self._stride)

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        if "words" in inputs:
            tokens = tokenizer.split_words(inputs["words"].with_items_closed())
            tokens = tokens._replace(counts=tf.where(inputs["words"].lengths() > 0, tokens.counts, 0))
        else:
            tokens = (tokenizer.split_characters if self.by_character else tokenizer.split)(inputs["text"])
        cap = window_cap(self.max_windows, self._stride)
        features = packing.slide(tokenizer.vocabulary, [tokens], self.max_length, self._stride, cap)
        return features | ({"wants_tags": tf.constant(True)} if "words" in inputs else {})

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
                if len(ranks := np.flatnonzero(window >= 0)):
                    yield (
                        unit_inputs(features, row),
                        {"columns": ranks + 1, "tags": window[ranks], "weight": len(ranks)},
                    )

    def token_tags(self, example: Example, features: Arrays, index: int, notes: Counter[str]) -> np.ndarray:
        """A tag id for each word's first token, and -1 for its other tokens."""
        first, count = features["token_firsts"][index], features["token_counts"][index]
        ranks = np.flatnonzero(features["begins_word"][first : first + count])
        starts = features["token_starts"][first + ranks]
        ends = features["token_ends"][first + np.append(ranks[1:], count)[: len(ranks)] - 1]
        word_tags = np.full(len(ranks), self.scheme.outside)
        free = 0
        for start, end, label in example["entities"]:
            label = self._known(label, example)
            low, high = max(np.searchsorted(ends, start, "right"), free), np.searchsorted(starts, end)
            if low < high:
                word_tags[low:high], free = self.scheme.spell(label, high - low), high
                notes["entities began or ended inside a word, and were widened to whole words"] += bool(
                    starts[low] < start or ends[high - 1] > end
                )
            else:
                notes["entities cover no word of their own that is read, and were skipped"] += 1
        tags = np.full(count, -1)
        tags[ranks] = word_tags
        return tags

    def _known(self, label: str, example: Example) -> str:
        return self.scheme.labels[label_names.id_of(label, self.scheme.labels, example.where)]

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        logits = tf.gather(outputs["logits"], targets["columns"], batch_dims=1)
        is_word = tf.cast(targets["columns"] > 0, tf.float32)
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
        return Compared(targets["tags"], logits, mask=tf.cast(targets["columns"] > 0, tf.float32))

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        """[batch, length]: a tag id for each token. [CLS], padding and tokens with a negative id are left out."""
        tags = label_names.as_ids(labels, 2)[:, : tf.shape(inputs["padding_mask"])[1]]
        has_tag = (tags >= 0) & tf.cast(inputs["padding_mask"], tf.bool) & (tf.range(tf.shape(tags)[1]) > 0)
        columns = tf.argsort(flat.integers(~has_tag), stable=True)
        columns *= flat.integers(tf.gather(has_tag, columns, batch_dims=1))
        weight = tf.reduce_sum(tf.cast(has_tag, tf.float32), 1)
        return {"columns": columns, "tags": tf.maximum(tf.gather(tags, columns, batch_dims=1), 0), "weight": weight}

    def word_logits(self, outputs: Tensors, words: decoding.Words, features: Tensors) -> tf.Tensor:
        return decoding.stitch(outputs["logits"], words, features, self.max_length - 2, self._stride)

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

    def label_outputs(self, vocabulary: Vocabulary) -> dict[str, tuple[str, Sequence[str]]]:
        return {"entity_label": ("entity_label_id", self.scheme.labels), "tags": ("tag_ids", self.labels)}

    def span_outputs(self) -> dict[str, Span]:
        return {"entity_text": Span("text", "entity_start", "entity_end")}

    def list_lengths(self) -> dict[str, str]:
        fields = ("text", "label", "label_id", "start", "end", "score")
        return {f"entity_{field}": "num_entities" for field in fields} | dict.fromkeys(("tags", "tag_ids"), "num_tags")

    def present(self, example: dict[str, Any], answer: Arrays, vocabulary: Vocabulary) -> Prediction:
        """For `words`, offsets are into the words joined by spaces."""
        text = _text_of(example)
        fields = (
            answer[f"entity_{f}"][: answer["num_entities"]].tolist() for f in ("label_id", "start", "end", "score")
        )
        entities = [
            {"text": text[start:end], "label": self.scheme.labels[label], "start": start, "end": end, "score": score}
            for label, start, end, score in zip(*fields, strict=True)
        ]
        if "words" not in example:
            return {"entities": entities}
        tags = [self.labels[tag] for tag in answer["tag_ids"] if tag >= 0]
        return {"entities": entities, "tags": tags + [scheme.OUTSIDE] * (len(example["words"]) - len(tags))}

    def evaluate(self, examples: Sequence[Example], predict: Predict) -> dict[str, Any]:
        """An entity counts only with the right label and both ends right."""
        gold = {
            (i, start, end, self._known(label, e))
            for i, e in enumerate(examples)
            for start, end, label in e["entities"]
        }
        predictions = predict(examples)
        found = {(i, e["start"], e["end"], e["label"]) for i, p in enumerate(predictions) for e in p["entities"]}
        tallies = [Counter(entity[-1] for entity in entities) for entities in (gold & found, found, gold)]
        counts = [[tally[label] for label in self.scheme.labels] for tally in tallies]
        scores = metrics.precision_recall_f1(*map(sum, counts)) | metrics.per_label(self.scheme.labels, *counts)
        if all("tags" in example and not scheme.has_prefixes(example["tags"]) for example in examples):
            pairs = (
                pair
                for e, p in zip(examples, predictions, strict=True)
                for pair in zip(e["tags"], p["tags"], strict=False)
            )
            right = [scheme.parse(a)[1] == scheme.parse(b)[1] for a, b in pairs]
            scores["accuracy"] = sum(right) / max(len(right), 1)
        return scores

    def judge(self, example: Example, prediction: Prediction) -> Verdict:
        gold = {Entity(start, end, self._known(label, example)) for start, end, label in example["entities"]}
        found = {Entity(e["start"], e["end"], e["label"]): e["score"] for e in prediction["entities"]}
        return span_annotations.judge(_text_of(example), gold, found)


def _text_of(example: dict[str, Any]) -> str:
    return " ".join(word or " " for word in example["words"]) if "words" in example else example["text"]
