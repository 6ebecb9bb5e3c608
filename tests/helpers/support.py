"""What the tests share: outside resources, a toy model, and examples for every task."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import runpy
import string
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import keras
import numpy as np
import pytest

import bert_keras as bk
from bert_keras.checkpoints import formats, hub, native
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.modeling import weights

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
TINY = "google/bert_uncased_L-2_H-128_A-2"
UNCASED, CHINESE = "google-bert/bert-base-uncased", "google-bert/bert-base-chinese"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
RELATIVES = ["albert/albert-base-v2", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]

WORDS = "good bad film food ada bob paris rome in is the who where lives john smith left red blue sky blood".split()  # noqa: SIM905
LETTERS = string.ascii_lowercase + string.digits
TOKENS = (
    *Vocabulary.placeholder(5).tokens,
    *WORDS,
    *LETTERS,
    *(f"##{letter}" for letter in LETTERS),
    *".,?!#臺北位於信義區。使用语言模型在哪",
)


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        unavailable(f"../shared/{name} is missing")
    return path


def from_hub(name, with_weights=True):
    try:
        return hub.fetch(name, with_weights)
    except bk.InputError as error:
        unavailable(f"the hub is out of reach: {error}")


@functools.cache
def references():
    return json.loads((FIXTURES / "references.json").read_text())


def udhr():
    trees = map(ElementTree.parse, sorted(shared("data/udhr").glob("*.xml")))
    return [e.text for tree in trees for e in tree.iter() if e.tag.endswith(("para", "title")) and e.text]


def toy_tokenizer(**fields):
    return bk.Tokenizer(Vocabulary(**{"tokens": TOKENS, "lowercase": True} | fields))


def toy_config(**changes):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return bk.BertConfig(**sizes | no_dropout | {"vocab_size": len(TOKENS), "initializer_range": 0.1} | changes)


def toy_pretrainer(**changes):
    keras.utils.set_random_seed(0)
    return bk.BertPretrainer(bk.BertEncoder(toy_config(**changes)))


def save_toy_relative(name, folder, layers=2):
    """The real tokenizer and architecture, at a toy's size."""
    real = formats.read(Path(name) if Path(name).is_dir() else from_hub(name))
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64, "num_hidden_layers": layers}
    changes = {"embedding_size": real.config.embedding_size and 8, "initializer_range": 0.1}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    keras.utils.set_random_seed(0)
    encoder = bk.BertEncoder(dataclasses.replace(real.config, **sizes, **changes, **no_dropout))
    if encoder.config.family.not_pretrained:
        native.write(Checkpoint(name, encoder.config, real.vocabulary, weights.dump(encoder.stored_layers())), folder)
    else:
        bk.BertPretrainer(encoder).save_pretrained(folder, bk.Tokenizer(real.vocabulary))


def toy_corpus(path, documents=12):
    random = np.random.default_rng(0)
    sentences = (
        [" ".join(random.choice(WORDS, random.integers(3, 9))) + "." for _ in range(30)] for _ in range(documents)
    )
    path.write_text("\n\n".join(map("\n".join, sentences)))
    return path


@contextlib.contextmanager
def messages():
    """Collects the package's messages, where the fixture `logs` cannot be used."""
    said, handler = [], logging.Handler()
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("bert_keras").addHandler(handler)
    try:
        yield said
    finally:
        logging.getLogger("bert_keras").removeHandler(handler)


def command(*arguments):
    return [sys.executable, "-m", "bert_keras", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def run_example(name, *arguments):
    before, sys.argv = sys.argv, [name, *map(str, arguments)]
    try:
        runpy.run_path(str(ROOT / "examples" / name))
    finally:
        sys.argv = before


def assert_close(actual, expected, tolerance=1e-4):
    """For nested predictions: numbers within the tolerance, and all else equal."""
    if isinstance(expected, list) and isinstance(actual, list) and actual == expected:
        return  # Most of a served answer is padding, which is slow to compare number by number.
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, tolerance)
    else:
        assert actual == expected or (isinstance(expected, float) and abs(actual - expected) <= tolerance), (
            actual,
            expected,
        )


def _rows(fields, *rows):
    return [dict(zip(fields.split(), row, strict=True)) for row in rows]


_PEOPLE = [("ada", "paris"), ("bob", "rome"), ("john smith", "rome"), ("bob", "paris")]
# A new task needs one entry here to come under the contract test.
EXAMPLES = {
    "classification": _rows(
        "text label", ("good film", "up"), ("bad film", "down"), ("good food", "up"), ("the food is bad", "down")
    ),
    "multilabel": _rows(
        "text labels", ("good film", ["up", "art"]), ("bad film", ["art"]), ("good food", ["up"]), ("bad food", [])
    ),
    "regression": _rows(
        "text text_pair label", ("good", "good", 1.0), ("good", "bad", 0.0), ("red", "blue", 0.6), ("ada", "sky", 0.3)
    ),
    "multiple_choice": _rows(
        "text choices label",
        ("the sky is", ["red", "blue"], 1),
        ("the film is", ["good", "in", "who"], 0),
        ("ada lives", ["the", "is", "in paris"], 2),
    ),
    "tagging": [
        {
            "words": f"{who} lives in {where}".split(),
            "tags": [*["B-PER", "I-PER"][: len(who.split())], "O", "O", "B-LOC"],
        }
        for who, where in _PEOPLE
    ],
    "spans": [
        {
            "text": f"{who} lives in {where}",
            "entities": [
                [0, len(who), "PER"],
                [len(who) + 7, len(who + where) + 10, "PLACE"],
                [len(who) + 10, len(who + where) + 10, "LOC"],
            ],
        }
        for who, where in _PEOPLE
    ],
    "relations": [
        {
            "words": f"{who} {verb} {where}".split(),
            "tags": [*["B-PER", "I-PER"][: len(who.split())], "O", "B-LOC"],
            "relations": [{"head": 0, "tail": 1, "type": verb}],
        }
        for (who, where), verb in zip(_PEOPLE, ("left", "lives", "left", "lives"), strict=True)
    ],
    "question_answering": [
        {"question": question, "context": f"{who} lives in {where}.", "answers": [answer]}
        for who, where in _PEOPLE
        for question, answer in (("who?", who), ("where?", where))
    ],
    "embedding": _rows(
        "text text_pair label", ("good", "red", 5.0), ("good", "bad", 0.0), ("ada", "bob", 3.5), ("sky", "film", 1.5)
    ),
    "fill_mask": _rows(
        "text label", ("the sky is [MASK]", "blue"), ("[MASK] is [MASK].", "film bad"), ("[MASK] food", "good")
    ),
    "generation": _rows(
        "text target", ("who?", "john smith"), ("where?", "臺北"), ("the sky", "is blue."), ("ada", "bob")
    ),
    "toy_task": _rows("text label", ("good", 1), ("good film", 2), ("the bad food", 3)),
    "next_sentence": _rows(
        "text text_pair label",
        ("who?", "ada", "is_next"),
        ("who?", "rome", "not_next"),
        ("where?", "in paris", "is_next"),
        ("where?", "sky", "not_next"),
    ),
}
