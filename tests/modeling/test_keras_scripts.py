"""Models that users build from our layers, in their own Keras scripts."""

import itertools

import keras
import numpy as np
import pandas
import pytest
import scipy.special
import tensorflow as tf
import tokenizers
from support import TOKENS, assert_close, toy_tokenizer

import bert_keras as bk

TEXTS, LABELS = ["good film", "the food is bad", "good", "bad sky in rome, 臺北"], [1, 0, 1, 0]
INPUTS = toy_tokenizer()(TEXTS)


def classifier(toy, *layers, **options):
    text, encoder = keras.Input((), dtype="string"), bk.BertEncoder.from_pretrained(toy, **options)
    vectors = encoder(bk.Tokenizer.from_pretrained(toy)(text))["sequence_output"]
    for layer in layers or [bk.layers.Pooling()]:
        vectors = layer(vectors)
    return keras.Model(text, keras.layers.Dense(1, activation="sigmoid")(vectors)), encoder


def reloaded(model, path):
    model.save(path)
    return keras.saving.load_model(path)


@pytest.mark.slow
def test_a_model_with_strings_in_fits_on_lists_arrays_and_datasets_and_saves(toy, tmp_path):
    model, _ = classifier(toy)
    model.compile(bk.create_optimizer(3e-3, 40), "binary_crossentropy", metrics=["accuracy"])
    model.fit(TEXTS, LABELS, epochs=20, validation_data=(TEXTS, LABELS), class_weight={0: 2.0, 1: 1.0}, verbose=0)
    model.fit(np.array(TEXTS), np.array(LABELS), validation_split=0.25, verbose=0)
    model.fit(tf.data.Dataset.from_tensor_slices((TEXTS, LABELS)).batch(2), shuffle=False, verbose=0)
    assert model.evaluate(pandas.Series(TEXTS), LABELS, verbose=0)[1] == 1
    for suffix in ("keras", "h5"):
        model.save(tmp_path / f"model.{suffix}")
        loaded = keras.saving.load_model(tmp_path / f"model.{suffix}", compile=False)
        np.testing.assert_allclose(loaded.predict(TEXTS, verbose=0), model.predict(TEXTS, verbose=0), atol=1e-6)


def test_pairs_go_in_as_columns_or_as_rows():
    first, second = keras.Input((), dtype="string"), keras.Input((1,), dtype="string")
    model = keras.Model([first, second], toy_tokenizer()(first, second, max_length=8, pad=True)["token_ids"])
    expected = toy_tokenizer()(["ada", "bob"], ["paris", "rome"], 8, True)["token_ids"]
    for pairs in ([["ada", "bob"], ["paris", "rome"]], [("ada", "paris"), ("bob", "rome")]):
        np.testing.assert_array_equal(model.predict(pairs, verbose=0), expected)
    with pytest.raises(bk.InputError, match="one string for each example"):
        toy_tokenizer()(tf.constant([["a", "b"]]))


def test_single_strings_in_a_dataset_can_be_batched(toy):
    tokenizer, encoder = toy_tokenizer(), bk.BertEncoder.from_pretrained(toy)
    (batch,) = tf.data.Dataset.from_tensor_slices(TEXTS).map(lambda text: tokenizer(text, max_length=16)).batch(8)
    tf.nest.map_structure(np.testing.assert_array_equal, batch, tokenizer(TEXTS, max_length=16, pad=True))
    of_one = tf.function(lambda text: encoder(tokenizer(text))["pooled_output"])(tf.constant(TEXTS[0]))
    np.testing.assert_allclose(of_one, encoder(INPUTS)["pooled_output"][:1], atol=1e-5)
    with pytest.raises(bk.InputError, match="attention_mask"):
        encoder(INPUTS | {"attention_mask": INPUTS["padding_mask"]})


@pytest.mark.parametrize(
    "make", [keras.layers.GlobalAveragePooling1D, lambda: keras.layers.Bidirectional(keras.layers.LSTM(4))]
)
def test_kerass_mask_flows_so_padding_changes_nothing(toy, make):
    model, _ = classifier(toy, keras.layers.Dense(8), make())
    np.testing.assert_allclose(
        model.predict(TEXTS, verbose=0), model.predict(TEXTS, batch_size=1, verbose=0), atol=1e-5
    )


def test_the_layer_mix_has_a_mask_too(toy):
    states = bk.BertEncoder.from_pretrained(toy, output_hidden_states=True)(INPUTS)["hidden_states"]
    pooled = keras.layers.GlobalAveragePooling1D()(bk.layers.LayerMix()(states))
    np.testing.assert_allclose(pooled[2], states.numpy()[2, :, :3].mean((0, 1)), atol=1e-5)
    np.testing.assert_allclose(bk.layers.Pooling()(states[:, -1])[2], states.numpy()[2, -1, :3].mean(0), atol=1e-5)


def test_from_pretrained_applies_its_options_or_refuses_them(toy):
    encoder = bk.BertEncoder.from_pretrained(toy, hidden_dropout_prob=0.3, dtype="mixed_bfloat16")
    assert encoder.blocks[0].dropout.rate == 0.3
    assert encoder(INPUTS)["pooled_output"].dtype == tf.bfloat16
    assert bk.BertPretrainer.from_pretrained(toy, hidden_dropout_prob=0.3).encoder.config.hidden_dropout_prob == 0.3
    with pytest.raises(bk.InputError, match='Did you mean "hidden_dropout_prob"'):
        bk.BertEncoder.from_pretrained(toy, hidden_dropout=0.3)


def test_two_encoders_have_distinct_paths(toy):
    weights = [weight for _ in range(2) for weight in bk.BertEncoder.from_pretrained(toy).weights]
    assert len({weight.path for weight in weights}) == len(weights)


@pytest.mark.parametrize("how", ["encoder", "one layer"])
@pytest.mark.slow
def test_lora_trains_little_and_survives_saving(toy, tmp_path, how):
    model, encoder = classifier(toy)
    if how == "encoder":
        encoder.enable_lora(rank=2)
        assert {w.name for block in encoder.blocks for w in block.trainable_weights} == {
            "lora_kernel_a",
            "lora_kernel_b",
        }
        assert not encoder.embeddings.trainable_weights
    else:
        encoder.blocks[0].expand.enable_lora(2)
    before = encoder(INPUTS)["sequence_output"]
    model.compile(bk.create_optimizer(1e-2, 20), "binary_crossentropy")
    model.fit(TEXTS, LABELS, epochs=5, verbose=0)
    assert np.abs(encoder(INPUTS)["sequence_output"] - before).max() > 0.01
    loaded = reloaded(model, tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(TEXTS, verbose=0), model.predict(TEXTS, verbose=0), atol=1e-5)
    assert [w.name for w in loaded.trainable_weights] == [w.name for w in model.trainable_weights]
    loaded.fit(TEXTS, LABELS, verbose=0)
    assert all(w.numpy().any() for w in loaded.trainable_weights if w.name.startswith("lora"))


@pytest.mark.slow
def test_a_quantized_model_survives_saving(toy, tmp_path):
    pipeline = bk.Pipeline.create("fill_mask", toy)
    exact = pipeline.network.encoder(INPUTS)["sequence_output"]
    pipeline.network.quantize("int8")
    encoder = pipeline.network.encoder
    assert encoder.blocks[0].expand.kernel.dtype == "int8"
    quantized = encoder(INPUTS)["sequence_output"]
    np.testing.assert_allclose(quantized, exact, atol=0.1)
    np.testing.assert_array_equal(reloaded(encoder, tmp_path / "encoder.keras")(INPUTS)["sequence_output"], quantized)
    pipeline.save(tmp_path / "folder")
    np.testing.assert_allclose(
        bk.BertEncoder.from_pretrained(tmp_path / "folder")(INPUTS)["sequence_output"], exact, atol=0.1
    )


def test_frozen_blocks_stay_frozen_and_a_model_on_the_encoders_own_tensors_saves(toy, tmp_path):
    encoder = bk.BertEncoder.from_pretrained(toy)
    encoder.blocks[0].trainable = False
    assert [block.trainable for block in reloaded(encoder, tmp_path / "encoder.keras").blocks] == [False, True]
    model = keras.Model(encoder.input, keras.layers.GlobalAveragePooling1D()(encoder.output["sequence_output"]))
    loaded = reloaded(model, tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(INPUTS), model(INPUTS), atol=1e-6)
    assert len(loaded.trainable_weights) == len(model.trainable_weights) < len(model.weights)


@pytest.mark.slow
def test_added_tokens_get_the_ids_of_tokenizers_and_start_from_their_pieces(toy, tmp_path):
    added, text = ["COVID", "语言", "paris", "COVID"], "covid19 [MASK] 使用语言 parisian"
    reference = tokenizers.BertWordPieceTokenizer({token: index for index, token in enumerate(TOKENS)})
    reference.add_tokens(added)
    model = bk.Pipeline.create("fill_mask", toy, add_tokens=added)
    expected = reference.encode(text.replace("[MASK]", ""), add_special_tokens=False).ids
    for tokenizer in (model.tokenizer, bk.Tokenizer.from_pretrained(toy, add_tokens=added)):
        assert tokenizer.tokenize(text.replace("[MASK]", ""))["ids"] == expected
    table = model.network.encoder.embeddings.tokens.embeddings.numpy()
    np.testing.assert_allclose(table[-1], table[[TOKENS.index("语"), TOKENS.index("言")]].mean(0), atol=1e-6)
    assert len(table) == model.network.head.bias.shape[0] == len(TOKENS) + 2
    for export in (bk.export.checkpoint(model, tmp_path / "theirs"), bk.export.tflite(model, tmp_path / "a.tflite")):
        assert_close(bk.load(export, "fill_mask").predict(text), model.predict(text))


def test_a_longer_position_table_keeps_short_texts_answers(toy):
    longer = bk.BertEncoder.from_pretrained(toy, max_position_embeddings=1100)
    np.testing.assert_array_equal(
        longer(INPUTS)["pooled_output"], bk.BertEncoder.from_pretrained(toy)(INPUTS)["pooled_output"]
    )
    assert len(np.unique(longer.embeddings.positions.embeddings.numpy(), axis=0)) == 1100
    assert longer(toy_tokenizer()("ada " * 2000, max_length=1100))["sequence_output"].shape == (1, 1100, 32)


def test_the_crf_layer_against_brute_force(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    crf, table = bk.layers.CRF(3), keras.layers.Embedding(5, 3, "normal", mask_zero=True)
    model = keras.Model(ids, crf(table(ids)))
    model.set_weights([np.random.default_rng(0).normal(0, 0.3, weight.shape) for weight in model.get_weights()])
    model.compile("adam", bk.layers.CRF.loss)
    logits, moves = table.get_weights()[0][[1, 4, 2]], 10 * crf.get_weights()[0]
    paths = list(itertools.product(range(3), repeat=3))
    scores = [logits[range(3), path].sum() + moves[path[:-1], path[1:]].sum() for path in paths]
    x, y = np.array([[1, 4, 2, 0]]), np.array([[*paths[5], 0]])
    for one in (model, reloaded(model, tmp_path / "model.keras")):
        assert one.evaluate(x, y, verbose=0) == pytest.approx(
            (scipy.special.logsumexp(scores) - scores[5]) / 3, abs=1e-5
        )
        assert one.predict(x, verbose=0)[0].tolist() == [*np.eye(3)[list(paths[np.argmax(scores)])].tolist(), [0, 0, 0]]


def test_the_optimizer_obeys_exclusions_constraints_and_kerass_options():
    kept, decayed, bounded = (
        keras.Variable(np.ones((2, 2), "f"), name=name) for name in ("kept", "decayed", "bounded")
    )
    bounded.constraint = keras.constraints.MaxNorm(0.5)
    for exclusion in ({"var_list": [kept]}, {"var_names": ["kept"]}):
        optimizer = bk.create_optimizer(0.1, 10, warmup=0)
        optimizer.exclude_from_weight_decay(**exclusion)
        optimizer.apply([tf.zeros((2, 2))] * 3, [kept, decayed, bounded])
    np.testing.assert_allclose(
        [kept[0, 0], decayed[0, 0], np.linalg.norm(bounded[:, 0])], [1, 0.999**2, 0.5], atol=1e-3
    )
    assert decayed[0, 0] < 1
    assert bk.create_optimizer(use_ema=True).use_ema
    optimizer.clipvalue = 1.0
    with pytest.raises(bk.InputError, match="clipvalue"):
        optimizer.apply([tf.zeros((2, 2))], [kept])
