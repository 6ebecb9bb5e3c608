"""Entities, and the (subject, relation, object) triples among them. Every pair of the entities found is scored."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import Column
from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.data.values import as_list, as_text
from bert_keras.errors import InputError, listing, quote
from bert_keras.settings.options import ReadOptions
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base import metrics, verdicts
from bert_keras.tasks.base.entities import windows
from bert_keras.tasks.base.entities.annotations import entities_in, has_spans
from bert_keras.tasks.base.entities.schema import EntitySchema
from bert_keras.tasks.base.entities.scheme import Entity
from bert_keras.tasks.base.entities.scorer import EntityScorer
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.base.verdicts import Mistake, Verdict
from bert_keras.tasks.spans import Found, Ranks, Spans, holds
from bert_keras.text import flat
from bert_keras_runtime.outputs import Labels, Outputs, Prediction, Span, text_of

_PAIRED_IN_A_WINDOW = 128  # Entities. The cost of a window grows with the square of their number.
_ROLES = ("subject", "object")
# Annotation tools name the two ends of a relation, and its label, by these keys.
_LINK_KEYS = (("subject", "head", "from_id"), ("object", "tail", "to_id"), ("label", "type", "relation", "predicate"))


class RelationSchema(EntitySchema):
    def settle_conventions(
        self, examples: Iterator[Example], options: ReadOptions, report: Report
    ) -> Iterator[Example]:
        return super().settle_conventions(map(_with_numbered_ends, examples), options, report)

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        if not labelled:
            return super().prepare(example, labelled, notes)
        if "relations" not in example:
            raise InputError(f'{example.where} has {listing(example)}. Give it "relations" too, or use the task spans.')
        if "text" in example and "tags" not in example:
            example.setdefault("entities", [])
        listed = _listed_entities(example)
        example = super().prepare(example, labelled, notes)
        example["relations"] = _resolved_links(example, example["entities"] if listed is None else listed)
        return example

    def labels_in(self, example: Example) -> Sequence[str]:
        return [*super().labels_in(example), *(relation.label for relation in example["relations"])]

    def show(self, example: Example) -> dict[str, Any]:
        text = text_of(example)
        relations = [
            {"subject": text[slice(*subject)], "label": label, "object": text[slice(*object_)]}
            for subject, object_, label in example.get("relations", ())
        ]
        return super().show(example) | {"relations": relations}


class RelationScorer(Scorer["Relations"]):
    """A relation is right when its label and both its spans are."""

    def __init__(self, task: Relations, examples: Sequence[Example]) -> None:
        super().__init__(task, examples)
        self._counts, self._entities = metrics.SetCounts(), EntityScorer(task, examples)

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        self._entities.update(example, prediction)
        self.unknown_labels |= self._entities.unknown_labels
        labels, found = self.task.relation_labels, _found(prediction)
        gold = {own._replace(label=self.gold_label(own.label, labels, example)) for own in example["relations"]}
        self._counts.update(gold, found)
        return verdicts.two_sets("relations", gold, found, _mistakes(text_of(example), gold, found))

    def result(self) -> dict[str, Any]:
        by_label = self._counts.by_label([*self.task.relation_labels, *self.unknown_labels])
        return self._counts.overall() | by_label | {"entity_f1": self._entities.result()["f1"]}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Relations(Spans):
    relation_labels: tuple[str, ...] = setting((), Role.SHAPES_HEAD)
    max_relations: int = 1024

    name = "relations"
    columns = (*Spans.columns, Column("relations", ("relations", "triples"), "any", required=False, is_target=True))
    linear_outputs = (*Spans.linear_outputs, "relation_kernel")
    schema_class = RelationSchema
    weights_by_label: ClassVar[Mapping[str, str]] = {
        **Spans.weights_by_label,
        "relation_kernel/values": "relation_labels",
    }

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        labels = self.relation_labels or _labels_in(examples)
        return dataclasses.replace(super().with_settings_from_data(examples), relation_labels=labels)

    @property
    def label_names(self) -> Sequence[str]:
        return (*self.types, *self.relation_labels)

    def with_more_labels(self, examples: Sequence[Example]) -> Self:
        added = label_names.not_among(_labels_in(examples), self.relation_labels)
        return dataclasses.replace(super().with_more_labels(examples), relation_labels=self.relation_labels + added)

    def completed(self, example: Example, prediction: Prediction, labels: Collection[str]) -> Example:
        """A relation is added only between entities that the example has by then."""
        example = super().completed(example, prediction, labels)
        spans = {entity[:2] for entity in example["entities"]}
        found = [relation for relation in _found(prediction) if relation.label in labels]
        added = [relation for relation in found if relation.subject in spans and relation.object in spans]
        return Example(example | {"relations": sorted({*example["relations"], *added})}, example.where)

    def head(self, config: BertConfig) -> keras.Layer:
        self.check_types()
        if not self.relation_labels:
            raise InputError("The task relations has no relation_labels. Fine-tune on data that has relations.")
        return modeling.pointers.RelationHead(config, len(self.labels), len(self.relation_labels))

    def count_unreachable(
        self, example: Example, located: dict[Entity, Ranks], windows: list[slice], notes: Counter[str]
    ) -> None:
        super().count_unreachable(example, located, windows, notes)
        ranks = {entity[:2]: own for entity, own in located.items()}
        for subject, target, _ in example["relations"]:
            has_tokens = subject in ranks and target in ranks
            if not has_tokens or not any(holds(window, *ranks[subject], *ranks[target]) for window in windows):
                notes["<relation fits|relations fit> in no window, and cannot be learned: raise max_length"] += 1

    def more_targets(self, example: Example, numbers: dict[tuple[int, int], int]) -> dict[str, Any]:
        spans = max(numbers.values(), default=0) + 1
        related = np.zeros((spans, spans, len(self.relation_labels)))
        for subject, object_, label in example["relations"]:
            if subject in numbers and object_ in numbers:
                related[numbers[subject], numbers[object_], self._label_id(label, example)] = 1
        return {"related": related}

    def _label_id(self, label: str, example: Example) -> int:
        return label_names.id_of(label, self.relation_labels, example.where)

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        """The loss of the spans, and a binary cross-entropy for each label of each pair of gold entities."""
        logits = modeling.pointers.relation_logits(outputs, targets["firsts"], targets["lasts"])
        is_gold = tf.reduce_max(targets["types"], -1)
        losses = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets["related"], logits), -1)
        of_pairs = tf.reduce_sum(losses * is_gold[:, :, None] * is_gold[:, None], [1, 2])
        return {"loss": super().loss(outputs, features, targets)["loss"] + of_pairs}

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        found = self.find_entities(outputs, features)
        answer, is_candidate = self.entity_outputs(found, features), _one_for_each_span(found)

        def inside(example: tf.Tensor, start: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
            firsts, lasts = tf.gather(found.firsts, example), tf.gather(found.lasts, example)
            return tf.gather(is_candidate, example) & (firsts >= start) & (lasts < start + size)

        def find(window: windows.Window) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
            is_inside = inside(window.example, window.start, window.size)
            entities = flat.indices(tf.concat([is_inside, [True]], 0))[:_PAIRED_IN_A_WINDOW]  # Never empty.
            is_real = entities < tf.size(is_inside)
            firsts, lasts = (
                tf.where(is_real, flat.take(tf.gather(ranks, window.example), entities), window.start)
                for ranks in (found.firsts, found.lasts)
            )
            columns = (tf.reshape(ranks - window.start + window.column, [1, -1]) for ranks in (firsts, lasts))
            logits = tf.gather(modeling.pointers.relation_logits(window.outputs, *columns), 0)
            # The head has only seen real entities, so a triple is true only as far as both of its own are.
            chances = _both_ways(tf.sigmoid(flat.take(tf.gather(found.logits, window.example), entities)))
            scores = tf.sigmoid(logits) * tf.multiply(*chances)
            is_owned = window.owns(tf.minimum(*_both_ways(firsts)), tf.maximum(*_both_ways(lasts)))
            is_chosen = (scores > self.threshold) & (tf.logical_and(*_both_ways(is_real)) & is_owned)
            labels = tf.reshape(tf.range(len(self.relation_labels)), [1, 1, -1])
            return scores, is_chosen, [*_both_ways(entities), labels]

        sizes = self.max_length - 2, self.window_stride, self.max_relations
        needed = {name: outputs[name] for name in ("roles", "distances", "relation_kernel")}
        scores, (subjects, objects, labels), totals = windows.collect(needed, features, *sizes, find, fields=3)
        fields = {"relation_label_id": (labels, -1), "relation_score": (scores, 0.0)}
        origins = flat.column(tf.range(tf.size(totals)) * self.max_entities)
        for role, entities in zip(_ROLES, (subjects, objects), strict=True):
            fields[f"relation_{role}"] = entities, -1
            for edge in ("start", "end"):
                fields[f"{role}_{edge}"] = flat.take(tf.reshape(answer[f"entity_{edge}"], [-1]), origins + entities), 0

        in_windows = inside(features["example"], *(flat.column(features[n]) for n in ("window_starts", "window_sizes")))
        most = tf.math.unsorted_segment_max(
            tf.reduce_sum(flat.integers(in_windows), 1), features["example"], tf.size(totals)
        )
        truncated = answer["truncated"] | (totals > self.max_relations) | (most > _PAIRED_IN_A_WINDOW)
        counts = tf.minimum(totals, self.max_relations)
        return (
            answer
            | windows.as_lists(fields, counts, self.max_relations)
            | {"num_relations": counts, "truncated": truncated}
        )

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        relations = {key: f"relation_{key}" for key in (*_ROLES, "label", "score")}
        of_ends = [f"{role}_{key}" for role in _ROLES for key in ("text", "start", "end")]
        of_entities = super().describe_outputs(vocabulary)
        return of_entities.extended(
            layout={"relations": relations},
            labels={"relation_label": Labels("relation_label_id", self.relation_labels)},
            spans={f"{role}_text": Span("text", f"{role}_start", f"{role}_end") for role in _ROLES},
            lengths=dict.fromkeys([*relations.values(), "relation_label_id", *of_ends], "num_relations"),
            points_into={f"relation_{role}": "entities" for role in _ROLES},
        )

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return RelationScorer(self, examples)


def _labels_in(examples: Sequence[Example]) -> tuple[str, ...]:
    return label_names.learn((relation.label for example in examples for relation in example["relations"]), False)


def _mistakes(text: str, gold: set[Relation], found: dict[Relation, float]) -> list[Mistake]:
    def spelled(relation: Relation) -> str:
        return f"{text[slice(*relation.subject)]} -{relation.label}-> {text[slice(*relation.object)]}"

    missed, mistakes = gold - found.keys(), []
    by_ends = {relation[:2]: relation for relation in sorted(missed)}
    for given in sorted(found.keys() - gold):
        meant = by_ends.get((given.subject, given.object)) or by_ends.get((given.object, given.subject))
        if meant is None:
            mistakes.append(Mistake(found[given], "", spelled(given), "spurious"))
            continue
        kind = "wrong label" if meant[:2] == given[:2] else "wrong direction"
        mistakes.append(Mistake(found[given], spelled(meant), spelled(given), kind))
        missed.discard(meant)
    return mistakes + [Mistake(None, spelled(relation), "", "missed") for relation in sorted(missed)]


def _found(prediction: Prediction) -> dict[Relation, float]:
    def offsets(entity: dict[str, Any]) -> tuple[int, int]:
        return entity["start"], entity["end"]

    return {
        Relation(offsets(r["subject"]), offsets(r["object"]), r["label"]): r["score"] for r in prediction["relations"]
    }


def _one_for_each_span(found: Found) -> tf.Tensor:
    """[batch, entities]: the real entities, but of those that differ only in their type, the first."""
    firsts, lasts = (
        tf.pad(ranks, [[0, 0], [1, 0]], constant_values=-1)[:, :-1] for ranks in (found.firsts, found.lasts)
    )
    is_new = tf.not_equal(found.firsts, firsts) | tf.not_equal(found.lasts, lasts)
    return is_new & (tf.range(tf.shape(firsts)[1]) < flat.column(found.counts))


def _both_ways(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """[entities] -> the same along the axis of subjects, and along that of objects."""
    return tf.reshape(values, [-1, 1, 1]), tf.reshape(values, [1, -1, 1])


class Relation(NamedTuple):
    subject: tuple[int, int]  # Start and end.
    object: tuple[int, int]
    label: str


def _with_numbered_ends(example: Example) -> Example:
    """Makes each relation (subject, object, label), where the first two are places in the example's entities."""
    if "relations" not in example:
        return example
    entities = list(as_list(example.get("entities")) or [])
    ids = {str(e["id"]): place for place, e in enumerate(entities) if isinstance(e, dict) and "id" in e}

    def place_of(end: Any) -> Any:
        if isinstance(end, dict | list | tuple) and "text" in example and "tags" not in example:
            entities.append(end)  # If it is listed too, the two become one.
            example["entities"] = entities
            return len(entities) - 1
        return ids.get(str(end)) if ids else end

    given, numbered = example["relations"], []
    relations = as_list(given if as_text(given).strip() else [])
    for relation in [given] if relations is None else relations:
        if isinstance(relation, dict):
            parts = [next((relation[key] for key in keys if key in relation), None) for keys in _LINK_KEYS]
        else:
            parts = as_list(relation) or []
        if len(parts) != 3 or not isinstance(parts[2], str):
            raise _misfit(example, relation)
        places = [place_of(end) for end in parts[:2]]
        if not all(hasattr(place, "__index__") for place in places):
            raise _misfit(example, relation)
        numbered.append((*map(int, places), parts[2]))
    example["relations"] = numbered
    return example


def _listed_entities(example: Example) -> list[Entity] | None:
    """Returns the entities in the order that the file gives, if they are not spelled by tags."""
    return entities_in(example, Counter()) if has_spans(example) else None


def _resolved_links(example: Example, entities: list[Entity]) -> list[Relation]:
    for relation in example["relations"]:
        if not all(0 <= place < len(entities) for place in relation[:2]):
            raise _misfit(example, relation)
    return sorted({Relation(entities[s][:2], entities[o][:2], label) for s, o, label in example["relations"]})


def _misfit(example: Example, relation: Any) -> InputError:
    return InputError(
        f"{example.where}: the relation {quote(relation, 120)} does not join two of the example's entities. Expected "
        '"subject", "object" and "label", where each end is an entity, its id, or its place from 0. Correct it.'
    )
