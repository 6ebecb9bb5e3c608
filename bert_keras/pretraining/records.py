"""Pretraining batches from TFRecords, whose pairs and masks are used as they are."""

import itertools
import math

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.tfrecords import Records
from bert_keras.errors import InputError
from bert_keras.training.trainer import Batch

_INPUTS = {
    "token_ids": "input_ids",
    "segment_ids": "segment_ids",
    "padding_mask": "input_mask",
    "masked_positions": "masked_lm_positions",
}
_TARGETS = {"masked_ids": "masked_lm_ids", "masked_weights": "masked_lm_weights"}


def shuffling_stride(count: int) -> int:
    """Returns a stride that visits each of `count` items once, well mixed, with no list to shuffle.

    It divides `count` in about the golden ratio, and shares no factor with it.
    """
    return next(stride for stride in itertools.count(int(0.618034 * count)) if math.gcd(stride, count) == 1)


class RecordBatches:
    def __init__(self, records: Records, numbers: range, vocabulary: Vocabulary, batch_size: int, seed: int) -> None:
        self._records, self._numbers, self._vocabulary = records, numbers, vocabulary
        self._batch_size, self._seed, self._stride = batch_size, seed, shuffling_stride(len(numbers))
        self.examples_per_epoch, self.steps_per_epoch = len(numbers), math.ceil(len(numbers) / batch_size)

    def __call__(self, step: int, rows: slice = slice(None)) -> Batch:
        count, chosen = len(self._numbers), []
        for number in range(step * self._batch_size, (step + 1) * self._batch_size)[rows]:
            epoch, place = divmod(number, count)
            chosen.append(self._records[self._numbers[(place * self._stride + hash((self._seed, epoch))) % count]])
        if len({tuple(map(len, record.values())) for record in chosen}) > 1:
            raise InputError("The TFRecords have different lengths. Train on those of one max_seq_length at a time.")

        def stacked(name: str) -> np.ndarray:
            return np.stack([record[name] for record in chosen])

        inputs = {ours: stacked(theirs) for ours, theirs in _INPUTS.items()}
        targets = {ours: stacked(theirs) for ours, theirs in _TARGETS.items()}
        ids, vocabulary = inputs["token_ids"], self._vocabulary
        if (
            max(ids.max(), targets["masked_ids"].max()) >= len(vocabulary.tokens)
            or (ids[:, 0] != vocabulary.ids[vocabulary.start]).any()
        ):
            raise InputError(
                "The TFRecords were made with another vocabulary than the model's. Pass the --vocab that made them."
            )
        labels = np.concatenate([record["next_sentence_labels"] for record in chosen])
        return inputs, targets | {"sentence_labels": labels, "sentence_weights": np.ones(len(chosen), np.float32)}
