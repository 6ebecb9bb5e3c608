"""Kills each writing command at random moments of its writing, and checks that what was there before is whole.

python scripts/kill_while_writing.py [KILLS_A_COMMAND]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bert_keras as bk
from bert_keras import samples
from bert_keras.system import storage

TINY = "google/bert_uncased_L-2_H-128_A-2"
kills, chance = int(sys.argv[1]) if sys.argv[1:] else 3, random.Random(0)


def start(arguments):
    command = [sys.executable, "-m", "bert_keras", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def partials(folder):
    # Unlike rglob, os.walk bears a folder that is renamed while it is listed.
    return {name for _, folders, files in os.walk(folder) for name in folders + files if storage.PARTIAL in name}


def kill_during_a_write(arguments, folder, longest_wait):
    """Whether the command was still running."""
    leftovers = partials(folder)
    with start(arguments) as process:
        while process.poll() is None and not partials(folder) - leftovers:
            time.sleep(0.001)
        time.sleep(chance.uniform(0, longest_wait))
        process.kill()
    return process.returncode < 0


def filled_mask(model):
    return bk.load(model, task="fill_mask").predict("Stir the [MASK] into the rice.")


def label(model):
    return bk.load(model).predict(samples.NEW_TEXTS[0])["label"]


with tempfile.TemporaryDirectory() as name:
    root = Path(name)
    model, serving, lite, vocab = (root / f"{n}/{n}" for n in ("model", "serving", "topics.tflite", "vocab.txt"))
    train = ["finetune", "--task", "classification", "--model", TINY, "--train", samples.TOPICS, "--output", model]
    pretrained, student = (root / f"{n}/{n}" for n in ("pretrained", "student"))
    pretrain = ["pretrain", "--model", TINY, "--corpus", samples.CORPUS, "--steps", 5, "--output", pretrained]
    distill = ["distill", "--teacher", model, "--student_layers", 1, "--data", samples.TOPICS, "--output", student]
    export = ["export", "--model", model, "--format"]
    cases = [  # The command, its result, how long a write may take, and how to read the result.
        (train, model, 0.05, label),
        (pretrain, pretrained, 0.05, filled_mask),
        (distill, student, 0.05, label),
        ([*export, "saved_model", "--output", serving], serving, 10, label),
        ([*export, "tflite", "--output", lite], lite, 2, label),
        (["vocab", "--corpus", samples.CORPUS, "--size", 500, "--output", vocab], vocab, 0.002, Path.read_text),
    ]
    for arguments, result, longest_wait, read in cases:
        assert start(arguments).wait() == 0
        before, killed = read(result), 0
        for _ in range(kills):
            killed += kill_during_a_write(arguments, result.parent, longest_wait)
            assert read(result) == before, f"{result.name} was damaged"
        print(f"{result.name}: whole after {killed} kills", flush=True)

    # These only write to a new folder, which must then be whole or absent.
    for form in ("huggingface", "tf1", "kerashub"):
        killed = 0
        for attempt in range(kills):
            result = root / form / str(attempt)
            killed += kill_during_a_write([*export, form, "--output", result], result.parent, 0.05)
            if result.exists():
                bk.load(result, task="embedding")
        print(f"{form}: whole or absent after {killed} kills", flush=True)
