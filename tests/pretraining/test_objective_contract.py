"""What every objective must do. One that is in a table is covered with no entry here."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import toy_config, toy_tokenizer

import bert_keras as bk
from bert_keras.pretraining import preparation, shards
from bert_keras.pretraining.objectives import SENTENCE_OBJECTIVES, TOKEN_OBJECTIVES, replaced_tokens

CHOICES = [(name, "next") for name in TOKEN_OBJECTIVES] + [
    ("masked", name) for name in SENTENCE_OBJECTIVES if name != "next"
]


@pytest.mark.parametrize(
    ("objective", "sentence_task"), [CHOICES[0], *(pytest.param(*c, marks=pytest.mark.slow) for c in CHOICES[1:])]
)
def test_it_is_learned_summed_and_saved(toy, corpus, tmp_path, objective, sentence_task):
    settings = {"objective": objective, "sentence_task": sentence_task, "max_length": 16}
    batch = next(iter(bk.pretraining_dataset(corpus, toy_tokenizer(), batch_size=64, **settings)))
    before = bk.BertPretrainer.from_pretrained(toy, objective=objective)
    model = bk.pretrain(corpus, tmp_path / "run", model=toy, steps=30, batch_size=8, learning_rate=3e-3, **settings)
    before.compile(jit_compile=False)
    start, end = (one.test_on_batch(*batch, return_dict=True) for one in (before, model))
    own_loss = next(iter(TOKEN_OBJECTIVES[objective].measures))
    assert end[own_loss] < start[own_loss]
    assert end["loss"] == pytest.approx(sum(value for name, value in end.items() if name.endswith("_loss")))

    model.save(tmp_path / "model.keras")
    for loaded in (
        bk.BertPretrainer.from_pretrained(tmp_path / "run", objective=objective),
        keras.saving.load_model(tmp_path / "model.keras"),
    ):
        tf.nest.map_structure(np.testing.assert_array_equal, loaded(batch[0]), model(batch[0]))


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["replaced", "sampled"])
def test_an_objective_that_draws_resumes_exactly_and_leaves_an_ordinary_model(toy, corpus, tmp_path, objective):
    class Interrupt(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 3:
                raise KeyboardInterrupt

    options = {
        "model": toy,
        "steps": 6,
        "batch_size": 4,
        "max_length": 16,
        "objective": objective,
        "checkpoint_every": 2,
    }
    whole = bk.pretrain(corpus, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        bk.pretrain(corpus, tmp_path / "run", callbacks=[Interrupt()], **options)
    tf.nest.map_structure(
        np.testing.assert_array_equal,
        bk.pretrain(corpus, tmp_path / "run", **options).get_weights(),
        whole.get_weights(),
    )
    assert len(bk.load(tmp_path / "run").embed("ada")) == 32


def test_the_generators_tokens_are_drawn_by_their_probabilities_and_only_where_masked(toy, corpus):
    logits = np.random.default_rng(0).normal(0, 2, 300).astype(np.float32)
    draws = np.random.default_rng(1).random((1, 500), np.float32)
    sampled = replaced_tokens._sample(tf.constant(np.tile(logits, (1, 500, 1))), tf.constant(draws))
    assert np.mean(sampled == np.searchsorted(np.cumsum(tf.nn.softmax(logits)), draws)) > 0.99

    inputs, targets = next(iter(bk.pretraining_dataset(corpus, toy_tokenizer(), objective="replaced", max_length=32)))
    is_replaced = bk.BertPretrainer.from_pretrained(toy, objective="replaced")(inputs)["is_replaced"].numpy()
    at_masks = (
        np.take_along_axis(is_replaced, inputs["masked_positions"].numpy(), 1) * targets["masked_weights"].numpy()
    )
    assert is_replaced.sum() == at_masks.sum() > 0.9 * np.sum(targets["masked_weights"])


def test_the_sampled_loss_estimates_the_whole_one(corpus):
    model = bk.BertPretrainer(bk.BertEncoder(toy_config(vocab_size=8000)), objective="sampled")
    batch = next(iter(bk.pretraining_dataset(corpus, toy_tokenizer(), objective="sampled", max_length=32)))
    estimate, whole = (model.measure(*batch, training=training)["mlm_loss"] for training in (True, False))
    assert model(batch[0], training=True)["mlm_logits"].shape[-1] < 700
    np.testing.assert_allclose(estimate, whole, atol=0.1)


def test_a_dictionarys_terms_are_masked_whole_and_name_the_prepared_corpus(tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("使用语言模型。 John Smith left.", "utf-8")
    (terms := tmp_path / "terms.txt").write_text("用语言模 9 n\njohn smith\nlef\n", "utf-8-sig")
    plain, own = (preparation.prepare(corpus, toy_tokenizer(), True, dictionary=d) for d in (None, str(terms)))
    assert plain.folder != own.folder
    begins = (own.split(0)[0].read(0, 11) & shards.BEGINS_WORD) > 0
    assert begins.tolist() == [1, 1, 0, 0, 0, 1, 1, 1, 0, 1, 1]


def test_a_step_follows_the_gradient_of_the_papers_two_losses(toy, corpus):
    inputs, targets = next(iter(bk.pretraining_dataset(corpus, toy_tokenizer(), batch_size=8, max_length=16)))
    model, cross_entropy = bk.BertPretrainer.from_pretrained(toy), tf.nn.sparse_softmax_cross_entropy_with_logits
    with tf.GradientTape() as tape:
        logits, weights = model(inputs), tf.cast(targets["masked_weights"], tf.float32)
        mlm_loss = tf.reduce_sum(weights * cross_entropy(targets["masked_ids"], logits["mlm_logits"]))
        nsp_loss = tf.reduce_mean(cross_entropy(targets["sentence_labels"], logits["nsp_logits"]))
        loss = mlm_loss / tf.reduce_sum(weights) + nsp_loss
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_weights))
    expected = [weight - gradient for weight, gradient in zip(model.trainable_weights, gradients, strict=True)]

    model.compile(keras.optimizers.SGD(1.0), jit_compile=False)
    model.train_on_batch(inputs, targets)
    for weight, values in zip(model.trainable_weights, expected, strict=True):
        np.testing.assert_allclose(weight.numpy(), values, atol=1e-5, err_msg=weight.path)
