import json

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CHINESE,
    MULTILINGUAL,
    TINY,
    TOKENS,
    UNCASED,
    from_hub,
    shared,
    toy_tokenizer,
    udhr,
)
from tokenizing import assert_same_ids, reference_for, tokenizing_in_litert, without_tokens

import bert_keras as bk
from bert_keras.data.text_files import TextFile


def cases():
    entries = json.loads(shared("tokenizer_cases.json").read_text())
    return [
        (bytes.fromhex(case["hex"]) if "hex" in case else case["text"].encode(), case["expected"]) for case in entries
    ]


@pytest.fixture(scope="module", params=[UNCASED, MULTILINGUAL, CHINESE])
def published(request):
    folder = from_hub(request.param, with_weights=False)
    return request.param, bk.Tokenizer.from_pretrained(folder), reference_for(folder)


@pytest.fixture(scope="module")
def in_litert(published):
    return tokenizing_in_litert(published[1])


def test_the_recorded_cases(published, in_litert):
    name, tokenizer, _ = published
    for text, expected in cases():
        assert without_tokens(tokenizer.tokenize(text)) == in_litert(text) == expected[name], text


@pytest.mark.slow
def test_real_text_gets_the_reference_ids(published):
    files = [path for name in ("zh_literature", "sotu") for path in sorted(shared(f"data/{name}").rglob("*.txt"))]
    assert len(files) > 1000
    assert_same_ids(*published[1:], udhr() + [line for path in files[::3] for line in TextFile(path).lines()])


def test_every_code_point_gets_the_reference_ids(published):
    points = [point for point in range(0x32000) if not 0xD800 <= point < 0xE000]
    assert_same_ids(
        *published[1:], [" ".join(f"a{chr(p)}b" for p in points[i : i + 64]) for i in range(0, len(points), 64)]
    )


@pytest.mark.slow
def test_builtin_ops_agree_on_every_script(published, in_litert):
    paragraphs = udhr()
    for start in range(0, len(paragraphs), 100):
        text = "\n".join(paragraphs[start : start + 100])
        assert in_litert(text.encode()) == without_tokens(published[1].tokenize(text))


@given(
    st.lists(st.one_of(st.binary(max_size=4), st.text(max_size=8).map(str.encode), st.just(b"unaffable")), max_size=8)
)
def test_builtin_ops_agree_on_any_bytes(published, in_litert, parts):
    utf8 = b"".join(parts)
    assert in_litert(utf8) == without_tokens(published[1].tokenize(utf8.decode(errors="replace")))
    assert published[1].tokenize(utf8) == published[1].tokenize(utf8.decode(errors="replace"))


def test_the_chinese_vocabulary_keeps_its_ids():
    vocabulary = bk.Tokenizer.from_pretrained(shared("data/bert_chinese/vocab.txt")).vocabulary
    assert (len(vocabulary.tokens), vocabulary.ids["的"], vocabulary.ids["，"]) == (21128, 4638, 8024)


def test_casing_is_inferred_followed_or_overruled():
    assert bk.Tokenizer.from_pretrained(from_hub(TINY, False)).tokenize("Apple")["tokens"] == ["apple"]
    assert bk.Tokenizer.from_pretrained(from_hub(CHINESE, False)).tokenize("Apple")["tokens"] == ["[UNK]"]
    assert bk.Tokenizer.from_pretrained(from_hub(CHINESE, False), lowercase=True).tokenize("Apple")["tokens"] == [
        "apple"
    ]


def test_pairs_are_cut_by_berts_rule():
    sizes = [(300, 300), (10, 0), (300, 0), (0, 300), (5, 300), (300, 5), (63, 63), (62, 63)]
    rows = toy_tokenizer()(["a " * a for a, _ in sizes], ["b " * b for _, b in sizes], max_length=128)
    for (a, b), ids, segments in zip(sizes, rows["token_ids"].numpy(), rows["segment_ids"].numpy(), strict=True):
        while a + b > (125 if b else 126):
            a, b = (a - 1, b) if a > b else (a, b - 1)
        expected = ["[CLS]", *"a" * a, "[SEP]", *([*"b" * b, "[SEP]"] if b else [])]
        assert [TOKENS[i] for i in ids if i] == expected
        assert segments.sum() == (b + 1 if b else 0)


def test_added_tokens_match_inside_words_as_in_the_reference():
    added = ("covid", "covid19", "语言")
    reference = tokenizers.BertWordPieceTokenizer({token: index for index, token in enumerate(TOKENS)})
    reference.add_tokens(list(added))
    texts = ["anti-COVID19s and covidcovid", "使用语言模型", "covi d"]
    expected = [reference.encode(text, add_special_tokens=False).ids for text in texts]
    assert [result["ids"] for result in toy_tokenizer(tokens=TOKENS + added, added=added).tokenize(texts)] == expected


def test_a_lone_surrogate_does_not_shift_offsets():
    assert toy_tokenizer().tokenize("\ud800 ada")["offsets"] == [[2, 5]]
