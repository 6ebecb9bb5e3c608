"""BART and BERT with a decoder, what a generation config asks for, and the spaces of a generated text."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLES, FIXTURES, TOKENS, assert_close, from_hub, run_example, toy_tokenizer

import bert_keras as bk
from bert_keras.checkpoints import warm_start
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.modeling import weights
from bert_keras.tasks.generation import Generation
from bert_keras.text import spacing, unicode


def with_generation_config(source, folder, config):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("bart", 2),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("bart", 0), ("bart", 1), ("bart", 3), ("bart", 4), ("chinese_bart", 1)]
        ),
    ],
)
def test_bart_generates_as_transformers_does_and_survives_export(theirs, tmp_path, name, number):
    row = json.loads((theirs / name / "expected.json").read_text())[number]
    model = bk.load(with_generation_config(theirs / name, tmp_path / "model", row["config"]))
    outputs = [answer["output"] for answer in model.predict(row["texts"])]
    if name == "chinese_bart":  # The two libraries put WordPiece's spaces back by different rules.
        outputs, row["outputs"] = ([re.sub("[ #]", "", text) for text in side] for side in (outputs, row["outputs"]))
    assert outputs == row["outputs"]
    exported = bk.export.checkpoint(model, tmp_path / "exported")
    ours = bk.load(exported).task
    stored = json.loads((exported / "config.json").read_text())
    (exported / "config.json").write_text(json.dumps(stored | {"bert_keras": {"task": None, "settings": {}}}))
    assert ours == model.task == dataclasses.replace(bk.load(exported).task, early_stopping=ours.early_stopping)


@pytest.mark.slow
def test_gpt2_stops_at_each_of_its_end_tokens(theirs, tmp_path):
    whole = bk.load(theirs / "gpt2-CausalLM", max_new_tokens=8)
    inputs = whole.tokenizer("No.")
    first = int(np.argmax(whole.network(inputs | {"positions": tf.shape(inputs["token_ids"])[None, 1:] - 1})["logits"]))
    assert whole.predict("No.")["output"]
    listed = with_generation_config(theirs / "gpt2-CausalLM", tmp_path / "a", {"eos_token_id": [0, first]})
    own = with_generation_config(theirs / "gpt2-CausalLM", tmp_path / "b", {})
    tokens = {"eos_token": whole.vocabulary.tokens[first], "sep_token": "<|endoftext|>"}
    (own / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "GPT2Tokenizer", **tokens}))
    for folder in (listed, own):
        answer = bk.load(folder, max_new_tokens=8).predict("No.")
        assert (answer["output"], answer["truncated"]) == ("", False)


def test_a_gpt2_with_berts_vocabulary_continues_its_prompt(theirs):
    expected = json.loads((theirs / "chinese_gpt2/expected.json").read_text())
    answers = bk.load(theirs / "chinese_gpt2", max_new_tokens=8).predict(expected["texts"])
    assert [re.sub("[ #]", "", one["output"]) for one in answers] == [
        re.sub("[ #]", "", t) for t in expected["outputs"]
    ]


def test_a_new_decoder_starts_as_the_encoder_under_a_causal_mask(toy):
    encoder = bk.BertEncoder.from_pretrained(toy)
    encoder.set_weights(
        [weight + np.random.default_rng(0).normal(0, 0.1, weight.shape) for weight in encoder.get_weights()]
    )
    inputs = toy_tokenizer()(["ada lives in paris"])
    expected = encoder.encode(inputs | {"attention_mask": np.tril(np.ones((1, 6, 6), "f"))})["sequence_output"]
    checkpoint = Checkpoint("", encoder.config, toy_tokenizer().vocabulary, weights.dump(encoder.stored_layers()))
    with_decoder = bk.BertEncoder.from_checkpoint(warm_start.with_decoder(checkpoint, 2))
    target = {"target_ids": tf.roll(inputs["token_ids"], -1, 1), "target_mask": inputs["padding_mask"]}
    actual = with_decoder.encode(toy_tokenizer()(["bob"]) | target)["sequence_output"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["bert", "bart"])
def test_it_learns_targets_with_their_spaces_and_is_saved_and_served(toy, theirs, tmp_path, start):
    rows = [
        *EXAMPLES["generation"][::2],
        {"text": "red", "target": "in 2, 300 left"},
        {"text": "blue", "target": "2,300"},
    ]
    source, options = (toy, {"decoder_layers": 1}) if start == "bert" else (theirs / "bart", {"max_new_tokens": 20})
    model = bk.finetune(
        "generation", source, rows, output=tmp_path / "run", epochs=250, learning_rate=1e-2, max_length=48, **options
    )
    answers = model.predict(rows)
    assert [answer["output"] for answer in answers] == [row["target"] for row in rows]
    model.network.save(tmp_path / "model.keras")
    exports = (
        [bk.export.saved_model(model, tmp_path / "serving")] if start == "bert" else []
    )  # BART's has its own test.
    for path in (tmp_path / "run", tmp_path / "model.keras", *exports):
        assert_close(bk.load(path).predict(rows), answers)
    assert bk.load(tmp_path / "run", "embedding").network.encoder.config.num_decoder_layers == (
        3 if start == "bart" else 0
    )


@pytest.fixture(scope="module")
def spelled_and_joined():
    tokenizer, task = toy_tokenizer(tokens=(*TOKENS, *"-()':$", "300")), Generation(marks_spaces=True)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def round_trip(texts):
        ids = task.featurize(tokenizer, {"text": unicode.decode_strings(texts)})["as_target"]
        ids = tf.ragged.boolean_mask(ids, (ids >= 0) & tf.not_equal(ids, TOKENS.index("[SEP]"))).to_tensor(-1)
        return ids, spacing.join(tokenizer.vocabulary, tf.pad(ids, [[0, 0], [0, 1]], constant_values=-1))

    return round_trip


@given(st.lists(st.sampled_from([*"  .,-()':$臺北。2", "300", "ada", "s"]), max_size=12).map("".join))
def test_any_text_comes_back_with_its_own_spaces(spelled_and_joined, text):
    assert spelled_and_joined([text])[1].numpy()[0].decode() == " ".join(text.split())


def test_ordinary_writing_needs_no_marks_and_exact_match_sees_spaces(spelled_and_joined):
    ids, _ = spelled_and_joined(["ada's film (臺北), 3.1 in 2,300 red-blue."])
    assert TOKENS.index("[MASK]") not in ids.numpy()
    scores = Generation().evaluate([{"text": "", "target": "2, 300"}], lambda _: [{"output": "2,300", "score": 1.0}])
    assert scores["exact_match"] == 0


@pytest.mark.slow
def test_the_translation_example_learns_from_scratch(tmp_path, capsys):
    run_example("translate_from_scratch.py", tmp_path)
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


@pytest.mark.slow
def test_published_barts_equal_transformers():
    expected = json.loads((FIXTURES / "bart.json").read_text())
    summarizer = bk.load(from_hub("facebook/bart-large-cnn"), max_new_tokens=24, min_new_tokens=12)
    assert summarizer.predict(expected["article"])["output"] == expected["short_summary"]
    del summarizer
    judge = bk.load(from_hub("facebook/bart-large-mnli"))
    logits = judge.network(judge.tokenizer(*zip(*expected["pairs"], strict=True)))["logits"]
    np.testing.assert_allclose(logits, expected["logits"], atol=1e-4)
