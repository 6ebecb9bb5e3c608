"""Training an embedder, scoring retrieval and static vectors."""

import json

import gensim
import keras
import numpy as np
import pytest
import pytrec_eval
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import WORDS, from_hub, shared

import bert_keras as bk
from bert_keras.finetuning import negative_mining
from bert_keras.tasks.base import by_length, ranking
from bert_keras.tasks.base.batches import TrainingBatches
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.tasks.base.retrieval_rows import negatives_of
from bert_keras.tasks.networks.embedding import cached_gradients

PAIRS = [{"anchor": f"{WORDS[n]} {word}", "positive": WORDS[n + 10]} for n in range(8) for word in ("is", "in")]


@pytest.fixture(scope="module")
def embedder(toy):
    return bk.load(toy, max_length=24, query_prompt="who? ", document_prompt="# ")


@pytest.mark.parametrize("more", [{}, pytest.param({"label": 1}, marks=pytest.mark.slow), {"negative": "blood"}])
@pytest.mark.slow
def test_pairs_and_triplets_teach_a_search_and_no_batch_holds_a_text_twice(toy, more):
    pairs = [pair | more for pair in PAIRS[:3]] + [
        pair | {k: v if k == "label" else "" for k, v in more.items()} for pair in PAIRS[3:]
    ]
    assert bk.load(toy).evaluate(pairs)["ndcg_at_10"] < 0.8
    model = bk.finetune("embedding", toy, pairs, epochs=40, batch_size=6, learning_rate=3e-3, max_length=16)
    assert model.evaluate(pairs)["ndcg_at_10"] == 1

    batches = TrainingBatches(model.task, read_labelled(model.task, pairs, {}), model.featurize, 6, seed=0)
    for epoch in range(3):
        seen = []
        for step in range(batches.steps_per_epoch):
            inputs, targets = batches.batch(epoch * batches.steps_per_epoch + step)
            texts = [tuple(row) for group in inputs["token_ids"][targets["weight"] > 0] for row in group if row[2]]
            assert len(set(texts)) == len(texts)
            seen += [tuple(group[0][:4]) for group in inputs["token_ids"][targets["weight"] > 0]]
        assert len(set(seen)) == len(seen) == len(pairs)


@pytest.mark.parametrize(
    ("texts", "shapes"),
    [(["ada", "bob left rome in", "the", "the sky is blue"], [[2, 6], [2, 3]]), (["ada", "bob"], [[1, 3], [1, 3]])],
)
def test_short_and_long_rows_are_trained_apart_with_the_gradients_of_the_whole_batch(embedder, texts, shapes):
    inputs, network, seen = embedder.tokenizer(texts), embedder.network, []

    def noting_shapes(part):
        seen.append(part["token_ids"].shape)
        return network(part)

    results = []
    for run in (network, lambda whole: by_length.in_two_parts(noting_shapes, whole)):
        with tf.GradientTape() as tape:
            vectors = run(inputs)["embedding"]
            loss = tf.reduce_sum(vectors * tf.random.stateless_normal(vectors.shape, [0, 0]))
        results.append([vectors, *tape.gradient(loss, network.encoder.blocks[0].trainable_weights)])
    assert seen == shapes
    for whole, apart in zip(*results, strict=True):
        np.testing.assert_allclose(apart, whole, atol=1e-4)


SEVERAL = [
    {"query": word, "pos": [WORDS[n + 10]], "neg": [WORDS[(n + step) % 6 + 10] for step in range(1, 2 + n % 3)]}
    for n, word in enumerate(WORDS[:6])
]


def weights_after_a_step(model, parts):
    pipeline = bk.Pipeline.create("embedding", model, max_length=16)
    batches = pipeline.dataset(SEVERAL, batch_size=6)
    pipeline.network.compile(keras.optimizers.SGD(0.01), accumulation_steps=parts)
    loss = pipeline.network.fit(batches, verbose=0).history["loss"][0]
    return loss, pipeline.network.get_weights()


@pytest.mark.slow
def test_several_negatives_give_the_contrastive_loss_and_a_batch_in_parts_the_same_update(toy):
    (loss, whole), (loss_in_parts, in_parts) = (weights_after_a_step(toy, parts) for parts in (1, 4))
    texts = [text for row in SEVERAL for text in (*row["pos"], *row["neg"])]
    queries, vectors = (ranking.comparable(bk.load(toy).embed(side), "cosine") for side in (WORDS[:6], texts))
    expected = []
    for row, logits in zip(SEVERAL, 20 * queries @ vectors.T, strict=True):
        is_own = np.equal(texts, row["pos"][0])
        expected.append(np.logaddexp.reduce([logits[is_own][0], *logits[~is_own]]) - logits[is_own][0])
    assert [loss, loss_in_parts] == pytest.approx([np.mean(expected)] * 2, abs=1e-3)
    for ours, theirs in zip(in_parts, whole, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_both_passes_over_a_part_drop_the_same_units():
    network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, use_bias=False), keras.layers.Dropout(0.5)])
    model = keras.Model({"token_ids": network.inputs[0]}, {"embedding": network.outputs[0]})

    def total(vectors):
        return tf.reduce_sum(vectors), {"loss": tf.reduce_sum(vectors)}

    (gradient,), shares = tf.function(lambda: cached_gradients(model, {"token_ids": tf.ones([7, 4])}, 3, total))()
    # The loss is linear in the kernel, so it equals the kernel times its gradient, if the same units were dropped.
    assert float(tf.reduce_sum(gradient * model.weights[0])) == pytest.approx(float(shares["loss"]), abs=1e-4)


def test_mined_negatives_are_the_nearest_that_are_clearly_wrong(toy):
    model = bk.load(toy)
    examples = read_labelled(model.task, PAIRS, {})
    positives = list(dict.fromkeys(pair["positive"] for pair in PAIRS))
    vectors = ranking.comparable(model.embed(positives), "cosine")
    mined = negative_mining.with_near_misses(model, examples, 2)
    for example in mined:
        scores = dict(
            zip(positives, vectors @ ranking.comparable(model.embed([example["text"]]), "cosine")[0], strict=True)
        )
        wrong = [text for text in positives if scores[text] < 0.95 * scores[example["text_pair"]]]
        assert negatives_of(example) == sorted(wrong, key=scores.get, reverse=True)[:2]
    assert any(map(negatives_of, mined))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["embedding", "regression"])
def test_an_embedder_and_a_reranker_train_on_mined_negatives_of_one_file(toy, task, logs):
    model = bk.finetune(task, toy, PAIRS, PAIRS[:8], mine_negatives=2, epochs=1, max_length=16)
    assert "Mined" in logs.text
    assert model.task.pairs if task == "regression" else model.task.negatives == 2


def test_beirs_scores_leave_out_the_query_itself_and_warn_of_strange_ids(logs):
    assert ranking.benchmark_scores(["a"], [{"a": 1.0, "b": 0.5}], [{"b": 1}])["ndcg_at_10"] == 1
    assert not logs.text
    ranking.benchmark_scores(["a"], [{"1": 1.0}], [{"doc1": 1}])
    assert "doc1" in logs.text


def test_scores_under_another_name_do_not_pass_for_positive_pairs(toy):
    rows = [{"text": "ada", "text_pair": "bob", "relatedness": n} for n in (0.5, 2)]
    with pytest.raises(bk.InputError, match='"relatedness" is a number'):
        bk.finetune("embedding", toy, rows)
    assert "ndcg_at_10" in bk.load(toy).evaluate(rows, label_column="none")


@pytest.mark.slow
def test_prompts_and_length_are_those_of_sentence_transformers_and_travel(theirs, tmp_path):
    model, expected = bk.load(theirs / "embedder"), json.loads((theirs / "embedder/expected.json").read_text())
    for one in (model, bk.load(bk.export.tflite(model, tmp_path / "a.tflite"))):
        for kind in (None, "query", "document"):
            vectors = one.embed(expected["texts"], kind)
            assert vectors.dtype == np.float32
            np.testing.assert_allclose(vectors, expected[f"as_{kind or 'text'}"], atol=1e-4)
    assert (model.embed([]).shape, model.embed("one").shape) == ((0, 16), (16,))


IDS = st.sampled_from([f"d{number}" for number in range(30)])


@given(
    st.dictionaries(IDS, st.integers(0, 8).map(float), min_size=1), st.dictionaries(IDS, st.integers(0, 3), min_size=1)
)
def test_the_scores_equal_trec_evals(run, judgments):
    measures = {"ndcg_cut.10", "recall.10,100", "recip_rank"}
    theirs = pytrec_eval.RelevanceEvaluator({"q": judgments}, measures).evaluate({"q": run})["q"]
    expected = [
        theirs["ndcg_cut_10"],
        theirs["recip_rank"] * (theirs["recip_rank"] >= 0.1),
        theirs["recall_10"],
        theirs["recall_100"],
    ]
    assert list(ranking.scores([run], [judgments]).values()) == pytest.approx(expected)


@pytest.mark.slow
def test_the_published_score_on_cranfield():
    from_hub(name := "sentence-transformers/all-MiniLM-L6-v2")
    scores = bk.load(name).evaluate(shared("data/cranfield"))
    # The recall at 100 is 0.7756 where a query may find the document that happens to have its id.
    assert [scores[name] for name in ("ndcg_at_10", "recall_at_10", "recall_at_100")] == pytest.approx(
        [0.3953, 0.4136, 0.7754], abs=1e-4
    )


@pytest.mark.slow
def test_static_vectors_are_a_mean_that_gensim_reads_and_data_brings_closer(toy, tmp_path):
    bk.distill(toy, "static", output=tmp_path / "static", task="embedding")
    model, texts = bk.load(tmp_path / "static"), [f"{first} {second}" for first in WORDS[:12] for second in WORDS[12:]]
    vectors = gensim.models.KeyedVectors.load_word2vec_format(bk.export.word2vec(model, tmp_path / "vectors.txt"))
    mean = vectors.get_mean_vector(["ada", "lives", "in"], pre_normalize=False, post_normalize=True)
    for one in (model, bk.load(bk.export.tflite(model, tmp_path / "a.tflite"))):
        np.testing.assert_allclose(one.embed("Ada lives in"), mean, atol=1e-5)
    with pytest.raises(bk.InputError, match="--student static"):
        bk.export.word2vec(bk.load(toy), tmp_path / "vectors.txt")

    teacher = ranking.comparable(bk.load(toy).embed(texts), "cosine")
    trained = bk.distill(toy, "static", texts, task="embedding", epochs=30)
    before, after = (np.sum(one.embed(texts) * teacher, 1).mean() for one in (model, trained))
    assert after > max(before, 0.9)
