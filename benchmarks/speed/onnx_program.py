"""What a user of ONNX Runtime would write: onnx_program.py predict|serve FOLDER PRECISION TEXT|WORKERS.

It is served by our own web stack, so that only the engine differs.
"""

import os
import sys

from with_onnx import classifier

command, folder, precision, last = sys.argv[1:]
if command == "predict":
    print(classifier(folder, precision, os.cpu_count())[0]([last]))
    sys.exit()

from bert_keras_runtime.interface import Interface  # noqa: E402
from bert_keras_runtime.model import Model  # noqa: E402
from bert_keras_runtime.outputs import Outputs  # noqa: E402
from bert_keras_runtime.server import listening  # noqa: E402


class OnnxModel(Model):
    """With several workers, each has one thread and takes one text a call. One worker has all, and takes batches."""

    def __init__(self, workers):
        forms = {"serving_default": ("text",)}
        self.interface = Interface(
            task="classification", forms=forms, outputs=Outputs(), max_bytes=2**16, max_tokens=128
        )
        self.parallel_calls, self.content_id = workers, "onnx"
        self._run, _ = classifier(folder, precision, os.cpu_count() // workers)

    def answer(self, fields, inputs):
        texts = [example["text"] for example in inputs]
        scores = self._run(texts) if self.parallel_calls == 1 else [self._run([text])[0] for text in texts]
        return [{"scores": row, "truncated": False} for row in scores]


listening.serve("the ONNX model", lambda _: OnnxModel(int(last)), port=0)
