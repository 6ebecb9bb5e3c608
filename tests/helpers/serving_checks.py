"""What TF Serving demands of a SavedModel, as checks."""

import contextlib
import functools
import json
import subprocess
import sys

import batching_server
import numpy as np
import tensorflow as tf
from support import ROOT, assert_close
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

# The server's own tensorflow_serving/model_servers/BUILD links TensorFlow's core library, which has the ops of
# `tf.raw_ops` but for those that call Python, and tensorflow_text's `ops_lib`, which has these among others.
_TEXT_OPS = {
    "FastWordpieceTokenizeWithOffsets",
    "NormalizeUTF8",
    "SentencepieceOp",
    "SentencepieceTokenizeWithOffsetsOp",
}
STOCK_OPS = {name for name in dir(tf.raw_ops) if "PyFunc" not in name} | _TEXT_OPS


def meta_graph(folder):
    return saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def check_ops(folder):
    graph = meta_graph(folder).graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert sorted({node.op for node in nodes} - STOCK_OPS) == []
    assert not any(part.attr["_XlaMustCompile"].b for part in (*nodes, *graph.library.function))


def warmup_requests(folder):
    records = tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests"))
    requests = [prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request for record in records]
    return {r.model_spec.signature_name: {name: tf.make_ndarray(t) for name, t in r.inputs.items()} for r in requests}


@contextlib.contextmanager
def cpp_loader(folder):
    """A function from a signature's name and inputs to its outputs. Strings are in arrays of objects."""
    signatures = meta_graph(folder).signature_def
    text_ops = "sentencepiece_tokenizer" if any(folder.glob("*/sentencepiece.model")) else "fast_wordpiece_tokenizer"

    def run(name, inputs):
        feeds = {
            signatures[name].inputs[field].name: {"values": v.tolist(), "shape": v.shape, "is_text": v.dtype == object}
            for field, v in inputs.items()
        }
        fetches = {field: info.name for field, info in signatures[name].outputs.items()}
        print(json.dumps({"feeds": feeds, "fetches": fetches}, default=bytes.decode), file=loader.stdin, flush=True)
        outputs = json.loads(loader.stdout.readline())
        return {field: np.array(output["values"], object).reshape(output["shape"]) for field, output in outputs.items()}

    script = [sys.executable, ROOT / "tests/helpers/cpp_loader.py", folder, text_ops, "normalize_ops"]
    with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as loader:
        yield run


def as_lists(outputs):
    if "json" in outputs:
        return [json.loads(text) for text in outputs["json"]]
    return {name: values.tolist() for name, values in outputs.items()}


def check_cpp_loader(folder, model=None):
    """Every signature answers its warm-up request as in Python, and behind a batching server as it does alone."""
    signatures, requests = meta_graph(folder).signature_def, warmup_requests(folder)
    assert set(requests) == set(signatures) - {"__saved_model_init_op"}
    model, config = model or tf.saved_model.load(str(folder)), (folder.parent / "batching.config").read_text()
    with cpp_loader(folder) as run:
        for name, inputs in requests.items():
            outputs = model.signatures[name](**{field: tf.constant(values) for field, values in inputs.items()})
            assert not any(field.endswith("_bytes") for field in outputs)  # REST would base64-encode it.
            in_python = json.loads(
                json.dumps({f: v.numpy().tolist() for f, v in outputs.items()}, default=bytes.decode)
            )
            assert_close(as_lists(run(name, inputs)), as_lists({f: np.array(v, object) for f, v in in_python.items()}))
            check_batching(batching_server.read_config(config), functools.partial(run, name), inputs)


def check_batching(config, run, sample):
    def request(rows, width=None):
        return {
            f: v[np.array(rows) % len(v)][:, :width] if v.ndim > 1 else v[np.array(rows) % len(v)]
            for f, v in sample.items()
        }

    # The last row of the sample is the shortest, so the parts of the long request hold lists of different lengths.
    alike = [request([0]), request([-1]), request([1, 2]), request([*range(30), *[-1] * 40]), request([2])]
    mixed = [
        request([0], 2),
        request([1], 5),
        request([2], 0),
        request([3]),
        request([4] * 40, 3),
        request([5] * 40, 0),
    ]
    is_one_string_each = all(values.ndim == 1 for values in sample.values())
    for requests, must_answer in ((alike, True), (mixed, is_one_string_each), (mixed[2:3], True)):
        for inputs, answer in zip(requests, batching_server.serve(config, run, requests), strict=True):
            if must_answer or not isinstance(answer, batching_server.Refused):
                assert_close(as_lists(answer), as_lists(run(inputs)))
    too_large, neighbour = batching_server.serve(config, run, [request(range(1025)), request([0])])
    assert isinstance(too_large, batching_server.Refused)
    assert_close(as_lists(neighbour), as_lists(run(request([0]))))
