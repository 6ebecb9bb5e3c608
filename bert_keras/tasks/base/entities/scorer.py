"""Compares the entities that were found with the gold ones. One counts only with its label and both its ends right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from bert_keras.data.examples import Example
from bert_keras.tasks.base import metrics, verdicts
from bert_keras.tasks.base.entities.scheme import Entity
from bert_keras.tasks.base.scorer import ScoredTask, Scorer
from bert_keras.tasks.base.verdicts import Mistake, Verdict
from bert_keras_runtime.outputs import Prediction, text_of

NO_ENTITY = "(no entity)"  # In the confusion matrix: what a missed entity was taken for, and what a spurious one was.
WRONG_BOUNDARY = "(wrong boundary)"


class _FindsEntities(ScoredTask, Protocol):
    @property
    def types(self) -> Sequence[str]: ...


class EntityScorer(Scorer[_FindsEntities]):
    def __init__(self, task: _FindsEntities, examples: Sequence[Example]) -> None:
        super().__init__(task, examples)
        self._counts = metrics.SetCounts()
        self._pairs: Counter[tuple[str, str]] = Counter()  # By gold and predicted label.

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        types, found = self.task.types, found_entities(prediction)
        gold = {own._replace(label=self.gold_label(own.label, types, example)) for own in example["entities"]}
        self._counts.update(gold, found)
        self._pairs.update((entity.label, entity.label) for entity in gold & found.keys())

        text, mistakes = text_of(example), []
        taken_for: dict[Entity, str] = {}  # A gold entity counts once, however many pieces it was found in.
        for meant, given in _mismatches(gold, set(found)):
            if meant is None:
                self._pairs[NO_ENTITY, given.label if given else NO_ENTITY] += 1
            elif given and given[:2] == meant[:2]:
                taken_for[meant] = given.label
            else:
                taken_for.setdefault(meant, WRONG_BOUNDARY if given else NO_ENTITY)
            confidence = found[given] if given else None
            mistakes.append(Mistake(confidence, _spelled(meant, text), _spelled(given, text), _kind(meant, given)))
        self._pairs.update((meant.label, label) for meant, label in taken_for.items())
        return verdicts.two_sets("entities", gold, found, mistakes)

    def result(self) -> dict[str, Any]:
        labels = [*self.task.types, *self.unknown_labels]
        scores: dict[str, Any] = self._counts.overall() | self._counts.by_label(labels)
        return scores | {"confusion/": metrics.Confusion.of([*labels, NO_ENTITY, WRONG_BOUNDARY], self._pairs)}


def found_entities(prediction: Prediction) -> dict[Entity, float]:
    """Each with its score."""
    return {Entity(one["start"], one["end"], one["label"]): one["score"] for one in prediction["entities"]}


def _mismatches(gold: set[Entity], found: set[Entity]) -> Iterator[tuple[Entity | None, Entity | None]]:
    """Each wrong entity after the gold one that it overlaps most, if any, and then the gold ones that are left."""
    unfound, paired = sorted(gold - found), set()
    for given in sorted(found - gold):
        overlaps = {other: min(given.end, other.end) - max(given.start, other.start) for other in unfound}
        meant = max((other for other in unfound if overlaps[other] > 0), key=overlaps.__getitem__, default=None)
        paired.add(meant)
        yield meant, given
    yield from ((meant, None) for meant in unfound if meant not in paired)


def _kind(meant: Entity | None, given: Entity | None) -> str:
    if meant is None or given is None:
        return "missed" if given is None else "spurious"
    if meant.label == given.label:
        return "wrong boundary"
    return "wrong type" if meant[:2] == given[:2] else "wrong boundary and type"


def _spelled(entity: Entity | None, text: str) -> str:
    return f"{entity.label}: {text[entity.start : entity.end]} ({entity.start} to {entity.end})" if entity else ""
