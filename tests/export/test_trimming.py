"""A vocabulary that is trimmed to a corpus gives the same answers on it, in every export."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLES, RELATIVES, TINY, assert_close, from_hub, save_toy_relative, udhr

import bert_keras as bk
from bert_keras.cli import export as export_command
from bert_keras.text import trimming

pytestmark = pytest.mark.slow
TEXTS = ["good film", "ada lives in paris. 臺北 is red", "who left?"]


@pytest.fixture(scope="module", params=[TINY, *RELATIVES])
def tokenizers(request):
    whole = bk.Tokenizer.from_pretrained(from_hub(request.param, with_weights=False))
    corpus = [text for text in udhr()[::7] if text.isascii()] + ["人人生而自由，在尊严和权利上一律平等。", "1948,  a"]
    kept_ids = trimming.ids_to_keep(whole.vocabulary, trimming.used_ids(whole, corpus))
    return whole, bk.Tokenizer(trimming.trimmed(whole.vocabulary, kept_ids)), corpus


def tokens_and_offsets(tokenizer, texts):
    return [(result["tokens"], result["offsets"]) for result in tokenizer.tokenize(texts)]


def test_the_corpus_keeps_its_tokens(tokenizers):
    whole, trimmed, corpus = tokenizers
    assert trimmed.vocab_size < whole.vocab_size / 3
    assert tokens_and_offsets(trimmed, corpus) == tokens_and_offsets(whole, corpus)


@given(st.text("abcxyzQ019 ,.!é中国王北京", max_size=20))
def test_no_text_in_the_same_scripts_becomes_unknown(tokenizers, text):
    whole, trimmed = (one.tokenize(text)["tokens"].count(one.vocabulary.unknown) for one in tokenizers[:2])
    assert trimmed == whole


@pytest.fixture(scope="module")
def model(toy):
    return bk.finetune("classification", toy, EXAMPLES["classification"], epochs=40, learning_rate=3e-3, max_length=16)


@pytest.mark.parametrize("kind", ["bert_keras", "huggingface", "tflite", "saved_model"])
def test_every_export_answers_the_corpus_as_before(model, tmp_path, kind):
    model.save(tmp_path / "model")
    with (tmp_path / "corpus.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "text_pair"), TEXTS[:2], TEXTS[1:]])
    output = tmp_path / ("small.tflite" if kind == "tflite" else "small")
    export_command.run(kind, output, model=tmp_path / "model", trim_vocabulary=[tmp_path / "corpus.csv"])
    small = bk.load(output)
    assert {"smith", "left"} & set(small.vocabulary.tokens) == {"left"}
    assert_close(small.predict(TEXTS), model.predict(TEXTS))


def test_the_agreement_is_measured_on_texts_that_were_not_trimmed_by(model, tmp_path, logs):
    bk.export.checkpoint(model, tmp_path / "a", trim_vocabulary=["good film"] * 30)
    assert "100.0% are unchanged" in logs.text
    bk.export.checkpoint(model, tmp_path / "b", trim_vocabulary=["good film", "bad food"])
    assert " 0.0% are unchanged" in logs.text


def test_an_index_keeps_its_keywords(toy, tmp_path):
    index = bk.Index.build(
        bk.load(toy, "embedding"), ["smith left rome", "the sky is blue", "bad food"], tmp_path / "index"
    )
    path = bk.export.tflite(index, tmp_path / "index.tflite", trim_vocabulary=TEXTS)
    for query in ("smith", "blue food", *TEXTS):
        ours, theirs = (one.predict(query)["hits"] for one in (bk.load(path), index))
        assert_close([[hit["id"], hit["score"]] for hit in ours], [[hit["id"], hit["score"]] for hit in theirs])


@pytest.mark.parametrize("name", RELATIVES)
def test_a_relative_survives_hugging_faces_format(name, tmp_path):
    save_toy_relative(name, tmp_path / "toy", layers=1)
    whole = bk.load(tmp_path / "toy", "embedding")
    small = bk.load(bk.export.checkpoint(whole, tmp_path / "small", trim_vocabulary=TEXTS))
    assert_close(small.embed(TEXTS).tolist(), whole.embed(TEXTS).tolist())


def test_a_model_that_answers_with_tokens_is_refused(toy, tmp_path):
    with pytest.raises(bk.InputError, match="answers with tokens"):
        bk.export.checkpoint(bk.load(toy, "fill_mask"), tmp_path, trim_vocabulary=TEXTS)
