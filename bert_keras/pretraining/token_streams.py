"""Sentences as one stream of token ids, with flags for where words, sentences and documents begin."""

from collections.abc import Iterable, Iterator

import numpy as np

from bert_keras.pretraining import shards
from bert_keras.pretraining.shards import BEGINS_DOCUMENT, BEGINS_SENTENCE, BEGINS_WORD
from bert_keras.pretraining.whole_words import WholeWords
from bert_keras.text.tokenizer import Tokenizer

_CHARACTERS_AT_ONCE = 2**17


def of_sentences(
    sentences: Iterable[tuple[str, bool]], tokenizer: Tokenizer, words: WholeWords | None
) -> Iterator[np.ndarray]:
    """Yields token ids with their flags, a batch of sentences at a time."""
    # Byte-level BPE spells a word with the space before it, which splitting into sentences took away.
    space = " " if tokenizer.vocabulary.algorithm == "byte_bpe" else ""
    last_document = 0
    for texts, documents in _batches(sentences, space):
        tokens = tokenizer.split_strings(texts)
        stream = tokens.ids.astype(shards.TOKEN)
        stream[words.beginnings(texts, tokens) if words else tokens.begins_word] |= BEGINS_WORD
        firsts, documents = tokens.firsts[tokens.counts > 0], documents[tokens.counts > 0]
        stream[firsts] |= BEGINS_SENTENCE
        stream[firsts[np.diff(documents, prepend=last_document) > 0]] |= BEGINS_DOCUMENT
        last_document = documents.max(initial=last_document)
        yield stream[tokens.ids >= 0]


def _batches(sentences: Iterable[tuple[str, bool]], space: str) -> Iterator[tuple[list[str], np.ndarray]]:
    texts, documents, size, document = [], [], 0, 0
    for sentence, begins_document in sentences:
        document += begins_document
        texts.append(sentence if begins_document else space + sentence)
        documents.append(document)
        if (size := size + len(sentence)) > _CHARACTERS_AT_ONCE:
            yield texts, np.array(documents)
            texts, documents, size = [], [], 0
    if texts:
        yield texts, np.array(documents)
