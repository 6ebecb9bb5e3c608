"""A GPU's path, run through XLA on the CPU: a few static shapes, and the same losses and gradients."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLES

import bert_keras as bk
from bert_keras.tasks.base.batches import TrainingBatches
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.training import devices, static_shapes
from bert_keras.training.step import ModelWithLoss

LONG = [{"text": "good film " * count, "label": label} for count, label in ((30, "up"), (1, "down"), (9, "up"))]
CASES = {name: (name, {}, rows) for name, rows in EXAMPLES.items()} | {
    "windows": ("classification", {"windows": True}, LONG + EXAMPLES["classification"]),
    "crf": ("tagging", {"crf": True}, EXAMPLES["tagging"]),
}
# The batches and the losses of these are those of "windows", "crf" or "relations".
LIKE_ANOTHER = ("classification", "multilabel", "regression", "next_sentence", "toy_task", "tagging", "spans")


def losses_and_gradients(network, batch, parts, jit_compile):
    """The model's own step runs, and hands its gradients back in place of applying them."""
    network.compile("sgd", accumulation_steps=parts)
    specs, found = tf.nest.map_structure(lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), batch), []

    def step(*own):
        with mock.patch.multiple(type(network), update=lambda _, one: found.append(one), report=lambda _, one, __: one):
            return [*network.train_step(own).values(), *map(tf.convert_to_tensor, found[-1])]

    function = tf.function(step, specs, jit_compile=jit_compile, autograph=False)
    return np.concatenate([np.ravel(one) for one in function(*batch)])


@pytest.mark.slow
@pytest.mark.parametrize("case", [name for name in CASES if name not in LIKE_ANOTHER])
def test_losses_and_gradients_equal_the_plain_paths(toy, case):
    (name, settings, rows), parts = CASES[case], 2 if case in ("windows", "crf") else 1
    pipeline = bk.finetune(name, toy, rows, epochs=1e-3, learning_rate=0.0, max_length=16, **settings)
    batches = TrainingBatches(pipeline.task, read_labelled(pipeline.task, rows, {}), pipeline.featurize, 5, 0)
    shapes = static_shapes.StaticShapes(batches.batch, range(4), batches.largest, parts)
    expected = losses_and_gradients(pipeline.network, batches.batch(0), 1, False)
    actual = losses_and_gradients(pipeline.network, shapes.padded(batches.batch(0)), parts, True)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-4)


@given(st.integers(0, 99), st.integers(1, 3), st.integers(1, 4))
def test_every_batch_fits_one_of_twelve_shapes(seed, parts, windows):
    def batch_at(step):
        lengths = np.random.default_rng([seed, step]).geometric(0.2, (8, windows)).clip(1, 40) - 1
        mask = (np.arange(max(lengths.max(), 1)) < lengths[..., None]).astype(np.int32)
        return dict.fromkeys(("token_ids", "padding_mask"), mask if windows > 1 else mask[:, 0]), {}

    largest = dict.fromkeys(("token_ids", "padding_mask"), (windows, 40) if windows > 1 else (40,))
    shapes, seen = static_shapes.StaticShapes(batch_at, range(20), [largest, {}], parts), set()
    for step in range(60):
        inputs, _ = shapes.padded(batch_at(step))
        seen.add(tuple(array.shape for array in inputs.values()))
        size = -(-8 // parts)
        for rows in np.minimum(np.arange(parts * size), 7).reshape(parts, size):
            lengths = inputs["padding_mask"][rows].sum(-1).ravel()
            sequences = inputs["sequence_room"][rows].size if windows > 1 else size
            filled = np.count_nonzero(lengths)
            assert filled <= sequences
            assert lengths.sum() + sequences - filled <= inputs["token_room"][rows].size
    assert len(seen) <= 12


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["masked", "replaced"])
def test_a_whole_run_ends_with_the_same_weights(toy, corpus, tmp_path, monkeypatch, logs, objective):
    def weights_after(xla):
        monkeypatch.setenv("BERT_KERAS_XLA", xla)
        options = {"steps": 2, "batch_size": 4, "max_length": 24, "objective": objective, "held_out": 0}
        return np.concatenate(
            [w.ravel() for w in bk.pretrain(corpus, tmp_path / xla, model=toy, **options).get_weights()]
        )

    np.testing.assert_allclose(weights_after("1"), weights_after("0"), atol=2e-5)
    assert "compiled by XLA" in logs.text


@pytest.mark.parametrize("layer", [bk.layers.CRF(["O", "B-X", "I-X"]), bk.layers.Pooling("max"), bk.layers.LayerMix()])
def test_every_public_layer_works_under_xla(layer):
    vectors, mask = tf.random.normal([3, 20, 4], seed=0), tf.sequence_mask([20, 1, 7])
    if isinstance(layer, bk.layers.LayerMix):
        vectors, mask = tf.stack([vectors, -2 * vectors], 1), None
    call = (lambda x: layer(x)) if mask is None else (lambda x: layer(x, mask=mask))
    call(vectors)
    layer.set_weights([np.random.default_rng(0).normal(0, 0.2, one.shape) for one in layer.get_weights()])
    np.testing.assert_allclose(tf.function(call, jit_compile=True)(vectors), call(vectors), atol=1e-5)


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ({"dev/nvidia0": ""}, "tensorflow[and-cuda]"),
        ({"sys/bus/pci/devices/a/vendor": "0x10de\n", "sys/bus/pci/devices/a/class": "0x030200\n"}, "--gpus all"),
        ({"sys/bus/pci/devices/a/vendor": "0x8086\n", "sys/bus/pci/devices/a/class": "0x030000\n"}, None),
    ],
)
def test_a_gpu_that_cannot_be_used_is_pointed_out(tmp_path, monkeypatch, logs, files, remedy):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(devices, "_SYSTEM", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices.announce(tf.distribute.get_strategy())
    assert "computes on the CPU" in logs.text
    assert remedy in logs.text if remedy else "NVIDIA" not in logs.text


@pytest.mark.slow
def test_running_out_of_memory_names_the_remedy(toy, monkeypatch):
    def greedy(self, means, batch_mean):
        petabyte = tf.ones([2**24, 2**24 * tf.cast(means["loss"] > -1, tf.int32)])
        return original(self, means | {"loss": tf.reduce_sum(petabyte)}, batch_mean)

    original = ModelWithLoss.report
    monkeypatch.setattr(ModelWithLoss, "report", greedy)
    with pytest.raises(bk.InputError, match=r"out of memory.*--accumulation_steps 2"):
        bk.finetune("classification", toy, EXAMPLES["classification"], epochs=1)


def test_batch_size_raises_a_prediction_batch(toy, monkeypatch):
    model, sizes = bk.load(toy, "embedding"), []
    monkeypatch.setattr(
        model, "answer", lambda fields, inputs: sizes.append(len(inputs)) or bk.Pipeline.answer(model, fields, inputs)
    )
    model.embed(["good film " * 10] * 1500, batch_size=1200)
    assert sizes == [1200, 300]
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    model.embed(["good film " * 10] * 500)
    assert sizes[2:] == [500]
