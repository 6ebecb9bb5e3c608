"""SentencePiece and byte-level BPE: against their references, and in LiteRT against TensorFlow."""

import io
import unicodedata

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import RELATIVES, WORDS, from_hub, shared, udhr
from tokenizing import assert_same_ids, reference_for, tokenizing_in_litert, without_tokens

import bert_keras as bk
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.text_files import TextFile
from bert_keras.text import normalization
from bert_keras.text.pair_table import PairTable
from bert_keras.text.traced import Traced

ALBERT, ROBERTA, XLM_ROBERTA = RELATIVES
MODERNBERT = "answerdotai/ModernBERT-base"
# Marks, Hangul's letters, ligatures, ties such as "0" "00", spaces of every kind, and what no vocabulary knows.
AWKWARD = [
    *"e0 \n\t'`.,ﬁ㍿ｶﾞ\u0301\u0323\u0345\u200b\u00a8\u3000\u1100\u1161\u11a8东京𠀀😀\0",
    "ha",
    "'s",
    "1948",
    "  ",
    "the",
]
TEXTS = st.lists(st.one_of(st.sampled_from(AWKWARD), st.sampled_from(AWKWARD), st.text(max_size=3)), max_size=24).map(
    "".join
)


@pytest.fixture(scope="module", params=[*RELATIVES, MODERNBERT])
def relative(request):
    folder = from_hub(request.param, with_weights=False)
    return request.param, bk.Tokenizer.from_pretrained(folder), reference_for(folder)


@pytest.fixture(scope="module")
def in_litert(relative):
    return tokenizing_in_litert(relative[1])


def test_a_vertical_tab_gets_the_reference_ids(relative):
    _, tokenizer, reference = relative
    assert_same_ids(tokenizer, reference, ["one\vword and two \v words"])


@pytest.mark.slow
def test_relatives_get_the_reference_ids(relative):
    name, tokenizer, reference = relative
    sentences = [
        line.split("\t")[0] for f in ("dev", "train") for line in TextFile(shared(f"data/sst2/{f}.tsv")).lines()
    ]
    texts = sentences[:872] + sentences[872::10] + udhr()  # The training set has many phrases of each sentence.
    if name == XLM_ROBERTA:  # SentencePiece composes this Bengali vowel, as in training. `tokenizers` does not.
        assert tokenizer.tokenize("\u0998\u09c7\u09be")["ids"] == reference.encode("\u0998\u09cb").ids[1:-1]
        texts = [text.replace("\u09c7\u09be", "\u09cb") for text in texts]
    assert_same_ids(tokenizer, reference, texts)
    text = "It's  a Café in 東京, isn't it?"
    spans = [text[start:end] for start, end in tokenizer.tokenize(text)["offsets"]]
    assert [span.strip() for span in spans[-2:]] == ["it", "?"]
    assert set("".join(spans)) >= set(text) - {" "}
    assert tokenizer([text], ["Yes."])["token_ids"].numpy().tolist() == [reference.encode(text, "Yes.").ids]


@pytest.mark.slow
def test_litert_agrees_on_every_script(relative, in_litert):
    paragraphs = udhr()
    for start in range(0, len(paragraphs), 200):
        text = "\n".join(paragraphs[start : start + 200 : 4])
        assert in_litert(text.encode()) == without_tokens(relative[1].tokenize(text))


@given(TEXTS, st.binary(max_size=3))
def test_litert_agrees_on_any_bytes_and_a_batch_with_one_text(relative, in_litert, text, tail):
    utf8 = text.encode() + tail
    assert in_litert(utf8) == without_tokens(relative[1].tokenize([b"e\xcc", utf8, "\u0301"])[1])


@given(TEXTS)
def test_any_text_gets_the_reference_tokens(relative, text):
    name, tokenizer, reference = relative
    ours, theirs = tokenizer.tokenize(text), reference.encode(text, add_special_tokens=False)
    assert all(0 <= start <= end <= len(text) for start, end in ours["offsets"])
    if name in (ROBERTA, MODERNBERT):
        assert ours["ids"] == theirs.ids
    if name == ROBERTA:  # Also those of a space that leads no word
        assert list(map(tuple, ours["offsets"])) == theirs.offsets


@pytest.fixture(scope="module")
def multilingual():
    tokenizer = bk.Tokenizer.from_pretrained(from_hub(XLM_ROBERTA, with_weights=False))
    return tokenizer, sentencepiece.SentencePieceProcessor(model_proto=tokenizer.vocabulary.sentencepiece_model)


@given(TEXTS)
def test_any_text_gets_sentencepieces_own_pieces_up_to_ties(multilingual, text):
    tokenizer, reference = multilingual
    text = " ".join(text.split())
    assert sorted(tokenizer.tokenize(text)["tokens"]) == sorted(map(reference.id_to_piece, reference.encode(text)))


def test_an_endless_word_beside_many_short_ones_is_read(relative):
    """Laid out as a rectangle, this batch would take over 100 GB."""
    many, endless, unknown = relative[1].tokenize(["a " * 99_999 + "a", "qx" * 50_000, "𠀀" * 50_000])
    assert len(many["ids"]) == 100_000
    assert (endless["offsets"][0][0], endless["offsets"][-1][1], unknown["offsets"][-1][1]) == (0, 100_000, 50_000)


def test_another_kind_of_sentencepiece_model_works_in_tensorflow_alone():
    model = io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 60, "user_defined_symbols": ["[PAD]", "[CLS]", "[SEP]", "[MASK]"]}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS), model_writer=model, minloglevel=2, **options
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokens = tuple(reference.id_to_piece(list(range(60))))
    vocabulary = Vocabulary(
        tokens=tokens, algorithm="sentencepiece", unknown="<unk>", sentencepiece_model=model.getvalue()
    )
    assert bk.Tokenizer(vocabulary).tokenize("blood is red")["ids"] == reference.encode("blood is red")
    with pytest.raises(bk.InputError, match="--inputs ids"):
        bk.Tokenizer(vocabulary).in_builtin_ops()


def composed(text):
    return "".join(
        map(chr, normalization.composed(Traced.of(tf.constant([*map(ord, text), 0]))).code_points.numpy()[:-1])
    )


def test_every_character_is_composed_as_in_the_reference():
    characters = "".join(chr(point) for point in range(0x30000) if not 0xD800 <= point < 0xE000)
    for text in (characters, unicodedata.normalize("NFD", characters)):
        assert composed(text) == tokenizers.normalizers.NFC().normalize_str(text)


@given(
    st.text(
        "aeoω\u0300\u0301\u0302\u0313\u031b\u0323\u0327\u0344\u0345\u1100\u1161\u11a8\u0cc6\u0cc2\u0cd5ấ가", max_size=8
    )
)
def test_marks_in_any_order_are_composed_as_python_does(text):
    assert composed(text) == unicodedata.normalize("NFC", text)


@given(st.dictionaries(st.tuples(st.integers(0, 5), st.integers(0, 11)), st.integers(0, 99)))
def test_a_pair_table_is_a_dict(entries):
    table = PairTable(np.reshape(list(entries), (-1, 2)), np.array(list(entries.values())), (6, 12), -1)
    pairs = np.array(list(np.ndindex(6, 12)), np.int32)
    assert table(*map(tf.constant, pairs.T)).numpy().tolist() == [entries.get(tuple(pair), -1) for pair in pairs]


@pytest.mark.parametrize("text", ["m\u00f3\u0331m", "\u1ecd\u0301 \u1ec7", "\ud55c\uae00", ""])
def test_a_text_that_is_composed_already_keeps_each_characters_place(text):
    traced = normalization.composed(Traced.of(tf.constant(list(map(ord, text)), tf.int32)))
    assert traced.firsts.numpy().tolist() == traced.lasts.numpy().tolist() == list(range(len(text)))
