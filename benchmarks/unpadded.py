"""BERT-base on SST-2 dev in batches of 32: our unpadded encoder against KerasHub's, padded to the longest.

python benchmarks/unpadded.py SST2_DEV_TSV [ROUNDS]
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import bert_keras as bk

MODEL = "google-bert/bert-base-uncased"
texts = [line.split("\t")[0] for line in Path(sys.argv[1]).read_text().splitlines()[1:]]
rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 3
tokenizer, encoder = bk.Tokenizer.from_pretrained(MODEL), bk.BertEncoder.from_pretrained(MODEL)
batches = [tokenizer(texts[start : start + 32]) for start in range(0, len(texts), 32)]
signature = [{name: tf.TensorSpec([None, None], tf.int32) for name in batches[0]}]
contestants = {
    name: tf.function(lambda inputs, model=model: model(inputs)["sequence_output"], input_signature=signature)
    for name, model in {"bert-keras": encoder, "KerasHub": encoder.to_kerashub()}.items()
}

ours, theirs = (run(batches[0]).numpy()[batches[0]["padding_mask"].numpy() > 0] for run in contestants.values())
print(f"Mean difference of the outputs, which use two forms of GELU: {np.abs(ours - theirs).mean():.1e}")
speeds = {name: [] for name in contestants}
for _ in range(rounds):
    seconds = dict.fromkeys(contestants, 0.0)
    for batch in batches:  # In turn, so that a slow spell of the machine hits both.
        for name, run in contestants.items():
            started = time.perf_counter()
            run(batch).numpy()
            seconds[name] += time.perf_counter() - started
    for name in contestants:
        speeds[name].append(len(texts) / seconds[name])
medians = {name: statistics.median(values) for name, values in speeds.items()}
for name, values in speeds.items():
    print(f"{name}: {medians[name]:.1f} texts/s (from {min(values):.1f} to {max(values):.1f})")
print(f"Ratio: {medians['bert-keras'] / medians['KerasHub']:.2f}")
