"""What exports promise beyond the task contract, and the examples that use them."""

import concurrent.futures
import http.server
import json
import shutil
import socket
import subprocess
import threading
import time

import grpc
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from support import (
    EXAMPLES,
    TINY,
    TOKENS,
    assert_close,
    from_hub,
    run_example,
    toy_pretrainer,
    toy_tokenizer,
)
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import bert_keras as bk
from bert_keras import samples
from bert_keras.export import agreement
from bert_keras.export.saved_model import signatures
from bert_keras.export.tflite import conversion
from bert_keras.text import flat

pytestmark = pytest.mark.slow
TEXTS = ["アリババ café", "臺北101位於信義區。", "Boil the rice."]


@pytest.fixture(scope="module")
def topics():
    return bk.finetune("classification", from_hub(TINY), samples.TOPICS, epochs=8, batch_size=16, learning_rate=5e-4)


@pytest.fixture(scope="module")
def served(topics, tmp_path_factory):
    """Exported, and then moved."""
    folder = tmp_path_factory.mktemp("served")
    bk.export.saved_model(topics, folder / "first")
    return (folder / "first").rename(folder / "topics")


@pytest.fixture
def small(toy):
    return bk.Pipeline.create("classification", toy, labels=["x", "y"])


def assert_printed(capsys, predictions):
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert_close(
        [[label, float(score)] for label, score in printed], [[p["label"], p["score"]] for p in predictions], 1e-3
    )


def test_each_weight_is_stored_once(topics, served):
    size = sum(path.stat().st_size for path in (served / "1/variables").iterdir())
    assert size == pytest.approx(4 * topics.network.count_params(), rel=0.005)


def test_the_signatures_agree_with_each_other(topics, served):
    model, expected = tf.saved_model.load(str(served / "1")), topics.predict(TEXTS)
    tokens = model.signatures["tokenize"](text=tf.constant(TEXTS))
    ids = {name: tokens[name] for name in ("token_ids", "segment_ids", "padding_mask")}
    with_no_second = model.signatures["pairs"](text=tf.constant(TEXTS), text_pair=tf.constant([""] * 3))
    for answer in (model.signatures["token_ids"](**ids), with_no_second):
        assert [label.decode() for label in answer["label"].numpy()] == [p["label"] for p in expected]
        np.testing.assert_allclose(answer["scores"], [list(p["scores"].values()) for p in expected], atol=1e-5)
    assert TEXTS[1][tokens["token_start"][1, 3] : tokens["token_end"][1, 3]] == "101"
    nonsense = model.signatures["token_ids"](**dict.fromkeys(ids, tf.constant([[-5, 10**9] * 400])))
    assert np.isfinite(nonsense["scores"]).all()
    assert nonsense["truncated"].numpy().tolist() == [True]


def test_eight_threads_get_the_same_answers(served):
    model = tf.saved_model.load(str(served / "1"))

    def ask(index):
        return model.signatures["serving_default"](text=tf.constant([TEXTS[index % 3]]))["scores"].numpy()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(list(pool.map(ask, range(240))), [ask(i) for i in range(3)] * 80, atol=1e-6)


def test_versions_count_up_and_a_disagreeing_one_is_not_published(small, tmp_path, monkeypatch, logs):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/saved_model.pb").touch()
    assert bk.export.saved_model(small, tmp_path) == tmp_path / "8"
    assert f"-v {tmp_path}:/models/" in logs.text
    honest = signatures._answer_text
    monkeypatch.setattr(
        signatures, "_answer_text", lambda *a: (answer := honest(*a)) | {"score": answer["score"] + 0.01}
    )
    with pytest.raises(bk.InputError, match="was not written"):
        bk.export.saved_model(small, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["7", "8", "batching.config"]


def test_what_is_not_ours_is_not_overwritten(small, tmp_path):
    (tmp_path / "notes.tflite").write_text("mine")
    for write in (
        lambda: bk.export.saved_model(small, tmp_path),
        lambda: small.save(tmp_path),
        lambda: bk.export.tflite(small, tmp_path / "notes.tflite"),
    ):
        with pytest.raises(bk.InputError, match="not overwritten"):
            write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_saved_model_that_touches_files_is_not_loaded(served, tmp_path):
    module = tf.Module()
    module.read = tf.function(lambda: tf.io.read_file(str(tmp_path / "x")), input_signature=[])
    tf.saved_model.save(module, str(tmp_path / "model"))
    shutil.copytree(served / "1/assets.extra", tmp_path / "model/assets.extra")
    with pytest.raises(bk.InputError, match="ReadFile"):
        bk.load(tmp_path / "model")


def test_a_cased_model_stays_cased(tmp_path):
    tokenizer = toy_tokenizer(tokens=(*TOKENS, "Café"), lowercase=False)
    toy_pretrainer(vocab_size=len(TOKENS) + 1).save_pretrained(tmp_path / "model", tokenizer)
    model = bk.load(bk.export.tflite(bk.load(tmp_path / "model"), tmp_path / "model.tflite"))
    kept, folded, unknown = model.predict(["Café", "cafe", "Cafe"])
    assert kept != folded != unknown != kept


@pytest.mark.parametrize(("quantize", "share"), [("int8", 0.27), ("float16", 0.51)])
def test_quantized_files_are_small_and_agree(topics, tmp_path, quantize, share, capsys):
    path = bk.export.tflite(topics, tmp_path / "model.tflite", quantize=quantize, data=samples.TOPICS)
    assert path.stat().st_size < share * 4 * topics.network.count_params() + 3e6  # Weights, and the tokenizer.
    assert bk.load(path).evaluate(samples.TOPICS)["accuracy"] >= topics.evaluate(samples.TOPICS)["accuracy"] - 0.015
    capsys.readouterr()
    run_example("tflite_without_tensorflow.py", path, TEXTS[2])
    assert_printed(capsys, bk.load(path).predict(TEXTS[2:]))


def test_one_file_takes_several_lengths_in_turn(small, tmp_path):
    runner = Interpreter(str(bk.export.tflite(small, tmp_path / "model.tflite", inputs="ids"))).get_signature_runner()
    for length in (8, 37, 128, 8):
        inputs = {name: values.numpy() for name, values in small.tokenizer(["ada " * (length - 2)]).items()}
        np.testing.assert_allclose(runner(**inputs)["head_logits"], small.network(inputs)["logits"], atol=1e-4)


def test_a_fixed_length_file_has_static_shapes(toy, tmp_path):
    pipeline = bk.Pipeline.create("tagging", toy, labels=["PER"], max_length=16)
    path = bk.export.tflite(pipeline, tmp_path / "model.tflite", fixed_length=16)
    assert all(-1 not in tensor["shape_signature"] for tensor in Interpreter(str(path)).get_tensor_details())
    assert_close(bk.load(path).predict(["ada lives " * 20]), pipeline.predict(["ada lives " * 20]))


def test_a_tflite_file_that_disagrees_is_refused(small, topics, tmp_path, monkeypatch):
    convert, weight = conversion.convert, small.network.head.dense.kernel

    def convert_and_change(*arguments):
        model = convert(*arguments)
        weight.assign(-weight)
        return model

    monkeypatch.setattr(conversion, "convert", convert_and_change)
    with pytest.raises(bk.InputError, match="was not written"):
        bk.export.tflite(small, tmp_path / "model.tflite", inputs="ids", data=EXAMPLES["classification"])
    assert not list(tmp_path.iterdir())


def test_the_client_examples_against_stand_in_servers(topics, served, capsys):
    model = tf.saved_model.load(str(served / "1"))

    class Rest(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            texts = tf.constant([instance["text"] for instance in request["instances"]])
            (output,) = model.signatures[request["signature_name"]](text=texts).values()
            rows = output.numpy().tolist()  # The server leaves out the name of a lone output.
            self.send_response(200 if self.path == "/v1/models/topics:predict" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": rows}, default=bytes.decode).encode())

    class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            answer = model.signatures[request.model_spec.signature_name]
            outputs = answer(text=tf.constant(tf.make_ndarray(request.inputs["text"])))
            return predict_pb2.PredictResponse(
                outputs={name: tf.make_tensor_proto(v.numpy()) for name, v in outputs.items()}
            )

    with http.server.HTTPServer(("127.0.0.1", 0), Rest) as rest:
        threading.Thread(target=rest.handle_request, daemon=True).start()
        run_example("rest_client.py", f"127.0.0.1:{rest.server_port}", "topics", *TEXTS)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    run_example("grpc_client.py", f"127.0.0.1:{port}", "topics", *TEXTS)
    server.stop(None)
    assert_printed(capsys, topics.predict(TEXTS * 2))


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on PATH")
def test_a_real_server_over_rest_and_grpc(topics, served, capsys):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        grpc_port, rest_port = first.getsockname()[1], second.getsockname()[1]
    options = [
        f"--port={grpc_port}",
        f"--rest_api_port={rest_port}",
        "--model_name=topics",
        f"--model_base_path={served}",
    ]
    batching = ["--enable_batching", f"--batching_parameters_file={served}/batching.config"]
    with subprocess.Popen(["tensorflow_model_server", *options, *batching]) as server:
        try:
            for _ in range(120):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", rest_port)) == 0:
                        break
                time.sleep(0.5)
            run_example("rest_client.py", f"127.0.0.1:{rest_port}", "topics", *TEXTS)
            run_example("grpc_client.py", f"127.0.0.1:{grpc_port}", "topics", *TEXTS)
        finally:
            server.kill()
    assert_printed(capsys, topics.predict(TEXTS * 2))


def test_the_chinese_example(toy, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tags = ["B-LOC", "E-LOC", "O", "O", "B-LOC", "M-LOC", "E-LOC", "O"]
    sentence = "".join(f"{character} {tag}\n" for character, tag in zip("臺北位於信義區。", tags, strict=True))
    (tmp_path / "train.bmes").write_text(f"{sentence}\n" * 1600, "utf-8")
    (tmp_path / "dev.bmes").write_text(sentence, "utf-8")
    run_example("chinese_ner.py", toy, "train.bmes", "dev.bmes", "ner", "臺北位於信義區。")
    assert capsys.readouterr().out.endswith("LOC 臺北\nLOC 信義區\n")


def test_the_training_examples(toy, corpus, tmp_path, capsys):
    run_example("pretrain_with_fit.py", corpus, toy / "vocab.txt", tmp_path / "pretraining")
    assert len(bk.load(tmp_path / "pretraining/model", task="fill_mask").predict("the [MASK]")["masks"]) == 1
    run_example("custom_task.py", toy, tmp_path / "custom")
    assert "[{'stars': 5, 'truncated': False}, {'stars': 1," in capsys.readouterr().out
    with pytest.raises(bk.InputError, match="never runs code"):
        bk.load(tmp_path / "custom/model")


def test_a_lookup_in_a_table_of_seven_converts_to_tflite():
    owner = tf.Module()
    owner.look_up = tf.function(lambda index: flat.take(tf.range(7) * 10, index), [tf.TensorSpec([3], tf.int32)])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([owner.look_up.get_concrete_function()], owner)
    run = Interpreter(model_content=converter.convert()).get_signature_runner()
    assert [values.tolist() for values in run(index=np.int32([-1, 3, 9])).values()] == [[0, 30, 60]]


def test_an_export_that_loses_a_rare_label_is_far_and_one_tipped_answer_is_not():
    ham, spam, tie = ({"label": label, "score": score} for label, score in (("ham", 1.0), ("spam", 1.0), ("ham", 0.5)))
    expected = [ham] * 95 + [spam] * 4 + [tie]
    with pytest.raises(bk.InputError, match="was not written"):
        agreement.judge(expected, [ham] * 100, "int8")
    assert agreement.judge(expected, [*expected[:-1], tie | {"label": "spam"}], "int8").startswith("99.0%")


def test_the_limit_of_nine_in_ten_holds_without_data():
    expected = [{"label": "ab"[row % 2], "scores": {"a": 1.0 - row % 2, "b": row % 2 * 1.0}} for row in range(100)]
    assert agreement.judge(expected, expected[1:11] + expected[10:], "int8").startswith("90.0%")
    with pytest.raises(bk.InputError, match=r"only 89.0% of 100 answers to built-in"):
        agreement.judge(expected, expected[1:12] + expected[11:], "int8")
