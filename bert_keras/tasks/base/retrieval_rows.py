"""Rows of a query with its right and wrong answers, from which both embedders and rerankers learn."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_keras.data.columns import TEXT, Column, names
from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.errors import InputError, listing

QUERY = dataclasses.replace(TEXT, names=(*TEXT.names, "anchor", "问题"))
POSITIVE_NAMES = names("positive, positives, pos, positive_passages, positive_ctxs")
NEGATIVE = Column(
    "negative",
    names("negative, negatives, neg, hard_negative, hard_negatives, hard_neg, negative_passages, hard_negative_ctxs"),
    "texts",
    "negative_column",
    required=False,
    is_target=True,
)
ENTAILMENT, NEUTRAL, CONTRADICTION = INFERENCE_CLASSES = ("entailment", "neutral", "contradiction")


def negatives_of(example: Mapping[str, Any]) -> list[str]:
    return [text for text in (example.get("negative"), *example.get("more_negatives", ())) if text]


def with_negatives(example: Mapping[str, Any], negatives: Sequence[str], where: str) -> Example:
    fields = {field: value for field, value in example.items() if field != "more_negatives"}
    if negatives or "negative" in fields:
        fields["negative"] = negatives[0] if negatives else ""
    return Example(fields | ({"more_negatives": list(negatives[1:])} if negatives[1:] else {}), where)


def one_for_each_positive(examples: Iterable[Example]) -> Iterator[Example]:
    """As read, `text_pair` and `negative` are lists. An example has one positive, and all of its row's negatives."""
    for example in examples:
        if "text_pair" not in example:
            example.pop("negative", None)
            yield example
            continue
        if not example["text_pair"] and "label" not in example:
            raise InputError(f"{example.where} has no text that answers its query. Add one, or delete the row.")
        for positive in example["text_pair"] or [""]:
            yield with_negatives(example | {"text_pair": positive}, example.get("negative", ()), example.where)


def from_inference(examples: Iterable[Example], report: Report) -> Iterator[Example]:
    """What a premise entails is its positive, and what contradicts it a negative, as in SimCSE (Gao et al. 2021)."""
    by_premise: dict[str, dict[str, list[tuple[str, str]]]] = {}
    for example in examples:
        label = example.get("label")
        if not isinstance(label, str):
            raise InputError(
                f"{example.where}: the label must be one of {listing(INFERENCE_CLASSES)}, as in other rows."
            )
        own = by_premise.setdefault(example["text"], {name: [] for name in INFERENCE_CLASSES})
        own[label.strip().lower()].append((example["text_pair"], example.where))
    for premise, own in by_premise.items():
        for _ in own[NEUTRAL] + ([] if own[ENTAILMENT] else own[CONTRADICTION]):
            report.skip("<pair was|pairs were> skipped as neutral, or as contradicting a premise that entails nothing")
        negatives = [hypothesis for hypothesis, _ in own[CONTRADICTION]]
        for hypothesis, where in own[ENTAILMENT]:
            yield with_negatives({"text": premise, "text_pair": hypothesis}, negatives, where)


def as_scored_pairs(query: str, positives: Sequence[str], negatives: Sequence[str], where: str) -> Iterator[Example]:
    """For a reranker: a right answer scores 1, and a wrong one 0."""
    for texts, score in ((positives, 1.0), (negatives, 0.0)):
        yield from (Example({"text": query, "text_pair": text, "label": score}, where) for text in texts)
