"""One model's scores on labelled examples, with what lies behind them."""

from collections.abc import Sequence
from pathlib import Path

from bert_keras.data import writers
from bert_keras.data.cells import Cells
from bert_keras.data.examples import Example
from bert_keras.errors import InputError, listing
from bert_keras.system.reporting import counted, log
from bert_keras.tasks.base.metrics import Confusion
from bert_keras.tasks.base.scorer import OwnEvaluation, Predict
from bert_keras.tasks.base.task import Task
from bert_keras.tasks.base.verdicts import Review

_SHOWN_LABELS, _SHOWN_PAIRS = 8, 3


class Evaluation:
    def __init__(self, task: Task, examples: Sequence[Example], predict: Predict, most_mistakes: float = 0) -> None:
        self.scorer, self.review = task.scorer(examples), Review(most_mistakes)
        self._has_verdicts = not isinstance(self.scorer, OwnEvaluation)
        if most_mistakes == float("inf") and not self._has_verdicts:
            raise InputError(f"The task {task.name} is scored by its own `evaluate`, so it has no list of errors.")
        self._scores = self.scorer.run(predict, self.review)
        self.confusion: Confusion | None = self._scores.pop("confusion/", None)
        self.label_counts: dict[str, int] = self._scores.pop("counts/", {})  # How often each label is the gold one.
        self.main_metric = self.scorer.main_metric

    @property
    def main(self) -> tuple[str, float]:
        """The main metric's name and its value."""
        return self.main_metric, self._scores[self.main_metric]

    def headline(self) -> str:
        """Returns the main score in words, as in "accuracy is 0.900 (95% interval: 0.850 to 0.950)"."""
        metric, score = self.main
        interval = " to ".join(f"{end:.3f}" for end in self.interval().values())
        return f"{metric} is {score:.3f}" + (f" (95% interval: {interval})" if interval else "")

    def table(self) -> str:
        """Returns the weakest labels with their counts, and the most confused pairs. A task with no labels has none."""
        scored = [label for label in self.label_counts if f"f1/{label}" in self._scores]
        weakest = sorted(scored, key=lambda label: (self._scores[f"f1/{label}"], -self.label_counts[label]))
        lines = ["    f1  precision  recall  count  label, the weakest first"] if weakest else []
        for label in weakest[:_SHOWN_LABELS]:
            f1, precision, recall = (self._scores[f"{name}/{label}"] for name in ("f1", "precision", "recall"))
            lines.append(f"{f1:6.3f} {precision:10.3f} {recall:7.3f} {self.label_counts[label]:6,}  {label}")
        if others := weakest[_SHOWN_LABELS:]:
            lowest = self._scores[f"f1/{others[0]}"]
            lines.append(
                f"{counted(len(others), 'other label has', 'other labels have')} an f1 of {lowest:.3f} or more."
            )
        if self.confusion and (pairs := self.confusion.most_confused(_SHOWN_PAIRS)):
            confused = ", ".join(f"{gold} as {predicted} ({count:,})" for gold, predicted, count in pairs)
            lines.append(f"Most confused: {confused}.")
        return "\n".join(lines)

    def numbers(self, per_label: bool = False) -> dict[str, float]:
        return {name: score for name, score in self._scores.items() if per_label or "/" not in name}

    def interval(self) -> dict[str, float]:
        """Of the main score. It is empty for a task that has no verdicts."""
        names = f"{self.main_metric}_low", f"{self.main_metric}_high"
        return dict(zip(names, self.review.interval(self.scorer.main_score), strict=False))

    def against(self, other: "Evaluation") -> dict[str, float]:
        difference = {"difference": self.main[1] - other.main[1]}
        if not self._has_verdicts:
            return difference
        return difference | self.review.against(other.review, self.scorer.main_score)

    def warn_of_unknown_labels(self) -> None:
        if unknown := self.scorer.unknown_labels:
            first = next(iter(unknown.values()))
            log.warning(
                "Rows whose label the model does not know count as errors: %s, first at %s.", listing(unknown), first
            )

    def write_mistakes(self, path: Path) -> None:
        count = writers.write(path, ((Cells.of(row), {}) for row in self.review.mistakes()))
        log.info("The mistakes are in %s: %s in all.", path, f"{count:,}")
