"""Pretraining batches. Example number n is a function of n and the seed, and of nothing drawn before it."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.errors import InputError, check_choice, check_instance, check_range
from bert_keras.fields import check_types
from bert_keras.pretraining import sampling, shards
from bert_keras.pretraining.preparation import prepare
from bert_keras.pretraining.shards import Split
from bert_keras.text.masking import Masker
from bert_keras.text.packing import special_token_count
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.training.trainer import Batch, epoch_dataset

HELD_OUT_SHARE = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExampleSettings:
    max_length: int = 128
    mask_rate: float = 0.15
    whole_words: bool = False
    sentence_task: str = "next"  # Or "order", as in ALBERT, or "none", as in RoBERTa.

    def __post_init__(self) -> None:
        check_types(self)
        check_range("max_length", self.max_length, 8)
        check_range("mask_rate", self.mask_rate, 0.01, 0.9)
        check_choice("sentence_task", self.sentence_task, ("next", "order", "none"))

    @classmethod
    def for_model(cls, vocabulary: Vocabulary, longest: int, given: dict[str, Any]) -> "ExampleSettings":
        """What is not `given` follows the model's family: RoBERTa has no sentence task, and ALBERT has order."""
        for name in given:
            check_choice("setting", name, [field.name for field in dataclasses.fields(cls)])
        task = "none" if vocabulary.double_separator else "order" if vocabulary.sentencepiece_model else "next"
        defaults: dict[str, Any] = {"max_length": min(cls.max_length, longest), "sentence_task": task}
        return cls(**defaults | given)


class Batches:
    def __init__(
        self, corpus: Split, vocabulary: Vocabulary, settings: ExampleSettings, batch_size: int, seed: int
    ) -> None:
        check_range("batch_size", batch_size, 1)
        if corpus.tokens < 2 * corpus.documents or not corpus.tokens:
            raise InputError(
                f"The corpus has {corpus.tokens} tokens in {corpus.documents} documents: too few to learn "
                "from. Add text."
            )
        if settings.sentence_task == "next" and corpus.documents < 2:
            raise InputError(
                "The corpus is one document, too small for next-sentence prediction, which draws from another one. "
                "Put blank lines between its documents, set --layout, or use --sentence_task order or none."
            )
        self._corpus, self._settings, self._batch_size, self._seed = corpus, settings, batch_size, seed
        self._vocabulary, self._masker = vocabulary, Masker(vocabulary, settings.mask_rate)
        self._room = settings.max_length - special_token_count(vocabulary, 1 if settings.sentence_task == "none" else 2)
        # An epoch draws one example from each of this many equal stretches of the corpus.
        self.examples_per_epoch = max(math.ceil(corpus.tokens / self._room), corpus.documents)
        self.steps_per_epoch = math.ceil(self.examples_per_epoch / batch_size)
        # Striding by about the golden ratio visits every stretch once, well mixed, with no list to shuffle.
        strides = itertools.count(int(0.618034 * self.examples_per_epoch))
        self._stride = next(stride for stride in strides if math.gcd(stride, self.examples_per_epoch) == 1)

    def __call__(self, step: int, rows: slice = slice(None)) -> Batch:
        numbers = range(step * self._batch_size, (step + 1) * self._batch_size)[rows]
        shape = len(numbers), self._settings.max_length
        stream = np.full(shape, self._vocabulary.ids[self._vocabulary.pad], shards.TOKEN)
        segment_ids, padding_mask = np.zeros((2, *shape), np.int32)
        labels, draws = np.zeros(len(numbers), np.int32), np.empty((Masker.DRAWS, *shape))
        for row, number in enumerate(numbers):
            random = np.random.default_rng([self._seed, number])
            tokens, first_length, labels[row] = self._example(number, random)
            stream[row, : len(tokens)] = tokens
            segment_ids[row, first_length : len(tokens)] = not self._vocabulary.double_separator
            padding_mask[row, : len(tokens)] = 1
            draws[:, row] = random.random((Masker.DRAWS, shape[1]))

        begins_word = (stream & shards.BEGINS_WORD) > 0 if self._settings.whole_words else None
        token_ids, positions, masked_ids, weights = self._masker(shards.ids_of(stream), draws, begins_word)
        inputs = {
            "token_ids": token_ids,
            "segment_ids": segment_ids,
            "padding_mask": padding_mask,
            "masked_positions": positions,
        }
        sentence_weights = np.full(len(numbers), self._settings.sentence_task != "none", np.float32)
        return inputs, {
            "masked_ids": masked_ids,
            "masked_weights": weights,
            "sentence_labels": labels,
            "sentence_weights": sentence_weights,
        }

    def _example(self, number: int, random: np.random.Generator) -> tuple[np.ndarray, int, int]:
        """The row's tokens, how many of them are of the first segment, and its sentence label."""
        epoch, place = divmod(number, self.examples_per_epoch)
        stretch = (place * self._stride + hash((self._seed, epoch))) % self.examples_per_epoch
        offset = min(
            int((stretch + random.random()) * self._corpus.tokens / self.examples_per_epoch), self._corpus.tokens - 1
        )
        vocabulary, task = self._vocabulary, self._settings.sentence_task
        start, separator = (
            np.array([vocabulary.ids[t]], shards.TOKEN) | shards.BEGINS_WORD
            for t in (vocabulary.start, vocabulary.separator)
        )
        if task == "none":
            passages = sampling.full_row(self._corpus, offset, self._room)
            tokens = np.concatenate([start, *(part for passage in passages for part in (passage, separator))])
            return tokens, len(tokens), sampling.IS_NEXT
        first, second, label = sampling.sentence_pair(self._corpus, offset, self._room, task == "order", random)
        between = [separator] * (1 + vocabulary.double_separator)
        return np.concatenate([start, first, *between, second, separator]), len(first) + 2, label


def pretraining_dataset(
    corpus: Any,
    tokenizer: Tokenizer,
    *,
    batch_size: int = 32,
    seed: int = 0,
    split: str = "all",
    layout: str = "auto",
    encoding: str | None = None,
    **settings: Any,
) -> tf.data.Dataset:
    """Batches for `BertPretrainer.fit`, from files, folders or globs of text.

    One pass is an epoch, and each has fresh pairs and masks: `.repeat()` it to train by steps. `split` is "all",
    "train" or "held_out", whose masks stay fixed. `settings` are max_length, mask_rate, whole_words and sentence_task.
    """
    check_instance("The tokenizer", tokenizer, Tokenizer, "Make one with Tokenizer.from_pretrained.")
    check_choice("split", split, ("all", "train", "held_out"))
    examples = ExampleSettings.for_model(tokenizer.vocabulary, ExampleSettings.max_length, settings)
    prepared = prepare(corpus, tokenizer, examples.whole_words, layout, encoding)
    train, held_out = prepared.split(0 if split == "all" else HELD_OUT_SHARE)
    if (documents := held_out if split == "held_out" else train) is None:
        raise InputError(
            f"The corpus has {prepared.documents} documents, and holding some out takes 4 distinct ones. Add text."
        )
    batches = Batches(documents, tokenizer.vocabulary, examples, batch_size, seed)
    return epoch_dataset(batches, batches.steps_per_epoch, repeats_itself=split == "held_out")
