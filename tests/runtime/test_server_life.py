"""A server over a model's life: new versions, the signs of drift, and clients that never finish."""

import contextlib
import gc
import itertools
import json
import re
import shutil
import socket
import subprocess
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from servers import RUNTIME, Server, serving
from support import ROOT, assert_close, unavailable

import bert_keras_runtime
from bert_keras_runtime.outputs import Labels, Outputs
from bert_keras_runtime.server import app, listening, uploads, versions
from bert_keras_runtime.server.metrics import Traffic


@contextlib.contextmanager
def in_this_process(served):
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app.create(served), http=listening._Connection, log_config=None))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield Server(f"127.0.0.1:{listener.getsockname()[1]}", None)
    finally:
        server.should_exit = True
        thread.join()


def samples(server):
    families = text_string_to_metric_families(server.ask("/metrics").content)
    return {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_a_hundred_switches_under_load_lose_no_request_mix_no_answer_and_free_each_model(files, tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "_SECONDS_BETWEEN_LOOKS", 3600)  # The test looks by itself.
    paths, path = [files[name]["path"] for name in ("classification", "multilabel")], tmp_path / "model.tflite"
    expected = {model.content_id: model.predict(["good film", "ada"]) for model in map(bert_keras_runtime.load, paths)}
    shutil.copy(paths[0], path)
    served, loaded, has_ended = versions.Versions(str(path), bert_keras_runtime.load), [], threading.Event()

    def ask_until_the_end(server):
        while not has_ended.is_set():
            reply = server.ask("/predict", {"inputs": ["good film", "ada"]})
            assert_close(reply.content["predictions"], expected[reply.headers["x-model-id"]])
            yield reply.headers["x-model-id"]

    with in_this_process(served) as server, ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(set, ask_until_the_end(server)) for _ in range(2)]
        gc.freeze()  # Each switch collects garbage, and this process has millions of objects.
        try:
            for source in itertools.islice(itertools.cycle(paths), 1, 101):
                loaded.append(weakref.ref(served.current.model))
                shutil.copy(source, path)
                served.look(), served.look()
        finally:
            has_ended.set()
            gc.unfreeze()
        assert all(client.result() == expected.keys() for client in clients)
        assert samples(server)["bert_keras_model_loads_total", "loaded"] == 100
    gc.collect()
    assert not any(model() for model in loaded)


def test_a_damaged_version_leaves_the_old_one_serving_and_deleting_the_newest_rolls_back(files, tmp_path):
    def publish(number, content):
        (tmp_path / number).mkdir(exist_ok=True)
        (tmp_path / number / "model.tflite").write_bytes(content)

    def status():
        return server.ask("/v1/models/m").content["model_version_status"][0]["version"], server.ask("/info").content[
            "task"
        ]

    old, new = (files[name]["path"].read_bytes() for name in ("classification", "tagging"))
    publish("9", old)
    with serving(RUNTIME, tmp_path, "--threads", "1") as server:
        publish("10", new[:-5000])
        eventually(lambda: samples(server)["bert_keras_model_loads_total", "failed"] == 1)
        assert status() == ("9", "classification") and "goes on serving" in server.process.stdout.readline()
        publish("10", new)
        eventually(lambda: status() == ("10", "tagging"))
        shutil.rmtree(tmp_path / "10")
        eventually(lambda: status() == ("9", "classification"))


def test_silent_connections_and_stalled_uploads_time_out_and_count_as_they_arrive(files, monkeypatch):
    monkeypatch.setattr(listening, "_SECONDS_OF_SILENCE", 0.2)
    monkeypatch.setattr(uploads, "SECONDS_TO_UPLOAD", 2)
    monkeypatch.setattr(uploads, "MOST_HELD_BYTES", 100_000)
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 45000\r\n\r\n"
    with in_this_process(versions.Versions(str(files["classification"]["path"]), bert_keras_runtime.load)) as server:
        clients = [socket.create_connection(server.address.split(":"), 60) for _ in range(5)]
        for client, sent in zip(clients, [b"", head[:20], *[head + b"a" * 40_000] * 3], strict=True):
            client.sendall(sent)
        assert server.predict("good film")
        assert sorted(client.recv(12)[9:] for client in clients) == [b"", b"", b"408", b"408", b"503"]
        assert server.predict("a" * 45_000)


def test_the_metrics_count_answers_by_label_and_hold_no_text(files):
    texts = ["good film", "privatetext " * 500, "the food is bad"]
    with serving(RUNTIME, files["classification"]["path"]) as server:
        answers, model_id, found = server.predict(*texts), server.ask("/info").content["model_id"], samples(server)
        assert "privatetext" not in server.ask("/metrics").content
    for label in {answer["label"] for answer in answers}:
        key = ("bert_keras_answers_total", *sorted([model_id, label]))
        assert found[key] == sum(answer["label"] == label for answer in answers)
    assert found["bert_keras_confidence_sum", model_id] == pytest.approx(sum(answer["score"] for answer in answers))
    assert found["bert_keras_input_characters_sum", model_id] == sum(map(len, texts))
    assert found["bert_keras_cut_inputs_total", model_id] == 1


def test_ten_thousand_labels_make_a_bounded_page():
    traffic = Traffic("id", Outputs(labels={"label": Labels("label_id", list(map(str, range(10_000))))}))
    traffic.count([{}] * 10_000, [{"label_id": np.int32(n), "score": 1.0} for n in range(10_000)])
    (family,) = (family for family in traffic.registry.collect() if family.name == "bert_keras_answers")
    counts = [one.value for one in family.samples if one.name.endswith("_total")]
    assert (len(counts), sum(counts)) == (501, 10_000)


@pytest.mark.slow
def test_prometheus_takes_the_page_and_fires_the_guides_rule_only_on_drift(files, tmp_path):
    promtool = shutil.which("promtool") or unavailable("promtool is not on PATH")
    with serving(RUNTIME, files["classification"]["path"]) as server:
        server.predict("good film")
        subprocess.run([promtool, "check", "metrics"], input=server.ask("/metrics").content, text=True, check=True)
    (tmp_path / "rules.yml").write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/server.md").read_text(), re.S)[1])
    series = {'bert_keras_abstentions_total{model="m"}': "0+5x120 630+30x120"}
    series['bert_keras_confidence_count{model="m"}'] = "0+100x241"
    alerts = {"2h": [], "4h": [{"exp_labels": {"model": "m"}}]}
    case = {
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": [
            {"eval_time": at, "alertname": "TextsHaveDrifted", "exp_alerts": own} for at, own in alerts.items()
        ],
    }
    (tmp_path / "case.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [case | {"interval": "1m"}]}))
    subprocess.run([promtool, "test", "rules", "case.yml"], cwd=tmp_path, check=True)
