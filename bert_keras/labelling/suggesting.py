"""`suggest`: the unlabelled rows from which the model would learn most."""

import dataclasses
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_keras.checkpoints.record import Checkpoint
from bert_keras.data import loop_columns, near_copies
from bert_keras.data.cells import Cells
from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.errors import InputError, check_range
from bert_keras.finetuning import linear_heads
from bert_keras.labelling import setting_up
from bert_keras.labelling.judges import Judge, Opinions, Survey
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.system.reporting import counted, log
from bert_keras.system.storage import PathLike
from bert_keras.tasks import TaskLike
from bert_keras.tasks.base.abilities import ChoosesLabels
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.reading import read_rounds, sources_of, stream_examples
from bert_keras.tasks.base.task import Task
from bert_keras_runtime.outputs import text_of

_SHORTLIST = 6  # So many times the wanted rows are taken by need, and spread over afterwards.
_UNSURE_TO_ONE_UNFAMILIAR = 4
_MOST_CLUSTERED, _MOST_COMPARED = 10_000, 2_000
_FEWEST_TO_SCORE = 20


def suggest(
    task: TaskLike,
    model: Any,
    data: Data,
    labelled: Data | None,
    count: int,
    output: PathLike | None,
    options: Mapping[str, Any],
) -> list[dict[str, Any]]:
    check_range("count", count, 1, _MOST_CLUSTERED)
    with setting_up.delivery(output, [data, *sources_of(labelled)]) as deliver:
        start, chosen, reading = setting_up.opened("suggest", task, model, options)
        rounds, passed_over = ([], []) if labelled is None else _labelled_rounds(chosen, labelled, reading)
        known = [example for part in rounds for example in part]
        of_texts: ReadOptions = {name: value for name, value in reading.items() if name != "label_column"}  # type: ignore[assignment]
        pool = list(stream_examples(chosen, data, False, of_texts))
        candidates = _candidates(chosen, pool, [*known, *passed_over], count)

        judge, opinions = _judge(start, chosen, known, pool)
        survey, familiar = judge.survey([pool[place] for place in candidates]), judge.survey(known).vectors
        places = candidates[_most_needed(survey, familiar, count)]
        examples = [pool[place] for place in places]
        guesses = judge.guesses(examples) if opinions else [None] * len(examples)
        if opinions and len(known) >= _FEWEST_TO_SCORE:
            _say_progress(judge, known, len(rounds[-1]) if len(rounds) > 1 else count, opinions, survey, familiar)
        if len(places) < count:
            log.info("Only %s left to label.", counted(len(places), "row is", "rows are"))
        return deliver([_row(chosen, *own) for own in zip(examples, places.tolist(), guesses, strict=True)])


def _labelled_rounds(task: Task, labelled: Data, reading: ReadOptions) -> tuple[list[list[Example]], list[Example]]:
    """Returns each round's labelled rows, and the rows that were suggested before and left blank."""
    report = Report(keeps_unlabelled=True)
    parts = read_rounds(task, labelled, reading, report=report)
    rounds = [own for part in parts if (own := list(filter(task.schema.has_labels, part)))]
    writers = [own.written_by for own in (report, *report.of_later_rounds)]
    suggested = [part for part, writer in zip(parts, writers, strict=True) if writer == loop_columns.SUGGEST]
    passed_over = [row for part in suggested for row in part if not task.schema.has_labels(row)]
    if passed_over:
        blank = counted(len(passed_over), "suggested row has no label, and is", "suggested rows have no label, and are")
        log.warning("%s not suggested again. The first is at %s.", blank, passed_over[0].where)
    if len(rounds) == 1:  # Its order need not be that of the labelling, so any of its rows stand for the last round.
        random.Random(0).shuffle(rounds[0])
    return rounds, passed_over


def _candidates(task: Task, pool: Sequence[Example], known: Sequence[Example], count: int) -> np.ndarray:
    """Returns the places of the texts that are not labelled yet, with one for each group of near-copies."""
    texts = [task.schema.whole_text(example) for example in [*known, *pool]]
    groups = near_copies.groups(len(texts), near_copies.pairs(near_copies.sketches(texts)))
    if len(set(groups)) < min(len(known) + count, len(set(texts)) / 10):  # The texts follow a few templates.
        groups = np.unique([hash(near_copies.plain(text)) for text in texts], return_inverse=True)[1]
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    places = np.array([first - len(known) for first in firsts if first >= len(known) and texts[first].strip()], int)
    if not len(places):
        raise InputError(
            f"The data has {counted(len(pool), 'row', 'rows')}, and no text that is not labelled yet. Pass more texts."
        )
    return places


def _judge(
    start: Checkpoint, task: Task, known: Sequence[Example], pool: Sequence[Example]
) -> tuple[Judge, Opinions | None]:
    """Returns a judge, which has learned the labels so far if they are of enough kinds to choose among."""
    settled = task.with_settings_from_data(known) if known else task
    if isinstance(settled, ChoosesLabels):
        settled = settled.with_settings({"pairs": any(row.get("text_pair") for row in pool)}, settled.settings())
    found = {label for example in known for label in task.schema.labels_in(example)}
    if len(found) < (2 if getattr(task, "are_exclusive", False) else 1) or len(labels_of(settled)) < 2:
        stand_ins: dict[str, Any] = {"labels": ("A", "B")}  # A network needs a head, though only its encoder is run.
        return setting_up.judge_of(start, dataclasses.replace(settled, **stand_ins)), None
    judge = setting_up.judge_of(start, settled)
    return judge, judge.learn(known)


def _most_needed(survey: Survey, familiar: np.ndarray, count: int) -> np.ndarray:
    """Shortlists the texts that are unsure or unfamiliar, and returns `count` of those that are unlike each other.

    A text that is far from all labelled ones may be of a rare label or a new one, however sure the head is of it.
    """
    center = survey.vectors.mean(0)
    directions = linear_heads.directions(survey.vectors, center)
    shortlist = np.random.default_rng(0).permutation(len(directions))[:_MOST_CLUSTERED]
    if len(familiar):
        likeness = linear_heads.nearest(directions, linear_heads.directions(_sample(familiar), center), 1)[0][:, 0]
        turns = _ranks(likeness)
        if survey.margins is not None:
            turns = np.minimum(_UNSURE_TO_ONE_UNFAMILIAR * turns, _ranks(survey.margins))
        shortlist = np.argsort(turns, kind="stable")[: min(_SHORTLIST * count, _MOST_CLUSTERED)]
    return shortlist[_covering(directions[shortlist], count)]


def _sample(vectors: np.ndarray) -> np.ndarray:
    return vectors[:: math.ceil(len(vectors) / _MOST_COMPARED)]


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(values, kind="stable"))


def _covering(directions: np.ndarray, count: int) -> np.ndarray:
    """Returns the places of the texts that lie nearest to the centres of k-means, those of large clusters first."""
    from sklearn.cluster import KMeans  # It takes a second to import.

    if len(directions) <= count:
        return np.arange(len(directions))
    clusters = KMeans(count, n_init=1, max_iter=15, random_state=0).fit(directions)
    distances = np.linalg.norm(directions - clusters.cluster_centers_[clusters.labels_], axis=1)
    by_distance = np.argsort(distances, kind="stable")
    _, firsts, sizes = np.unique(clusters.labels_[by_distance], return_index=True, return_counts=True)
    central = by_distance[firsts[np.argsort(-sizes, kind="stable")]]
    return np.r_[central, np.setdiff1d(by_distance, central, assume_unique=True)][:count]  # A cluster may be empty.


def _say_progress(
    judge: Judge, known: Sequence[Example], last_round: int, opinions: Opinions, survey: Survey, familiar: np.ndarray
) -> None:
    """Chosen rows are harder than most, so each counts for as many texts of the pool as lie nearest to it."""
    center = survey.vectors.mean(0)
    sides = (linear_heads.directions(vectors, center) for vectors in (_sample(survey.vectors), familiar))
    weights = 0.1 + np.bincount(linear_heads.nearest(next(sides), next(sides), 1)[1][:, 0], minlength=len(known))
    weights /= weights.sum()
    name = "accuracy" if getattr(judge.pipeline.task, "are_exclusive", False) else "F1 per text"
    log.info(
        "The %s labelled rows give an estimated %s of %.2f.", f"{len(known):,}", name, weights @ opinions.agreement
    )

    earlier, last = known[:-last_round], known[-last_round:]
    if len(earlier) < _FEWEST_TO_SCORE:
        return
    before = type(judge)(judge.pipeline)
    gains = opinions.agreement - np.r_[before.learn(earlier).agreement, before.agreement(last)]
    gain = weights @ gains
    is_clear = gain > max(np.linalg.norm(weights * (gains - gain)), 0.005)  # That is its standard error.
    verdict = (
        "so another round is likely to help" if is_clear else "so they brought no clear gain, and you may stop here"
    )
    without = weights @ opinions.agreement - gain
    log.info("Without the last %s, that estimate is %.2f, %s.", counted(last_round, "row", "rows"), without, verdict)


def _row(task: Task, example: Example, place: int, guess: Any) -> setting_up.Row:
    cells = setting_up.own_cells(example)
    if not isinstance(task, ChoosesLabels) and "text" not in cells.header:  # Annotation tools look for this name.
        cells = Cells(["text", *cells.header], [text_of(example), *cells.values])
    # The name "label" is kept for the column to type into.
    named = zip(cells.header, cells.values, strict=True)
    kept = [(name, cell) for name, cell in named if str(name).lower() != loop_columns.LABEL or cell not in ("", None)]
    header = [f"earlier_{name}" if str(name).lower() == loop_columns.LABEL else name for name, _ in kept]
    added = {
        loop_columns.ROW: setting_up.row_number(example, place),
        loop_columns.LABEL: "" if isinstance(task, ChoosesLabels) else [],
        loop_columns.SUGGESTED: guess,
    }
    return Cells(header, [cell for _, cell in kept]), added
