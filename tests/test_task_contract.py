"""What every task must do, from training to both exports."""

import dataclasses
import json
import zipfile

import keras
import numpy as np
import pytest
import serving_checks
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from public_surface import check_signatures
from support import EXAMPLES, assert_close, save_toy_relative, slow_but_for, toy_pretrainer, toy_tokenizer

import bert_keras as bk
from bert_keras import predictor
from bert_keras.tasks import TASKS

VARIANTS = {name: (name, {}) for name in TASKS} | {
    "crf": ("tagging", {"crf": True}),
    "windows": ("classification", {"windows": True, "layer_mix": True}),
}
LONG = "ada lives in paris. 臺北101, café. " * 12


@dataclasses.dataclass
class Trained:
    pipeline: bk.Pipeline
    examples: list
    inputs: list
    predictions: list


@pytest.fixture(scope="module")
def toy(tmp_path_factory, pytestconfig):
    """One block, since most of the time here goes into tracing."""
    folder = tmp_path_factory.mktemp("toy")
    if relative := pytestconfig.getoption("relative"):
        save_toy_relative(relative, folder, layers=1)
    else:
        toy_pretrainer(num_hidden_layers=1).save_pretrained(folder, toy_tokenizer())
    return folder


@pytest.fixture(scope="module", params=slow_but_for(TASKS.keys() - {"next_sentence"}, VARIANTS))
def trained(request, toy):
    name, settings = VARIANTS[request.param]
    mask = bk.Tokenizer.from_pretrained(toy).vocabulary.mask
    examples = json.loads(json.dumps(EXAMPLES[name]).replace("[MASK]", mask))
    rate = 3e-2 if settings.get("layer_mix") else 3e-3
    pipeline = bk.finetune(name, toy, examples, epochs=120, batch_size=8, learning_rate=rate, max_length=32, **settings)
    inputs = [{f: example[f] for f in pipeline.task.fields_of(example)} for example in examples]
    for fields in pipeline.task.forms().values():
        for text in ("", f"臺北 {mask} 😀 ada", LONG):
            inputs.append({f: text.split(" ")[:60] if predictor.is_list(pipeline.task, f) else text for f in fields})
    return Trained(pipeline, examples, inputs, pipeline.predict(inputs))


def test_it_overfits_a_few_examples(trained):
    assert trained.pipeline.evaluate(trained.examples)[trained.pipeline.task.main_metric] > 0.999


def test_a_prediction_does_not_depend_on_its_batch(trained):
    assert_close([trained.pipeline.predict(one) for one in trained.inputs], trained.predictions)


def test_it_survives_saving_and_trains_under_plain_fit(trained, toy, tmp_path):
    trained.pipeline.save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    assert loaded.task == trained.pipeline.task
    assert_close(loaded.predict(trained.inputs), trained.predictions, 1e-6)

    fresh = bk.Pipeline.create(loaded.task, toy)
    fresh.network.compile(optimizer=keras.optimizers.Adam(1e-3))
    losses = fresh.network.fit(fresh.dataset(trained.examples, batch_size=8), epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_its_saved_model_equals_it_and_suits_the_server(trained, tmp_path):
    folder = bk.export.saved_model(trained.pipeline, tmp_path / "serving")
    assert_close(bk.load(tmp_path / "serving").predict(trained.inputs), trained.predictions)
    serving_checks.check_ops(folder)
    serving_checks.check_cpp_loader(folder)

    model, task = tf.saved_model.load(str(folder)), trained.pipeline.task
    check_signatures(model, task)
    poison = [b"", b"\xff\xfe ada \xe4\xb8", b"a\0b", b"ada paris " * 1_000_000, b"a" * 10_000_000]
    for name, fields in task.forms().items():
        good = {f: [b"ada", b"paris"] if predictor.is_list(task, f) else b"ada lives in paris" for f in fields}
        alone = model.signatures[name](**{f: tf.constant([value]) for f, value in good.items()})
        batch = {f: [value, *([p, p] if isinstance(value, list) else p for p in poison)] for f, value in good.items()}
        together = model.signatures[name](**{f: tf.constant(values) for f, values in batch.items()})
        assert together["truncated"].numpy().tolist() == [False, False, False, False, True, True]
        for field, values in together.items():
            first = alone[field].numpy()[0]
            actual = values.numpy()[0][: len(first)] if values.shape.rank > 1 else values.numpy()[0]
            if values.dtype == tf.string:
                assert np.array_equal(actual, first)
                assert all(text.decode(errors="ignore").encode() == text for text in values.numpy().flat)
            else:
                assert np.isfinite(values).all()
                np.testing.assert_allclose(actual, first, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"inputs": "ids"}], ids=["text", "ids"])
def test_its_tflite_file_equals_it_with_builtin_ops(trained, tmp_path, options):
    if not options and trained.pipeline.vocabulary.algorithm != "wordpiece":
        pytest.skip("Only a WordPiece model takes raw text in TFLite.")
    path = bk.export.tflite(trained.pipeline, tmp_path / "model.tflite", **options)
    Interpreter(str(path)).allocate_tensors()  # LiteRT has neither Flex nor custom ops.
    with zipfile.ZipFile(path) as appended:  # It holds the vocabulary, where "Flex" may be a token.
        assert b"Flex" not in path.read_bytes()[: appended.infolist()[0].header_offset]
    assert_close(bk.load(path).predict(trained.inputs), trained.predictions)
