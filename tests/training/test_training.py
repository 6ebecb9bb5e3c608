import errno
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import EXAMPLES, toy_pretrainer, toy_tokenizer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bert_keras as bk
from bert_keras.modeling.basic_layers import dtype_policy
from bert_keras.training import folder, trainer
from bert_keras.training.losses import vocabulary_cross_entropy


@pytest.fixture
def batch(corpus):
    return next(bk.pretraining_dataset(corpus, toy_tokenizer(), batch_size=7, max_length=32).as_numpy_iterator())


def after_one_step(batch, policy="float32", **options):
    """How far one SGD step moves every weight, and the logs."""
    with dtype_policy(policy):
        model = toy_pretrainer()
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(0.1), **options)
    logs = model.train_on_batch(*batch, return_dict=True)
    return np.concatenate([(new - old).ravel() for old, new in zip(before, model.get_weights(), strict=True)]), logs


def test_the_vocabularys_cross_entropy_equals_tensorflows():
    logits, ids = 5 * tf.random.stateless_normal([3, 4, 50], [0, 0]), tf.reshape(tf.range(12) * 4, [3, 4])
    results = []
    for function in (vocabulary_cross_entropy, tf.nn.sparse_softmax_cross_entropy_with_logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            losses = function(ids, logits) * tf.range(4.0)
        results.append((losses, tape.gradient(losses, logits)))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_zero_gradients_shrink_kernels_alone():
    model = toy_pretrainer()
    model.set_weights([np.ones_like(weight) for weight in model.get_weights()])
    bk.create_optimizer(0.1, 10, warmup=0).apply(
        [tf.zeros(w.shape) for w in model.trainable_weights], model.trainable_weights
    )
    for weight in model.weights:
        np.testing.assert_allclose(weight, 1 if weight.name in ("bias", "gamma", "beta") else 0.999)


@pytest.mark.parametrize("corrects", [True, False])
def test_the_optimizer_against_its_formula(corrects):
    weight, optimizer = (
        keras.Variable(np.ones((2, 2), "f")),
        bk.create_optimizer(0.1, 10, warmup=0.2, bias_correction=corrects),
    )
    expected, mean, square = np.ones((2, 2)), 0, 0
    rates = [0.05, 0.1, 0.1, 0.0875, 0.075]
    for step, (rate, gradient) in enumerate(
        zip(rates, np.random.default_rng(0).normal(0, 0.6, (5, 2, 2)), strict=True), 1
    ):
        optimizer.apply([tf.constant(gradient, tf.float32)], [weight])
        gradient /= max(np.linalg.norm(gradient), 1)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        m, v = (mean / (1 - 0.9**step), square / (1 - 0.999**step)) if corrects else (mean, square)
        expected -= rate * (m / (np.sqrt(v) + 1e-6) + 0.01 * expected)
    np.testing.assert_allclose(weight, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"accumulation_steps": 3}, {"jit_compile": True}], ids=str)
def test_accumulation_and_xla_equal_the_plain_step(batch, options):
    (expected, expected_logs), (actual, logs) = after_one_step(batch), after_one_step(batch, **options)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert logs == pytest.approx(expected_logs, abs=1e-5)
    assert logs["loss"] == pytest.approx(logs["mlm_loss"] + logs["nsp_loss"])


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.slow
def test_half_precision_is_close_even_with_an_empty_row(batch, policy):
    inputs, targets = tf.nest.map_structure(np.copy, batch)
    inputs["padding_mask"][0] = targets["masked_weights"][:2] = 0
    (expected, _), (actual, _) = (after_one_step((inputs, targets), p) for p in ("float32", policy))
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)
    targets["masked_weights"][:] = 0
    moves, logs = after_one_step((inputs, targets), policy)
    assert np.isfinite([*moves, *logs.values()]).all()


def test_datasets_start_no_tuner_for_an_epoch_to_wait_for(corpus):
    data = bk.pretraining_dataset(corpus, toy_tokenizer(), batch_size=8, max_length=32)
    assert data.repeat().take(2).options().autotune.enabled is False


def test_plain_fit_pretrains_logs_and_saves(corpus, tmp_path):
    model, data = (toy_pretrainer(), bk.pretraining_dataset(corpus, toy_tokenizer(), batch_size=8, max_length=32))
    model.compile(optimizer=bk.create_optimizer(learning_rate=3e-3, steps=40))
    history = model.fit(
        data, validation_data=data, epochs=3, verbose=0, callbacks=[keras.callbacks.TensorBoard(tmp_path / "logs")]
    ).history
    assert history["val_mlm_loss"][-1] < history["val_mlm_loss"][0] < history["mlm_loss"][0]
    loss, mlm_loss, _, nsp_loss, _ = model.evaluate(data, verbose=0)
    assert loss == pytest.approx(mlm_loss + nsp_loss)
    model.save_pretrained(tmp_path / "model", toy_tokenizer())
    model.save(tmp_path / "model.keras")
    inputs, _ = next(iter(data))
    for loaded in (
        bk.BertPretrainer.from_pretrained(tmp_path / "model"),
        keras.saving.load_model(tmp_path / "model.keras"),
    ):
        tf.nest.map_structure(np.testing.assert_array_equal, loaded(inputs), model(inputs))


@pytest.mark.slow
def test_a_keras_file_trains_on_as_if_it_had_never_been_saved(batch, tmp_path):
    model = toy_pretrainer()
    model.compile(bk.create_optimizer(1e-2, 10, bias_correction=False), accumulation_steps=2)
    model.train_on_batch(*batch)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.accumulation_steps == 2
    for each in (model, loaded):
        each.train_on_batch(*batch)
    tf.nest.map_structure(np.testing.assert_array_equal, loaded.get_weights(), model.get_weights())


@pytest.mark.slow
def test_keras_callbacks_keep_the_best_epoch_of_a_task(toy, tmp_path):
    pipeline = bk.Pipeline.create("classification", toy, labels=["up", "down"])
    network, data = pipeline.network, pipeline.dataset(EXAMPLES["classification"], batch_size=3)
    network.encoder.trainable = False
    network.compile(optimizer := bk.create_optimizer(1e-2, 10))
    best = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True)
    stop = keras.callbacks.EarlyStopping("val_accuracy", mode="max", patience=3)
    losses = network.fit(data, validation_data=data, epochs=3, verbose=0, callbacks=[best, stop]).history["val_loss"]
    loss, _ = keras.saving.load_model(tmp_path / "best.keras").evaluate(data, verbose=0)
    assert loss == pytest.approx(min(losses), abs=1e-5)

    network.encoder.trainable = True
    network.compile(optimizer)
    with pytest.raises(bk.InputError, match="compile with a new one"):
        network.fit(data, verbose=0)


@pytest.mark.slow
def test_a_run_with_two_phases_logs_everything(toy, corpus, tmp_path):
    bk.pretrain(
        corpus,
        tmp_path / "run",
        model=toy,
        steps=10,
        recipe="paper",
        batch_size=4,
        max_length=16,
        long_length=64,
        profile=True,
        precision="float16",
    )
    train, validation = (
        EventAccumulator(str(tmp_path / "run/logs" / name)).Reload() for name in ("train", "validation")
    )
    measures = {"loss", "mlm_loss", "mlm_accuracy", "nsp_loss", "nsp_accuracy"}
    assert set(train.Tags()["tensors"]) >= measures | {
        "learning_rate",
        "gradient_norm",
        "tokens_per_second",
        "gradients/block_0",
    }
    assert set(validation.Tags()["tensors"]) >= measures | {
        "guesses",
        "attention/last_block",
        "attention_tokens",
    }
    assert (tmp_path / "run/logs/validation/tokens.tsv").read_text().split("\n")[:-1] == list(
        toy_tokenizer().vocabulary.tokens
    )
    assert list((tmp_path / "run/logs").rglob("*.xplane.pb"))


def finetune(toy, output, **options):
    examples = EXAMPLES["classification"]
    return bk.finetune(
        "classification",
        toy,
        examples,
        examples,
        output,
        **{"epochs": 6, "batch_size": 2, "checkpoint_every": 2} | options,
    )


@pytest.mark.slow
def test_ctrl_c_saves_and_fine_tuning_resumes_exactly(toy, tmp_path, monkeypatch):
    def train(name, **options):  # With no patience given, the run would stop by itself at its first perfect score.
        return finetune(toy, tmp_path / name, patience=6, **options)

    unbroken = train("unbroken").network.get_weights()
    log = trainer.Trainer._log
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            trainer.Trainer,
            "_log",
            lambda self, window: (self.step == 4 and signal.raise_signal(signal.SIGINT)) or log(self, window),
        )
        train("run")
    assert sorted(path.name for path in (tmp_path / "run/checkpoints").glob("step-*")) == [
        "step-000000004",
        "step-000000005",
    ]
    with pytest.raises(bk.InputError, match="epochs was 6, and now it is 5"):
        train("run", epochs=5)
    tf.nest.map_structure(np.testing.assert_array_equal, train("run").network.get_weights(), unbroken)


@pytest.mark.slow
def test_a_finished_run_is_not_passed_off_as_one_from_new_weights(tmp_path, logs):
    start = toy_pretrainer()
    start.save_pretrained(tmp_path / "start", toy_tokenizer())
    for _ in range(2):
        finetune(tmp_path / "start", tmp_path / "run", epochs=1)
    assert "has already had all its steps" in logs.text
    start.set_weights([weight + 0.01 for weight in start.get_weights()])
    start.save_pretrained(tmp_path / "start", toy_tokenizer())
    with pytest.raises(bk.InputError, match="model's fingerprint was"):
        finetune(tmp_path / "start", tmp_path / "run", epochs=1)


def test_the_best_epoch_is_kept(toy):
    examples = EXAMPLES["classification"]
    flipped = [example | {"label": "up" if example["label"] == "down" else "down"} for example in examples]
    scores = [
        bk.finetune("classification", toy, examples, flipped, epochs=25, learning_rate=3e-3, best_epoch=best).evaluate(
            flipped
        )["accuracy"]
        for best in (True, False)
    ]
    assert scores[0] > scores[1] == 0


def test_a_full_disk_keeps_the_last_checkpoint(toy, tmp_path, monkeypatch):
    write = folder.write_variables

    def write_until_full(path, variables):
        if (tmp_path / "checkpoints/step-000000004").exists():
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, variables)

    monkeypatch.setattr(folder, "write_variables", write_until_full)
    with pytest.raises(bk.InputError, match="No space left"):
        finetune(toy, tmp_path, best_epoch=False, patience=6)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["step-000000002", "step-000000004"]


def test_divergence_stops_the_run(toy, tmp_path):
    with pytest.raises(bk.InputError, match="diverged"):
        finetune(toy, tmp_path, learning_rate=1e30)
    assert not (tmp_path / "model.safetensors").exists()


def test_bad_input_is_refused_before_training(toy, tmp_path):
    with pytest.raises(bk.InputError, match='Example 1: the label "sideways"'):
        bk.finetune(
            "classification", toy, EXAMPLES["classification"], [{"text": "a", "label": "sideways"}], tmp_path / "run"
        )
    assert not (tmp_path / "run/checkpoints").exists()
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(bk.InputError, match="not overwritten"):
        finetune(toy, tmp_path)


def test_a_folder_takes_one_run_at_a_time(toy, tmp_path):
    with folder.opened(tmp_path, is_chief=True), pytest.raises(bk.InputError, match="in use by another run"):
        finetune(toy, tmp_path)
    with folder.opened(tmp_path, is_chief=True) as run:
        assert run.path == tmp_path
