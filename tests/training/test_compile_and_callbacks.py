"""Our models under a user's own losses, metrics, weights and callbacks."""

import json

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from support import EXAMPLES, WORDS, assert_close, toy_pretrainer, toy_tokenizer

import bert_keras as bk

EXAMPLE = EXAMPLES["classification"]
INPUTS, LABELS = toy_tokenizer()([e["text"] for e in EXAMPLE]), np.array([1, 0, 1, 0])


@pytest.fixture
def pipeline(toy):
    return bk.Pipeline.create("classification", toy, labels=["down", "up"])


def cross_entropies(logits, labels):
    return -np.take_along_axis(scipy.special.log_softmax(logits, -1), labels[..., None], -1)[..., 0]


def first_loss(model, *data, **options):
    return model.fit(*data, verbose=0, shuffle=False, **options).history["loss"][0]


@pytest.mark.slow
def test_sample_and_class_weights_count_as_in_keras(pipeline):
    network, weights = pipeline.network, np.array([3.0, 0.5, 3.0, 0.5])
    network.compile(keras.optimizers.SGD(0.0))
    losses = cross_entropies(network(INPUTS)["logits"], LABELS)
    assert first_loss(network, INPUTS, LABELS, sample_weight=weights) == pytest.approx(
        np.mean(losses * weights), abs=1e-5
    )
    for data in ((INPUTS, LABELS), (pipeline.dataset(EXAMPLE, batch_size=5),)):
        assert first_loss(network, *data, class_weight={1: 3, 0: 0.5}) == pytest.approx(
            np.mean(losses * weights), abs=1e-5
        )
    assert first_loss(network, INPUTS, LABELS) == pytest.approx(losses.mean(), abs=1e-5)
    with pytest.raises(bk.InputError, match="one-hot"):
        network.fit(INPUTS, np.eye(2)[LABELS], verbose=0)


def averaged(labels, logits):
    return tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True))


@pytest.mark.parametrize(
    "loss", ["sparse_categorical_crossentropy", keras.losses.SparseCategoricalCrossentropy(from_logits=True), averaged]
)
def test_a_users_loss_gets_what_it_expects_and_never_the_padding(pipeline, loss):
    network, top_two = pipeline.network, keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_two")
    network.compile(loss=loss, loss_weights=[2], metrics=["accuracy", top_two, "sparse_categorical_accuracy"])
    scores = network.evaluate(pipeline.dataset(EXAMPLE[:3], batch_size=5), return_dict=True, verbose=0)
    assert scores["loss"] == pytest.approx(2 * cross_entropies(network(INPUTS)["logits"], LABELS)[:3].mean(), abs=1e-5)
    assert (scores["top_two"], scores["sparse_categorical_accuracy"]) == (1, scores["accuracy"])


@pytest.mark.parametrize(
    ("task", "loss"),
    [
        *(
            (task, "sparse_categorical_crossentropy")
            for task in ("tagging", "question_answering", "multiple_choice", "fill_mask")
        ),
        ("multilabel", "binary_crossentropy"),
        ("regression", "mse"),
        ("embedding", "mse"),
    ],
)
def test_the_usual_keras_loss_equals_the_tasks_own(toy, task, loss):
    labels = {"tagging": {"labels": ["PER", "LOC"]}, "multilabel": {"labels": ["up", "art"]}}
    pipeline = bk.Pipeline.create(task, toy, **labels.get(task, {}))
    batch, found = next(iter(pipeline.dataset(EXAMPLES[task], batch_size=10))), []
    for given in (None, loss):
        pipeline.network.compile(loss=given, run_eagerly=True)
        found.append(pipeline.network.test_on_batch(*batch, return_dict=True)["loss"])
    assert found[1] == pytest.approx(found[0], abs=1e-4)


def test_a_tagger_fits_on_a_tag_for_each_token(toy):
    network = bk.Pipeline.create("tagging", toy, labels=["PER"]).network
    tags = np.random.default_rng(0).integers(-1, 3, INPUTS["token_ids"].shape)
    counted = (tags >= 0) & (INPUTS["padding_mask"].numpy() > 0) & (np.arange(tags.shape[1]) > 0)
    network.compile(keras.optimizers.SGD(0.0), metrics=["accuracy"])
    logits, history = network(INPUTS)["logits"].numpy(), network.fit(INPUTS, tags, verbose=0).history
    assert history["loss"][0] == pytest.approx(cross_entropies(logits, tags)[counted].mean(), abs=1e-5)
    assert history["accuracy"][0] == pytest.approx((logits.argmax(-1) == tags)[counted].mean())


def test_the_pretrainer_takes_texts_in_memory_and_losses_by_output():
    texts = [". ".join(WORDS[start:]) for start in range(6)]
    data, model = (
        bk.pretraining_dataset(texts, toy_tokenizer(), batch_size=8, max_length=16).take(1).cache(),
        toy_pretrainer(),
    )
    model.compile(keras.optimizers.SGD(0.0))
    plain = model.evaluate(data, verbose=0, return_dict=True)
    model.compile(
        keras.optimizers.SGD(0.0),
        loss_weights={"mlm_logits": 0.5},
        metrics={"nsp_logits": ["sparse_categorical_accuracy"]},
    )
    history = model.fit(data, class_weight={0: 2, 1: 2}, verbose=0, shuffle=False).history
    assert history["loss"][0] == pytest.approx(plain["mlm_loss"] / 2 + 2 * plain["nsp_loss"], abs=1e-4)
    assert history["nsp_logits_sparse_categorical_accuracy"] == [plain["nsp_accuracy"]]
    with pytest.raises(bk.InputError, match="matches no text"):
        bk.pretraining_dataset(["missing.txt", "texts/*"], toy_tokenizer())


def test_a_datasets_batches_have_a_few_shapes(toy):
    random = np.random.default_rng(0)
    examples = [{"words": ["ada"] * n, "tags": ["B-PER"] * n} for n in random.integers(1, 120, 200)]
    dataset = bk.Pipeline.create("tagging", toy, labels=["PER"]).dataset(examples, batch_size=2)
    assert len({tuple(tuple(t.shape) for t in tf.nest.flatten(batch)) for batch in dataset}) <= 6


def test_a_networks_keras_file_is_a_whole_pipeline(pipeline, tmp_path):
    pipeline.network.compile(loss="sparse_categorical_crossentropy", metrics=["sparse_categorical_accuracy"])
    pipeline.network.save(tmp_path / "network.keras")
    assert_close(bk.load(tmp_path / "network.keras").predict(["ada"]), pipeline.predict(["ada"]))
    assert "sparse_categorical_accuracy" in keras.saving.load_model(tmp_path / "network.keras").test_on_batch(
        INPUTS, LABELS, return_dict=True
    )
    pipeline.network.encoder.save(tmp_path / "encoder.keras")
    with pytest.raises(bk.InputError, match="has no task"):
        bk.load(tmp_path / "encoder.keras")


@pytest.mark.slow
def test_callbacks_see_every_epoch_and_can_stop_a_run_for_good(toy, corpus, tmp_path):
    history, stop = keras.callbacks.History(), keras.callbacks.EarlyStopping("val_accuracy", mode="max", patience=2)
    callbacks = [history, stop, keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")]
    options = {"epochs": 20, "batch_size": 2, "learning_rate": 0, "callbacks": callbacks}
    for _ in range(2):
        bk.finetune("classification", toy, EXAMPLE, EXAMPLE, tmp_path / "run", **options)
        assert history.epoch == [0, 1, 2]
    assert {"loss", "accuracy", "val_accuracy", "val_f1"} <= history.history.keys()
    bk.distill(tmp_path / "run", tmp_path / "last.keras", EXAMPLE, epochs=2, callbacks=[history, callbacks[-1]])
    assert history.epoch == [0, 1]
    bk.pretrain(corpus, tmp_path / "pretrained", model=toy, steps=2, max_length=16, callbacks=[history])
    assert "val_mlm_loss" in history.history


@pytest.mark.slow
def test_a_run_with_lora_frozen_layers_and_added_tokens(toy, tmp_path):
    options = {"lora_rank": 2, "freeze_layers": 1, "add_tokens": ["foodfilm"], "epochs": 30, "learning_rate": 1e-2}
    model = bk.finetune("classification", toy, EXAMPLE, output=tmp_path, **options)
    assert model.evaluate(EXAMPLE)["accuracy"] == 1
    assert_close(bk.load(tmp_path).predict("good foodfilm"), model.predict("good foodfilm"))
    before, after = bk.BertEncoder.from_pretrained(toy), bk.BertEncoder.from_pretrained(tmp_path)
    tf.nest.map_structure(np.testing.assert_array_equal, after.blocks[0].get_weights(), before.blocks[0].get_weights())
    change = after.blocks[1].expand.kernel.numpy() - before.blocks[1].expand.kernel.numpy()
    assert np.linalg.matrix_rank(change, 1e-5) == 2
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["lora_rank"] == 2
