"""Compares a pretrained model's guesses at held-out [MASK] positions with those of word frequencies alone.

python benchmarks/beats_frequencies.py RUN_FOLDER CORPUS
"""

import json
import sys
from pathlib import Path

import numpy as np

import bert_keras as bk
from bert_keras.pretraining import shards
from bert_keras.pretraining.dataset import Batches, ExampleSettings
from bert_keras.pretraining.evaluation import Scorer
from bert_keras.pretraining.preparation import prepare

run, corpus = sys.argv[1:]
settings = json.loads((Path(run) / "run.json").read_text())["settings"]
tokenizer = bk.Tokenizer.from_pretrained(run)
prepared = prepare(corpus, tokenizer)
train, held_out = prepared.split(settings["held_out"])

counts, offset = np.ones(tokenizer.vocab_size), 0
while offset < train.tokens:
    document = train.document_around(offset)
    counts += np.bincount(shards.ids_of(train.read(document.start, document.stop)), minlength=len(counts))
    offset = document.stop

batches = Batches(held_out, tokenizer.vocabulary, ExampleSettings(max_length=settings["max_length"]), 64, seed=1)
sample = [batches(step) for step in range(32)]
for inputs, targets in sample:  # A token that was left as it is, or replaced, would flatter the model.
    shown = np.take_along_axis(inputs["token_ids"], inputs["masked_positions"], 1)
    targets["masked_weights"] *= shown == tokenizer.vocabulary.ids[tokenizer.vocabulary.mask]
answers = np.concatenate([targets["masked_ids"][targets["masked_weights"] > 0] for _, targets in sample])
print("model:", Scorer(bk.BertPretrainer.from_pretrained(run))(sample))
print(
    "frequencies:",
    {"mlm_loss": -np.log(counts / counts.sum())[answers].mean(), "mlm_accuracy": np.mean(answers == counts.argmax())},
)
