"""The decoders and the loss against brute force, and the files that these tasks read."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from support import WORDS, toy_tokenizer

import bert_keras as bk
from bert_keras.modeling import pointers
from bert_keras.tasks import TASKS
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.text import unicode

TEXTS = ["ada lives in 臺北 and bobs film is good, the sky is blue in rome where john smith left", "", "who? paris"]


def random_outputs(features, random, bias):
    rows, length = features["token_ids"].shape
    shapes = {"queries": 4, "keys": 4, "starts": 2, "ends": 2, "roles": 5 * pointers.PAIR_WIDTH}
    outputs = {name: random.normal(0, 0.5, (rows, length, width)) for name, width in shapes.items()}
    outputs["starts"] = 2 * outputs["starts"] + bias
    for name, size in (
        ("distances", pointers.DISTANCES * pointers.PAIR_WIDTH),
        ("relation_kernel", 6 * pointers.PAIR_WIDTH + 2),
    ):
        outputs[name] = np.tile(random.normal(0, 0.1, size), (rows, 1))
    return {name: tf.constant(values, tf.float32) for name, values in outputs.items()}


def span_logits(outputs, row):
    queries, keys, starts, ends = (outputs[name][row].numpy() for name in ("queries", "keys", "starts", "ends"))
    return (queries @ keys.T)[..., None] + starts[:, None] + ends


@pytest.mark.slow
@pytest.mark.parametrize("max_length", [12, 64])
def test_the_decoders_equal_brute_force(max_length):
    task, tokenizer = (
        TASKS["relations"](
            labels=("A", "B"), relation_labels=("x", "y"), max_length=max_length, max_relations=4096, threshold=0.6
        ),
        toy_tokenizer(),
    )
    features = task.featurize(tokenizer, {"text": unicode.decode_strings(tf.constant(TEXTS))})
    outputs = random_outputs(features, np.random.default_rng(0), -0.8)
    answer = {
        name: values.numpy() for name, values in tf.function(task.decode, autograph=False)(outputs, features).items()
    }

    @tf.function(autograph=False)
    def pair_scores(row, columns):
        own = {name: values[row][None] for name, values in outputs.items()}
        return tf.sigmoid(pointers.relation_logits(own, columns[0], columns[1]))[0, 0, 1]

    room, stride, checked = max_length - 2, task.window_stride, 0
    for index, split in enumerate(tokenizer.tokenize(TEXTS)):
        rows = np.flatnonzero(features["example"].numpy() == index)
        firsts = [rank for rank, token in enumerate(split["tokens"]) if not token.startswith("##")]
        ends = {
            first: split["offsets"][stop - 1][1] for first, stop in itertools.pairwise([*firsts, len(split["ids"])])
        }

        def owner(low, high, rows=rows):
            """Of the windows that hold it, the nearest to the one that is central for its middle."""
            holding = [w for w in range(len(rows)) if w * stride <= low and high < w * stride + room]
            central = max((low + high) // 2 - (room - stride) // 2, 0) // stride
            return min(holding, key=lambda w: abs(w - central), default=None)

        entities = [
            (first, last, kind)
            for first, last, kind in itertools.product(firsts, firsts, range(2))
            if first <= last and (w := owner(first, last)) is not None
            and tf.sigmoid(2 * span_logits(outputs, rows[w])[first - w * stride + 1, last - w * stride + 1, kind]) > 0.6
        ]  # fmt: skip
        found = zip(
            *(
                answer[f"entity_{name}"][index, : answer["num_entities"][index]]
                for name in ("start", "end", "label_id")
            ),
            strict=True,
        )
        assert list(found) == [(split["offsets"][first][0], ends[last], kind) for first, last, kind in entities]

        expected, spans = set(), {entity[:2]: number for number, entity in reversed(list(enumerate(entities)))}
        for subject, object_ in itertools.product(spans, repeat=2):
            if (w := owner(min(*subject, *object_), max(*subject, *object_))) is not None:
                columns = np.array([subject, object_], np.int32).T[:, None] - w * stride + 1
                scores = pair_scores(np.array(rows[w]), columns).numpy()
                scores *= answer["entity_score"][index, [spans[subject], spans[object_]]].prod()
                expected |= {(spans[subject], spans[object_], label) for label in np.flatnonzero(scores > 0.6)}
        found = zip(
            *(
                answer[f"relation_{name}"][index, : answer["num_relations"][index]]
                for name in ("subject", "object", "label_id")
            ),
            strict=True,
        )
        assert sorted(found) == sorted(expected)
        checked += len(expected)
    assert checked > 20
    assert not answer["truncated"].any()


def test_the_loss_equals_that_over_every_span():
    outputs = random_outputs({"token_ids": np.zeros((1, 6))}, np.random.default_rng(0), 9.0)
    is_word, gold = [0, 1, 1, 0, 1, 0], {(1, 2, 0), (1, 2, 1), (2, 4, 1)}
    targets = {"is_word": [is_word], "types": [[[1, 1], [0, 1], [0, 0]]]}
    targets = {name: tf.constant(values, tf.float32) for name, values in targets.items()}
    loss = TASKS["spans"]().loss(
        outputs, {}, targets | {"firsts": tf.constant([[1, 2, 0]]), "lasts": tf.constant([[2, 4, 0]])}
    )
    logits, expected = span_logits(outputs, 0).astype(float), 0
    for kind in range(2):
        spans = [(i, j, kind) for i in range(6) for j in range(i, 6) if is_word[i] and is_word[j]]
        expected += np.log1p(sum(np.exp(logits[span]) for span in spans if span not in gold))
        expected += np.log1p(sum(np.exp(-logits[span]) for span in spans if span in gold))
    assert float(loss["loss"][0]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["spans", "relations"])
def test_it_overfits_twenty_nested_examples_and_calibrates_and_lists_errors(toy, tmp_path, task):
    random, examples = np.random.default_rng(0), []
    for _ in range(20):
        words = random.choice(WORDS, 6, replace=False).tolist()
        edges = [0, *itertools.accumulate(len(word) + 1 for word in words)]
        shift = int(random.integers(2))
        entities = [
            [edges[first + shift], edges[stop + shift] - 1, label]
            for first, stop, label in ((0, 3, "ORG"), (1, 2, "LOC"), (2, 5, "PER"))
        ]
        relations = [[0, 1, "in"], [2, 0, str(random.choice(["for", "against"]))], [2, 1, "in"]]
        examples.append({"text": " ".join(words), "entities": entities, "relations": relations})
    model = bk.finetune(task, toy, examples, epochs=300, learning_rate=5e-3, max_length=16)
    assert model.evaluate(examples)["f1"] == 1

    model.save(tmp_path / "model")
    spoiled = [
        *examples[:9],
        examples[9] | {"entities": examples[9]["entities"][::-1][:2], "relations": [[0, 1, "for"]]},
    ]
    calibrated = bk.finetune(
        task, tmp_path / "model", examples, spoiled, tmp_path / "run", epochs=1, learning_rate=0, calibrate=True
    )
    before, after = (
        np.array([e["score"] for e in m.predict(examples[0]["text"])["entities"]], float) for m in (model, calibrated)
    )
    temperature = calibrated.history["scores"]["temperature"]
    np.testing.assert_allclose(after, 1 / (1 + ((1 - before) / before) ** (1 / temperature)), atol=0.02)
    calibrated.evaluate(spoiled, errors=tmp_path / "errors.jsonl")
    kinds = {json.loads(line)["kind"] for line in (tmp_path / "errors.jsonl").read_text().splitlines()}
    assert kinds == ({"spurious"} if task == "spans" else {"spurious", "wrong label"})


ADA, ACME = {"start": 0, "end": 3, "label": "PER"}, {"start": 9, "end": 13, "label": "ORG"}
LAYOUTS = {
    "by place": {"entities": [ACME, ADA], "relations": [{"head": 1, "tail": 0, "type": "quit"}]},
    "doccano": {
        "entities": [ADA | {"id": 1}, ACME | {"id": 0}],
        "relations": [{"from_id": 1, "to_id": 0, "type": "quit"}],
    },
    "as predicted": {"relations": [{"subject": ADA, "object": ACME, "label": "quit"}]},
    "duie": {
        "spo_list": [
            {
                "subject": "Ada",
                "subject_type": "PER",
                "predicate": "quit",
                "object": {"@value": "Acme"},
                "object_type": {"@value": "ORG"},
            }
        ]
    },
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "brat", "label studio"])
def test_relations_read_the_same_from_each_tool(tmp_path, layout):
    data = [{"text": "Ada left Acme"} | LAYOUTS.get(layout, {})]
    if layout == "brat":
        (tmp_path / "a.txt").write_text(data[0]["text"])
        (tmp_path / "a.ann").write_text("T2\tORG 9 13\tAcme\nT1\tPER 0 3\tAda\nR1\tquit Arg1:T1 Arg2:T2\n")
        data = tmp_path
    if layout == "label studio":
        result = [{"type": "labels", "id": e["label"], "value": e | {"labels": [e["label"]]}} for e in (ADA, ACME)]
        result.append({"type": "relation", "from_id": "ORG", "to_id": "PER", "direction": "left", "labels": ["quit"]})
        data = [{"data": data[0], "annotations": [{"result": result}]}]
    (example,) = read_labelled(TASKS["relations"](), data, {})
    assert (example["entities"], example["relations"]) == ([(0, 3, "PER"), (9, 13, "ORG")], [((0, 3), (9, 13), "quit")])


@pytest.mark.parametrize(
    "relation", [[0, 2, "quit"], [-1, 0, "quit"], {"from_id": "T9", "to_id": 0, "type": "quit"}, "quit"]
)
def test_a_relation_that_joins_nothing_is_refused(relation):
    with pytest.raises(bk.InputError, match=r"Example 1: the relation .* does not join"):
        read_labelled(
            TASKS["relations"](), [{"text": "Ada left Acme", "entities": [ADA, ACME], "relations": [relation]}], {}
        )


def test_tagging_suggests_spans_and_a_window_is_bounded(toy, logs):
    read_labelled(TASKS["tagging"](), [{"text": "Ada left", "entities": [[0, 3, "PER"], [0, 8, "EVENT"]]}], {})
    assert "try the task spans" in logs.text
    with pytest.raises(bk.InputError, match="With 1,000 types of entity, max_length"):
        bk.Pipeline.create("spans", toy, labels=list(map(str, range(1000))), max_length=512)
