"""OpenVINO, from the unoptimized ONNX graph, which it fuses itself. It is held to float32 unless asked."""

import os
import sys

import numpy as np
from batching import in_batches

sys.modules["openvino_telemetry"] = None  # It would report usage over the network.
INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def classify(folder, precision="f32"):
    import openvino
    import tokenizers

    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": os.cpu_count()}
    request = openvino.Core().compile_model(f"{folder}/onnx/plain.onnx", "CPU", settings).create_infer_request()
    tokenizer = tokenizers.BertWordPieceTokenizer(f"{folder}/huggingface/vocab.txt")
    tokenizer.enable_padding()

    def run(texts):
        encodings = tokenizer.encode_batch(texts)
        weights = np.exp(
            request.infer({name: np.array([getattr(e, field) for e in encodings]) for name, field in INPUTS.items()})[0]
        )
        return list(weights / weights.sum(1, keepdims=True))

    return lambda texts: lambda: in_batches(run, texts, lambda texts: map(tokenizer.encode, texts))
