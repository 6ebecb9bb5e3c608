"""Time and peak memory of preparing a corpus and drawing 200 batches from it, at several sizes.

python benchmarks/corpus_scaling.py FOLDER_OF_TXT_FILES MEGABYTES...
"""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MEASURE = """
import resource, sys, time
import bert_keras as bk
tokenizer = bk.Tokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
started = time.process_time()
dataset = bk.pretraining_dataset(sys.argv[1], tokenizer, layout="line")
seconds = time.process_time() - started
sum(1 for _ in dataset.repeat().take(200))
print(f"{seconds:.1f} s of CPU, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
"""

documents = [path.read_bytes().replace(b"\n", b" ") + b"\n" for path in sorted(Path(sys.argv[1]).glob("*.txt"))]
for megabytes in map(int, sys.argv[2:]):
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder) / "corpus.txt"
        with corpus.open("wb") as file:
            file.writelines(itertools.takewhile(lambda _: file.tell() < megabytes * 10**6, itertools.cycle(documents)))  # noqa: B023
        environment = os.environ | {"BERT_KERAS_CACHE": folder}
        result = subprocess.run(
            [sys.executable, "-c", MEASURE, corpus], env=environment, capture_output=True, text=True, check=True
        )
        print(f"{megabytes} MB: {result.stdout.strip()}", flush=True)
