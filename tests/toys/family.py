"""Pre-norm blocks with a gated feed-forward network, and attention that fades with distance, as in ALiBi."""

import tensorflow as tf

from bert_keras.families import Bert
from bert_keras.modeling.positions import LearnedPositions


class LinearBiases(LearnedPositions):
    has_table = False

    def scores(self, query, key, places):
        return super().scores(query, key, places) - 0.25 * tf.cast(tf.abs(places.distances()), query.dtype)


class Alibi(Bert):
    model_type, class_prefix, weight_prefix = "alibi", "Alibi", "model."
    positions, pre_norm, gated = "alibi", True, True
    config_names = {"width": "hidden_size"}
    encoder_layers = Bert.encoder_layers | {"final_norm": "last_norm"}
