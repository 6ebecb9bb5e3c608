"""`review`: a labelled table, with the labels that the other rows contradict most at its top."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_keras.data import loop_columns, near_copies
from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.errors import InputError
from bert_keras.labelling import setting_up
from bert_keras.labelling.judges import Opinions
from bert_keras.settings.options import Data
from bert_keras.system.reporting import counted, log
from bert_keras.system.storage import PathLike
from bert_keras.tasks import TaskLike
from bert_keras.tasks.base.reading import read_rounds, sources_of
from bert_keras.tasks.base.task import Task

_FEWEST_ROWS = 10


def review(
    task: TaskLike, model: Any, data: Data, output: PathLike | None, options: Mapping[str, Any]
) -> list[dict[str, Any]]:
    with setting_up.delivery(output, sources_of(data)) as deliver:
        start, chosen, reading = setting_up.opened("review", task, model, options)
        report = Report(keeps_unlabelled=True)
        everything = [example for part in read_rounds(chosen, data, reading, report=report) for example in part]
        places = [place for place, example in enumerate(everything) if chosen.schema.has_labels(example)]
        examples = [everything[place] for place in places]
        if len(examples) < _FEWEST_ROWS:
            raise InputError(
                f"The data has {counted(len(examples), 'labelled row', 'labelled rows')}. Each label is judged by the "
                f"other rows, so give at least {_FEWEST_ROWS}."
            )
        chosen = chosen.with_settings_from_data(examples)
        opinions = setting_up.judge_of(start, chosen).learn(examples)
        copies = _near_copies(chosen, examples)
        _sum_up(chosen, examples, opinions, copies)

        numbers = [setting_up.row_number(example, place) for place, example in enumerate(everything)]
        unjudged = dict.fromkeys((loop_columns.SUGGESTED, loop_columns.DOUBT, loop_columns.COPY_OF))
        added: dict[int, dict[str, Any]] = {}
        for row in np.argsort(-opinions.doubt, kind="stable"):
            added[places[row]] = {
                loop_columns.SUGGESTED: opinions.suggested[row],
                loop_columns.DOUBT: round(float(opinions.doubt[row]), 4),
                loop_columns.COPY_OF: numbers[places[copies[row]]] if row in copies else None,
            }
        added |= {place: unjudged for place in range(len(everything)) if place not in added}  # Rows with no label.
        if report.written_by == loop_columns.SUGGEST:
            added = {place: own | {loop_columns.FROM_SUGGEST: True} for place, own in added.items()}
        return deliver(
            [(setting_up.own_cells(everything[n]), {loop_columns.ROW: numbers[n]} | own) for n, own in added.items()]
        )


def _near_copies(task: Task, examples: Sequence[Example]) -> dict[int, int]:
    """Returns for each row that has near-copies one of them: if there is one with other labels, that one."""
    pairs = np.unique(near_copies.pairs(near_copies.sketches(map(task.schema.whole_text, examples))), axis=0)
    copies: dict[int, int] = {}
    for one, other in [*pairs.tolist(), *pairs[:, ::-1].tolist()]:
        if one not in copies or _differ(task, examples[one], examples[other]):
            copies[one] = other
    return copies


def _differ(task: Task, one: Example, other: Example) -> bool:
    return sorted(task.schema.labels_in(one)) != sorted(task.schema.labels_in(other))


def _sum_up(task: Task, examples: Sequence[Example], opinions: Opinions, copies: Mapping[int, int]) -> None:
    wrong = counted(int((opinions.doubt > 0.5).sum()), "is", "are")
    log.info("Of the labels of %s rows, %s probably wrong. The most doubtful come first.", f"{len(examples):,}", wrong)
    if copies:
        contradicted = sum(_differ(task, examples[one], examples[other]) for one, other in copies.items())
        log.info(
            "%s a near-copy, %s of them with another label.", counted(len(copies), "row has", "rows have"), contradicted
        )
    if opinions.alike_labels:
        pairs = "; ".join(f"{one} and {other}" for one, other in opinions.alike_labels[:5])
        log.info("The data cannot tell these labels apart: %s. Merge them, or label more rows of each.", pairs)
