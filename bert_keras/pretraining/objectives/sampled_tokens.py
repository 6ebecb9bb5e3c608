"""The masked language model with a sampled softmax. In a small model, the product with the vocabulary is half a step.

Training scores the tokens that occur in the batch, and one in 16 of the others, each of which stands for 16. So its
loss and accuracy are estimates. Validation scores the whole vocabulary, and the result is an ordinary model.
"""

import math
from typing import Any

import tensorflow as tf

from bert_keras.errors import InputError
from bert_keras.pretraining.objectives.contract import Rows
from bert_keras.pretraining.objectives.masked_tokens import MaskedTokens
from bert_keras.training.losses import Compared
from bert_keras.training.step import Tensors
from bert_keras.training.trainer import Batch

_ONE_IN = 16


class SampledTokens(MaskedTokens):
    def featurize(self, rows: Rows) -> Batch:
        inputs, targets = super().featurize(rows)
        return inputs | {"masked_ids": targets["masked_ids"]}, targets

    def corrupt(self, model: Any, inputs: Tensors, training: bool) -> tuple[Tensors, Tensors]:
        if not training:
            return inputs, {}
        size, ids = model.encoder.config.vocab_size, tf.concat([inputs["token_ids"], inputs["masked_ids"]], 1)
        occurs = tf.math.unsorted_segment_max(tf.ones_like(ids), ids, size) > 0
        # The batch itself decides which others are taken, so a resumed run takes the same.
        is_taken = occurs | tf.equal((tf.range(size) + tf.reduce_sum(ids % _ONE_IN)) % _ONE_IN, 0)
        candidates = tf.cast(tf.where(is_taken)[:, 0], tf.int32)
        return inputs, {
            "candidates": candidates,
            "candidate_weights": tf.where(tf.gather(occurs, candidates), 0.0, math.log(_ONE_IN)),
            "candidate_places": tf.gather(tf.cumsum(tf.cast(is_taken, tf.int32)) - 1, inputs["masked_ids"]),
        }

    def compare(self, outputs: Tensors, targets: Tensors) -> Compared:
        raise InputError("A sampled softmax trains only with its own loss. Leave out loss and metrics.")

    def measure(self, outputs: Tensors, targets: Tensors) -> Tensors:
        if "candidates" not in outputs:
            return super().measure(outputs, targets)
        weighted = {"mlm_logits": outputs["mlm_logits"] + outputs["candidate_weights"]}
        return super().measure(weighted, {"masked_ids": outputs["candidate_places"]})
