"""The exports as their real clients see them: a batching server, LiteRT's CompiledModel, a browser and MediaPipe."""

import functools
import http.server
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
import zipfile

import batching_server
import numpy as np
import pytest
import serving_checks
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, strategies
from javascript_clients import FOLDER, run_node
from support import EXAMPLES, ROOT, TOKENS, assert_close, toy_pretrainer, toy_tokenizer, unavailable

import bert_keras as bk
from bert_keras.export import agreement
from bert_keras.export.saved_model import batching_config, json_answers, signatures

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tagger(toy):
    return bk.finetune("tagging", toy, EXAMPLES["tagging"], epochs=60, learning_rate=3e-3, max_length=32)


@pytest.fixture(scope="module")
def fixed_tagger(tagger, tmp_path_factory):
    return bk.export.tflite(tagger, tmp_path_factory.mktemp("lite") / "model.tflite", inputs="text", fixed_length=32)


def test_the_printed_request_gets_a_small_answer_and_padding_would_spoil_others(tagger, tmp_path, logs):
    folder = bk.export.saved_model(tagger, tmp_path)
    assert re.search(r"tensorflow/serving:\d+\.\d+\.\d+ ", logs.text)
    request = json.loads(shlex.split(logs.text[logs.text.index("curl -d") :])[2])
    with serving_checks.cpp_loader(folder) as run:
        answer = run(request["signature_name"], {"text": np.array([request["instances"][0]["text"]], object)})
        assert len(json.dumps({"predictions": answer["json"].tolist()})) < 2000

        # The stand-in can see the fault that the configuration avoids.
        requests = [{"words": np.array([words], object)} for words in (["ada"], ["bob", "lives", "in"], [])]
        config = {"max_batch_size": 32, "pad_variable_length_inputs": True}
        padded, _ = batching_server.serve(config, functools.partial(run, "words"), requests[:2])
        assert padded["num_tags"].tolist() == [3]
        assert all(isinstance(a, batching_server.Refused) for a in batching_server.serve(config, None, requests))

        lines = np.array(["ada\nlives\n", "", "ada\n\nlives"], object)
        assert [len(a["tags"]) for a in serving_checks.as_lists(run("json_words", {"words": lines}))] == [2, 0, 3]


@pytest.mark.parametrize("may_split", [True, False])
def test_an_edited_batching_config_is_kept_with_a_warning(tmp_path, logs, may_split):
    text = "enable_large_batch_splitting {\n  value: true\n}"
    (tmp_path / "batching.config").write_text(text)
    batching_config.update(tmp_path, may_split)
    assert (tmp_path / "batching.config").read_text() == text
    assert "was edited" in logs.text
    assert ("would give wrong answers" in logs.text) != may_split


def test_an_output_whose_width_depends_on_the_batch_forbids_splitting(tagger):
    text = {"text": tf.TensorSpec([None], tf.string)}
    ragged = signatures.trace(lambda inputs: tagger.tokenizer(inputs["text"]), text)
    fixed = signatures.trace(lambda inputs: tagger.tokenizer(inputs["text"], pad=True), text)
    assert signatures.may_be_split(tagger, {"serving_default": fixed})
    assert not signatures.may_be_split(tagger, {"serving_default": fixed, "other": ragged})


FLOATS = strategies.floats(width=32, allow_subnormal=False)  # TensorFlow flushes subnormal numbers to zero.


@given(strategies.lists(strategies.tuples(strategies.text(), FLOATS), max_size=3))
def test_json_holds_any_text_and_every_bit_of_a_float(items):
    texts, numbers = zip(*items, ("padding", 0.0), strict=True)
    answer = {"texts": tf.constant([texts]), "numbers": tf.constant([numbers]), "count": tf.constant([len(items)])}
    (encoded,) = json_answers.encode(answer, {"texts": "count", "numbers": "count"}).numpy()
    decoded = json.loads(encoded, parse_constant=pytest.fail)
    assert decoded["texts"] == list(texts[:-1])
    assert [n if n is None else np.float32(n) for n in decoded["numbers"]] == [
        n if np.isfinite(n) else None for n in numbers[:-1]
    ]


def test_no_choices_is_no_answer(toy):
    model = bk.Pipeline.create("multiple_choice", toy)
    none, one = model.answer(("text", "choices"), [{"text": "a", "choices": []}, {"text": "a", "choices": ["b"]}])
    assert (none["choice"], none["score"], none["num_choices"]) == (-1, 0, 0)
    assert (one["choice"], one["score"], one["num_choices"]) == (0, 1, 1)


def test_an_export_is_compared_with_a_copy_on_the_cpu_where_there_is_a_gpu(tagger, monkeypatch):
    monkeypatch.setattr(agreement, "has_accelerator", lambda: True)
    with agreement.on_cpu(tagger) as reference:
        assert reference.network is not tagger.network
        assert reference.predict("ada lives") == tagger.predict("ada lives")


def test_a_tpu_is_refused_plainly(toy):
    with pytest.raises(bk.InputError, match="tpu is not supported"):
        bk.finetune("tagging", toy, EXAMPLES["tagging"], strategy="tpu")


def test_compiled_model_runs_a_fixed_file_and_its_ids_index_its_labels(fixed_tagger):
    """Kotlin's CompiledModel wraps the same C API, and like this test cannot resize an input."""
    model = CompiledModel.from_file(str(fixed_tagger))
    labels = zipfile.ZipFile(fixed_tagger).read("labels.txt").decode().splitlines()
    outputs = {
        name: model.create_output_buffer_by_name("serving_default", name)
        for name in model.get_signature_list()["serving_default"]["outputs"]
    }
    text = model.create_input_buffer_by_name("serving_default", "text")
    for typed, expected in (("john smith lives in rome", ["PER", "LOC"]), ("ada", ["PER"])):
        text.write(np.frombuffer(typed.encode().ljust(512, b"\0"), np.int8))
        model.run_by_name("serving_default", {"text": text}, outputs)
        (count,) = outputs["num_entities"].read(1, np.int32)
        assert [labels[i] for i in outputs["entity_label_id"].read(count, np.int32)] == expected


def test_a_text_that_fills_the_input_is_truncated(tagger, fixed_tagger):
    fits, too_long = bk.load(fixed_tagger).predict(["臺" * 170 + "a", "臺" * 171])
    assert_close(fits, tagger.predict("臺" * 170 + "a"))
    assert (fits["truncated"], too_long["truncated"]) == (False, True)
    with pytest.raises(bk.InputError, match="Add --inputs text and --fixed_length"):
        bk.export.tflite(tagger, fixed_tagger, max_bytes=100)


def test_weights_stay_aligned(fixed_tagger):
    content = np.frombuffer(fixed_tagger.read_bytes(), np.uint8)
    model = schema.Model.GetRootAs(content.data)
    buffers = [model.Buffers(index) for index in range(model.BuffersLength())]
    assert {(b.DataAsNumpy().ctypes.data - content.ctypes.data) % 16 for b in buffers if b.DataLength()} == {0}


def test_the_example_page_in_chromium(tagger, fixed_tagger, tmp_path):
    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    shutil.copy(ROOT / "examples/highlight_entities.html", tmp_path / "index.html")
    (tmp_path / "model.tflite").symlink_to(fixed_tagger)
    (tmp_path / "node_modules").symlink_to(FOLDER / "node_modules")
    texts = [
        "😀😀 john smith lives in 臺北 paris",
        "<img src=x onerror=alert(1)> ada <b>lives</b> in rome",
        "ada " * 200,
    ]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        page = run_node("type_into_page.mjs", chromium, address, tmp_path / "index.html", fixed_tagger, stdin=texts)
        server.shutdown()
    for shown, prediction in zip(page["shown"][:2], tagger.predict(texts[:2]), strict=True):
        assert prediction["entities"]
        assert shown == {"elements": [["mark", e["text"], e["label"]] for e in prediction["entities"]], "status": ""}
    assert "too long" in page["shown"][2]["status"]
    assert "no entity_label.json" in page["refusal"]
    assert "npm install" in page["faults"]["noScript"]["status"]
    assert "did not arrive whole" in page["faults"]["cutDownload"]["status"]
    assert page["faults"]["chosenWhileLoading"] == {"status": "", "canType": True}
    assert all(request.startswith(address) for request in page["requests"])


@pytest.fixture(scope="module")
def metadata_schema(tmp_path_factory):
    """The reader that flatc made from MediaPipe's schema. The package itself is never imported: it reports usage."""
    folder = tmp_path_factory.mktemp("mediapipe")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    if subprocess.run([*download, "--dest", folder, "mediapipe==1.5.0"]).returncode:
        unavailable("the mediapipe wheel is out of reach")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return runpy.run_path(wheel.extract("mediapipe/tasks/metadata/metadata_schema_py_generated.py", folder))


@pytest.mark.parametrize(("task", "settings"), [("classification", {"labels": ["好", "bad"]}), ("embedding", {})])
def test_a_mediapipe_file_follows_the_schema(toy, tmp_path, metadata_schema, task, settings, logs):
    pipeline = bk.Pipeline.create(task, toy, **settings)
    path = bk.export.mediapipe(pipeline, tmp_path / "model.tflite", fixed_length=16)
    assert "agree with the float model's" in logs.text
    model, files = schema.ModelT.InitFromPackedBuf(path.read_bytes()), zipfile.ZipFile(path)
    (content,) = (
        bytes(model.buffers[entry.buffer].data) for entry in model.metadata if entry.name == b"TFLITE_METADATA"
    )
    assert metadata_schema["ModelMetadata"].ModelMetadataBufferHasIdentifier(content, 0)
    (subgraph,) = metadata_schema["ModelMetadataT"].InitFromPackedBuf(content).subgraphMetadata
    (tokenizer,), (output,), kinds = (
        subgraph.inputProcessUnits,
        subgraph.outputTensorMetadata,
        metadata_schema["AssociatedFileType"],
    )
    assert len(model.subgraphs) == 1
    assert tokenizer.optionsType == metadata_schema["ProcessUnitOptions"].BertTokenizerOptions
    assert output.content.contentPropertiesType == metadata_schema["ContentProperties"].FeatureProperties
    assert {entry.compress_type for entry in files.infolist()} == {zipfile.ZIP_STORED}
    attached = {
        file.type: files.read(file.name.decode()).decode().splitlines()
        for file in (*tokenizer.options.vocabFile, *(output.associatedFiles or ()))
    }
    assert attached.pop(kinds.VOCABULARY) == list(TOKENS)
    assert attached == ({kinds.TENSOR_AXIS_LABELS: settings["labels"]} if settings else {})

    # As MediaPipe does: find each input's position by its name in the metadata.
    ids = [TOKENS.index(token) for token in ("[CLS]", "good", "film", "[SEP]")]
    rows = {b"ids": ids + [0] * 12, b"mask": [1] * 4 + [0] * 12, b"segment_ids": [0] * 16}
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for described, tensor in zip(subgraph.inputTensorMetadata, interpreter.get_input_details(), strict=True):
        interpreter.set_tensor(tensor["index"], np.array([rows[described.name]], np.int32))
    interpreter.invoke()
    (tensor,), prediction = interpreter.get_output_details(), pipeline.predict("good film")
    expected = list(prediction["scores"].values()) if settings else prediction["embedding"]
    assert_close(interpreter.get_tensor(tensor["index"]).tolist(), [expected])
    with pytest.raises(bk.InputError, match="is for MediaPipe"):
        bk.load(path)


def test_what_mediapipe_would_get_wrong_is_refused(toy, tagger, tmp_path):
    cased = toy_tokenizer(tokens=(*TOKENS, "Paris"), lowercase=False)
    toy_pretrainer(vocab_size=len(TOKENS) + 1).save_pretrained(tmp_path / "cased", cased)
    for pipeline, reason in (
        (tagger, "no task like tagging"),
        (bk.load(toy, "next_sentence"), "takes one text"),
        (bk.load(toy, windows=True), "one window"),
        (bk.load(tmp_path / "cased"), "this model is cased"),
    ):
        with pytest.raises(bk.InputError, match=reason):
            bk.export.mediapipe(pipeline, tmp_path / "model.tflite")
