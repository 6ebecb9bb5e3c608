"""What every family must do. A family in `FAMILIES` is covered with no entry here."""

import keras
import numpy as np
import pytest
import serving_checks
import tensorflow as tf
from support import EXAMPLES, assert_close, toy_config, toy_tokenizer

import bert_keras as bk
from bert_keras.checkpoints import native
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.families import FAMILIES
from bert_keras.modeling import long_rows, weights

TEXTS = ["ada lives in paris", "bob", "the sky is blue, is it?"]


@pytest.fixture(scope="module", params=[name for name, family in FAMILIES.items() if family.has_blocks])
def folder(request, tmp_path_factory):
    """Random weights, in which no two biases or norms are alike."""
    family, folder = FAMILIES[request.param], tmp_path_factory.mktemp("family")
    fields = toy_config(embedding_size=8).to_dict() | {"num_decoder_layers": int(family.has_decoder)}
    stored = family.write_config(fields) | {"pad_token_id": 0}
    keras.utils.set_random_seed(0)
    local = {"local_attention": 4, "global_attn_every_n_layers": 2} if family.positions == "rotary" else {}
    encoder = bk.BertEncoder(
        bk.BertConfig.from_dict(family.read_config(stored) | local | {"model_type": request.param})
    )
    encoder.set_weights([weight + np.random.normal(0, 0.05, weight.shape) for weight in encoder.get_weights()])
    native.write(
        Checkpoint("", encoder.config, toy_tokenizer().vocabulary, weights.dump(encoder.stored_layers())), folder
    )
    return folder


@pytest.fixture(scope="module")
def encoder(folder):
    return bk.BertEncoder.from_pretrained(folder)


def test_a_text_is_encoded_the_same_alone_padded_and_at_chosen_positions(folder, encoder):
    inputs = toy_tokenizer()(TEXTS)
    together = encoder(inputs)["sequence_output"].numpy()
    np.testing.assert_allclose(encoder(toy_tokenizer()(TEXTS[1]))["sequence_output"][0], together[1, :3], atol=1e-5)
    padded = bk.BertEncoder.from_pretrained(folder, unpadded=False)
    np.testing.assert_allclose(padded(inputs)["sequence_output"], together, atol=1e-5)
    picked = encoder.encode(inputs, tf.constant([[2, 0]] * 3))["sequence_output"]
    np.testing.assert_allclose(picked, together[:, [2, 0]], atol=1e-5)


def test_word_order_matters(encoder):
    first, second = encoder(toy_tokenizer()(["ada is bob", "bob is ada"]))["pooled_output"]
    assert np.abs(first - second).max() > 1e-4


def test_a_mask_or_a_bias_hides_later_tokens(encoder):
    inputs, causal = toy_tokenizer()(["ada lives in paris", "ada lives in rome"]), np.tril(np.ones((2, 6, 6), "f"))
    outputs = encoder.encode(inputs | {"attention_mask": causal}, hidden_states=True)
    has_decoder = encoder.config.family.has_decoder  # Which sees all that the encoder has made.
    masked = (outputs["hidden_states"][:, -1] if has_decoder else outputs["sequence_output"]).numpy()
    np.testing.assert_allclose(masked[0, :4], masked[1, :4], atol=1e-6)
    assert np.abs(masked[0, 5] - masked[1, 5]).max() > 1e-4
    biased = encoder.encode(inputs | {"attention_bias": 1e4 * (causal[:, None] - 1)}, tf.constant([[3]] * 2))
    np.testing.assert_allclose(biased["sequence_output"][:, 0], outputs["sequence_output"][:, 3], atol=1e-5)


@pytest.mark.slow
def test_it_survives_hugging_faces_format_and_a_keras_file(folder, encoder, tmp_path):
    settings = {"max_new_tokens": 2} if encoder.config.family.causal else {"labels": ["x", "y"]}
    model = bk.Pipeline.create("generation" if encoder.config.family.causal else "classification", folder, **settings)
    loaded = bk.load(bk.export.checkpoint(model, tmp_path / "exported"))
    assert loaded.network.encoder.config == encoder.config
    assert_close(loaded.predict(TEXTS), model.predict(TEXTS), 1e-6)
    encoder.save(tmp_path / "encoder.keras")
    inputs = toy_tokenizer()(TEXTS)
    tf.nest.map_structure(
        np.testing.assert_array_equal, keras.saving.load_model(tmp_path / "encoder.keras")(inputs), encoder(inputs)
    )


@pytest.mark.slow
def test_it_learns_and_exports(folder, tmp_path):
    family = bk.BertEncoder.from_pretrained(folder).config.model_type
    if family in ("bert", "albert", "roberta", "xlm-roberta", "gpt2"):
        pytest.skip("The task contract and the checkpoints' tests export these, with their own tokenizers.")
    model = bk.finetune("tagging", folder, EXAMPLES["tagging"], epochs=60, learning_rate=5e-3, max_length=16)
    assert model.evaluate(EXAMPLES["tagging"])["f1"] == 1
    if family not in ("distilbert", "electra", "ernie"):  # Their graphs have only BERT's and ALBERT's ops.
        exported = bk.export.tflite(model, tmp_path / "a.tflite")
        assert_close(bk.load(exported).predict(TEXTS), model.predict(TEXTS))
    if family in ("modernbert", "xlnet", "alibi"):  # The TFLite converter has read every family's as a SavedModel.
        assert_close(bk.load(bk.export.saved_model(model, tmp_path / "serving")).predict(TEXTS), model.predict(TEXTS))
        serving_checks.check_ops(tmp_path / "serving/1")


def test_long_rows_in_parts_equal_the_whole_matrix(encoder, monkeypatch):
    monkeypatch.setattr(long_rows, "LONG", 8)
    monkeypatch.setattr(long_rows, "_SCORES_AT_ONCE", 1)
    inputs = toy_tokenizer()(["ada lives in paris. " * 40, "bob"], ["who left? " * 30, "no"], max_length=300)
    whole = encoder.encode(inputs, attentions=True)["sequence_output"]
    np.testing.assert_allclose(encoder.encode(inputs)["sequence_output"], whole, atol=1e-5)


@pytest.mark.parametrize("name", ["xlnet_base_cased", "gpt2"])
def test_pretraining_says_what_it_does_not_offer(name, corpus, tmp_path):
    with pytest.raises(bk.InputError, match="is not offered"):
        bk.pretrain(corpus, tmp_path / "run", config=name, steps=1)


def test_a_mask_learns_its_word_where_the_start_token_ends_the_row(theirs):
    pipeline = bk.Pipeline.create("fill_mask", theirs / "xlnet-SequenceClassification")
    _, targets = next(iter(pipeline.dataset([{"text": "<mask> sky is <mask>", "label": "the in"}], batch_size=1)))
    assert [pipeline.vocabulary.tokens[label] for label in np.ravel(targets["labels"])[:2]] == ["▁the", "▁in"]
