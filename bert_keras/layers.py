"""Layers for models of your own, on top of the encoder."""

from bert_keras.modeling.pooling import LayerMix, Pooling
from bert_keras.tasks.tagging.crf_layer import CRF

__all__ = ["CRF", "LayerMix", "Pooling"]
