"""What is particular to each task."""

import itertools

import keras
import numpy as np
import pytest
import scipy.special
import scipy.stats
import seqeval.metrics.sequence_labeling
import sklearn.metrics
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLES, TOKENS, assert_close, from_hub, references, shared

import bert_keras as bk
from bert_keras.data.examples import Example
from bert_keras.inference import batching, string_inputs
from bert_keras.modeling import crf
from bert_keras.tasks import TASKS
from bert_keras.tasks.base import metrics
from bert_keras.tasks.base.entities import scheme
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.tasks.question_answering import scoring

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def with_logits_by_token(pipeline, table, inputs):
    """Predicts with a stand-in network, whose logits depend on the token alone."""
    logits = np.zeros((len(TOKENS), len(next(iter(table.values())))), np.float32)
    for token, row in table.items():
        logits[TOKENS.index(token)] = row
    fields = pipeline.task.schema.fields_of(inputs[0])
    texts = string_inputs.decode_inputs(pipeline.task, string_inputs.input_tensors(pipeline.task, fields, inputs))
    answers = pipeline.run(texts, network=lambda features: {"logits": tf.gather(logits, features["token_ids"])})
    rows = zip(inputs, batching.split_rows(answers), strict=True)
    return [pipeline.present(one, row) for one, row in rows]


NAMES = {"john": np.eye(5)[1], "smith": np.eye(5)[2], "paris": np.eye(5)[3]}


def test_the_crf_against_brute_force():
    random = np.random.default_rng(0)
    logits, transitions = random.normal(size=(3, 5, 3)).astype("f"), random.normal(size=(3, 3)).astype("f")
    tags, lengths = random.integers(3, size=(3, 5)), np.array([5, 1, 3], np.int32)
    losses = crf.negative_log_likelihood(tf.constant(logits), tags, tf.constant(lengths), transitions)
    best = crf.viterbi(tf.constant(logits), tf.constant(lengths), transitions).numpy()
    for row, length in enumerate(lengths):
        scores = {
            path: logits[row, range(length), path].sum() + sum(transitions[move] for move in itertools.pairwise(path))
            for path in itertools.product(range(3), repeat=length)
        }
        expected = scipy.special.logsumexp(list(scores.values())) - scores[tuple(tags[row, :length])]
        assert losses[row].numpy() == pytest.approx(expected, abs=1e-4)
        assert tuple(best[row, :length]) == max(scores, key=scores.get)


@pytest.mark.parametrize("seen", ["B-X", "M-X", "S-X"])
def test_the_crf_makes_no_illegal_move(toy, seen):
    labels = scheme.complete(["LOC", "PER"], [seen])
    pipeline = bk.Pipeline.create("tagging", toy, labels=labels, crf=True, max_length=16)
    words = np.random.default_rng(0).choice(TOKENS[5:40], (8, 50)).tolist()
    for prediction in pipeline.predict([{"words": row[: 3 + 6 * i]} for i, row in enumerate(words)]):
        respelled = ["O"] * len(prediction["tags"])
        for start, end, label in scheme.entities_of(prediction["tags"]):
            respelled[start:end] = [labels[i] for i in pipeline.task.scheme.spell(label, end - start)]
        assert prediction["tags"] == respelled
        assert len(prediction["entities"]) == len(scheme.entities_of(respelled))


@given(st.lists(st.sampled_from([*TAGS, "E-PER", "S-LOC"]), max_size=12))
def test_tags_are_read_as_seqeval_reads_them(tags):
    expected = seqeval.metrics.sequence_labeling.get_entities(tags)
    assert [(label, start, end - 1) for start, end, label in scheme.entities_of(tags)] == expected


def test_an_invisible_word_shifts_no_tag_and_half_an_entity_scores_nothing(toy):
    pipeline = bk.Pipeline.create("tagging", toy, labels=TAGS)
    inputs = [{"words": ["John", "\u200b", "Smith", "left"]}, {"words": []}, {"words": ["U.S.", "", "Paris"]}]
    tags = [prediction["tags"] for prediction in with_logits_by_token(pipeline, NAMES, inputs)]
    assert tags == [["B-PER", "O", "I-PER", "O"], [], ["O", "O", "B-LOC"]]
    gold = pipeline.task.schema.prepare(
        Example({"words": ["John", "left"], "tags": ["B-PER", "I-PER"]}, "here"), True, {}
    )
    assert pipeline.task.evaluate([gold], lambda inputs: with_logits_by_token(pipeline, NAMES, inputs))["f1"] == 0


def test_entities_across_window_edges_are_found_once_and_whole(toy):
    text = "😀 John Smith lives in the sky " * 1400  # 9,800 tokens, so every place in a window is met.
    (prediction,) = with_logits_by_token(bk.Pipeline.create("tagging", toy, labels=TAGS), NAMES, [{"text": text}])
    assert [(e["text"], e["start"]) for e in prediction["entities"]] == [
        ("John Smith", 2 + 30 * i) for i in range(1400)
    ]
    assert not prediction["truncated"]
    for cap in ({"max_entities": 5}, {"max_windows": 2}):
        assert with_logits_by_token(bk.Pipeline.create("tagging", toy, labels=TAGS, **cap), NAMES, [{"text": text}])[0][
            "truncated"
        ]


@pytest.mark.slow
def test_a_character_model_reads_raw_text_as_it_was_trained(toy):
    text = "臺北101位於ada信義區。"
    tags = ["B-LOC", *["I-LOC"] * 3, "O", "O", "O", "O", "B-PER", "I-PER", *["O"] * 4]
    pipeline = bk.finetune(
        "tagging", toy, [{"words": list(text), "tags": tags}], epochs=60, learning_rate=3e-3, batch_size=1
    )
    assert [(e["text"], e["label"]) for e in pipeline.predict(text)["entities"]] == [("臺北10", "LOC"), ("da", "PER")]


def test_character_spans_train_like_tags(toy):
    spans = [
        {"text": "john smith lives in rome", "entities": [{"start": 0, "end": 11, "label": "PER"}, [20, 24, "LOC"]]}
    ]
    pipeline = bk.Pipeline.create("tagging", toy, labels=["PER", "LOC"])
    targets = [
        next(iter(pipeline.dataset(data, batch_size=1)))[1]["tags"] for data in (spans, EXAMPLES["tagging"][2:3])
    ]
    assert [[pipeline.task.labels[i] for i in tags[0]] for tags in targets] == [EXAMPLES["tagging"][2]["tags"]] * 2


def test_a_chinese_answer_is_its_own_characters(toy, logs):
    pipeline = bk.Pipeline.create("question_answering", toy)
    example = {
        "question": "在哪?",
        "context": "臺北101位於信義區。",
        "answers": [{"text": "信義區", "answer_start": 3}],
    }
    inputs, targets = next(iter(pipeline.dataset([example], batch_size=1)))
    assert [TOKENS[inputs["token_ids"][0, column]] for column in targets["columns"][0]] == ["信", "區"]
    assert "1 answer was not at its answer_start" in logs.text
    (prediction,) = with_logits_by_token(pipeline, {"信": [5, 0], "區": [0, 5]}, [example])
    assert (prediction["answer"], prediction["start"], prediction["end"]) == ("信義區", 7, 10)


def test_answers_lie_in_the_context_and_appear_once(toy):
    pipeline = bk.Pipeline.create("question_answering", toy, max_length=48, stride=4)
    table = {"[SEP]": [9, 9], "who": [9, 9], "[CLS]": [9, 9], "ada": [2, 2]}
    contexts = ["ada left", "", "the " * 60 + "ada" + " the" * 60]
    short, empty, long = with_logits_by_token(pipeline, table, [{"question": "who", "context": c} for c in contexts])
    assert (short["answer"], len(short["candidates"])) == ("ada", 3)
    assert sum(candidate["score"] for candidate in short["candidates"]) == pytest.approx(1)
    assert (empty["answer"], empty["candidates"]) == ("", [])
    assert [candidate["answer"] for candidate in long["candidates"]].count("ada") == 1
    abstaining = bk.Pipeline.create("question_answering", toy, no_answer_threshold=13.9)
    assert with_logits_by_token(abstaining, table, [{"question": "who", "context": "ada"}])[0]["answer"] == ""


def test_the_no_answer_threshold_is_tuned():
    examples = [Example({"question": "?", "answers": answers}, "here") for answers in ([("x", 0)], [("x", 0)], [])]
    predictions = [{"candidates": [{"answer": "x"}], "no_answer_margin": margin} for margin in (1.0, 3.0, 5.0)]
    assert (
        TASKS["question_answering"](no_answer_threshold=0.0)
        .with_best_thresholds(examples, predictions)
        .no_answer_threshold
        == 4
    )


def test_answers_are_scored_by_the_rules_of_their_language():
    assert scoring.score("Who?", "The Denver Broncos!", ["x", "denver broncos"]) == (1, 1)
    assert scoring.score("Who?", "Broncos of Denver", ["Denver Broncos"]) == (0, 0.8)
    assert (scoring.score("Who?", "", []), scoring.score("Who?", "x", [])) == ((1, 1), (0, 0))
    assert scoring.score("在哪？", "《信義區》", ["信義區"]) == (1, 1)
    assert scoring.score("在哪？", "區信義", ["信義區"]) == (0, pytest.approx(2 / 3))


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_equal_scikit_learns_and_scipys(classes):
    gold, guesses = np.random.default_rng(0).integers(classes, size=(2, 200))
    task = TASKS["classification"](labels=tuple("abcd"[:classes]))
    predictions = [{"label": "abcd"[guess], "score": 1, "scores": dict.fromkeys("abcd", 1)} for guess in guesses]
    scores = task.evaluate([Example({"label": str(label)}, "here") for label in gold], lambda _: predictions)
    assert scores["f1"] == pytest.approx(
        sklearn.metrics.f1_score(gold, guesses, average="binary" if classes == 2 else "macro")
    )
    assert scores["matthews"] == pytest.approx(sklearn.metrics.matthews_corrcoef(gold, guesses))
    assert metrics.spearman(gold, guesses) == pytest.approx(scipy.stats.spearmanr(gold, guesses).statistic)


def test_balanced_class_weights_equalize_the_classes(toy):
    examples = [{"text": "a", "label": label} for label in "xxxy"]
    pipeline = bk.Pipeline.create("classification", toy, labels=["x", "y"], class_weights="balanced")
    _, targets = next(iter(pipeline.dataset(examples, batch_size=5)))
    np.testing.assert_allclose(np.bincount(targets["label"], targets["weight"]), [2, 2], atol=1e-6)


def test_labels_given_at_load_rename_the_head_or_are_refused(toy, tmp_path):
    pipeline = bk.Pipeline.create("classification", toy, labels=["x", "y"], class_weights={"x": 2})
    pipeline.save(tmp_path)
    assert bk.load(tmp_path, labels=["no", "yes"]).predict("a")["scores"]["no"] == pipeline.predict("a")["scores"]["x"]
    with pytest.raises(bk.InputError, match="does not fit the given labels"):
        bk.load(tmp_path, labels=["a", "b", "c"])
    assert bk.Pipeline.create("classification", tmp_path).task.class_weights is None


def test_integer_tags_follow_the_labels_as_given():
    rows = [{"words": ["dogs", "run"], "tags": ["0", "1"]}]
    assert read_labelled(TASKS["tagging"](labels=("VERB", "NOUN")), rows, {})[0]["tags"] == ["VERB", "NOUN"]


def test_a_typed_separator_is_text_and_cutting_is_reported(toy, logs):
    pipeline = bk.Pipeline.create("classification", toy, labels=["x", "y"], max_length=16)
    assert (pipeline.featurize([{"text": "a [SEP] b"}])["token_ids"] == TOKENS.index("[SEP]")).sum() == 1
    assert [p["truncated"] for p in pipeline.predict(["a " * 14, "a " * 15])] == [False, True]
    pipeline.dataset([{"text": "a " * 15, "label": "x"}])
    assert "1 text was truncated" in logs.text


def test_embeddings_pool_the_chosen_layers(toy):
    encoder, tokenizer = (
        bk.BertEncoder.from_pretrained(toy, output_hidden_states=True),
        bk.Tokenizer.from_pretrained(toy),
    )
    states = encoder(tokenizer(["ada lives"]))["hidden_states"].numpy()[0, [0, 2]].mean(0)
    for pooling, expected in {"cls": states[0], "mean": states.mean(0), "max": states.max(0)}.items():
        predictions = bk.load(toy, pooling=pooling, layers=[0, -1]).predict(["ada lives", "a longer text than that"])
        np.testing.assert_allclose(predictions[0]["embedding"], expected, atol=1e-5)


def test_a_layer_mix_leaves_the_encoder_frozen(toy):
    pipeline = bk.finetune("tagging", toy, EXAMPLES["tagging"], layer_mix=True, epochs=5)
    assert_close(
        [w.tolist() for w in pipeline.network.encoder.get_weights()],
        [w.tolist() for w in bk.BertEncoder.from_pretrained(toy).get_weights()],
        0,
    )
    assert np.ptp(pipeline.network.layer_mix.logits.numpy()) > 0


def test_a_network_survives_a_keras_file(toy, tmp_path):
    pipeline = bk.Pipeline.create("tagging", toy, labels=TAGS, crf=True)
    pipeline.network.save(tmp_path / "network.keras")
    inputs = pipeline.tokenizer(["ada lives"])
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "network.keras")(inputs)["logits"], pipeline.network(inputs)["logits"]
    )


@pytest.mark.slow
def test_sentence_transformers_models_equal_their_library():
    texts = references()["texts"]
    embeddings = [
        p["embedding"][::7] for p in bk.load(from_hub("sentence-transformers/all-MiniLM-L6-v2")).predict(texts)
    ]
    assert_close(embeddings, references()["embeddings"])
    reranker = bk.load(from_hub("cross-encoder/ms-marco-MiniLM-L6-v2"))
    assert reranker.task.pairs
    assert_close(
        [p["value"] for p in reranker.predict([(references()["query"], t) for t in texts])], references()["reranker"]
    )


@pytest.mark.slow
def test_hub_checkpoints_load_with_their_task():
    sentiment = bk.load(from_hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english"))
    assert round(sentiment.evaluate(shared("data/sst2/dev.tsv"))["accuracy"], 4) == 0.9106  # Its model card's.
    entities = bk.load(from_hub("dslim/bert-base-NER")).predict("Ada Lovelace moved to Paris.")["entities"]
    assert [(e["text"], e["label"]) for e in entities] == [("Ada Lovelace", "PER"), ("Paris", "LOC")]
    reader = bk.load(from_hub("distilbert/distilbert-base-cased-distilled-squad"))
    assert (
        reader.predict({"question": "Where did Ada move?", "context": "Ada moved to Paris in 1843."})["answer"]
        == "Paris"
    )


@pytest.mark.parametrize(
    ("text", "end", "by_character"), [("トムさんです", 2, True), ("华为P30pro手机", 5, True), ("Tom, is it?", 3, False)]
)
def test_raw_text_is_tagged_by_character_where_entities_end_inside_words(text, end, by_character):
    examples = read_labelled(TASKS["tagging"](), [{"text": text, "entities": [[0, end, "X"]]}], {})
    assert TASKS["tagging"]().with_settings_from_data(examples).by_character is by_character


def test_a_second_dataset_changes_neither_the_task_nor_the_first_dataset(toy):
    model = bk.Pipeline.create("embedding", toy)
    before, pairs = model.task, [{"text": row["text"], "text_pair": row["text_pair"]} for row in EXAMPLES["embedding"]]
    datasets = model.dataset(pairs), model.dataset(EXAMPLES["embedding"])
    assert model.task == before
    for dataset in datasets:
        model.network.compile(optimizer="sgd", run_eagerly=True)
        assert model.network.fit(dataset, verbose=0).history["loss"][0] > 0
    assert model.task.learns_from == "pairs"


def test_a_taggers_matrix_counts_each_gold_entity_once():
    task, text = TASKS["spans"](labels=("A", "B")), "ada bob left rome in paris"
    (example,) = read_labelled(task, [{"text": text, "entities": [[0, 7, "A"], [13, 17, "B"], [21, 26, "B"]]}], {})
    found = [(0, 3, "A"), (4, 7, "A"), (8, 12, "B"), (13, 17, "A")]
    scorer = task.scorer([example])
    scorer.update(example, {"entities": [{"start": s, "end": e, "label": name, "score": 1.0} for s, e, name in found]})
    labels, counts = scorer.result()["confusion/"]
    assert labels == ["A", "B", "(no entity)", "(wrong boundary)"]
    assert counts.tolist() == [[0, 0, 0, 1], [1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
