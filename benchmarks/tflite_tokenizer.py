"""What raw text costs in a TFLite file: the same model exported with text in, and with ids in.

python benchmarks/tflite_tokenizer.py MODEL SST2_DEV_TSV
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import bert_keras as bk

pipeline = bk.load(sys.argv[1])
texts = [line.split("\t")[0] for line in Path(sys.argv[2]).read_text().splitlines()[1:]]
requests = {
    "text": [{"text": np.frombuffer(text.encode(), np.uint8)} for text in texts],
    "ids": [{name: values.numpy() for name, values in pipeline.tokenizer(text).items()} for text in texts],
}
for inputs, calls in requests.items():
    with tempfile.TemporaryDirectory() as folder:
        path = bk.export.tflite(pipeline, Path(folder) / "model.tflite", inputs=inputs)
        run, seconds = Interpreter(str(path)).get_signature_runner("serving_default"), []
        for call in calls:
            started = time.perf_counter()
            run(**call)
            seconds.append(time.perf_counter() - started)
        print(f"{inputs}: {1000 * statistics.median(seconds):.2f} ms a sentence, {path.stat().st_size / 1e6:.2f} MB")
