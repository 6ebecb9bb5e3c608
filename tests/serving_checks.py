"""What TF Serving demands of a SavedModel, as checks."""

import json
import subprocess
import sys

import numpy as np
import tensorflow as tf
from support import ROOT
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

# Ops that every TensorFlow 2 runtime has, and the three of tensorflow-text's that stock servers link.
STOCK_OPS = set((ROOT / "tests/fixtures/stock_serving_ops.txt").read_text().split())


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


def check_cpp_loader(folder):
    """Every signature answers its warm-up request, as in Python, with the batch first in every output."""
    signatures, requests = meta_graph(folder).signature_def, warmup_requests(folder)
    assert set(requests) == set(signatures) - {"__saved_model_init_op"}
    payload = {
        name: {
            "feeds": {signatures[name].inputs[field].name: values.tolist() for field, values in inputs.items()},
            "fetches": {field: info.name for field, info in signatures[name].outputs.items()},
        }
        for name, inputs in requests.items()
    }
    text_ops = "sentencepiece_tokenizer" if any(folder.glob("*/sentencepiece.model")) else "fast_wordpiece_tokenizer"
    script = [sys.executable, ROOT / "tests/cpp_loader.py", folder, text_ops]
    result = subprocess.run(script, input=json.dumps(payload, default=bytes.decode), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    model = tf.saved_model.load(str(folder))
    for name, outputs in json.loads(result.stdout).items():
        inputs = {field: tf.constant(values) for field, values in requests[name].items()}
        has_list = any(values.dtype == tf.string and values.shape.rank == 2 for values in inputs.values())
        for field, expected in model.signatures[name](**inputs).items():
            assert not field.endswith("_bytes")  # REST would base64-encode it.
            assert len(expected) == len(next(iter(inputs.values())))
            widths = [dimension.size for dimension in signatures[name].outputs[field].tensor_shape.dim[1:]]
            assert -1 not in widths or (has_list and field in ("tags", "tag_ids", "scores")), (name, field)
            if expected.dtype == tf.string:
                assert [text.encode() for text in np.array(outputs[field], object).flat] == list(expected.numpy().flat)
            else:
                np.testing.assert_allclose(outputs[field], expected, atol=1e-4)
