"""Pre-norm blocks with a gated feed-forward network, and attention that fades with distance, as in ALiBi."""

import tensorflow as tf

from bert_keras.families import Bert
from bert_keras.modeling.positions import LearnedPositions


class LinearBiases(LearnedPositions):
    has_table = False

    def add_bias(self, scores, query_columns, key_columns, block):
        distances = tf.abs(tf.expand_dims(query_columns, 2) - tf.expand_dims(key_columns, 1))
        return scores - 0.25 * tf.expand_dims(tf.cast(distances, scores.dtype), 1)


class Alibi(Bert):
    model_type, class_prefix, weight_prefix = "alibi", "Alibi", "model."
    positions, pre_norm, gated = "alibi", True, True
    config_names = {"width": "hidden_size"}
    encoder_layers = Bert.encoder_layers | {"final_norm": "last_norm"}
