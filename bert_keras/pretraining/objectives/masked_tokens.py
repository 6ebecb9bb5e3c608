"""The masked language model: some tokens are hidden, and the model predicts them from both sides."""

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import heads
from bert_keras.pretraining.objectives.contract import Objective, Rows
from bert_keras.training.losses import is_correct, vocabulary_cross_entropy
from bert_keras.training.step import Tensors
from bert_keras.training.trainer import Batch


class MaskedTokens(Objective):
    head_name, output, target = "masked_lm", "mlm_logits", "masked_ids"
    measures = dict.fromkeys(("mlm_loss", "mlm_accuracy"), "masked_weights")
    losses = ("mlm_loss",)

    def featurize(self, rows: Rows) -> Batch:
        token_ids, positions, masked_ids, weights = rows.masker(rows.token_ids, rows.draws, rows.begins_word)
        return {"token_ids": token_ids, "masked_positions": positions}, {
            "masked_ids": masked_ids,
            "masked_weights": weights,
        }

    def head(self, config: BertConfig) -> keras.Layer:
        return heads.MaskedLanguageHead(config)

    def positions(self, inputs: Tensors) -> tf.Tensor:
        return tf.cast(inputs["masked_positions"], tf.int32)

    def measure(self, outputs: Tensors, targets: Tensors) -> Tensors:
        pair = targets["masked_ids"], outputs["mlm_logits"]
        return {"mlm_loss": vocabulary_cross_entropy(*pair), "mlm_accuracy": is_correct(*pair)}
