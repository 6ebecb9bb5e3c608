"""What every task must do, from training to both exports."""

import dataclasses
import itertools
import json
import zipfile

import keras
import numpy as np
import pytest
import serving_checks
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from javascript_clients import run_node
from public_surface import check_signatures
from support import EXAMPLES, assert_close, save_toy_relative, toy_pretrainer, toy_tokenizer

import bert_keras as bk
import bert_keras_runtime
from bert_keras.export import agreement
from bert_keras.export.saved_model.reduced_precision import ReducedPipeline
from bert_keras.tasks import TASKS
from bert_keras.text.packing import ENCODER_INPUTS

VARIANTS = {name: (name, {}) for name in TASKS} | {
    "crf": ("tagging", {"crf": True}),
    "windows": ("classification", {"windows": True, "layer_mix": True}),
}
QUICK = ("classification",)
# Every variant goes through an export. A costly client or form gets the variants that differ for it, and new tasks.
BUILT_IN = set(
    """classification multilabel regression multiple_choice tagging question_answering embedding fill_mask next_sentence
    spans relations generation crf windows toy_task""".split()  # noqa: SIM905
)
ONLY = {
    "the C++ loader": {"classification", "crf", "generation"},
    "plain fit": BUILT_IN - {"next_sentence", "regression", "tagging", "spans", "windows"},
    "a SavedModel": BUILT_IN - {"regression", "next_sentence", "tagging", "spans"},
    "token ids": {"classification", "multiple_choice", "tagging", "fill_mask"},
    "LiteRT.js": {"multilabel", "multiple_choice", "crf", "relations", "question_answering"},
    "int8": {"classification", "relations", "generation", "fill_mask"},
    "bfloat16": {"windows", "crf"},
}
LONG = "ada lives in paris. 臺北101, café. " * 12


@dataclasses.dataclass
class Trained:
    variant: str
    pipeline: bk.Pipeline
    examples: list
    inputs: list
    predictions: list

    def needs(self, check):
        return self.variant in ONLY[check] or self.variant not in BUILT_IN


@pytest.fixture(scope="module")
def toy(tmp_path_factory, pytestconfig):
    """One block, since most of the time here goes into tracing."""
    folder = tmp_path_factory.mktemp("toy")
    if relative := pytestconfig.getoption("relative"):
        save_toy_relative(relative, folder, layers=1)
    else:
        toy_pretrainer(num_hidden_layers=1).save_pretrained(folder, toy_tokenizer())
    return folder


@pytest.fixture(
    scope="module",
    params=[*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in VARIANTS if name not in QUICK)],
)
def trained(request, toy):
    name, settings = VARIANTS[request.param]
    mask = bk.Tokenizer.from_pretrained(toy).vocabulary.mask
    examples = json.loads(json.dumps(EXAMPLES[name]).replace("[MASK]", mask))
    rate = 3e-2 if settings.get("layer_mix") else 3e-3
    pipeline = bk.finetune(name, toy, examples, epochs=120, batch_size=8, learning_rate=rate, max_length=32, **settings)
    inputs = [{f: example[f] for f in pipeline.task.schema.fields_of(example)} for example in examples]
    for fields in pipeline.task.schema.forms.values():
        for text in ("", f"臺北 {mask} 😀 ada", LONG):
            inputs.append({f: as_items(f, text) if f in pipeline.task.schema.list_fields else text for f in fields})
    if name == "multiple_choice":  # A long question would cut every choice off, and leave a tie.
        inputs = [one | {"question": one["question"][:20]} if "question" in one else one for one in inputs]
    return Trained(request.param, pipeline, examples, inputs, pipeline.predict(inputs))


def as_items(field, text):
    """Between equal choices, the last bit of a float would decide, so they are numbered."""
    words = text.split(" ")[:60]
    return [word and f"{word} {n}" for n, word in enumerate(words)] if field == "choices" else words


def as_lines(example):
    return {
        f: value if isinstance(value, str) else "\n".join(item or " " for item in value) for f, value in example.items()
    }


def presented(pipeline, example, outputs):
    arrays = {name: np.array(values) for name, values in outputs.items()}
    return pipeline.present(example, arrays)


def test_it_overfits_a_few_examples(trained):
    task, scores = trained.pipeline.task, trained.pipeline.evaluate(trained.examples)
    assert scores[task.main_metric] > 0.999
    assert task.name == "toy_task" or scores[f"{task.main_metric}_high"] > 0.999


def test_a_prediction_does_not_depend_on_its_batch(trained):
    assert_close([trained.pipeline.predict(one) for one in trained.inputs], trained.predictions)


def test_it_survives_saving_and_trains_under_plain_fit(trained, toy, tmp_path):
    trained.pipeline.save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    assert loaded.task == trained.pipeline.task
    assert_close(loaded.predict(trained.inputs), trained.predictions, 1e-6)

    if not trained.needs("plain fit"):  # Another variant has the same kinds of batches and targets.
        return
    fresh = bk.Pipeline.create(loaded.task, toy)
    fresh.network.compile(optimizer=keras.optimizers.Adam(1e-3))
    losses = fresh.network.fit(fresh.dataset(trained.examples, batch_size=8), epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_its_saved_model_equals_it_and_suits_the_server(trained, tmp_path):
    if not trained.needs("a SavedModel"):
        pytest.skip("Another variant has the same kinds of inputs and outputs.")
    folder = bk.export.saved_model(trained.pipeline, tmp_path / "serving")
    assert_close(bk.load(tmp_path / "serving").predict(trained.inputs), trained.predictions)
    serving_checks.check_ops(folder)
    model, task = tf.saved_model.load(str(folder)), trained.pipeline.task
    if trained.needs("the C++ loader"):
        serving_checks.check_cpp_loader(folder, model)
    check_signatures(model, task)
    for example, prediction in zip(trained.inputs, trained.predictions, strict=True):
        form = next(name for name, fields in task.schema.forms.items() if fields == task.schema.fields_of(example))
        signature = model.signatures["json" if form == "serving_default" else f"json_{form}"]
        (text,) = signature(**{f: tf.constant([value]) for f, value in as_lines(example).items()})["json"].numpy()
        answer = json.loads(text)
        assert answer.keys() == model.signatures[form].structured_outputs.keys()
        assert all(
            len(answer[name]) == answer[count]
            for name, count in trained.pipeline.interface.outputs.lengths.items()
            if name in answer
        )
        assert_close(presented(trained.pipeline, example, answer), prediction)

    nothing = {field: tf.constant([], tf.string) for field in task.schema.forms["serving_default"]}
    assert model.signatures["json"](**nothing)["json"].shape == [0]

    poison = [b"", b"\xff\xfe ada \xe4\xb8", b"a\0b", b"ada paris " * 1_000_000, b"a" * 10_000_000]
    for name, fields in task.schema.forms.items():
        good = {f: [b"ada", b"paris"] if f in task.schema.list_fields else b"ada lives in paris" for f in fields}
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


@pytest.mark.slow
@pytest.mark.parametrize("quantize", ["int8", "bfloat16"])
def test_it_keeps_its_answers_in_reduced_precision(trained, quantize):
    if not trained.needs(quantize):
        pytest.skip("Another variant has the same layers.")
    reduced, metric = ReducedPipeline(trained.pipeline.rebuilt(), quantize), trained.pipeline.task.main_metric
    assert reduced.evaluate(trained.examples)[metric] > 0.999
    has_scores = trained.pipeline.task.name != "toy_task"
    assert (reduced.predict(trained.inputs) != trained.predictions) == has_scores


def test_the_check_of_an_export_refuses_a_broken_one_in_every_precision(trained):
    pipeline = trained.pipeline
    examples = agreement.Examples.for_pipeline(pipeline, None, {})

    def zeros(fields, inputs):
        return [
            {
                name: values if np.asarray(values).dtype.kind in "OS" else np.zeros_like(values)
                for name, values in row.items()
            }
            for row in pipeline.answer(fields, inputs)
        ]

    def unrelated(fields, inputs):
        answers = pipeline.answer(fields, inputs)
        return [*answers[len(answers) // 2 :], *answers[: len(answers) // 2]]

    agreement.verify(pipeline, examples, "none", pipeline.answer)
    for broken, precision in itertools.product((zeros, unrelated), ("none", "float16", "bfloat16", "int8")):
        with pytest.raises(bk.InputError, match="was not written"):
            agreement.verify(pipeline, examples, precision, broken)


@pytest.mark.parametrize("options", [{}, {"inputs": "ids"}], ids=["text", "ids"])
def test_its_tflite_file_equals_it_with_builtin_ops(trained, tmp_path, options):
    if trained.pipeline.task.generated_tokens:
        pytest.skip("TFLite is refused for generation.")
    if options and not trained.needs("token ids"):
        pytest.skip("Another variant reads token ids in the same way.")
    path = bk.export.tflite(trained.pipeline, tmp_path / "model.tflite", **options)
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()  # LiteRT has neither Flex nor custom ops.
    order = ENCODER_INPUTS if options else trained.pipeline.task.schema.forms["serving_default"]
    assert [tensor["name"] for tensor in interpreter.get_input_details()] == [f"serving_default_{f}:0" for f in order]
    with zipfile.ZipFile(path) as appended:  # It holds the vocabulary, where "Flex" may be a token.
        assert b"Flex" not in path.read_bytes()[: appended.infolist()[0].header_offset]
    assert_close(bk.load(path).predict(trained.inputs), trained.predictions)
    if not options:
        assert_close(bert_keras_runtime.load(path).predict(trained.inputs), trained.predictions)


@pytest.mark.slow
def test_its_fixed_size_tflite_file_equals_it_in_litert_js(trained, tmp_path):
    pipeline = trained.pipeline
    if pipeline.task.generated_tokens:
        pytest.skip("TFLite is refused for generation.")
    if not trained.needs("LiteRT.js"):
        pytest.skip("Another variant has the same kinds of inputs and outputs.")
    path = bk.export.tflite(pipeline, tmp_path / "model.tflite", inputs="text", fixed_length=32, max_bytes=600)
    assert_close(bk.load(path).predict(trained.inputs), trained.predictions)

    interpreter, forms = Interpreter(str(path)), {fields: name for name, fields in pipeline.task.schema.forms.items()}
    requests = [{"signature": forms[pipeline.task.schema.fields_of(e)], "fields": as_lines(e)} for e in trained.inputs]
    responses = run_node("run_litert.mjs", path, stdin=requests)
    for example, request, response, prediction in zip(
        trained.inputs, requests, responses, trained.predictions, strict=True
    ):
        runner = interpreter.get_signature_runner(request["signature"])
        details = runner.get_output_details()
        for tensor in (*runner.get_input_details().values(), *details.values()):
            assert -1 not in tensor["shape_signature"]
            assert tensor["dtype"] in (np.uint8, np.int32, np.float32)
        outputs = {n: np.array(v, details[n]["dtype"]).reshape(details[n]["shape"])[0] for n, v in response.items()}
        assert_close(presented(pipeline, example, outputs), prediction)
        for span in pipeline.interface.outputs.spans.values():
            text = request["fields"].get(span.field, request["fields"].get("words"))
            for name in (span.start, span.end):
                before = [text[:offset] for offset in outputs[name].flat]
                assert list(outputs[f"{name}_utf16"].flat) == [len(t.encode("utf-16-le")) // 2 for t in before]
                assert list(outputs[f"{name}_byte"].flat) == [len(t.encode()) for t in before]
