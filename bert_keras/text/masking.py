"""Choosing and hiding the tokens that the masked language model has to guess."""

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary


class Masker:
    def __init__(self, vocabulary: Vocabulary, rate: float = 0.15) -> None:
        self._rate = rate
        self._mask_id = vocabulary.ids[vocabulary.mask]
        self._is_ordinary = np.array([token not in vocabulary.special_tokens for token in vocabulary.tokens])
        self._ordinary_ids = np.flatnonzero(self._is_ordinary)

    def __call__(
        self, token_ids: np.ndarray, random: np.random.Generator, begins_word: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """From [rows, length]: the altered ids, and positions, original ids and weights as [rows, predictions].

        With `begins_word`, the tokens of a word are chosen together.
        """
        length = token_ids.shape[1]
        predictions = min(int(length * self._rate) + 1 + (begins_word is not None), length)
        chosen = self._choose(token_ids, random, begins_word, predictions)
        positions = np.argsort(~chosen, axis=1, kind="stable")[:, :predictions]
        weights = np.take_along_axis(chosen, positions, 1)
        positions = np.where(weights, positions, 0).astype(np.int32)
        targets = np.where(weights, np.take_along_axis(token_ids, positions, 1), 0)

        # Fine-tuning never sees [MASK], so of the chosen tokens 10% become a random one and 10% stay.
        draws = random.random(token_ids.shape)
        stand_ins = np.where(draws < 0.8, self._mask_id, random.choice(self._ordinary_ids, token_ids.shape))
        altered = np.where(chosen & (draws < 0.9), stand_ins, token_ids)
        return altered.astype(np.int32), positions, targets.astype(np.int32), weights.astype(np.float32)

    def _choose(
        self, token_ids: np.ndarray, random: np.random.Generator, begins_word: np.ndarray | None, limit: int
    ) -> np.ndarray:
        """Takes words in a random order until the row's budget is spent."""
        rows, length = token_ids.shape
        is_ordinary = self._is_ordinary[token_ids]
        words = np.indices((rows, length))[1]
        if begins_word is not None:
            words = np.maximum.accumulate(np.where(begins_word, words, 0), axis=1)
        sizes = np.zeros((rows, length), np.int32)  # At each word's first column.
        np.add.at(sizes, (np.arange(rows)[:, None], words), is_ordinary)
        sizes[sizes > limit] = 0

        order = np.argsort(random.random((rows, length)), axis=1)
        sizes = np.take_along_axis(sizes, order, 1)
        spent = np.cumsum(sizes, axis=1)
        # The word that crosses the budget is taken by chance, so that the rate is right on average.
        budget = np.maximum(self._rate * is_ordinary.sum(1, keepdims=True), 1)
        taken = (spent - sizes * random.random((rows, 1)) <= budget) & (spent <= limit) & (sizes > 0)
        is_taken = np.zeros((rows, length), bool)
        np.put_along_axis(is_taken, order, taken, 1)
        return np.take_along_axis(is_taken, words, 1) & is_ordinary
