"""The server, as its clients meet it."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import tensorflow as tf
from javascript_clients import run_node
from prometheus_client.parser import text_string_to_metric_families
from scipy.special import expit
from servers import PACKAGE, RUNTIME, serving
from support import ROOT, WORDS, assert_close, unavailable

import bert_keras as bk
import bert_keras_runtime


@pytest.fixture(scope="module")
def classifier(files):
    with serving(RUNTIME, files["classification"]["path"]) as server:
        yield server


@pytest.mark.parametrize("name", ["tagging", "relations", "question_answering", "multiple_choice", "search", "fixed"])
def test_predict_gives_what_python_gives(files, name):
    with serving(RUNTIME, files[name]["path"]) as server:
        assert_close(server.predict(*files[name]["inputs"]), files[name]["predictions"])


def test_many_clients_each_get_their_own_answer_among_bad_requests(files, classifier):
    texts = [" ".join(WORDS[n % 20 :][: 1 + n % 7]) for n in range(300)]
    expected = bert_keras_runtime.load(files["classification"]["path"]).predict(texts)

    def ask(text):
        assert classifier.ask("/predict", {"inputs": [text, None]}).status == 400
        return classifier.predict(text)[0]

    with ThreadPoolExecutor(16) as pool:
        assert_close(list(pool.map(ask, texts)), expected)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/predict", b"{", 400, "Invalid JSON"),
        ("/predict", b'{"inputs": ["\xff"]}', 400, "Invalid JSON"),
        ("/predict", {"input": ["a"]}, 400, "inputs: Field required"),
        ("/predict", {"inputs": ["a", {"txt": "b"}]}, 400, "Input 2"),
        ("/predict", {"inputs": ["a"] * 2049}, 413, "2,048"),
        ("/predict", {"inputs": [[]] * 600_000}, 413, "values"),
        ("/predict", {"inputs": ["a"], "top_k": 1}, 400, "for a search"),
        ("/v1/models/m/metadata", None, 404, "/docs"),
        ("/rerank", {"query": "a", "texts": ["b"]}, 400, "for classification"),
        ("/v1/models/m:predict", {"signature_name": "nope", "instances": []}, 400, "json"),
        ("/nowhere", {}, 404, "/docs"),
    ],
)
def test_a_bad_request_gets_its_cause(classifier, path, body, status, cause):
    reply = classifier.ask(path, body)
    assert (reply.status, cause in reply.content["error"]) == (status, True), reply.content


def test_a_huge_request_is_refused_before_its_body_is_read(classifier):
    assert classifier.ask("/predict", b"", **{"Content-Length": str(2**30)}).status == 413


def test_health_metrics_and_the_description(classifier):
    classifier.predict("good film")
    assert classifier.ask("/health").content == {"status": "ok"}
    families = text_string_to_metric_families(classifier.ask("/metrics").content)
    samples = [sample for family in families for sample in family.samples]
    assert any(sample.labels == {"endpoint": "/predict", "status": "200"} and sample.value for sample in samples)
    assert classifier.ask("/openapi.json").content["paths"].keys() >= {"/predict", "/health"}
    assert classifier.ask("/docs").status == 200


def test_other_sites_cannot_read_its_answers(classifier):
    reply = classifier.ask("/predict", {"inputs": ["a"]}, Origin="https://example.com")
    assert classifier.address.startswith("127.0.0.1:")
    assert not any(name.lower().startswith("access-control") for name in reply.headers)
    assert classifier.ask("/predict", {"inputs": ["a"]}, Host="example.com").status == 403


def test_a_key_is_required_where_one_is_set(files):
    with serving(RUNTIME, files["classification"]["path"], BERT_KERAS_API_KEY="sesame") as server:
        keys = ({}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer sesame"})
        assert [server.ask("/predict", {"inputs": ["a"]}, **key).status for key in keys] == [401, 401, 200]
        assert [server.ask(path).status for path in ("/health", "/metrics")] == [200, 401]


def test_sigterm_finishes_the_request_in_hand_and_no_text_is_logged(files):
    body = json.dumps({"inputs": ["privatetext"] * 1000}).encode()
    with serving(RUNTIME, files["classification"]["path"]) as server:
        server.ask("/predict?text=privatetext", {"inputs": [{"privatetext": 1}]})
        with socket.create_connection(server.address.split(":")) as connection, connection.makefile("rb") as reply:
            head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {len(body)}"
            connection.sendall(f"{head}\r\n\r\n".encode())
            assert b"100" in reply.readline()  # The server has the request in hand.
            server.process.send_signal(signal.SIGTERM)
            connection.sendall(body)
            assert len(json.loads(reply.read().rpartition(b"\r\n\r\n")[2])["predictions"]) == 1000
        assert "privatetext" not in server.process.communicate(timeout=30)[0]


def test_the_rest_example_runs_against_it(files, classifier):
    command = [sys.executable, ROOT / "examples/rest_client.py", classifier.address, "reviews", "good film"]
    label, score = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    expected = files["classification"]["predictions"][0]
    assert (label, float(score)) == (expected["label"], pytest.approx(expected["score"], abs=1e-4))
    assert classifier.ask("/v1/models/reviews").content["model_version_status"][0]["state"] == "AVAILABLE"


def test_the_openai_client_gets_the_vectors_in_both_encodings(files):
    texts, path = ["good film", "臺北"], files["embedding"]["path"]
    expected = [answer["embedding"] for answer in bert_keras_runtime.load(path).predict(texts)]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    with serving(RUNTIME, path) as server:
        direct = openai.DefaultHttpxClient(trust_env=False)
        client = openai.OpenAI(base_url=f"http://{server.address}/v1", api_key="none", http_client=direct)
        for options in ({}, {"encoding_format": "float"}):  # By default, the client asks for base64.
            vectors = [one.embedding for one in client.embeddings.create(input=texts, model="any", **options).data]
            np.testing.assert_allclose(vectors, expected, atol=1e-5)
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            client.embeddings.create(input=[[1, 2]], model="any")
        assert [model.id for model in client.models.list()] == [server.ask("/info").content["model_id"]]
        assert len(client.embeddings.create(input=["a"] * 2048, model="any").data) == 2048

        from langchain_openai import OpenAIEmbeddings

        address = {"base_url": str(client.base_url), "api_key": "none", "http_client": direct}
        vectors = OpenAIEmbeddings(**address, check_embedding_ctx_length=False).embed_documents(texts)
        np.testing.assert_allclose(vectors, expected, atol=1e-5)


def test_a_cross_encoder_reranks(files):
    path, texts = files["regression"]["path"], ["bad", "good", "sky"]
    values = [answer["value"] for answer in bert_keras_runtime.load(path).predict([("good", text) for text in texts])]
    with serving(RUNTIME, path) as server:
        for options, scores in (({"truncation_direction": "Right"}, expit(values)), ({"raw_scores": True}, values)):
            ranks = server.ask("/rerank", {"query": "good", "texts": texts} | options).content
            assert_close(ranks, [{"index": int(n), "score": float(scores[n])} for n in np.argsort(values)[::-1]])


def test_javas_client_which_offers_http2_is_answered(files, classifier):
    java = shutil.which("java") or unavailable("java is not on PATH")
    command = [
        java,
        ROOT / "tests/helpers/Client.java",
        f"http://{classifier.address}/predict",
        '{"inputs": ["good film"]}',
    ]
    answer = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert_close(answer["predictions"], files["classification"]["predictions"][:1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tagging", "embedding", "regression"])
def test_schemathesis_finds_no_request_that_the_description_does_not_cover(files, name, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with serving(RUNTIME, files[name]["path"]) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"http://{server.address}/openapi.json"]
        options = ["--checks", checks, "--max-examples", "20", "--seed", "0", "--phases", "examples,fuzzing"]
        result = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout[-3000:]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tagger", "index"])
def test_a_folder_is_served_and_answers_rest_calls_as_its_saved_model_does(toy, tmp_path, kind):
    if kind == "index":
        model, field = bk.Index.build(bk.load(toy), ["good film", "red sky"], tmp_path / "model"), "query"
    else:
        model, field = bk.Pipeline.create("tagging", toy, labels=["PER", "LOC"], max_entities=8), "text"
        model.save(tmp_path / "model")
    text = "ada lives in 臺北"
    signatures = tf.saved_model.load(str(bk.export.saved_model(model, tmp_path / "serving"))).signatures
    for source in ("model", "serving"):
        with serving(PACKAGE, tmp_path / source) as server:
            assert_close(server.predict(text), bk.load(tmp_path / source).predict([text]))
            assert server.ask("/predict", {"inputs": [{field: None}]}).status == 400
            if (kind, source) == ("index", "model"):
                asked = {"inputs": [text], "top_k": 1, "where": {"id": {"$gt": 1}}}
                assert [hit["id"] for hit in server.ask("/predict", asked).content["predictions"][0]["hits"]] == ["2"]
                assert server.ask("/predict", asked | {"where": {"ids": 1}}).status == 400
            reply = server.ask("/v1/models/m:predict", {"signature_name": "json", "instances": [{field: text}]})
            expected = signatures["json"](**{field: tf.constant([text])})["json"].numpy()[0]
            assert_close(json.loads(reply.content["predictions"][0]), json.loads(expected))
            columns = server.ask("/v1/models/m:predict", {"inputs": {field: [text]}}).content["outputs"]
            tensors = signatures["serving_default"](**{field: tf.constant([text])})
            assert {name: np.shape(values) for name, values in columns.items()} == {
                name: tuple(values.shape) for name, values in tensors.items()
            }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "typed", "selector"),
    [
        ("classification", {"text": "<img src=x onerror=alert(1)> good film " * 20}, ".bar.chosen span"),
        ("tagging", {"text": "😀 <b>ada</b> lives in paris"}, "mark"),
        ("relations", {"text": "ada left paris"}, "li b"),
        ("question_answering", {"question": "where?", "context": "bob lives in rome."}, "mark"),
        ("search", {"query": "film"}, "li small"),
        ("multilabel", {"text": "good film"}, ".bar span:last-child"),
        ("regression", {"text": "good", "text_pair": "bad"}, "h1"),
        ("multiple_choice", {"text": "the sky is", "choices": ["red", "blue"]}, ".bar.chosen span:first-child"),
        ("spans", {"text": "ada lives in paris"}, "mark"),
        ("fill_mask", {"text": "the sky is [MASK]"}, ".bar span:first-child"),
        ("embedding", {"text": "film"}, "small"),
    ],
)
def test_the_page_in_chromium(files, name, typed, selector):
    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    with serving(RUNTIME, files[name]["path"]) as server:
        (answer,) = server.predict(typed)
        request = {"typed": typed, "selector": selector}
        page = run_node("try_served_model.mjs", chromium, f"http://{server.address}/", stdin=request)
    expected = {
        "classification": lambda: [answer["label"], f"{answer['score']:.1%}"],
        "tagging": lambda: [entity["text"] for entity in answer["entities"]],
        "relations": lambda: [relation["label"] for relation in answer["relations"]],
        "question_answering": lambda: [answer["answer"]],
        "search": lambda: [f"id {hit['id']}, score {hit['score']:.3f}" for hit in answer["hits"]],
        "multilabel": lambda: [f"{score:.1%}" for score in sorted(answer["scores"].values(), reverse=True)],
        "regression": lambda: [f"{answer['value']:#.4g}"],
        "multiple_choice": lambda: [typed["choices"][answer["choice"]]],
        "spans": lambda: [entity["text"] for entity in answer["entities"]],
        "fill_mask": lambda: [guess["token"] for guess in answer["masks"][0]],
        "embedding": lambda: [f"A vector of {len(answer['embedding'])} numbers:"],
    }[name]()
    assert sorted(page["shown"]) == sorted(expected) != []
    assert page["keepsText"] and not page["showsOldAnswer"]
    assert page["saysCut"] == answer["truncated"]
    assert not page["hasTypedElements"] and not page["scrollsSideways"] and not page["errors"]
    assert all(address.startswith(f"http://{server.address}/") for address in page["requests"])
