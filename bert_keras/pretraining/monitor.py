"""What a pretraining run shows of its model: held-out scores, guesses at masks, and attention."""

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.pretraining.evaluation import Scorer
from bert_keras.pretraining.model import BertPretrainer
from bert_keras.system.reporting import log
from bert_keras.training import model_internals
from bert_keras.training.tensorboard import TensorBoardWriter
from bert_keras.training.trainer import Batch

_SHOWN_ROWS, _CONTEXT = 4, 6


class Monitor:
    def __init__(
        self,
        model: BertPretrainer,
        vocabulary: Vocabulary,
        held_out: list[Batch],
        shown: Batch,
        tensorboard: TensorBoardWriter,
    ) -> None:
        self._tensorboard = tensorboard
        self._model, self._names = model, vocabulary.readable_tokens
        self._mask = vocabulary.mask
        self.scores: dict[str, float] = {}  # These are the latest held-out scores.
        self._held_out, self._score = held_out, Scorer(model)
        self._inputs, self._targets = ({name: v[:_SHOWN_ROWS] for name, v in side.items()} for side in shown)

    def __call__(self, step: int) -> dict[str, float]:
        tensorboard = self._tensorboard
        if scores := self._score(self._held_out) if self._held_out else {}:
            tensorboard.scalars("validation", scores, step)
            log.info("Step %d, held out: %s", step, ", ".join(f"{name} {score:.4f}" for name, score in scores.items()))
        if "masked_ids" in self._targets:
            self._show_guesses(step, tensorboard)
        model_internals.show_attention(tensorboard, self._model.encoder, self._inputs, self._names, step)
        model_internals.show_histograms(
            tensorboard, self._model, model_internals.loss_on(self._model, (self._inputs, self._targets)), step
        )
        self.scores = scores
        return scores

    def _show_guesses(self, step: int, tensorboard: TensorBoardWriter) -> None:
        logits = self._model(self._inputs)["mlm_logits"].numpy()[..., : len(self._names)]
        rows = [["text", "why «it» is asked", "answer", "first guess", "second guess", "third guess"]]
        for row, pick in np.argwhere(self._targets["masked_weights"][:, ::5]) * [1, 5]:
            position = self._inputs["masked_positions"][row, pick]
            words = [self._names[i] for i in self._inputs.get("masked_token_ids", self._inputs["token_ids"])[row]]
            answer = self._names[self._targets["masked_ids"][row, pick]]
            why = {self._mask: "masked", answer: "left as it was"}.get(words[position], "swapped for a random token")
            words[position] = f"«{words[position]}»"
            guesses = [self._names[i] for i in np.argsort(-logits[row, pick])[:3]]
            around = " ".join(words[max(position - _CONTEXT, 0) : position + _CONTEXT + 1])
            rows.append([around, why, answer, *guesses])
        tensorboard.table("guesses", rows, step)
