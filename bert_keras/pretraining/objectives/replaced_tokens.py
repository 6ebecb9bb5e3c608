"""ELECTRA's objective: a small generator fills the masks, and the encoder tells which tokens are not the original.

The encoder then learns from every token, and not only from the 15% that were masked.
"""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers, heads
from bert_keras.modeling.block import Block
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.modeling.layout import layout_of
from bert_keras.pretraining.objectives.contract import Objective, Rows
from bert_keras.pretraining.objectives.masked_tokens import MaskedTokens
from bert_keras.training.losses import Compared
from bert_keras.training.step import Tensors
from bert_keras.training.trainer import Batch

_DETECTION_WEIGHT = 50  # As in the paper: a choice between two has a far smaller loss than one among 30,000.


class Generator(basic_layers.BuiltLayer):
    """A masked language model of a quarter of the encoder's width, on the encoder's own embeddings."""

    def __init__(self, config: BertConfig, **options: Any) -> None:
        with self.building(options, config=config):
            count = max(config.num_attention_heads // 4, 1)
            width = config.head_size * count
            small = dataclasses.replace(
                config,
                hidden_size=width,
                num_attention_heads=count,
                attention_head_size=None,
                intermediate_size=4 * width,
                embedding_size=config.embedding_size or config.hidden_size,
                tie_word_embeddings=True,
            )
            self.narrow = basic_layers.dense(config.hidden_size, width, basic_layers.initializer(config), "narrow")
            self.blocks = [
                Block(small, index, True, name=f"block_{index}") for index in range(config.num_hidden_layers)
            ]
            self.predictions = heads.MaskedLanguageHead(small, name="predictions")

    def predict(self, encoder: BertEncoder, inputs: Tensors, positions: tf.Tensor, training: bool) -> tf.Tensor:
        """Returns the logits [rows, picks, vocabulary] at `positions`."""
        tokens = self.narrow(encoder.embed(inputs, training=training))
        if not encoder.unpadded:
            tokens = tf.gather(tokens, layout_of(inputs["padding_mask"], True).to_tokens(tf.range(tf.shape(tokens)[0])))
        for block in self.blocks:
            tokens, _ = block(
                tokens,
                inputs["padding_mask"],
                {"picks": positions} if block is self.blocks[-1] else None,
                training=training,
            )
        picked = tf.reshape(tokens, [*tf.unstack(tf.shape(positions)), tokens.shape[-1]])
        return self.predictions(
            {"sequence_output": picked, "token_table": basic_layers.table_of(encoder.embeddings.tokens)}
        )["logits"]


class Detector(basic_layers.BuiltLayer):
    def __init__(self, config: BertConfig, **options: Any) -> None:
        with self.building(options, config=config):
            hidden, initialize = config.hidden_size, basic_layers.initializer(config)
            self.transform = basic_layers.dense(hidden, hidden, initialize, "transform")
            self.dense = basic_layers.dense(hidden, 1, initialize, "dense", dtype="float32")

    def call(self, encoded: Tensors) -> Tensors:
        """Returns the logit that each token was replaced, as [rows, length]."""
        sequence = encoded["sequence_output"]
        vectors = self.transform(tf.reshape(sequence, [-1, sequence.shape[-1]]))
        return {
            "logits": tf.reshape(
                self.dense(basic_layers.ACTIVATIONS[self.config.hidden_act](vectors)), tf.shape(sequence)[:2]
            )
        }


class ReplacedTokens(Objective):
    head_name, output, target = "detector", "detection_logits", "is_replaced"
    measures = dict.fromkeys(("detection_loss", "detection_accuracy"), "token_weights") | MaskedTokens.measures
    losses = ("detection_loss", "mlm_loss")
    sentence_task = "none"

    def featurize(self, rows: Rows) -> Batch:
        """Masks the rows, and adds the random numbers for sampling, so that a resumed run draws the same tokens."""
        masked, targets = MaskedTokens().featurize(rows)
        positions = masked["masked_positions"]
        # The masker used only the first column of the second draws, so these are taken from the other end.
        draws = np.where(targets["masked_weights"], rows.draws[1][:, ::-1][:, : positions.shape[1]], -1)
        inputs = {
            "masked_token_ids": masked["token_ids"],
            "masked_positions": positions,
            "draws": draws.astype(np.float32),
        }
        return inputs, targets | {"token_weights": rows.padding_mask.astype(np.float32)}

    def head(self, config: BertConfig) -> keras.Layer:
        return Detector(config)

    def helpers(self, config: BertConfig) -> dict[str, keras.Layer]:
        return {"generator": Generator(config)}

    def corrupt(self, model: Any, inputs: Tensors, training: bool) -> tuple[Tensors, Tensors]:
        positions, original, draws = tf.cast(inputs["masked_positions"], tf.int32), inputs["token_ids"], inputs["draws"]
        logits = model.generator.predict(
            model.encoder, inputs | {"token_ids": inputs["masked_token_ids"]}, positions, training
        )
        is_at = tf.one_hot(
            tf.where(draws < 0, -1, positions), tf.shape(original)[1], dtype=tf.int32
        )  # [rows, picks, length]
        sampled = tf.reduce_sum(is_at * _sample(tf.stop_gradient(logits), draws)[..., None], 1)
        token_ids = tf.where(tf.reduce_max(is_at, 1) > 0, sampled, original)
        # A token that the generator guessed right counts as original.
        is_replaced = tf.cast(tf.not_equal(token_ids, original), tf.float32)
        return inputs | {"token_ids": token_ids}, {"mlm_logits": logits, "is_replaced": is_replaced}

    def compare(self, outputs: Tensors, targets: Tensors) -> Compared:
        return Compared(outputs["is_replaced"][..., None], outputs["detection_logits"][..., None], "sigmoid")

    def measure(self, outputs: Tensors, targets: Tensors) -> Tensors:
        labels, logits = outputs["is_replaced"], outputs["detection_logits"]
        return {
            "detection_loss": _DETECTION_WEIGHT * tf.nn.sigmoid_cross_entropy_with_logits(labels, logits),
            "detection_accuracy": tf.cast(tf.equal(logits > 0, labels > 0), tf.float32),
        } | MaskedTokens().measure(outputs, targets)


def _sample(logits: tf.Tensor, draws: tf.Tensor, group: int = 128) -> tf.Tensor:
    """Returns the token at which the cumulative probability passes each draw.

    It finds the group of tokens first, and then the token in that group.
    """

    def passed(shares: tf.Tensor, level: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_below = tf.cast(tf.cumsum(shares, -1)[..., :-1] < level[..., None], tf.float32)
        return tf.cast(tf.reduce_sum(is_below, -1), tf.int32), level - tf.reduce_sum(is_below * shares[..., :-1], -1)

    size = logits.shape[-1]
    shares = tf.pad(tf.nn.softmax(tf.reshape(logits, [-1, size])), [[0, 0], [0, -size % group]])
    shares = tf.reshape(shares, [-1, -(-size // group), group])
    groups, rest = passed(tf.reduce_sum(shares, -1), tf.reshape(tf.cast(draws, tf.float32), [-1]))
    within, _ = passed(tf.gather(shares, groups, batch_dims=1), rest)
    return tf.reshape(tf.minimum(groups * group + within, size - 1), tf.shape(draws))
