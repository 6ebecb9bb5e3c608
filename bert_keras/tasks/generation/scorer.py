"""Scores generated texts by exact matches and by ROUGE (Lin 2004), as Google's rouge-score does without stemming."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import regex

from bert_keras.data.examples import Example
from bert_keras.tasks.base import verdicts
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.task import Task
from bert_keras.tasks.base.verdicts import Verdict
from bert_keras_runtime.outputs import Prediction

# That package knows only a to z and digits. In scripts that put no spaces between words, each character is a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_WORD = regex.compile(rf"(?V1)[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+")


class GenerationScorer(Scorer[Task]):
    def __init__(self, task: Task, examples: Sequence[Example]) -> None:
        super().__init__(task, examples)
        self._sums: dict[str, float] = defaultdict(float)

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        target, output = example["target"], prediction["output"]
        # A vocabulary may not keep the case, nor how wide a gap is.
        is_exact = target.lower().split() == output.lower().split()
        scores = rouge(target, output) | {"exact_match": float(is_exact)}
        for name, score in scores.items():
            self._sums[name] += score
        return verdicts.one_answer(target, output, prediction["score"], scores["rouge_l"])

    def result(self) -> dict[str, Any]:
        return {name: total / len(self.examples) for name, total in self._sums.items()}


def rouge(target: str, output: str) -> dict[str, float]:
    """Returns the F1 over words, over pairs of words, and over their longest common subsequence."""
    wanted, given = _WORD.findall(target.lower()), _WORD.findall(output.lower())
    found = {}
    for size in (1, 2):
        ours, theirs = _runs(given, size), _runs(wanted, size)
        found[f"rouge_{size}"] = 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)
    return found | {"rouge_l": 2 * _common_length(wanted, given) / max(len(wanted) + len(given), 1)}


def _runs(words: list[str], size: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[start : start + size]) for start in range(len(words) - size + 1))


def _common_length(first: list[str], second: list[str]) -> int:
    lengths = [0] * (len(second) + 1)  # For the words of `first` so far, against each beginning of `second`.
    for word in first:
        diagonal = 0
        for index, other in enumerate(second, 1):
            longest = diagonal + 1 if word == other else max(lengths[index], lengths[index - 1])
            diagonal, lengths[index] = lengths[index], longest
    return lengths[-1]
