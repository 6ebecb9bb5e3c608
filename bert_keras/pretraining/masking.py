"""Choosing and hiding the tokens that the masked language model has to guess."""

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary


class Masker:
    # Each token needs this many random numbers. The caller draws them, so a row's mask does not depend on its batch.
    DRAWS = 4

    def __init__(self, vocabulary: Vocabulary, rate: float = 0.15) -> None:
        self._rate = rate
        self._mask_id = vocabulary.ids[vocabulary.mask]
        self._is_ordinary = ~np.isin(np.array(vocabulary.tokens, object), vocabulary.special_tokens)
        self._ordinary_ids = np.flatnonzero(self._is_ordinary)

    def __call__(
        self, token_ids: np.ndarray, draws: np.ndarray, begins_word: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Returns the altered ids [rows, length], and the positions, original ids and weights [rows, predictions].

        `draws` is uniform, [DRAWS, rows, length]. With `begins_word`, a word's tokens are chosen together.
        """
        length = token_ids.shape[1]
        spare = 1 if begins_word is None else 2
        predictions = min(int(length * self._rate) + spare, length)
        chosen = self._choose(token_ids, draws[:2], begins_word, predictions)
        positions = np.argsort(~chosen, axis=1, kind="stable")[:, :predictions]
        weights = np.take_along_axis(chosen, positions, 1)
        positions = np.where(weights, positions, 0).astype(np.int32)
        targets = np.where(weights, np.take_along_axis(token_ids, positions, 1), 0)

        # Fine-tuning never sees [MASK], so of the chosen tokens 10% become a random one and 10% stay.
        random_ids = self._ordinary_ids[(draws[2] * len(self._ordinary_ids)).astype(int)]
        altered = np.where(chosen & (draws[3] < 0.9), np.where(draws[3] < 0.8, self._mask_id, random_ids), token_ids)
        return altered.astype(np.int32), positions, targets.astype(np.int32), weights.astype(np.float32)

    def _choose(
        self, token_ids: np.ndarray, draws: np.ndarray, begins_word: np.ndarray | None, limit: int
    ) -> np.ndarray:
        """Takes words in a random order until the row's budget is spent."""
        rows, words = np.indices(token_ids.shape)[0], np.indices(token_ids.shape)[1]
        is_ordinary = self._is_ordinary[token_ids]
        if begins_word is not None:
            words = np.maximum.accumulate(np.where(begins_word, words, 0), axis=1)
        sizes = np.zeros(token_ids.shape, np.int64)  # A word's size is stored at its first column.
        np.add.at(sizes, (rows, words), is_ordinary.astype(np.int64))
        sizes[sizes > limit] = 0

        order: np.ndarray = np.argsort(draws[0], axis=1)
        sizes = np.take_along_axis(sizes, order, 1)
        spent = np.cumsum(sizes, axis=1)
        # The word that crosses the budget is taken by chance, so that the rate is right on average.
        budget = np.maximum(self._rate * is_ordinary.sum(1, keepdims=True), 1)
        taken = (spent - sizes * draws[1][:, :1] <= budget) & (spent <= limit) & (sizes > 0)
        is_taken = np.zeros(token_ids.shape, bool)
        np.put_along_axis(is_taken, order, taken, 1)
        return np.take_along_axis(is_taken, words, 1) & is_ordinary
