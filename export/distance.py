"""The one measure of an export's error: how far each answer is from the model's, in a unit that suits every task.

The unit is how far the model's own answers typically are from their mean. Rounding gives a small fraction of it. An
export that gives one answer to everything is at about 1, and one that gives unrelated answers or zeros further still.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Answers = Sequence[Mapping[str, Any]]
Parts = dict[Hashable, np.ndarray]  # An answer as a sparse vector.
_IGNORED = ("truncated", "abstained", "exit_layer", "no_answer_margin")
_OF_SCORES = {"scores", "score", "label", "labels", "choice", "label_id", "label_ids", "num_labels"}
_RANKINGS = ("hits", "candidates", "masks")  # Lists of the best few, in which rounding may replace the last.
# The spread counts as at least this share of the answers' own size, for a model that gives nearly the same to all.
_LEAST_SPREAD = 0.05
_COMPARED_CHARACTERS = 12  # Once two generated texts have parted, they have nothing more in common.


class Distances(NamedTuple):
    of_each: np.ndarray  # [answers]. It is NaN where both answers are empty, which shows nothing.
    unusual: float  # About how many answers make up the spread: 5, if all but 5 are the same.


def between(expected: Answers, actual: Answers) -> Distances:
    ours, theirs = ([dict(_parts(answer)) for answer in side] for side in (expected, actual))
    is_shown = np.array([bool(one or other) for one, other in zip(ours, theirs, strict=True)])
    shown, total = [answer for answer, is_kept in zip(ours, is_shown, strict=True) if is_kept], Parts()
    if not shown:
        return Distances(np.full(len(ours), np.nan), 0)
    for answer in shown:
        total = _sum(total, answer, 1)
    mean = {key: values / len(shown) for key, values in total.items()}
    mean_size = _squared_length(mean)
    # Each answer's squared distance from the mean, from the few dimensions that the answer has.
    from_mean = np.array([_squared_length(answer) - 2 * _dot(answer, mean) + mean_size for answer in shown]).clip(0)
    unit = max(from_mean.mean(), _LEAST_SPREAD**2 * np.mean(list(map(_squared_length, shown))), 1e-12)
    errors = np.array([_squared_length(_sum(one, other, -1)) for one, other in zip(ours, theirs, strict=True)])
    distances = np.nan_to_num(np.sqrt(errors / unit), nan=math.inf, posinf=math.inf)
    # This is Kish's effective sample size.
    effective_count = from_mean.sum() ** 2 / (from_mean @ from_mean) if from_mean.max() > 1e-9 else len(shown)
    return Distances(np.where(is_shown, distances, np.nan), float(np.nan_to_num(effective_count)))


def _parts(value: Any, path: tuple[Hashable, ...] = (), floor: float = 0.0) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Yields an answer as the parts of a sparse vector, each with its key.

    Numbers count as they are. Anything that has a score, such as an entity, is a dimension of that length.

    What follows from the scores of all labels counts only where it contradicts them. So a near tie which
    rounding tips is a small error.
    """
    if isinstance(value, Mapping):
        fields = {name: inner for name, inner in value.items() if name not in _IGNORED}
        if "scores" in fields and fields.keys() <= _OF_SCORES:
            yield (*path, "shortfalls"), _shortfalls(fields)
            fields = {"scores": fields["scores"]}
        elif isinstance(fields.get("score"), float | np.floating):
            score = fields.pop("score")
            yield (*path, _identity(fields)), np.array([score - floor])
            fields = {name: inner for name, inner in fields.items() if isinstance(inner, list)}
        for name, inner in fields.items():
            yield from _parts(inner, (*path, name))
    elif _are_floats(value):
        yield path, np.asarray(value, float).ravel()
    elif isinstance(value, list):
        is_ranking = len(value) > 1 and isinstance(value[0], Mapping) and path[0] in _RANKINGS
        lowest = min(item["score"] for item in value) if is_ranking else 0.0
        for place, inner in enumerate(value):
            yield from _parts(inner, path if isinstance(inner, Mapping) else (*path, place), lowest)
    else:
        items = np.ravel(value).tolist()
        yield (
            (*path, *(item.decode(errors="replace") if isinstance(item, bytes) else item for item in items)),
            np.ones(1),
        )


def _shortfalls(fields: Mapping[str, Any]) -> np.ndarray:
    """Returns how far an answer's `score`, and that of its `label`, lie below the best of its `scores`.

    Both are 0 in a sound answer, whichever label wins a near tie.
    """
    scores = fields["scores"]
    best = max(scores.values() if isinstance(scores, Mapping) else np.ravel(scores), default=0.0)
    of_label = scores.get(fields["label"], 0.0) if isinstance(scores, Mapping) and "label" in fields else best
    return np.array([best - np.max(fields.get("score", best)), best - of_label], float)


def _identity(fields: Mapping[str, Any]) -> tuple[Hashable, ...]:
    """Returns what tells one scored thing from another: its labels and offsets, and those of the entities it joins."""
    identity: list[Hashable] = []
    for name, given in fields.items():
        value = given.decode(errors="replace") if isinstance(given, bytes) else given
        if isinstance(value, Mapping):
            identity.append(_identity(value))
        elif isinstance(value, str | int):
            identity.append(value[:_COMPARED_CHARACTERS] if name == "output" and isinstance(value, str) else value)
    return tuple(identity)


def _are_floats(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], float)
    return np.asarray(value).dtype.kind == "f"


def _sum(first: Parts, second: Parts, sign: int) -> Parts:
    """Returns `first + sign * second`. Parts of different lengths are padded with zeros."""
    total = defaultdict(lambda: np.zeros(0), first)
    for key, values in second.items():
        summed = np.zeros(max(len(total[key]), len(values)))
        summed[: len(total[key])] = total[key]
        summed[: len(values)] += sign * values
        total[key] = summed
    return total


def _dot(answer: Parts, mean: Parts) -> float:
    return float(sum(values @ mean[key][: len(values)] for key, values in answer.items()))


def _squared_length(parts: Parts) -> float:
    return float(sum(values @ values for values in parts.values()))
