"""Exports of the models that users build themselves."""

import keras
import numpy as np
import pytest
import serving_checks
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from servers import PACKAGE, RUNTIME, serving
from support import assert_close, run_example, toy_config, toy_tokenizer

import bert_keras as bk

TEXTS = ["ada lives in paris, 臺北", "", "bob " * 40]


def parts(**options):
    return toy_tokenizer(), bk.BertEncoder(toy_config(num_hidden_layers=1), **options)


def string(name):
    return keras.Input((), dtype="string", name=name)


def text_and_numbers():
    (tokenizer, encoder), text, price = parts(dtype="mixed_bfloat16"), string("text"), keras.Input((1,), name="price")
    encoder.enable_lora(2)
    for weight in encoder.trainable_weights:
        weight.assign(np.random.normal(0, 0.1, weight.shape))
    pooled = keras.layers.Concatenate()([encoder(tokenizer(text, max_length=16))["pooled_output"], price])
    return keras.Model({"text": text, "price": price}, {"score": keras.layers.Dense(1)(pooled)})


def two_towers():
    (tokenizer, encoder), text = parts(), string("text")
    tower = keras.Model(text, bk.layers.Pooling()(encoder(tokenizer(text, max_length=16))["sequence_output"]))
    query, document = string("query"), string("document")
    return keras.Model([query, document], keras.layers.Dot(1, True, name="score")([tower(query), tower(document)]))


def recurrent_tagger():
    (tokenizer, encoder), text = parts(), string("text")
    encoded = encoder(tokenizer(text, max_length=16))
    vectors = keras.layers.Bidirectional(keras.layers.LSTM(4, return_sequences=True))(encoded["sequence_output"])
    return keras.Model(
        text, {"score": keras.layers.Dense(2)(encoded["pooled_output"]), "tags": bk.layers.CRF(3)(vectors)}
    )


@pytest.mark.parametrize(
    "make", [recurrent_tagger, *(pytest.param(make, marks=pytest.mark.slow) for make in (text_and_numbers, two_towers))]
)
def test_both_exports_take_raw_text_under_the_models_own_names(make, tmp_path):
    model, tolerance = make(), 0.05 if make is text_and_numbers else 1e-4
    inputs = {
        tensor.name: np.roll(np.array(TEXTS, object), i) if tensor.dtype == "string" else np.float32([[1], [2], [3]])
        for i, tensor in enumerate(model.inputs)
    }
    before, expected = (
        model.get_weights(),
        model.predict(keras.tree.map_structure(lambda t: inputs[t.name], model.input), verbose=0),
    )
    expected = expected if isinstance(expected, dict) else {"score": expected}
    is_cut = np.any([values == TEXTS[2] for values in inputs.values() if values.dtype == object], 0)

    folder = bk.export.saved_model(model, tmp_path / "serving")
    served = tf.saved_model.load(str(folder))
    outputs = served.signatures["serving_default"](**{name: tf.constant(values) for name, values in inputs.items()})
    assert outputs.pop("truncated").numpy().tolist() == is_cut.tolist()
    tf.nest.map_structure(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance), outputs, expected)
    assert serving_checks.warmup_requests(folder)["serving_default"].keys() == inputs.keys()
    stored = [name for name, _ in tf.train.list_variables(str(folder / "variables/variables"))]
    assert len(stored) - 1 <= sum(not weight.name.startswith("lora") for weight in model.weights)

    runner = Interpreter(str(bk.export.tflite(model, tmp_path / "model.tflite"))).get_signature_runner()
    for row in range(3):
        one = {
            n: np.frombuffer(v[row].encode(), np.uint8) if v.dtype == object else v[row][None]
            for n, v in inputs.items()
        }
        found = runner(**one)
        assert found.pop("truncated") == is_cut[row]
        for name, values in found.items():
            np.testing.assert_allclose(values[0], expected[name][row][: values.shape[1]], atol=tolerance)
    tf.nest.map_structure(np.testing.assert_array_equal, model.get_weights(), before)
    examples = [{name: values[row : row + 1].tolist()[0] for name, values in inputs.items()} for row in range(3)]
    for export in (folder, tmp_path / "model.tflite"):
        for row, answer in enumerate(bk.load(export).predict(examples)):
            assert answer.pop("truncated") == is_cut[row] and answer.keys() == expected.keys()
            for name, values in answer.items():
                np.testing.assert_allclose(values, expected[name][row][: len(values)], atol=tolerance)


@pytest.mark.slow
def test_a_model_of_ones_own_is_served_with_its_outputs_labels(tmp_path):
    model = text_and_numbers()
    (output, tensor), *_ = model.output.items() if isinstance(model.output, dict) else [("score", model.output)]
    names = list("abcdefgh"[: tensor.shape[-1]])
    with pytest.raises(bk.InputError, match="a different name for each"):
        bk.export.tflite(model, tmp_path / "a.tflite", labels={output: [*names, "more"]})
    exports = {
        RUNTIME: bk.export.tflite(model, tmp_path / "a.tflite", labels={output: names}),
        PACKAGE: bk.export.saved_model(model, tmp_path / "serving", labels={output: names}).parent,
    }
    answers = []
    for program, path in exports.items():
        with serving(program, path) as server:
            answers += server.predict({"text": "good film", "price": 1.5})
            for price in ("1.5", None, [1, 2]):
                assert server.ask("/predict", {"inputs": [{"text": "a", "price": price}]}).status == 400
    assert list(answers[0][output]) == names
    assert_close(*answers)


@pytest.mark.slow
def test_a_fixed_int8_file_is_checked_on_the_users_data(tmp_path, logs):
    data = [{"text": text, "price": "1,5"} for text in TEXTS]
    path = bk.export.tflite(text_and_numbers(), tmp_path / "a.tflite", quantize="int8", fixed_length=16, data=data)
    assert "of 3 answers" in logs.text
    interpreter = Interpreter(str(path))
    assert all(
        -1 not in t["shape_signature"] for t in (*interpreter.get_input_details(), *interpreter.get_output_details())
    )


@pytest.mark.parametrize(
    ("before", "after", "export"),
    [
        (tf.strings.lower, None, bk.export.tflite),
        (None, tf.math.bessel_i0e, bk.export.tflite),
        (None, lambda x: tf.numpy_function(np.tanh, [x], tf.float32), bk.export.saved_model),
    ],
)
@pytest.mark.usefixtures("exports_checked_in_a_fresh_process")
def test_a_layer_that_cannot_be_exported_is_named(tmp_path, before, after, export):
    (tokenizer, encoder), text = parts(), string("text")
    culprit = keras.layers.Lambda(
        before or after, lambda shape: shape, name="culprit", dtype="string" if before else None
    )
    pooled = encoder(tokenizer(culprit(text) if before else text))["pooled_output"]
    with pytest.raises(bk.InputError, match='"culprit" \\(Lambda\\)'):
        export(keras.Model(text, culprit(pooled) if after else pooled), tmp_path / "export")


@pytest.mark.slow
def test_the_examples_of_the_keras_page(toy, tmp_path, capsys):
    run_example("text_and_numbers.py", toy, tmp_path / "numbers")
    scores = next(eval(line) for line in capsys.readouterr().out.splitlines() if line.startswith("["))
    assert min(scores[0], scores[2]) > max(scores[1], scores[3])
    run_example("intent_and_slots.py", toy, tmp_path / "slots")
    assert capsys.readouterr().out.endswith("问位置 信義區\n")
    run_example("focal_loss_with_lora.py", toy, tmp_path / "lora")
    assert capsys.readouterr().out.endswith("1.0\n")
