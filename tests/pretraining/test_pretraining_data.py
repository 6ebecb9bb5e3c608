import gzip
import json

import numpy as np
import pytest
from support import TINY, TOKENS, from_hub, shared, toy_tokenizer

import bert_keras as bk
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.corpus import find_files, read_sentences, split_sentences
from bert_keras.pretraining import shards
from bert_keras.pretraining.dataset import Batches, ExampleSettings
from bert_keras.pretraining.preparation import prepare
from bert_keras.text import vocabulary_training

SPECIAL, SEPARATOR, MASK = 5, 3, 4
DOCUMENTS = [["Ada lives in Paris.", "She is well."], ["Bob left.", "Where is he?"]]


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """A corpus whose every token is distinct, so that an id tells its place: 20 documents of 1,000."""
    words = [f"w{number}" for number in range(20_000)]
    tokenizer = bk.Tokenizer(Vocabulary(tokens=(*TOKENS[:SPECIAL], *words)))
    lines = [" ".join(words[i : i + 10]) + "\n" * (1 + (i % 1000 == 990)) for i in range(0, len(words), 10)]
    path = tmp_path_factory.mktemp("counting") / "corpus.txt"
    path.write_text("".join(lines))
    return path, tokenizer


def draw(counting, rows=2000, seed=0, **settings):
    """Inputs, targets, and the ids as they were before masking."""
    batches = Batches(
        prepare(*counting, settings.get("whole_words", False)).whole(),
        counting[1].vocabulary,
        ExampleSettings(**settings),
        rows,
        seed,
    )
    inputs, targets = batches(0)
    original = inputs["token_ids"].copy()
    rows, picks = np.nonzero(targets["masked_weights"])
    original[rows, inputs["masked_positions"][rows, picks]] = targets["masked_ids"][rows, picks]
    return inputs, targets, original


def segments(row):
    first, second = np.flatnonzero(row == SEPARATOR)
    return row[1:first] - SPECIAL, row[first + 1 : second] - SPECIAL


@pytest.mark.parametrize("rate", [0.15, 0.4])
def test_masking_statistics(counting, rate):
    inputs, targets, original = draw(counting, mask_rate=rate)
    chosen = targets["masked_weights"] > 0
    seen, truth = (
        np.take_along_axis(inputs["token_ids"], inputs["masked_positions"], 1)[chosen],
        targets["masked_ids"][chosen],
    )
    assert chosen.sum() / (original >= SPECIAL).sum() == pytest.approx(rate, abs=0.003)
    assert [np.mean(seen == MASK), np.mean(seen == truth)] == pytest.approx([0.8, 0.1], abs=0.01)
    assert truth.min() >= SPECIAL
    assert seen[seen != MASK].min() >= SPECIAL


def test_pairs_follow_the_paper(counting):
    inputs, targets, original = draw(counting)
    assert targets["sentence_labels"].mean() == pytest.approx(0.5, abs=0.03)
    assert np.mean(inputs["padding_mask"].sum(1) < 128) == pytest.approx(0.1, abs=0.025)
    for row, label, segment_ids in zip(original, targets["sentence_labels"], inputs["segment_ids"], strict=True):
        first, second = segments(row)
        assert (np.diff(first) == 1).all()
        assert (np.diff(second) == 1).all()
        assert (first[0] // 1000, second[0] // 1000) == (first[-1] // 1000, second[-1] // 1000)
        assert (first[0] // 1000 != second[0] // 1000) == label
        assert label or 0 < second[0] - first[-1] < 20
        assert segment_ids.sum() == len(second) + 1


def test_sentence_order_and_full_rows(counting):
    _, targets, original = draw(counting, 200, sentence_task="order")
    assert [first[0] > second[0] for first, second in map(segments, original)] == targets["sentence_labels"].tolist()
    inputs, targets, _ = draw(counting, 200, sentence_task="none")
    assert inputs["padding_mask"].sum(1).min() >= 127
    assert not targets["sentence_weights"].any()


def test_examples_are_fresh_each_epoch_and_fixed_by_the_seed(counting):
    def epochs(**options):
        dataset = bk.pretraining_dataset(*counting, **options)
        return [np.concatenate([inputs["token_ids"] for inputs, _ in dataset]) for _ in range(2)]

    first, second = epochs()
    assert not np.array_equal(first, second)
    assert np.array_equal(epochs()[1], second)
    assert not np.array_equal(epochs(seed=1)[0], first)
    assert np.array_equal(*epochs(split="held_out"))


def test_held_out_documents_are_never_trained_on(counting):
    def documents(split):
        batches = Batches(split, counting[1].vocabulary, ExampleSettings(), 500, 0)
        targets = batches(0)[1]
        return set((targets["masked_ids"][targets["masked_weights"] > 0] - SPECIAL) // 1000)

    train, held_out = map(documents, prepare(*counting).split(0.2))
    assert (len(train), len(held_out), len(train | held_out)) == (16, 4, 20)


def test_chinese_words_are_masked_whole(tmp_path):
    (tmp_path / "zh.txt").write_text("\n\n".join(["使用语言模型\n" * 30] * 2))
    _, targets, _ = draw(
        (tmp_path / "zh.txt", toy_tokenizer()), 50, whole_words=True, sentence_task="none", max_length=62
    )
    for ids, weights in zip(targets["masked_ids"], targets["masked_weights"], strict=True):
        masked = "".join(TOKENS[i] for i in ids[weights > 0])
        assert masked
        assert set(masked.replace("使用", "").replace("语言", "").replace("模型", "")) <= set(
            "使语模"
        )  # Cut by the row's end.


def test_shards_are_reused_until_the_corpus_changes(corpus, monkeypatch, logs):
    tokenizer = toy_tokenizer()
    whole = prepare(corpus, tokenizer)
    expected = whole.read(0, whole.tokens)
    assert prepare(corpus, tokenizer).folder == whole.folder
    assert "Reusing" in logs.text
    monkeypatch.setattr(shards, "SHARD_TOKENS", 100)
    corpus.write_text(corpus.read_text() + "\n")
    cut = prepare(corpus, tokenizer)
    assert len(list(cut.folder.glob("tokens-*"))) > 10
    assert np.array_equal(cut.read(50, 777), expected[50:777])


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "\n\n".join(map("\n".join, DOCUMENTS))},
        {"a.txt": "\n".join(map(" ".join, DOCUMENTS))},
        {"a.txt": " ".join(DOCUMENTS[0]), "b.txt.gz": "Bob left. Where\nis he?"},
        {"a.jsonl.gz": "\n".join(json.dumps({"text": " ".join(document)}) for document in DOCUMENTS)},
        {"a.txt": "".join(f" = Title = \n \n {first} \n = = Part = = \n {second} \n" for first, second in DOCUMENTS)},
    ],
)
def test_every_layout_gives_the_same_documents(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    expected = [(sentence, index == 0) for document in DOCUMENTS for index, sentence in enumerate(document)]
    assert list(read_sentences(find_files(tmp_path))) == list(read_sentences(find_files(f"{tmp_path}/*"))) == expected


def test_prose_is_split_into_sentences():
    assert split_sentences('Mr. J. Smith paid 3.5 in the U.S. Army. "Why?" He left.') == [
        "Mr. J. Smith paid 3.5 in the U.S. Army.",
        '"Why?"',
        "He left.",
    ]
    assert split_sentences("他说：“你好！”我没回答。真的吗？") == ["他说：“你好！”", "我没回答。", "真的吗？"]


@pytest.mark.parametrize(
    ("name", "documents"),
    [("sotu", 233), ("zh_literature", 837), ("wikitext2/wiki.test.raw", 60), ("wikitext2/wiki.valid.tokens", 60)],
)
def test_public_corpora_read_as_they_are(name, documents):
    assert sum(begins for _, begins in read_sentences(find_files(shared(f"data/{name}")))) == documents


def test_one_document_is_too_small_for_nsp(tmp_path):
    (tmp_path / "a.txt").write_text("Ada lives in Paris. Bob left.")
    with pytest.raises(bk.InputError, match="too small for next-sentence prediction"):
        bk.pretraining_dataset(tmp_path, bk.Tokenizer.from_pretrained(from_hub(TINY, False)))


def test_a_learned_vocabulary_covers_its_corpus():
    ideographs = "".join(map(chr, range(0x4E00, 0x4E00 + 1500)))
    sentences = ["Walking, talking and walked; TALKED café."] * 20 + [ideographs]
    tokens = vocabulary_training.learn(vocabulary_training.count_words(sentences, lowercase=True), 1600)
    assert len(tokens) == len(set(tokens)) <= 1600
    found = bk.Tokenizer(Vocabulary(tokens=tuple(tokens), lowercase=True)).tokenize(sentences[0] + ideographs)["tokens"]
    assert found[:3] == ["walking", ",", "talking"]
    assert "[UNK]" not in found
