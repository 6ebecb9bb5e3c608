"""The judge for tagging. Each word is a row of the frozen model, and its label is the type of its entity or none."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert_keras.data import near_copies
from bert_keras.data.examples import Example
from bert_keras.finetuning import cross_validation, frozen_vectors, holding_out
from bert_keras.finetuning.cross_validation import Problem
from bert_keras.finetuning.linear_heads import Rows
from bert_keras.inference.pipeline import Pipeline
from bert_keras.labelling.judges import Judge, Opinions, Survey, lead_of_best
from bert_keras.tasks.base.entities.task import EntityTask
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.tagging import decoding
from bert_keras.text import packing
from bert_keras.text.unicode import Text
from bert_keras_runtime.outputs import text_of

_MOST_WORDS = 40_000
_FREEDOM = 5.0  # Of the head, as scikit-learn's C. A freer one finds fewer of the wrong labels.
_NO_ENTITY = 0  # The types follow it.


class _Words(NamedTuple):
    offsets: np.ndarray  # [words, 2]
    vectors: np.ndarray  # [words, width]


class EntityJudge(Judge):
    @property
    def _task(self) -> EntityTask:
        assert isinstance(self.pipeline.task, EntityTask)
        return self.pipeline.task

    def learn(self, examples: Sequence[Example]) -> Opinions:
        logits = self._cross_validated(examples)
        offsets, types = {}, {}
        for row, words in self._words(examples):
            offsets[row], types[row] = words.offsets, self._types(examples[row], words)
            if row not in logits and self.head:
                logits[row] = self.head.logits(words.vectors)
        rows = range(len(examples))
        targets = np.eye(len(self._task.types) + 1, dtype=np.float32)[np.concatenate([types[row] for row in rows])]
        of_words = cross_validation.mixture_of(np.concatenate([logits[row] for row in rows]), targets, True).doubt
        doubts = np.split(of_words, np.cumsum([len(types[row]) for row in rows])[:-1])

        findings = [self._findings(examples[row], offsets[row], types[row], logits[row], doubts[row]) for row in rows]
        return Opinions(
            np.array([own.max(initial=0) for own in doubts]),  # A text is as doubtful as its most doubtful word.
            ["; ".join(said for doubt, said in found if doubt > found[0][0] / 2) for found in findings],
            np.array([_overlap(logits[row].argmax(1), types[row]) for row in rows]),
            [],
        )

    def _cross_validated(self, examples: Sequence[Example]) -> dict[int, np.ndarray]:
        """Fits the head on a sample of whole texts, and returns their words' logits by the text's place."""
        groups = holding_out.groups_of(self._task, examples, near_copies.sketches(map(text_of, examples)))
        if len(set(groups)) < len(groups) / 2:  # The texts follow a few templates.
            groups = holding_out.groups_of(self._task, examples, None)
        order = np.argsort(np.random.default_rng(0).permutation(len(examples))[groups], kind="stable")
        sample: dict[int, _Words] = {}
        for part in np.array_split(order, len(order) // 500 + 1):
            if sum(len(words.offsets) for words in sample.values()) < _MOST_WORDS:
                sample |= {int(part[n]): words for n, words in sorted(self._words([examples[row] for row in part]))}

        labels = len(self._task.types) + 1
        targets = np.eye(labels, dtype=np.float32)[
            np.concatenate([self._types(examples[r], sample[r]) for r in sample])
        ]
        rows = Rows(np.concatenate([words.vectors for words in sample.values()]), targets, np.ones(len(targets), "f"))
        sizes = [len(words.offsets) for words in sample.values()]
        no_hints = rows.where(np.zeros(len(targets), bool))
        problem = Problem(rows, np.repeat(groups[list(sample)], sizes), no_hints, True, np.ones(labels))
        fit = cross_validation.best(problem, lambda own: [cross_validation.unbalanced_head(problem, own, _FREEDOM)])
        self.head = fit.head
        return dict(zip(sample, np.split(fit.logits, np.cumsum(sizes)[:-1]), strict=True))

    def _findings(
        self, example: Example, offsets: np.ndarray, types: np.ndarray, logits: np.ndarray, doubts: np.ndarray
    ) -> list[tuple[float, str]]:
        """Returns the entities on which the model and the labels differ, each with its doubt, the surest first."""
        text, names, found = text_of(example), ["", *self._task.types], []
        for first, stop, own in _runs(types):
            mention = text[offsets[first, 0] : offsets[stop - 1, 1]]
            if (best := logits[first:stop].sum(0).argmax()) != own:
                said = f"mistyped: {mention} is {names[best]}, not {names[own]}" if best else f"spurious: {mention}"
                found.append((float(doubts[first:stop].max()), said))
        for first, stop, best in _runs(np.where(types == _NO_ENTITY, logits.argmax(1), _NO_ENTITY)):
            mention = text[offsets[first, 0] : offsets[stop - 1, 1]]
            found.append((float(doubts[first:stop].max()), f"missed: {mention} is {names[best]}"))
        return sorted(found, reverse=True)

    def survey(self, examples: Sequence[Example]) -> Survey:
        hidden = self.pipeline.network.encoder.config.hidden_size
        vectors, margins = np.zeros((len(examples), hidden), np.float32), np.full(len(examples), np.inf)
        for row, words in self._words(examples):
            vectors[row] = words.vectors[:, :hidden].sum(0) / max(len(words.vectors), 1)
            if self.head:  # A text is as unsure as its least sure word.
                margins[row] = lead_of_best(self.head.logits(words.vectors)).min(initial=np.inf)
        return Survey(vectors, margins if self.head else None)

    def guesses(self, examples: Sequence[Example]) -> list[Any]:
        """Returns each text's entities as doccano writes them: a start, an end and a type."""
        assert self.head is not None
        return [
            [
                [int(words.offsets[first, 0]), int(words.offsets[stop - 1, 1]), self._task.types[type_ - 1]]
                for first, stop, type_ in _runs(self.head.logits(words.vectors).argmax(1))
            ]
            for _, words in sorted(self._words(examples))
        ]

    def agreement(self, examples: Sequence[Example]) -> np.ndarray:
        assert self.head is not None
        return np.array(
            [
                _overlap(self.head.logits(words.vectors).argmax(1), self._types(examples[row], words))
                for row, words in sorted(self._words(examples))
            ]
        )

    def _types(self, example: Example, words: _Words) -> np.ndarray:
        types = np.full(len(words.offsets), _NO_ENTITY)
        for start, end, label in example["entities"]:
            types[(words.offsets[:, 1] > start) & (words.offsets[:, 0] < end)] = 1 + self._task.type_id(label, example)
        return types

    def _words(self, examples: Sequence[Example]) -> Iterator[tuple[int, _Words]]:
        layout = _stored_word(self.pipeline)
        for row, stored in frozen_vectors.cached(self.pipeline, examples, _embedded):
            words, text = np.frombuffer(stored, layout), text_of(examples[row])
            # An uncased model cannot see capitals, which are the plainest sign of a name.
            spelled = [text[start:end] for start, end in words["offsets"]]
            shapes = [(n > 0 and word[:1].isupper(), word.isupper(), word.islower()) for n, word in enumerate(spelled)]
            vectors = words["vector"].astype(np.float32)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
            yield row, _Words(words["offsets"], np.hstack([vectors, 0.25 * np.reshape(shapes, (-1, 3))], dtype="f"))


def _stored_word(pipeline: Pipeline) -> np.dtype:
    return np.dtype([("offsets", np.int32, 2), ("vector", np.float16, pipeline.network.encoder.config.hidden_size)])


def _embedded(pipeline: Pipeline, examples: Iterator[dict[str, Any]], count: int) -> Iterator[bytes]:
    task, encoder = pipeline.task, pipeline.network.encoder
    assert isinstance(task, EntityTask)

    def embed(texts: dict[str, Text]) -> Tensors:
        features = task.featurize(pipeline.tokenizer, texts)
        encoded = encoder.encode({name: features[name] for name in packing.ENCODER_INPUTS}, hidden_states=True)
        # The last block is fitted to pretraining, and the lower ones know more of the word itself.
        tokens, words = tf.reduce_mean(encoded["hidden_states"][:, 1:], 1), decoding.find_words(features)
        vectors = decoding.stitch(tokens, words, features, task.max_length - 2, task.window_stride)
        return {"vector": vectors, "offsets": tf.stack([words.starts, words.ends], -1), "is_real": words.is_real}

    for row in frozen_vectors.answers_of(pipeline, embed, examples, count):
        words = np.zeros(row["is_real"].sum(), _stored_word(pipeline))
        words["offsets"], words["vector"] = row["offsets"][row["is_real"]], row["vector"][row["is_real"]]
        yield words.tobytes()


def _runs(types: np.ndarray) -> list[tuple[int, int, int]]:
    """Returns each run of words of one entity type: its first word, the word after its last, and the type."""
    runs, first = [], 0
    for type_, words in itertools.groupby(types):
        stop = first + len(list(words))
        runs += [(first, stop, int(type_))] if type_ != _NO_ENTITY else []
        first = stop
    return runs


def _overlap(guessed: np.ndarray, types: np.ndarray) -> float:
    ours, theirs = set(_runs(guessed)), set(_runs(types))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1.0
