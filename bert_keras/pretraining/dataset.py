"""Pretraining batches. Example number n is a function of n and the seed, and of nothing drawn before it."""

import dataclasses
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data import corpus as corpus_files
from bert_keras.data import tfrecords
from bert_keras.errors import InputError, check_choice, check_instance, check_range
from bert_keras.pretraining import objectives, preparation, shards
from bert_keras.pretraining.masking import Masker
from bert_keras.pretraining.objectives.contract import Rows
from bert_keras.pretraining.preparation import fingerprint, prepare
from bert_keras.pretraining.records import RecordBatches, shuffling_stride
from bert_keras.pretraining.shards import Split
from bert_keras.settings.options import Corpus, ObjectiveOptions
from bert_keras.settings.validation import check_names, check_types
from bert_keras.system.reporting import log
from bert_keras.text.packing import special_token_count
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.training.trainer import Batch, epoch_dataset

HELD_OUT_SHARE = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExampleSettings:
    max_length: int = 128
    mask_rate: float = 0.15
    whole_words: bool = False
    sentence_task: str = "next"
    objective: str = "masked"
    dictionary: str | None = None

    def __post_init__(self) -> None:
        check_types(self)
        check_range("max_length", self.max_length, 8)
        check_range("mask_rate", self.mask_rate, 0.01, 0.9)
        objectives.choose(self.objective, self.sentence_task)

    @classmethod
    def for_model(cls, vocabulary: Vocabulary, longest: int, given: Mapping[str, Any]) -> "ExampleSettings":
        """Returns the `given` settings, with the model's defaults for the others.

        The default sentence task is the objective's own, or else that of the tokenizer's family.
        """
        check_names(given, cls)
        own = objectives.choose(given.get("objective", cls.objective))[0].sentence_task
        defaults: dict[str, Any] = {
            "max_length": min(cls.max_length, longest),
            "sentence_task": own or vocabulary.family.sentence_task,
        }
        if given.get("dictionary"):
            if given.get("whole_words") is False:
                raise InputError("A dictionary is for masking whole words, which is turned off. Leave one out.")
            given = {**given, "dictionary": os.fspath(given["dictionary"]), "whole_words": True}
        return cls(**{**defaults, **given})


class Batches:
    def __init__(
        self, corpus: Split, vocabulary: Vocabulary, settings: ExampleSettings, batch_size: int, seed: int
    ) -> None:
        if corpus.tokens < 2 * corpus.documents or not corpus.tokens:
            raise InputError(
                f"The corpus has {corpus.tokens} tokens in {corpus.documents} documents: too few to learn "
                "from. Add text."
            )
        self._objectives = _, self._sentences = objectives.choose(settings.objective, settings.sentence_task)
        if corpus.documents < self._sentences.fewest_documents:
            raise InputError(
                "The corpus is one document, too small for next-sentence prediction, which draws from another one. "
                "Put blank lines between its documents, set --layout, or use --sentence_task order or none."
            )
        self._corpus, self._settings, self._batch_size, self._seed = corpus, settings, batch_size, seed
        self._vocabulary, self._masker = vocabulary, Masker(vocabulary, settings.mask_rate)
        self._room = settings.max_length - special_token_count(vocabulary, 2 if self._sentences.is_pair else 1)
        # An epoch draws one example from each of this many equal stretches of the corpus.
        self.examples_per_epoch = max(math.ceil(corpus.tokens / self._room), corpus.documents)
        self.steps_per_epoch = math.ceil(self.examples_per_epoch / batch_size)
        self._stride = shuffling_stride(self.examples_per_epoch)

    def __call__(self, step: int, rows: slice = slice(None)) -> Batch:
        numbers = range(step * self._batch_size, (step + 1) * self._batch_size)[rows]
        shape = len(numbers), self._settings.max_length
        stream = np.full(shape, self._vocabulary.ids[self._vocabulary.pad], shards.TOKEN)
        segment_ids, padding_mask = np.zeros((2, *shape), np.int32)
        labels, draws = np.zeros(len(numbers), np.int32), np.empty((Masker.DRAWS, *shape))

        def fill(row: int) -> None:
            random = np.random.default_rng([self._seed, numbers[row]])
            tokens, first_length, labels[row] = self._example(numbers[row], random)
            stream[row, : len(tokens)] = tokens
            segment_ids[row, first_length : len(tokens)] = not self._vocabulary.double_separator
            padding_mask[row, : len(tokens)] = 1
            draws[:, row] = random.random((Masker.DRAWS, shape[1]))

        self._corpus.each(fill, range(len(numbers)))
        begins_word = (stream & shards.BEGINS_WORD) > 0 if self._settings.whole_words else None
        drawn = Rows(shards.ids_of(stream), padding_mask, begins_word, labels, draws, self._masker)
        inputs, targets = {"token_ids": drawn.token_ids, "segment_ids": segment_ids, "padding_mask": padding_mask}, {}
        for own_inputs, own_targets in (objective.featurize(drawn) for objective in self._objectives):
            inputs |= own_inputs
            targets.update(own_targets)
        return inputs, targets

    def _example(self, number: int, random: np.random.Generator) -> tuple[np.ndarray, int, int]:
        """Returns the row's tokens, how many of them are in the first segment, and its sentence label."""
        epoch, place = divmod(number, self.examples_per_epoch)
        stretch = (place * self._stride + hash((self._seed, epoch))) % self.examples_per_epoch
        offset = min(
            int((stretch + random.random()) * self._corpus.tokens / self.examples_per_epoch), self._corpus.tokens - 1
        )
        vocabulary = self._vocabulary
        start, separator = (
            np.array([vocabulary.ids[t]], shards.TOKEN) | shards.BEGINS_WORD
            for t in (vocabulary.start, vocabulary.separator)
        )
        passages, label = self._sentences.draw(self._corpus, offset, self._room, random)
        if not self._sentences.is_pair:
            tokens = np.concatenate([start, *(part for passage in passages for part in (passage, separator))])
            return tokens, len(tokens), label
        between = [separator] * (1 + vocabulary.double_separator)
        return np.concatenate([start, passages[0], *between, passages[1], separator]), len(passages[0]) + 2, label


class Examples:
    """A corpus of text or of TFRecords, split for training and for validation."""

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, settings: ExampleSettings, held_out: float, **reading: Any
    ) -> None:
        self._vocabulary, self._records = tokenizer.vocabulary, None
        if self._vocabulary.row_layout != "start_first":
            raise InputError(
                f"This tokenizer is of a family that is not pretrained here: {self._vocabulary.family.not_pretrained}."
            )
        corpus = corpus if isinstance(corpus, str | os.PathLike) else corpus_files.listed(corpus)
        entries = corpus if isinstance(corpus, list) else [corpus]
        are_texts = isinstance(corpus, list) and corpus_files.are_texts(corpus)
        is_prepared = not are_texts and any(map(shards.recognizes, entries))
        if is_prepared and (len(entries) > 1 or reading.get("layout", "auto") != "auto" or reading.get("encoding")):
            raise InputError("A prepared corpus stands alone. Give other texts, --layout and --encoding to `prepare`.")
        files = [] if are_texts or is_prepared else corpus_files.find_files(corpus)
        self.train: Any
        self.held_out: Any
        if files and tfrecords.recognizes(files[0]):
            self._records, self.name = (
                tfrecords.Records(files),
                fingerprint(files, tokenizer, ["tfrecord", None], False),
            )
            if dataclasses.replace(settings, max_length=ExampleSettings.max_length) != ExampleSettings():
                raise InputError("TFRecords hold their own pairs and masks. Leave out the options that make those.")
            first = len(self._records) - min(round(held_out * len(self._records)), 1000)
            self.train, self.held_out = range(first), range(first, len(self._records)) or None
            self.length = len(self._records[0]["input_ids"])
            log.info(
                "Taking %s records of %d tokens as they are, and holding out the last %d.",
                f"{len(self._records):,}",
                self.length,
                len(self._records) - first,
            )
            return
        if is_prepared:
            prepared = preparation.opened(os.fspath(entries[0]), tokenizer, settings.whole_words, settings.dictionary)
            self.name = f"{prepared.tokens} tokens, checksum {prepared.manifest['checksum']}"
        else:
            prepared = prepare(
                files or corpus, tokenizer, settings.whole_words, dictionary=settings.dictionary, **reading
            )
            self.name = Path(prepared.folder).name
        shards.describe(prepared.manifest, self._vocabulary.unknown)
        (self.train, self.held_out), self.length = prepared.split(held_out), 0
        if held_out:
            log.info("Holding out %d documents.", self.held_out.documents if self.held_out else 0)

    def batches(self, split: Any, settings: ExampleSettings, batch_size: int, seed: int) -> Batches | RecordBatches:
        check_range("batch_size", batch_size, 1)
        if self._records is None:
            return Batches(split, self._vocabulary, settings, batch_size, seed)
        return RecordBatches(self._records, split, self._vocabulary, batch_size, seed)


def pretraining_dataset(
    corpus: Corpus,
    tokenizer: Tokenizer,
    *,
    batch_size: int = 32,
    seed: int = 0,
    split: str = "all",
    layout: str = "auto",
    encoding: str | None = None,
    **settings: Unpack[ObjectiveOptions],
) -> tf.data.Dataset:
    """Batches for `BertPretrainer.fit`.

    Args:
        corpus: Files, folders or globs of text; or the documents themselves, as a list or a dataset of strings.
        tokenizer: The model's.
        batch_size: Examples in a batch.
        seed: Decides the pairs and the masks.
        split: "all", "train" or "held_out". The held-out examples are the same in every epoch.
        layout: What separates documents: "blank_lines", "file", "line" or "wikitext".
        encoding: The files' encoding, where it cannot be detected.
        **settings: How examples are made.

    Returns:
        A dataset whose every pass is an epoch with new pairs and masks. `.repeat()` it to train by steps.

    Example:
        batches = bk.pretraining_dataset("corpus.txt", bk.Tokenizer.from_pretrained(TINY), max_length=64)
    """
    check_instance("The tokenizer", tokenizer, Tokenizer, "Make one with Tokenizer.from_pretrained.")
    check_choice("split", split, ("all", "train", "held_out"))
    examples = ExampleSettings.for_model(tokenizer.vocabulary, ExampleSettings.max_length, settings)
    source = Examples(
        corpus, tokenizer, examples, 0 if split == "all" else HELD_OUT_SHARE, layout=layout, encoding=encoding
    )
    if (chosen := source.held_out if split == "held_out" else source.train) is None:
        raise InputError("The corpus is too small to hold some of it out, which takes 4 distinct documents. Add text.")
    batches = source.batches(chosen, examples, batch_size, seed)
    return epoch_dataset(batches, batches.steps_per_epoch, repeats_itself=split == "held_out")
