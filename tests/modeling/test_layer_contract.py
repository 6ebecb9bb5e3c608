"""What Keras expects of every layer and model of ours."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import toy_config, toy_tokenizer

import bert_keras as bk
from bert_keras.modeling import encoder, heads
from bert_keras.modeling.block import Block
from bert_keras.modeling.embeddings import Embeddings
from bert_keras.tasks import TASKS
from bert_keras.tasks.base.network import network_for

CONFIG, IDS = toy_config(), toy_tokenizer()(["ada lives in paris", "bob"])
VECTORS = tf.random.stateless_normal([2, 6, 32], [0, 0])
ENCODED = {"sequence_output": VECTORS, "pooled_output": VECTORS[:, 0], "padding_mask": IDS["padding_mask"]}
TOKENS = tf.reshape(VECTORS, [12, 32])


def under(options):
    return bk.BertEncoder(CONFIG, **{name: value for name, value in options.items() if name != "name"})


# How each is made from Keras's options, and what it is called on.
LAYERS = {
    "Tokenizer": (lambda **o: bk.Tokenizer(toy_tokenizer().vocabulary, **o), [tf.constant(["ada", "bob lives"])]),
    "Embeddings": (lambda **o: Embeddings(CONFIG, True, **o), list(IDS.values())),
    "Block": (lambda **o: Block(CONFIG, 0, False, **o), [TOKENS, IDS["padding_mask"]]),
    "ToBatch": (lambda **o: encoder.ToBatch(False, **o), [[TOKENS, IDS["padding_mask"]]]),
    "Pooler": (lambda **o: encoder.Pooler(CONFIG, **o), [VECTORS]),
    "LinearHead": (lambda **o: heads.LinearHead(CONFIG, 3, "sequence_output", crf=True, **o), [ENCODED]),
    "MaskedLanguageHead": (
        lambda **o: heads.MaskedLanguageHead(CONFIG, **o),
        [ENCODED | {"token_table": tf.ones([CONFIG.vocab_size, 32])}],
    ),
    "PoolingHead": (lambda **o: heads.PoolingHead("mean", [], **o), [ENCODED]),
    "CRF": (lambda **o: bk.layers.CRF(["O", "B-X", "I-X"], **o), [VECTORS]),
    "Pooling": (lambda **o: bk.layers.Pooling("max", **o), [VECTORS]),
    "LayerMix": (lambda **o: bk.layers.LayerMix(**o), [tf.stack([VECTORS, -2 * VECTORS], 1)]),
    "BertEncoder": (lambda **o: bk.BertEncoder(CONFIG, **o), [IDS]),
    "BertPretrainer": (
        lambda **o: bk.BertPretrainer(under(o), **o),
        [IDS | {"masked_positions": tf.ones([2, 1], tf.int32)}],
    ),
    "TaskNetwork": (
        lambda **o: network_for(under(o), TASKS["classification"](labels=("a", "b"), early_exit=True), **o),
        [IDS],
    ),
}


def built(name, **options):
    make, arguments = LAYERS[name]
    layer = make(**options)
    return layer, layer(*arguments)


@pytest.mark.parametrize("name", LAYERS)
def test_its_config_rebuilds_it_and_its_paths_are_unique(name):
    layer, outputs = built(name)
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    copy(*LAYERS[name][1])
    copy.set_weights(layer.get_weights())
    tf.nest.map_structure(np.testing.assert_array_equal, copy(*LAYERS[name][1]), outputs)
    assert copy.name == layer.name
    assert len({weight.path for weight in layer.weights}) == len(layer.weights)


@pytest.mark.parametrize("name", LAYERS)
def test_it_obeys_trainable_and_refuses_an_unknown_option(name):
    layer, _ = built(name, trainable=False)
    assert not layer.trainable_weights
    copy = layer.from_config(layer.get_config())
    copy(*LAYERS[name][1])
    assert not copy.trainable_weights
    layer.trainable = True
    assert len(layer.trainable_weights) == len(layer.weights)
    with pytest.raises(ValueError, match="trainabel"):
        built(name, trainabel=False)


@pytest.mark.parametrize("name", LAYERS)
def test_it_obeys_a_dtype_policy(name):
    (half, outputs), (full, _) = built(name, dtype="mixed_bfloat16"), built(name)
    full.set_weights(half.get_weights())
    assert {weight.dtype for weight in half.weights} <= {"float32"}
    assert half.from_config(half.get_config()).dtype_policy == half.dtype_policy
    for ours, exact in zip(tf.nest.flatten(outputs), tf.nest.flatten(full(*LAYERS[name][1])), strict=True):
        np.testing.assert_allclose(tf.cast(ours, tf.float32), exact, atol=0.1)
    if name in ("Embeddings", "Block", "Pooler", "BertEncoder", "Pooling", "LayerMix"):
        assert tf.nest.flatten(outputs)[0].dtype == tf.bfloat16
