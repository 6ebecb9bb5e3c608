"""The base of the tasks that find entities. Whatever a file's scheme, the gold is entities with character offsets."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import regex

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.columns import TEXT, Column
from bert_keras.data.examples import Example
from bert_keras.system.deferred import tf
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.abilities import Calibrates, GrowsLabels
from bert_keras.tasks.base.entities.schema import EntitySchema
from bert_keras.tasks.base.entities.scheme import Entity
from bert_keras.tasks.base.entities.scorer import EntityScorer, found_entities
from bert_keras.tasks.base.features import tokens_of, window_cap
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.schema import Schema
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.task import Arrays, Tensors
from bert_keras.text import packing
from bert_keras.text.unicode import Text
from bert_keras_runtime.outputs import Labels, Outputs, Prediction, Span

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer

_IN_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntityTask(GrowsLabels, Calibrates):
    labels: tuple[str, ...] = ()
    # The labels as they were given: what integer tags in data stand for.
    numbered_tags: tuple[str, ...] = setting((), Role.FROM_DATA)
    # Whether each character of raw text is a word. None: as in the training data.
    by_character: bool | None = setting(None, Role.FROM_DATA)
    max_windows: int | None = None
    max_entities: int = 2048

    columns: ClassVar[tuple[Column, ...]] = (
        dataclasses.replace(TEXT, required=False),
        Column("words", ("words", "tokens"), "words", required=False),
        Column("tags", ("tags", "ner_tags"), "words", required=False, is_target=True),
        Column(
            "entities", ("entities", "spans", "labels", "label"), "any", "label_column", required=False, is_target=True
        ),
    )
    main_metric = "f1"
    schema_class: ClassVar[type[Schema]] = EntitySchema

    @property
    def types(self) -> Sequence[str]:
        """The labels of entities, by id."""
        return self.labels

    def type_id(self, label: str, example: Example) -> int:
        return label_names.id_of(label, self.types, example.where)

    def types_in(self, examples: Sequence[Example]) -> tuple[str, ...]:
        return label_names.learn((entity.label for example in examples for entity in example["entities"]), False)

    @property
    def label_names(self) -> Sequence[str]:
        return self.types

    def with_more_labels(self, examples: Sequence[Example]) -> Self:
        added = label_names.not_among(self.types_in(examples), self.types)
        return dataclasses.replace(self, labels=self.labels + added)

    def completed(self, example: Example, prediction: Prediction, labels: Collection[str]) -> Example:
        """An entity is added only where it overlaps none of the example's own."""
        gold = example["entities"]
        found = [entity for entity in found_entities(prediction) if entity.label in labels]
        added = [new for new in found if not any(new.start < own.end and own.start < new.end for own in gold)]
        return Example(example | {"entities": sorted(gold + added)}, example.where)

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        """Raw text is read by character if the data's words are characters, or its entities begin or end in words."""
        sample = examples[:: math.ceil(len(examples) / 10_000) or 1]
        words = [word for example in sample for word in example.get("words", ())]
        raw = [example for example in sample if "words" not in example]
        cuts_word = [_cuts_word(example["text"], entity) for example in raw for entity in example.get("entities", ())]
        if words:
            by_character = sum(len(word) > 1 for word in words) < len(words) / 100
        else:  # A few are slips, which cost less than reading every word letter by letter would.
            by_character = sum(cuts_word) > len(cuts_word) / 10
        return dataclasses.replace(self, by_character=by_character if self.by_character is None else self.by_character)

    @property
    def window_stride(self) -> int:
        return 3 * (self.max_length - 2) // 4

    @property
    def max_tokens(self) -> int:
        return self.max_length + self.window_stride * window_cap(self.max_windows, self.window_stride)

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        if "words" in inputs:
            tokens = tokenizer.split_words(inputs["words"].with_items_closed())
            tokens = tokens._replace(counts=tf.where(inputs["words"].lengths() > 0, tokens.counts, 0))
        else:
            tokens = (tokenizer.split_characters if self.by_character else tokenizer.split)(inputs["text"])
            tokens = tokenizer.with_trailing_marks(tokens, inputs["text"])
        cap = window_cap(self.max_windows, self.window_stride)
        return packing.slide(tokenizer.vocabulary, [tokens], self.max_length, self.window_stride, cap)

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        entities = {key: f"entity_{key}" for key in ("text", "label", "start", "end", "score")}
        return Outputs(
            layout={"entities": entities},
            labels={"entity_label": Labels("entity_label_id", self.types)},
            spans={"entity_text": Span("text", "entity_start", "entity_end")},
            lengths=dict.fromkeys([*entities.values(), "entity_label_id"], "num_entities"),
        )

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return EntityScorer(self, examples)


def _cuts_word(text: str, entity: Entity) -> bool:
    """Whether an edge of the entity lies between two letters or digits, as most do in Chinese and Japanese."""
    return any(0 < edge < len(text) and _IN_WORD.fullmatch(text[edge - 1 : edge + 1]) for edge in entity[:2])


def words_of(features: Arrays, example: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each word that is read: the rank of its first token in the text, and its offsets."""
    tokens = tokens_of(features, example)
    ranks = np.flatnonzero(features["begins_word"][tokens])
    lasts = np.append(ranks[1:], tokens.stop - tokens.start)[: len(ranks)] - 1
    return ranks, features["token_starts"][tokens][ranks], features["token_ends"][tokens][lasts]
