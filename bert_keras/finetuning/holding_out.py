"""Chooses rows to score on: seeded, stratified by label, and with no text or near-copy of one on both sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from bert_keras.data import near_copies
from bert_keras.data.examples import Example
from bert_keras.tasks.base.task import Task


def groups_of(task: Task, examples: Sequence[Example], sketches: np.ndarray | None) -> np.ndarray:
    """Gives one number to examples that share a text, and with `sketches` also to those that are near-copies."""
    fields = [column.field for column in task.columns if column.kind == "text" or column.field == "words"]
    first_with: dict[int, int] = {}
    linked = []
    for row, example in enumerate(examples):
        # A question such as "Who is he?" is another text in another passage.
        has_passage = "context" in example or "choices" in example
        for field in ("context", "text") if has_passage else fields:
            if text := near_copies.plain("".join(example.get(field, ""))):
                linked.append((row, first_with.setdefault(hash(text), row)))
    pairs = np.array(linked, int).reshape(-1, 2)
    if sketches is not None:
        pairs = np.concatenate([pairs, near_copies.pairs(sketches)])
    return near_copies.groups(len(examples), pairs)


def choose(
    task: Task, examples: Sequence[Example], groups: np.ndarray, is_allowed: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Returns whether each example is held out. About `share` of the allowed ones are, in whole groups.

    A group goes by its rarest label, and is never taken if that would leave training without one of its labels.
    """
    labels = [tuple(task.schema.labels_in(one)) if task.schema.has_labels(one) else None for one in examples]
    has_labels = np.array([own is not None for own in labels])
    if has_labels.any():
        is_allowed = is_allowed & has_labels
    left = Counter(label for own in labels for label in own or ())
    members: dict[int, list[int]] = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    strata: dict[str, list[list[int]]] = defaultdict(list)
    for rows in members.values():
        if is_allowed[rows].all():
            found = [label for row in rows for label in labels[row] or ()]
            strata[min(found, key=left.__getitem__, default="")].append(rows)

    random, is_held, owed = np.random.default_rng(seed), np.zeros(len(examples), bool), 0.0
    for _, stratum in sorted(strata.items()):
        owed = min(owed, 0.5) + share * sum(map(len, stratum))  # What rounding leaves goes to the next label.
        for rows in (stratum[index] for index in random.permutation(len(stratum))):
            taken = Counter(label for row in rows for label in labels[row] or ())
            if len(rows) < 2 * owed and all(left[label] > count for label, count in taken.items()):
                is_held[rows], owed = True, owed - len(rows)
                left.subtract(taken)
    return is_held & ~is_held.all()
