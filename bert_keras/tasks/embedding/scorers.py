"""An embedder is scored by how its cosines follow the pairs' similarities or, where they have none, as a search."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bert_keras.data.examples import Example
from bert_keras.errors import InputError
from bert_keras.tasks.base import ranking
from bert_keras.tasks.base.abilities import EmbedsTexts
from bert_keras.tasks.base.retrieval_rows import negatives_of
from bert_keras.tasks.base.scorer import Baseline, Predict, Scorer, predictions_of
from bert_keras.tasks.base.verdicts import Mistake, Verdict
from bert_keras.tasks.regression import RegressionScorer
from bert_keras_runtime.outputs import Prediction


class SimilarityScorer(RegressionScorer):
    """A pair's cosine is scored as a regression's value is."""

    def predictions(self, predict: Predict) -> Iterator[tuple[Example, Prediction]]:
        def cosines(pairs: Sequence[dict[str, Any]]) -> list[Prediction]:
            texts = [{"text": pair[field]} for pair in pairs for field in ("text", "text_pair")]
            vectors = _vectors(predict(texts), "cosine")
            return [{"value": float(one @ other)} for one, other in zip(vectors[::2], vectors[1::2], strict=True)]

        return predictions_of(cosines, self.examples)

    def result(self) -> dict[str, Any]:
        return {"spearman": super().result()["spearman"]}


class RetrievalScorer(Scorer[EmbedsTexts]):
    """Each distinct text looks for its own pairs among those of all the examples."""

    def __init__(self, task: EmbedsTexts, examples: Sequence[Example]) -> None:
        super().__init__(task, examples)
        self._judgments: dict[str, dict[str, int]] = defaultdict(dict)
        self._queries: dict[str, Example] = {}
        documents: list[str] = []
        for example in examples:
            self._judgments[example["text"]][example["text_pair"]] = 1
            self._queries.setdefault(example["text"], example)
            documents += filter(None, (example["text_pair"], *negatives_of(example)))
        self._documents = list(dict.fromkeys(documents))
        self._runs: list[ranking.Run] = []

    @property
    def main_metric(self) -> str:
        return "ndcg_at_10"

    def predictions(self, predict: Predict) -> Iterator[tuple[Example, Prediction]]:
        def embedded(texts: Iterable[str], kind: str) -> np.ndarray:
            return _vectors(predict([self.task.as_input(text, kind) for text in texts]), self.task.similarity)

        runs = ranking.runs(embedded(self._queries, "query"), embedded(self._documents, "document"), self._documents)
        return ((example, {"run": run}) for example, run in zip(self._queries.values(), runs, strict=True))

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        run, judgments = prediction["run"], self._judgments[example["text"]]
        self._runs.append(run)
        best = next(iter(run), "")
        mistakes = [] if best in judgments else [Mistake(run.get(best), " | ".join(judgments), best)]
        return Verdict((ranking.scores([run], [judgments])[self.main_metric], 1), mistakes)

    def result(self) -> dict[str, Any]:
        return ranking.scores(self._runs, list(self._judgments.values()))

    def trivial_baseline(self, training: Sequence[Example]) -> Baseline:
        one_order = {document: -place for place, document in enumerate(self._documents[: ranking.DEPTH])}
        scores = ranking.scores([one_order] * len(self._judgments), list(self._judgments.values()))
        return Baseline("one ranking for all", scores[self.main_metric])


def _vectors(predictions: Sequence[Prediction], similarity: str) -> np.ndarray:
    return ranking.comparable(np.array([prediction["embedding"] for prediction in predictions]), similarity)


def are_positive_pairs(examples: Sequence[Example]) -> bool:
    """With one score for all, the best fit would be one vector for every text."""
    scores = {example.get("label") for example in examples}
    if None in scores and len(scores) > 1:
        lacking = next(example for example in examples if "label" not in example)
        raise InputError(f"{lacking.where} has no score, and other pairs have one. Give all a score, or none.")
    if len(scores) == 1 and len(examples) > 1 and None not in scores:
        score = examples[0]["label"]
        if score <= 0:
            raise InputError(f"Every pair has the score {score:g}, so none belongs together. Add some that do.")
        return True
    return None in {example.get("label") for example in examples[:1]}
