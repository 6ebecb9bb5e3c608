"""Drawing one example's text from a corpus: a pair of passages as in the paper, or a full row."""

import numpy as np

from bert_keras.pretraining.shards import BEGINS_SENTENCE, BEGINS_WORD, Split

IS_NEXT, NOT_NEXT = 0, 1
SHORT_SHARE = 0.1  # Fine-tuning meets short inputs, so pretraining should too.
Passages = tuple[list[np.ndarray], int]  # This holds a row's passages and their sentence label.


def sentence_pair(corpus: Split, offset: int, room: int, by_order: bool, random: np.random.Generator) -> Passages:
    """Returns two passages of at most `room` tokens together, and whether the second follows the first.

    Half the time it does not: it is from another document or, `by_order` as in ALBERT, the two are swapped.
    """
    target = int(random.integers(2, room + 1)) if random.random() < SHORT_SHARE else room
    document = corpus.document_around(offset)
    for _ in range(100):  # A document of one token cannot be a pair.
        if len(document) > 1:
            break
        offset = int(random.integers(corpus.tokens))
        document = corpus.document_around(offset)
    passage = _passage(corpus, document, offset, target)
    cut = _cut(passage, random)
    first, second = passage[:cut], passage[cut:]

    label = IS_NEXT if random.random() < 0.5 else NOT_NEXT
    if label == NOT_NEXT and by_order:
        first, second = second, first
    elif label == NOT_NEXT:
        elsewhere = int(random.integers(corpus.tokens - len(document)))
        if elsewhere >= document.start:  # Steps over the document itself.
            elsewhere += len(document)
        # The passage is as long as the true continuation would have been, so that length does not give the label away.
        wanted = max(min(target, len(passage)) - len(first), 1)
        second = _passage(corpus, corpus.document_around(elsewhere), elsewhere, wanted)

    second_size = min(len(second), max(room - len(first), room // 2))
    return [_trim(first, room - second_size, random), _trim(second, second_size, random)], label


def full_row(corpus: Split, offset: int, room: int) -> list[np.ndarray]:
    """Returns running text from a sentence's start, across documents until the row is full, as in RoBERTa."""
    document = corpus.document_around(offset)
    passages = [_passage(corpus, document, offset, room)[:room]]
    while room > len(passages[-1]) + 1:
        room -= len(passages[-1]) + 1  # A separator stands between documents.
        document = corpus.document_around(document.stop % corpus.tokens)
        passages.append(corpus.read(document.start, min(document.stop, document.start + room)))
    return passages


def _passage(corpus: Split, document: range, offset: int, target: int) -> np.ndarray:
    """Returns whole sentences around `offset`, until they reach `target` tokens or the document has no more."""
    reach = max(target, 128)  # A sentence longer than this is entered, or left, in its middle.
    offset = max(min(offset, document.stop - target), document.start)
    low = max(offset - reach, document.start)
    tokens = corpus.read(low, min(offset + target + reach, document.stop))
    starts = np.flatnonzero(tokens & BEGINS_SENTENCE)
    start = starts[starts <= offset - low].max(initial=-1)
    start = offset - low if start < 0 else start
    return tokens[start : starts[starts >= start + target].min(initial=len(tokens))]


def _cut(passage: np.ndarray, random: np.random.Generator) -> int:
    """Returns a random place to cut the passage: between sentences if possible, or else between words.

    The paper pairs a lone sentence with a random one. Cutting it instead keeps the two labels equally frequent.
    """
    for flag in (BEGINS_SENTENCE, BEGINS_WORD):
        places = np.flatnonzero(passage[1:] & flag)
        if len(places):
            return int(places[random.integers(len(places))]) + 1
    return max(len(passage) // 2, 1)


def _trim(tokens: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """As in the paper, each excess token is removed from the front or the back at random."""
    start = random.binomial(max(len(tokens) - size, 0), 0.5)
    return tokens[start : start + size]
