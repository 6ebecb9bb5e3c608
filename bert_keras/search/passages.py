"""Cuts long documents into overlapping passages that the embedder reads whole, and embeds them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bert_keras.errors import check_range
from bert_keras.inference.pipeline import Pipeline
from bert_keras.search.database import Encoded
from bert_keras.tasks.base import ranking
from bert_keras.tasks.embedding.task import Embedding
from bert_keras.tasks.search import exact_strings
from bert_keras.text.packing import Tokens


def encode(embedder: Pipeline, texts: Sequence[str]) -> list[Encoded]:
    task = embedder.task
    assert isinstance(task, Embedding)
    tokens = embedder.tokenizer.split_strings([*texts, task.prompt_of("document")])
    # A passage's first word may be split otherwise than in its document, hence two tokens to spare.
    room = task.max_length - int(tokens.counts[-1]) - 4
    check_range("The number of tokens that max_length leaves for a passage", room, 4)
    spans = [list(_spans(tokens, number, len(text), room)) for number, text in enumerate(texts)]
    pieces = (text[start:end] for text, own in zip(texts, spans, strict=True) for start, end in own)
    vectors = ranking.comparable(embedder.embed(pieces, "document"), task.similarity)
    return with_keywords(texts, tokens, spans, vectors)


def with_keywords(texts: Sequence[str], tokens: Tokens, spans: Sequence[Any], vectors: np.ndarray) -> list[Encoded]:
    """`spans` has each text's passages, and `vectors` those of all the texts, end to end."""
    by_text = np.split(vectors, np.cumsum(list(map(len, spans)))[:-1])
    return [
        Encoded(
            np.array(spans[number], "<i4").tobytes(),
            tokens.ids[tokens.firsts[number] :][: tokens.counts[number]].astype("<i4").tobytes(),
            np.array(sorted(exact_strings.in_document(text)), "<i8").tobytes(),
            by_text[number].astype("<f4").tobytes(),
        )
        for number, text in enumerate(texts)
    ]


def _spans(tokens: Tokens, number: int, characters: int, room: int) -> Iterator[tuple[int, int]]:
    """Each passage starts three quarters of the way into the one before, and both its ends lie between words."""
    first, count = tokens.firsts[number], int(tokens.counts[number])
    if count <= room + 2:
        yield 0, characters
        return

    def at_word(low: int, high: int) -> int:
        beginnings = np.flatnonzero(tokens.begins_word[first + low + 1 : first + high + 1])
        return low + 1 + int(beginnings[-1]) if len(beginnings) else high

    start = 0
    while start + room < count:
        stop = at_word(start + room // 2, start + room)
        yield int(tokens.starts[first + start]), int(tokens.ends[first + stop - 1])
        start = at_word(start + room // 4, min(start + 3 * room // 4, stop))
    yield int(tokens.starts[first + start]), characters
