"""The peak memory and the time of a training step, with LoRA or without. Run it once for each.

python benchmarks/lora.py mrpc/train.tsv [RANK]
"""

import resource
import statistics
import sys
import time

import keras

import bert_keras as bk

STEPS = 6


class Clock(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.ends = []

    def on_train_batch_end(self, batch, logs=None):
        self.ends.append(time.perf_counter())
        if len(self.ends) == STEPS:
            seconds = statistics.median(b - a for a, b in zip(self.ends, self.ends[1:], strict=False))
            print(
                f"{seconds:.2f} s a step, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB at most"
            )
            sys.exit()


train, *rank = sys.argv[1:]
options = {"lora_rank": int(rank[0])} if rank else {}
bk.finetune("classification", "google-bert/bert-base-uncased", train, callbacks=[Clock()], **options)
