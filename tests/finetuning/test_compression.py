"""Early exit and distillation."""

import dataclasses
import json

import numpy as np
import pytest
import scipy.special
import scipy.stats
import serving_checks
import tensorflow as tf
from support import EXAMPLES, TOKENS, WORDS, assert_close, cli, toy_pretrainer, toy_tokenizer

import bert_keras as bk
from bert_keras.finetuning import exit_threshold
from bert_keras.finetuning.distillation import Student, record_teacher
from bert_keras.inference.pipeline import Pipeline
from bert_keras.modeling.block import Block
from bert_keras.tasks import TASKS
from bert_keras.tasks.base.abilities import Distills
from bert_keras.tasks.base.batches import TrainingBatches
from bert_keras.tasks.base.reading import read_labelled

pytestmark = pytest.mark.slow

QUICK = {"batch_size": 16, "learning_rate": 3e-3, "max_length": 32}


def reviews(count, seed):
    """The label is which of two words comes first, so some texts are easier than others."""
    random = np.random.default_rng(seed)
    texts = [[*random.choice(WORDS, random.integers(0, 8)), random.choice(["good", "bad"])] for _ in range(count)]
    return [{"text": " ".join(t), "label": next(word for word in t if word in ("good", "bad"))} for t in texts]


DEV = reviews(60, 1)
TEXTS = [example["text"] for example in DEV] + [""]


@pytest.fixture(scope="module")
def with_exits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exits")
    toy_pretrainer(num_hidden_layers=3).save_pretrained(folder / "start", toy_tokenizer())
    bk.finetune(
        "classification", folder / "start", reviews(160, 0), DEV, folder / "run", early_exit=True, epochs=6, **QUICK
    )
    return folder / "run"


@pytest.fixture(scope="module")
def by_layer(with_exits):
    """Each layer's probabilities for TEXTS, and a threshold at which texts leave at every layer."""
    model = bk.load(with_exits)
    chances = scipy.special.softmax(model.network.logits_by_layer(model.tokenizer(TEXTS)).numpy(), -1)
    entropies = scipy.stats.entropy(chances, base=2, axis=-1)
    ranked = np.sort(entropies[:, :-1], None)
    for threshold in (ranked[1:] + ranked[:-1])[np.argsort(-np.diff(ranked))] / 2:
        layers = [next((i + 1 for i, entropy in enumerate(row) if entropy <= threshold), 3) for row in entropies]
        if set(layers) == {1, 2, 3}:
            return chances, float(threshold), layers
    pytest.fail("No threshold spreads the texts over the layers.")


def test_a_text_leaves_at_the_first_sure_exit_and_the_batch_shrinks(with_exits, by_layer, monkeypatch):
    chances, threshold, layers = by_layer
    model, sizes, call = bk.load(with_exits, exit_threshold=threshold), [], Block.call
    predictions = model.predict(TEXTS)
    assert [p["exit_layer"] for p in predictions] == layers
    assert_close(
        [list(p["scores"].values()) for p in predictions], chances[range(len(TEXTS)), np.subtract(layers, 1)].tolist()
    )

    monkeypatch.setattr(
        Block, "call", lambda self, t, mask, *a, **k: sizes.append(len(mask)) or call(self, t, mask, *a, **k)
    )
    model.network.run(model.tokenizer(TEXTS), for_tflite=True)  # Inline, so that it runs eagerly.
    assert sizes == [sum(layer >= block for layer in layers) for block in (1, 2, 3)]


def test_exits_learn_from_unlabelled_text_and_leave_the_classifier_as_it_was(with_exits, tmp_path, logs):
    before = bk.load(with_exits, early_exit=False, exit_threshold=0).predict(TEXTS)
    texts = [example["text"] for example in reviews(160, 2)]
    bk.finetune("classification", with_exits, texts, output=tmp_path / "run", early_exit=True, epochs=10, batch_size=16)
    assert "Holding out 24 examples" in logs.text  # To choose the threshold on.
    assert bk.load(tmp_path / "run", exit_threshold=0).predict(TEXTS) == [p | {"exit_layer": 3} for p in before]
    first = bk.load(tmp_path / "run", exit_threshold=1).predict(TEXTS)
    assert {p["exit_layer"] for p in first} == {1}
    assert np.mean([ours["label"] == full["label"] for ours, full in zip(first, before, strict=True)]) > 0.85


def test_the_chosen_threshold_keeps_to_the_budget_and_is_drawn(with_exits):
    full = bk.load(with_exits, exit_threshold=0).evaluate(DEV)["accuracy"]
    model = bk.load(with_exits)
    assert model.task.exit_threshold > 0
    assert model.evaluate(DEV)["accuracy"] >= full - 0.005
    assert (with_exits / "early_exit.png").read_bytes().startswith(b"\x89PNG")

    # Against labels that are the full model's own answers, every change of answer is a loss.
    unlabelled = [{"text": example["text"]} for example in reviews(300, 3)]
    choice = exit_threshold.choose(model, unlabelled, 0.0)
    assert choice.outcome(choice.threshold)[0] == 1 > choice.outcome(choice.threshold + 0.01)[0]


def test_both_exports_exit_as_the_pipeline_does(with_exits, by_layer, tmp_path):
    model = bk.load(with_exits, exit_threshold=by_layer[1])
    folder = bk.export.saved_model(model, tmp_path / "serving")
    serving_checks.check_ops(folder)
    serving_checks.check_cpp_loader(folder)
    assert_close(bk.load(folder).predict(TEXTS), model.predict(TEXTS))
    assert tf.saved_model.load(str(folder)).signatures["serving_default"](text=tf.constant([], tf.string))[
        "label"
    ].shape == [0]

    path = bk.export.tflite(model, tmp_path / "model.tflite")
    assert b"Flex" not in path.read_bytes()
    assert_close(bk.load(path).predict(TEXTS), model.predict(TEXTS))


def test_exits_that_a_format_cannot_hold_are_reported(with_exits, tmp_path, logs):
    bk.export.checkpoint(bk.load(with_exits), tmp_path / "hf")
    assert "early_exit" in logs.text
    assert "exit_layer" not in bk.load(tmp_path / "hf").predict("good")


def test_mistakes_name_their_remedy(toy, with_exits):
    with pytest.raises(bk.InputError, match="--early_exit"):
        bk.load(toy, "next_sentence", exit_threshold=0.3)
    with pytest.raises(bk.InputError, match="from 0 to 1"):
        bk.load(with_exits, exit_threshold=2)
    with pytest.raises(bk.InputError, match="for classification"):
        bk.finetune("tagging", toy, EXAMPLES["tagging"], early_exit=True)
    with pytest.raises(bk.InputError, match="no labels"):
        bk.finetune("classification", toy, TEXTS, early_exit=True)
    with pytest.raises(bk.InputError, match="Fine-tune it first"):
        bk.distill(toy, toy, TEXTS)
    with pytest.raises(bk.InputError, match="Fine-tune it first"):
        bk.distill(with_exits, toy, TEXTS, task="regression")
    with pytest.raises(bk.InputError, match=r"Example 2.*neutral"):
        bk.distill(with_exits, toy, ["good", {"text": "bad", "label": "neutral"}])
    with pytest.raises(bk.InputError, match="from 1 to 3"):
        bk.distill(with_exits, with_exits, TEXTS, student_layers=[0, 2])


def test_labels_of_no_weight_may_be_anything(with_exits, toy):
    students = (
        bk.distill(with_exits, toy, data, label_weight=0, epochs=1, **QUICK)
        for data in (TEXTS, [{"text": text, "label": "neutral"} for text in TEXTS])
    )
    tf.nest.map_structure(np.testing.assert_array_equal, *(student.network.get_weights() for student in students))


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    """Narrower than the teacher, and with a vocabulary that has to spell every word out."""
    folder, tokens = tmp_path_factory.mktemp("small_model"), tuple(token for token in TOKENS if token not in WORDS)
    pretrainer = toy_pretrainer(num_hidden_layers=1, hidden_size=24, vocab_size=len(tokens))
    pretrainer.save_pretrained(folder, toy_tokenizer(tokens=tokens))
    return folder


@pytest.mark.parametrize(
    "name",
    [name for name, task in TASKS.items() if issubclass(task, Distills) and name != "next_sentence"],
)
def test_a_student_with_another_vocabulary_learns_from_the_teacher_alone(name, small_model, tmp_path, monkeypatch):
    examples, settings = EXAMPLES[name], {"crf": True} if name == "tagging" else {}
    toy_pretrainer(num_hidden_layers=1).save_pretrained(tmp_path / "start", toy_tokenizer())
    teacher = bk.finetune(
        name, tmp_path / "start", examples, output=tmp_path / "teacher", epochs=120, **QUICK, **settings
    )
    hidden = {column.field for column in teacher.task.columns if column.is_target} - {"text_pair"}
    unlabelled = [{field: value for field, value in example.items() if field not in hidden} for example in examples]

    read, in_graph = [], Pipeline.in_graph

    def spy(self, function, inputs, *rest):
        read.extend(inputs if getattr(function, "__name__", "") == "read" else ())
        return in_graph(self, function, inputs, *rest)

    monkeypatch.setattr(Pipeline, "in_graph", spy)
    student = bk.distill(tmp_path / "teacher", small_model, unlabelled, epochs=250, batch_size=8, learning_rate=5e-3)
    assert len(read) == len(examples) * (2 if name == "embedding" else 1)
    assert student.evaluate(examples)[student.task.main_metric] > 0.999
    if settings:
        np.testing.assert_allclose(*(m.network.head.crf.get_weights() for m in (student, teacher)), atol=2e-3)

    # With all the weight on the labels, and no softening, the distiller is the task's own loss.
    task = dataclasses.replace(student.task, **dict.fromkeys(settings, False))
    labelled = list(read_labelled(task, examples, {}))
    distiller = task.distiller(task, temperature=1, label_weight=1).with_settings_from_data(labelled)
    record_teacher(teacher, distiller, labelled)
    network, losses = bk.Pipeline.create(task, small_model).network, []
    for model, make_instances in ((network, None), (Student(network, distiller), distiller.training_units)):
        inputs, targets = tf.nest.map_structure(
            tf.constant, TrainingBatches(task, labelled, student.featurize, 8, 0, make_instances).batch(0)
        )
        losses.append(model.measure(inputs, targets, training=False)["loss"][: len(examples)])
    np.testing.assert_allclose(*losses, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("a.txt", "a good film\tup\na bad film\t\nthe good food\tup", ["up", None, "up"]),
        ("a.txt", "a good film\na bad\tfilm\nthe good food", [None] * 3),
        ("a.tsv", "17\ta good film\n18\ta bad film\n19\tthe good food", [None] * 3),
        ("a.csv", "text,polarity\na good film,up\na bad film,down\nthe good food,up", [None] * 3),
        (
            "a.jsonl",
            '{"text": "a good film", "label": 0}\n{"text": "a bad film"}\n{"text": "", "label": null}',
            ["0", None, None],
        ),
    ],
)
def test_labels_are_read_where_there_are_any(tmp_path, name, content, labels, logs):
    (tmp_path / name).write_text(content)
    examples = read_labelled(TASKS["classification"](), tmp_path / name, {}, partly=True)
    assert [example.get("label") for example in examples] == labels
    assert examples[0]["text"] == "a good film"
    assert ("--label_column" in logs.text) == (name in ("a.tsv", "a.csv"))


def test_the_command_keeps_chosen_layers_reads_a_partly_labelled_file_and_compares(with_exits, tmp_path):
    rows = [f"{e['text']},{e['label'] if index % 3 == 0 else ''}" for index, e in enumerate(DEV)]
    (tmp_path / "data.csv").write_text("\n".join(["text,label", *rows]))
    (tmp_path / "dev.jsonl").write_text("\n".join(map(json.dumps, DEV)))
    files = ("--data", tmp_path / "data.csv", "--eval", tmp_path / "dev.jsonl", "--output", tmp_path / "student")
    result = cli("distill", "--teacher", with_exits, "--student-layers", "1,3", "--learning_rate", 1e-9, *files)
    assert "20 of the 60 examples have labels" in result.stderr, result.stderr

    teacher, student, shown = (
        bk.load(with_exits, exit_threshold=0),
        bk.load(tmp_path / "student"),
        json.loads(result.stdout),
    )
    assert shown["teacher"]["accuracy"] == teacher.evaluate(DEV)["accuracy"]
    assert shown["student"]["accuracy"] == student.evaluate(DEV)["accuracy"]
    assert shown["student"]["megabytes"] < shown["teacher"]["megabytes"]
    for kept, original in zip(student.network.encoder.blocks, teacher.network.encoder.blocks[::2], strict=True):
        np.testing.assert_allclose(kept.expand.kernel, original.expand.kernel, atol=1e-6)


def test_a_subclass_of_a_task_is_distilled_and_exported_as_its_parent_is(toy, tmp_path):
    class Moods(TASKS["classification"]):
        pass

    teacher = bk.finetune(Moods, toy, EXAMPLES["classification"], output=tmp_path / "teacher", epochs=1)
    assert type(bk.distill(tmp_path / "teacher", toy, TEXTS, task=Moods, epochs=1).task) is Moods
    stored = json.loads((bk.export.checkpoint(teacher, tmp_path / "exported") / "config.json").read_text())
    assert (stored["architectures"], stored["label2id"]) == (["BertForSequenceClassification"], {"down": 0, "up": 1})
