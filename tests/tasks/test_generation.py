"""Generation against the uncached network, brute force, transformers and rouge-score."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from rouge_score import rouge_scorer
from support import assert_close, from_hub, references, toy_tokenizer

import bert_keras as bk
from bert_keras.modeling.beam_search import Search
from bert_keras.modeling.continuation import Continuation
from bert_keras.tasks.generation.scorer import rouge
from bert_keras.text import joining

MODELS = ["untied-MaskedLM", "gpt2-CausalLM", "modernbert-MaskedLM", "mpnet-MaskedLM"]
TEXTS = ["The river is long, and the mill stands beside it at the edge of the town.", "No.", ""]
SIZE, END = 4, 1


def logits_of(model, source, target):
    """Through the network that is trained: [target + 1, vocabulary]"""
    ids, segments = [*source, *target], [0] * len(source) + [1] * len(target)
    rows = {
        "token_ids": ids,
        "segment_ids": segments,
        "padding_mask": [1] * len(ids),
        "positions": range(len(source) - 1, len(ids)),
    }
    return model.network({name: tf.constant([list(values)]) for name, values in rows.items()})["logits"][0].numpy()


@pytest.mark.parametrize("name", MODELS)
def test_no_position_sees_a_later_target_and_the_cache_changes_nothing(theirs, name):
    model = bk.load(theirs / name, "generation")
    inputs = model.featurize([{"text": text} for text in TEXTS])
    sources = [ids[mask > 0].tolist() for ids, mask in zip(inputs["token_ids"], inputs["padding_mask"], strict=True)]
    first, second = logits_of(model, sources[0], [20, 21, 22, 23]), logits_of(model, sources[0], [20, 21, 40, 23])
    np.testing.assert_allclose(first[:3], second[:3], atol=1e-6)
    assert np.abs(first[3:] - second[3:]).max(1).min() > 1e-3

    continuation, beams = (
        Continuation(model.network.encoder, model.network.head, tf.nest.map_structure(tf.constant, inputs)),
        [[], []],
    )
    assert_close(continuation.first_logits.numpy().tolist(), [logits_of(model, s, [])[0].tolist() for s in sources])
    cache, _ = continuation.empty_cache(2)
    for number, (ids, parents) in enumerate([([20, 30], [0, 0]), ([21, 31], [1, 0]), ([22, 32], [1, 1])]):
        beams = [[*beams[parent], token] for token, parent in zip(ids, parents, strict=True)]
        logits, cache = continuation.step(
            tf.constant([ids] * 3), tf.constant([parents] * 3), tf.constant(number), cache
        )
    np.testing.assert_allclose(logits, [[logits_of(model, s, beam)[-1] for beam in beams] for s in sources], atol=1e-4)


class Table:
    """A model whose logits are looked up by the whole sequence so far."""

    def __init__(self, logits):
        self.logits, self.first_logits = tf.constant(logits), tf.constant(logits[:, 0])

    def empty_cache(self, beams):
        return tf.zeros([len(self.logits), beams], tf.int32), tf.TensorShape([None, beams])

    def step(self, ids, parents, number, cache):
        cache = tf.gather(cache, parents, batch_dims=1) * SIZE + ids + 1
        return tf.gather(self.logits, cache, batch_dims=1), cache


@pytest.mark.parametrize(("penalty", "no_repeat"), [(0.0, 0), (1.0, 0), (2.0, 1), (1.5, 2)])
def test_beam_search_equals_brute_force(penalty, no_repeat):
    logits = np.random.default_rng(0).normal(0, 2, (20, 400, SIZE)).astype(np.float32)
    logs = tf.nn.log_softmax(logits).numpy()

    def rank(row, ids):
        states = itertools.accumulate(ids, lambda state, token: state * SIZE + token + 1, initial=0)
        return sum(logs[row, state, token] for state, token in zip(states, ids, strict=False)) / len(ids) ** penalty

    def is_legal(ids):
        runs = [ids[first : first + no_repeat] for first in range(len(ids) - no_repeat + 1)]
        return (
            END not in ids[:-1] and (ids[-1] == END or len(ids) == 4) and (not no_repeat or len(set(runs)) == len(runs))
        )

    legal = [ids for length in range(1, 5) for ids in itertools.product(range(SIZE), repeat=length) if is_legal(ids)]
    search = Search(
        end_id=END, is_allowed=[True] * SIZE, most_tokens=4, beams=27, length_penalty=penalty, no_repeat=no_repeat
    )
    found, _ = search.run(Table(logits), tf.constant([""] * 20))
    assert [tuple(ids[ids >= 0]) for ids in found.numpy()] == [
        max(legal, key=lambda ids: rank(row, ids)) for row in range(20)
    ]


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"top_p": 1.0}, [0.1, 0.2, 0.4, 0.3]),
        ({"top_k": 2}, [0, 0, 4 / 7, 3 / 7]),
        ({"top_p": 0.75}, [0, 2 / 9, 4 / 9, 3 / 9]),
    ],
)
def test_samples_have_the_probabilities_that_are_asked_for(options, shares):
    logits = np.tile(np.log([0.1, 0.2, 0.4, 0.3], dtype=np.float32), (4000, 1, 1))
    ids, _ = Search(end_id=END, is_allowed=[True] * SIZE, most_tokens=1, **options).run(
        Table(logits), tf.as_string(tf.range(4000))
    )
    np.testing.assert_allclose(np.bincount(ids[:, 0], minlength=SIZE) / 4000, shares, atol=0.025)


@pytest.mark.parametrize("settings", [{"num_beams": 3, "no_repeat_ngram_size": 2}, {"top_k": 20, "top_p": 0.9}])
def test_an_answer_does_not_depend_on_its_batch(theirs, settings):
    model = bk.load(theirs / "untied-MaskedLM", "generation", max_new_tokens=6, **settings)
    assert_close([model.predict(text) for text in TEXTS], answers := model.predict(TEXTS))
    if "top_k" in settings:
        assert model.rebuilt(sampling_seed=1).predict(TEXTS) != answers


@pytest.mark.slow
def test_gpt2_continues_as_transformers_does_and_fine_tunes(theirs):
    rows = json.loads((theirs / "gpt2-CausalLM/expected.json").read_text())
    answers = bk.load(theirs / "gpt2-CausalLM", max_new_tokens=12).predict([row["texts"][0] for row in rows])
    assert [answer["output"] for answer in answers] == [row["continued"] for row in rows]
    pairs = [("river", "Long, 臺."), ("river mill", "No")]
    model = bk.finetune("generation", theirs / "gpt2-CausalLM", pairs, epochs=200, learning_rate=2e-2, max_length=64)
    assert [(answer["output"], answer["truncated"]) for answer in model.predict([t for t, _ in pairs])] == [
        (t, False) for _, t in pairs
    ]
    for refused in (
        lambda: bk.export.tflite(model, "no.tflite"),
        lambda: bk.load(theirs / "gpt2-CausalLM", "embedding"),
    ):
        with pytest.raises(bk.InputError, match="generat"):
            refused()


@pytest.mark.slow
def test_distilgpt2_continues_as_transformers_does():
    from_hub(name := "distilbert/distilgpt2")
    texts, expected = zip(*references()["continuations"].items(), strict=True)
    assert [answer["output"] for answer in bk.load(name, max_new_tokens=30).predict(list(texts))] == list(expected)


@pytest.mark.parametrize(
    "text", ["臺北位於信義區。", "ada lives in paris, bob in rome.", "使用ada语言模型", "adas 3.14 film"]
)
def test_word_pieces_join_into_the_text(text):
    tokenizer = toy_tokenizer()
    ids = tf.constant([[*tokenizer.tokenize(text)["ids"], -1]])
    assert joining.join(tokenizer.vocabulary, ids).numpy()[0].decode() == text


@given(*[st.text("ab A1,-", max_size=30)] * 2)  # The package drops every letter outside ASCII.
def test_rouge_equals_the_package(target, output):
    theirs = rouge_scorer.RougeScorer(["rouge1", "rouge2", "rougeL"]).score(target, output)
    assert list(rouge(target, output).values()) == pytest.approx([score.fmeasure for score in theirs.values()])


def test_rouge_counts_chinese_characters():
    assert rouge("语言模型", "模型语言研究") == pytest.approx({"rouge_1": 0.8, "rouge_2": 0.5, "rouge_l": 0.4})


@pytest.mark.slow
def test_line_breaks_in_targets_are_learned_and_written(toy):
    rows = [{"text": "who", "target": "ada\nbob"}, {"text": "where", "target": "paris.\n\nrome is red"}]
    model = bk.finetune("generation", toy, rows, epochs=150, learning_rate=3e-3, max_length=64)
    assert [answer["output"] for answer in model.predict(rows)] == [row["target"] for row in rows]
