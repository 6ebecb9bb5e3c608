"""A step on the data: each pair gains the model's own near misses as its negatives."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bert_keras.checkpoints.record import Checkpoint
from bert_keras.data.examples import Example, on_disk
from bert_keras.data.source import Report
from bert_keras.errors import InputError
from bert_keras.finetuning import reading
from bert_keras.finetuning.reading import LabelledData
from bert_keras.finetuning.settings import Request
from bert_keras.inference import task_selection
from bert_keras.inference.pipeline import Pipeline
from bert_keras.settings.options import Data
from bert_keras.system.reporting import log
from bert_keras.tasks import TaskLike
from bert_keras.tasks.base import ranking, retrieval_rows
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.tasks.base.retrieval_rows import negatives_of
from bert_keras.tasks.embedding.scorers import are_positive_pairs
from bert_keras.tasks.embedding.task import Embedding
from bert_keras.tasks.regression import Regression

# A text that scores within this share of the positive is likely a right answer too (Moreira et al. 2024).
_MARGIN = 0.05


def read(task: TaskLike, start: Checkpoint, train: Data, eval_data: Data | None, request: Request) -> LabelledData:
    """Reads pairs that belong together, and gives each its negatives. For a reranker, they become scored pairs."""
    given, report, count = reading.task_settings(request), Report(), request.settings.mine_negatives or 1
    chosen = task_selection.for_training(task, start, given)
    if not isinstance(chosen, Embedding | Regression):
        raise InputError(
            f"mine_negatives is for embedding and regression, and the task is {chosen.name}. Leave it out."
        )
    embedding = chosen if isinstance(chosen, Embedding) else task_selection.for_training(Embedding, start, {})
    miner = Pipeline.from_checkpoint(start, embedding)
    pairs = read_labelled(embedding, train, request.reading, report=report)
    data = reading.split(embedding, start, pairs, report, eval_data, request)

    def mined(examples: Sequence[Example]) -> Sequence[Example]:
        found = with_near_misses(miner, examples, count) if examples else []
        if isinstance(chosen, Embedding):
            return found
        return on_disk(
            pair
            for one in found
            for pair in retrieval_rows.as_scored_pairs(one["text"], [one["text_pair"]], negatives_of(one), one.where)
        )

    # Each side is mined by itself, so that no held-out text is trained on as a negative.
    training, held_out = mined(data.training), mined(reading.selected(data.examples, data.is_held_out))
    scored = data.scored
    if isinstance(chosen, Regression) and are_positive_pairs(scored):  # A reranker is scored on wrong pairs too.
        scored = held_out or mined(scored)
    examples = on_disk([*training, *held_out])
    return dataclasses.replace(
        data,
        task=dataclasses.replace(chosen.with_settings_from_data(training), trained_columns=report.columns),
        examples=examples,
        is_held_out=np.arange(len(examples)) >= len(training),
        scored=scored,
    )


def with_near_misses(embedder: Pipeline, examples: Sequence[Example], count: int) -> Sequence[Example]:
    """Each pair gains the texts of other rows that are closest to its query, among those that are clearly wrong."""
    if not are_positive_pairs(examples):
        raise InputError("Negatives are mined for pairs that belong together, and these have scores. Leave it out.")
    assert isinstance(embedder.task, Embedding)
    texts = list(dict.fromkeys(text for one in examples for text in (one["text_pair"], *negatives_of(one))))
    places = {text: place for place, text in enumerate(texts)}
    right: dict[str, list[int]] = defaultdict(list)
    for example in examples:
        right[example["text"]].append(places[example["text_pair"]])
    similarity = embedder.task.similarity
    vectors = ranking.comparable(embedder.embed(texts, "document"), similarity)
    queries = ranking.comparable(embedder.embed((example["text"] for example in examples), "query"), similarity)

    def extended(example: Example, scores: np.ndarray) -> Example:
        own, given = scores[places[example["text_pair"]]], negatives_of(example)
        is_wrong = scores < own - _MARGIN * abs(own)
        is_wrong[[*right[example["text"]], *map(places.__getitem__, given)]] = False
        wrong = np.flatnonzero(is_wrong)
        nearest = [texts[place] for place in wrong[ranking.best(scores[wrong], count)]]
        return retrieval_rows.with_negatives(example, [*given, *nearest], example.where)

    mined = on_disk(map(extended, examples, ranking.similarities(queries, vectors)))
    added = sum(len(negatives_of(new)) - len(negatives_of(old)) for new, old in zip(mined, examples, strict=True))
    log.info("Mined %s negatives for %s pairs.", f"{added:,}", f"{len(examples):,}")
    return mined
