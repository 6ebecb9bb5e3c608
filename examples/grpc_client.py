"""Asks TF Serving over gRPC. It needs `pip install tensorflow-serving-api`.

python grpc_client.py localhost:8500 MODEL_NAME "Some text" "More text"
"""

import json
import sys

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

address, name, *texts = sys.argv[1:]
request = predict_pb2.PredictRequest(
    model_spec={"name": name, "signature_name": "json"}, inputs={"text": tf.make_tensor_proto(texts)}
)
with grpc.insecure_channel(address) as channel:
    outputs = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30).outputs
for prediction in map(json.loads, outputs["json"].string_val):
    print(prediction["label"], prediction["score"])
