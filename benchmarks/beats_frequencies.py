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
model = bk.BertPretrainer.from_pretrained(run)
print("model:", Scorer(model)(sample))
print(
    "frequencies:",
    {"mlm_loss": -np.log(counts / counts.sum())[answers].mean(), "mlm_accuracy": np.mean(answers == counts.argmax())},
)

# A passage's edges hint at whether it was drawn at random. So also pit each true pair against a false one
# that is made of the same passages: the second of another true pair, which was cut at the same place.
is_next = np.concatenate([targets["sentence_labels"] for _, targets in sample]) == 0
true = {name: np.concatenate([inputs[name] for inputs, _ in sample])[is_next] for name in sample[0][0]}
partners = np.arange(is_next.sum())
for shape in np.unique(true["segment_ids"], axis=0):
    alike = np.flatnonzero((true["segment_ids"] == shape).all(1))
    partners[alike] = np.roll(alike, 1)
false = true | {"token_ids": np.where(true["segment_ids"], true["token_ids"][partners], true["token_ids"])}
odds = [
    -np.diff(model(v | {"masked_positions": v["masked_positions"][:, :1]})["nsp_logits"])[:, 0] for v in (true, false)
]
wins = (odds[0] > odds[1])[partners != np.arange(len(partners))]
print(f"The true pair is preferred in {wins.mean():.3f} of {len(wins)} comparisons.")
