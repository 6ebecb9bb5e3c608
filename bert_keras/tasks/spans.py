"""Entities that may nest and overlap: every span of whole words gets a score for every type."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bert_keras import modeling
from bert_keras.config import BertConfig
from bert_keras.data.examples import Example
from bert_keras.errors import check_range
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.entities import scheme, windows
from bert_keras.tasks.base.entities.scheme import Entity
from bert_keras.tasks.base.entities.task import EntityTask, words_of
from bert_keras.tasks.base.features import tokens_of, window_of
from bert_keras.tasks.base.task import Arrays, Featurize, Instances, Tensors, rows_of, unit_inputs
from bert_keras.text import flat

_MOST_SCORES = 2**27  # Of one window, which are all held at once: 512 MB.
Ranks = tuple[int, int]  # Of the first tokens of a span's first and last word, counted from the start of the text.


class Found(NamedTuple):
    """Each is [batch, entities], but `counts`."""

    logits: tf.Tensor
    firsts: tf.Tensor  # As in `Ranks`.
    lasts: tf.Tensor
    type_ids: tf.Tensor
    counts: tf.Tensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spans(EntityTask):
    threshold: float = 0.5

    name = "spans"
    linear_outputs: ClassVar[tuple[str, ...]] = ("queries", "starts", "ends")
    weights_by_label: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("starts/kernel", "starts/bias", "ends/kernel", "ends/bias"), "labels"
    )

    @classmethod
    def with_settings(cls, given: dict[str, Any], stored: dict[str, Any] | None = None) -> Self:
        """Labels that are tags, such as "O" and "B-PER", say what integer tags stand for, and imply the types."""
        tags = tuple(given.get("labels", ()))
        if stored is None or scheme.OUTSIDE not in tags:
            return super().with_settings(given, stored)
        types = scheme.Scheme(tags).labels
        labels = stored["labels"] if set(stored.get("labels", ())) == set(types) else types
        return super().with_settings(given | {"labels": labels, "numbered_tags": tags}, stored)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("threshold", self.threshold, 1e-6, 1 - 1e-6)

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        return dataclasses.replace(
            super().with_settings_from_data(examples), labels=self.labels or self.types_in(examples)
        )

    def head(self, config: BertConfig) -> keras.Layer:
        self.check_types()
        return modeling.pointers.SpanHead(config, len(self.labels))

    def check_types(self) -> None:
        label_names.check(self.labels, self.name, at_least=1)
        longest = math.isqrt(_MOST_SCORES // len(self.labels))
        check_range(f"With {len(self.labels):,} types of entity, max_length", self.max_length, 8, longest)

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        """An instance is a window, with the entities that lie wholly inside it."""
        features = featurize(examples)
        for index, example in enumerate(examples):
            located, windows_of_text = _locate(example, features, index, notes), rows_of(features, index)
            self.count_unreachable(example, located, [window_of(features, row) for row in windows_of_text], notes)
            for row in windows_of_text:
                window, inputs = window_of(features, row), unit_inputs(features, row)
                column, is_word = features["text_columns"][row], np.zeros(inputs["token_ids"].shape[1])
                is_word[column : column + window.stop - window.start] = features["begins_word"][
                    tokens_of(features, index)
                ][window]
                inside = {entity: ranks for entity, ranks in located.items() if holds(window, *ranks)}
                spans = {ranks: number for number, ranks in enumerate(dict.fromkeys(inside.values()))}
                types = np.zeros((max(len(spans), 1), len(self.labels)))
                for entity, ranks in inside.items():
                    types[spans[ranks], self.type_id(entity.label, example)] = 1
                firsts, lasts = (np.array(list(spans) or [(window.start,) * 2]) - window.start + column).T
                if is_word.any():
                    targets = {"is_word": is_word, "firsts": firsts, "lasts": lasts, "types": types}
                    yield inputs, targets | self.more_targets(example, {e[:2]: spans[r] for e, r in inside.items()})

    def count_unreachable(
        self, example: Example, located: dict[Entity, Ranks], windows: list[slice], notes: Counter[str]
    ) -> None:
        for ranks in located.values():
            if not any(holds(window, *ranks) for window in windows):
                notes["<entity fits|entities fit> in no window, and cannot be learned: raise max_length"] += 1

    def more_targets(self, example: Example, numbers: dict[tuple[int, int], int]) -> dict[str, Any]:
        """For a subclass. `numbers` gives the place, among a window's spans, of each pair of offsets in it."""
        return {}

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        """For each type: log(1 + the sum of e^logit over other spans) + log(1 + the sum of e^-logit over entities).

        A logit is a sum of three terms, so the first sum is a product of matrices, and no [length, length, types]
        tensor is needed. The few spans that are an entity of any type are kept out of it, and scored one by one.
        """
        products = tf.matmul(outputs["queries"], outputs["keys"], transpose_b=True)  # [rows, length, length]
        length, types = tf.shape(products)[1], targets["types"]  # [rows, spans, types]
        is_gold = tf.reduce_max(types, -1, keepdims=True)
        firsts, lasts = tf.one_hot(targets["firsts"], length), tf.one_hot(targets["lasts"], length)
        is_span = tf.linalg.band_part(targets["is_word"][:, :, None] * targets["is_word"][:, None], 0, -1)
        is_other = is_span - tf.matmul(firsts * is_gold, lasts, transpose_a=True)
        others = tf.reduce_sum(_exp(outputs["starts"]) * tf.matmul(_exp(products, is_other), _exp(outputs["ends"])), 1)

        logits = tf.reduce_sum(tf.matmul(firsts, products) * lasts, -1, keepdims=True)
        logits += tf.matmul(firsts, outputs["starts"]) + tf.matmul(lasts, outputs["ends"])
        others += tf.reduce_sum(_exp(logits, is_gold - types), 1)
        losses = tf.math.log1p(others) + tf.math.log1p(tf.reduce_sum(_exp(-logits, types), 1))
        return {"loss": tf.cast(tf.reduce_sum(losses, 1), tf.float32)}

    @property
    def least_logit(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    def find_entities(self, outputs: Tensors, features: Tensors) -> Found:
        def find(window: windows.Window) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
            places = tf.range(tf.maximum(window.size, 1))
            queries, keys, starts, ends = (
                flat.take(tf.gather(window.outputs[name], 0), window.column + places)
                for name in ("queries", "keys", "starts", "ends")
            )
            # Under this loss, twice the logit is the log of the odds (Su 2022).
            logits = tf.expand_dims(tf.matmul(2 * queries, keys, transpose_b=True), -1)
            logits += tf.expand_dims(2 * starts, 1) + tf.expand_dims(2 * ends, 0)  # [firsts, lasts, types]
            ranks, origin = window.start + places, tf.gather(features["token_firsts"], window.example)
            is_word = flat.take(features["begins_word"], origin + ranks) & (places < window.size)
            firsts, lasts = tf.reshape(ranks, [-1, 1, 1]), tf.reshape(ranks, [1, -1, 1])
            is_span = tf.reshape(is_word, [-1, 1, 1]) & tf.reshape(is_word, [1, -1, 1]) & (firsts <= lasts)
            is_chosen = (logits > self.least_logit) & (is_span & window.owns(firsts, lasts))
            return logits, is_chosen, [firsts, lasts, tf.reshape(tf.range(len(self.labels)), [1, 1, -1])]

        needed = {name: outputs[name] for name in ("queries", "keys", "starts", "ends")}
        sizes = self.max_length - 2, self.window_stride, self.max_entities
        logits, fields, counts = windows.collect(needed, features, *sizes, find, fields=3)
        return Found(logits, fields[0], fields[1], fields[2], counts)

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        return self.entity_outputs(self.find_entities(outputs, features), features)

    def entity_outputs(self, found: Found, features: Tensors) -> Tensors:
        origins, words = flat.column(features["token_firsts"]), tf.cumsum(flat.integers(features["begins_word"]))
        word_ends = tf.math.unsorted_segment_max(features["token_ends"], words, tf.size(words) + 1)
        fields = {
            "entity_label_id": (found.type_ids, -1),
            "entity_start": (flat.take(features["token_starts"], origins + found.firsts), 0),
            "entity_end": (tf.gather(word_ends, flat.take(words, origins + found.lasts)), 0),
            "entity_score": (tf.sigmoid(found.logits), 0.0),
        }
        counts = tf.minimum(found.counts, self.max_entities)
        answer = windows.as_lists(fields, counts, self.max_entities)
        return answer | {"num_entities": counts, "truncated": found.counts > self.max_entities}


def holds(window: slice, *ranks: int) -> bool:
    return window.start <= min(ranks) and max(ranks) < window.stop


def _locate(example: Example, features: Arrays, index: int, notes: Counter[str]) -> dict[Entity, Ranks]:
    (ranks, starts, ends), located = words_of(features, index), {}
    for entity in example["entities"]:
        first, last = np.searchsorted(ends, entity.start, "right"), np.searchsorted(starts, entity.end) - 1
        if first <= last:
            located[entity] = int(ranks[first]), int(ranks[last])
            is_widened = starts[first] < entity.start or ends[last] > entity.end
            notes["<entity|entities> began or ended inside a word, and <was|were> widened to whole words"] += bool(
                is_widened
            )
        else:
            notes["<entity covers|entities cover> no word that is read, and <was|were> skipped"] += 1
    return located


def _exp(logits: tf.Tensor, mask: tf.Tensor | float = 1.0) -> tf.Tensor:
    """In float64, where a product of three of these cannot overflow."""
    return tf.exp(tf.cast(tf.minimum(logits, 200.0), tf.float64)) * tf.cast(mask, tf.float64)
