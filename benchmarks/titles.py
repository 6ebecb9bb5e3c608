"""UniLM's mask beside a decoder, on CSL's titles: python benchmarks/titles.py DATA OUTPUT

Both start from the first three blocks of bert-base-chinese, and read the first 128 tokens of an abstract.
"""

import itertools
import logging
import sys
import time
from pathlib import Path

import bert_keras as bk
from bert_keras.checkpoints import formats, native
from bert_keras.modeling.resizing import with_layers

data, output = map(Path, sys.argv[1:])


def rows_of(name, count):
    cells = (line.split("\t") for line in (data / "csl" / name).read_text("utf-8").splitlines())
    return [{"text": abstract, "target": title} for _, abstract, title in itertools.islice(cells, count)]


logging.getLogger("bert_keras").setLevel(logging.ERROR)
native.write(with_layers(formats.read("google-bert/bert-base-chinese", lowercase=True), [1, 2, 3]), output / "start")
train, test = rows_of("ts_dev.tsv", 1000), rows_of("ts_test.tsv", 300)
for name, options in {"unilm": {"max_length": 168}, "decoder": {"max_length": 128, "decoder_layers": 3}}.items():
    options |= {"max_new_tokens": 40, "no_repeat_ngram_size": 3, "epochs": 2, "learning_rate": 2e-4, "batch_size": 8}
    model = bk.finetune("generation", output / "start", train, output=output / name, **options)
    score, started = model.evaluate(test)["rouge_l"], time.process_time()
    characters = sum(len(model.predict(row["text"])["output"]) for row in test[:20])
    speed = characters / (time.process_time() - started)
    print(f"{name}: ROUGE-L {score:.3f}. One text a call, it writes {speed:.0f} characters a second.", flush=True)
