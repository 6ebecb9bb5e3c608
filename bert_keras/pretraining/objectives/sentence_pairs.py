"""The objectives that ask whether a row's second passage follows its first. They also decide what a row holds."""

import keras
import numpy as np

from bert_keras.config import BertConfig
from bert_keras.modeling import heads
from bert_keras.pretraining import sampling
from bert_keras.pretraining.objectives.contract import Objective, Rows
from bert_keras.pretraining.shards import Split
from bert_keras.training.losses import cross_entropy, is_correct
from bert_keras.training.step import Tensors
from bert_keras.training.trainer import Batch


class NextSentence(Objective):
    """As in BERT: half the time, the second passage is from another document."""

    head_name, output, target = "sentence", "nsp_logits", "sentence_labels"
    measures = dict.fromkeys(("nsp_loss", "nsp_accuracy"), "sentence_weights")
    losses = ("nsp_loss",)
    is_pair, fewest_documents = True, 2

    def draw(self, corpus: Split, offset: int, room: int, random: np.random.Generator) -> sampling.Passages:
        return sampling.sentence_pair(corpus, offset, room, False, random)

    def featurize(self, rows: Rows) -> Batch:
        weights = np.full(len(rows.token_ids), self.is_pair, np.float32)
        return {}, {"sentence_labels": rows.sentence_labels, "sentence_weights": weights}

    def head(self, config: BertConfig) -> keras.Layer:
        return heads.LinearHead(config, 2, dropout=False)

    def measure(self, outputs: Tensors, targets: Tensors) -> Tensors:
        pair = targets["sentence_labels"], outputs["nsp_logits"]
        return {"nsp_loss": cross_entropy(*pair), "nsp_accuracy": is_correct(*pair)}


class SentenceOrder(NextSentence):
    """As in ALBERT: half the time, two consecutive passages are swapped."""

    fewest_documents = 1

    def draw(self, corpus: Split, offset: int, room: int, random: np.random.Generator) -> sampling.Passages:
        return sampling.sentence_pair(corpus, offset, room, True, random)


class NoSentenceTask(NextSentence):
    """As in RoBERTa: rows are full of running text, and the sentence loss has no weight."""

    is_pair, fewest_documents = False, 1

    def draw(self, corpus: Split, offset: int, room: int, random: np.random.Generator) -> sampling.Passages:
        return sampling.full_row(corpus, offset, room), sampling.IS_NEXT
