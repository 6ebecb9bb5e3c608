"""Cases in which a wrong answer would raise no error."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import EXAMPLES, TINY, assert_close, from_hub, save_toy_relative, toy_tokenizer
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

import bert_keras as bk
from bert_keras.tasks.generation.scorer import rouge
from bert_keras.training.tensorboard import TensorBoardWriter

ROWS = EXAMPLES["classification"]


def test_a_float16_step_is_skipped_where_a_repeated_index_hides_an_overflow(toy):
    model = bk.Pipeline.create("classification", toy, labels=["down", "up"]).network
    model.compile(keras.optimizers.LossScaleOptimizer(bk.create_optimizer(1e-2, steps=10)))
    table = model.encoder.embeddings.tokens.embeddings
    before = table.numpy()
    rows = np.ones((2, table.shape[1]), np.float32)
    rows[0, 0] = np.inf

    @tf.custom_gradient
    def overflowing(values):
        return tf.zeros([]), lambda _: tf.IndexedSlices(tf.constant(rows), tf.constant([7, 7]), tf.shape(values))

    measure = model.measure
    model.measure = lambda *given, **named: measure(*given, **named) | {"loss": overflowing(table.value)[None]}
    model.fit(toy_tokenizer()(["good"]), np.array([1]), verbose=0)
    assert np.array_equal(table.numpy(), before)


def test_a_conll_file_is_scored_on_the_column_that_it_was_trained_on(toy, tmp_path):
    path = tmp_path / "two.conll"
    path.write_text("ada x B-PER B-NP\nlives x O B-VP\n\nrome x B-LOC B-NP\n")
    bk.finetune("tagging", toy, path, label_column=3, epochs=1).save(tmp_path / "model")
    scores = bk.load(tmp_path / "model").evaluate(path, per_label=True)
    assert "f1/PER" in scores and "f1/NP" not in scores


def test_given_relation_labels_are_never_replaced(toy):
    with pytest.raises(bk.InputError, match="lives"):
        bk.finetune("relations", toy, EXAMPLES["relations"], relation_labels=["left"], epochs=1)


@pytest.mark.parametrize("text", ["Кошка спит на окне", "القطة نائمة هنا", "बिल्ली सो रही है", "แมวนอน", "猫が寝ている"])
def test_equal_texts_have_a_rouge_of_one_in_any_script(text):
    assert set(rouge(text, text).values()) == {1.0}
    assert rouge(text, "other words")["rouge_l"] == 0


@pytest.mark.slow
def test_a_huge_prompt_is_continued_from_its_end(tmp_path):
    save_toy_relative("distilbert/distilgpt2", tmp_path, layers=1)
    model, end = (
        bk.load(tmp_path, "generation", max_length=32, continues=True),
        " Ada moved to Paris in the spring." * 9,
    )
    huge, short = model.predict(["Something else. " * 6000 + end, end])
    assert_close(huge, short)


@pytest.mark.slow
def test_a_students_blocks_keep_their_kind_of_attention(tmp_path):
    save_toy_relative("answerdotai/ModernBERT-base", tmp_path / "teacher", layers=4)
    student = bk.distill(
        tmp_path / "teacher", tmp_path / "teacher", ["a", "b"], task="embedding", student_layers=[2, 4], epochs=1
    )
    student.save(tmp_path / "student")
    config = bk.load(tmp_path / "student").network.encoder.config
    assert config.local_blocks == (0,)  # Of the teacher's, the first and the fourth are global.
    exported = bk.load(bk.export.checkpoint(student, tmp_path / "hf"))
    assert_close(exported.predict("word " * 100), student.predict("word " * 100))


class Subclassed(keras.Model):
    def __init__(self, encoder):
        super().__init__()
        self.tokenizer, self.encoder, self.dense = toy_tokenizer(), encoder, keras.layers.Dense(1)

    def call(self, texts):
        return self.dense(self.encoder(self.tokenizer(texts))["pooled_output"])


def sequential(encoder):
    pooled = keras.layers.Lambda(lambda encoded: encoded["pooled_output"])
    return keras.Sequential([toy_tokenizer(), encoder, pooled, keras.layers.Dense(1)])


@pytest.mark.slow
@pytest.mark.parametrize("make", [sequential, Subclassed])
def test_any_kind_of_keras_model_trains_on_a_list_of_texts(toy, make):
    model = make(bk.BertEncoder.from_pretrained(toy))
    model.compile(keras.optimizers.Adam(1e-3), "mse")
    losses = model.fit(["good film", "bad"], [1.0, 0.0], epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    "callback", [keras.callbacks.ReduceLROnPlateau(), keras.callbacks.LearningRateScheduler(lambda epoch: 0.1)]
)
def test_a_callback_that_sets_the_rate_is_refused_before_training(toy, callback, tmp_path):
    with pytest.raises(bk.InputError, match=type(callback).__name__):
        bk.finetune("classification", toy, ROWS, ROWS, tmp_path, callbacks=[callback])
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.slow
def test_a_choice_model_is_served_with_the_question_that_it_was_trained_with(toy, tmp_path):
    rows = [row | {"question": "who is"} for row in EXAMPLES["multiple_choice"]]
    model = bk.finetune("multiple_choice", toy, rows, epochs=1, max_length=32)
    signature = tf.saved_model.load(str(bk.export.saved_model(model, tmp_path))).signatures["serving_default"]
    served = signature(**{field: tf.constant([rows[0][field]]) for field in ("text", "question", "choices")})
    assert served["scores"].numpy()[0] == pytest.approx(model.predict(rows[0])["scores"], abs=1e-5)


def test_a_mark_at_the_end_of_an_entity_is_inside_it(toy):
    tagger = bk.Pipeline.create("tagging", toy, labels=["O", "B-X", "I-X"], max_length=16)
    tagger.network.head.dense.bias.assign([0, 50, 0])
    words = ["rome\u0301", "paris\ufe0f"]
    assert [entity["text"] for entity in tagger.predict(" ".join(words))["entities"]] == words


@pytest.mark.slow
def test_an_export_for_mediapipe_is_refused_where_its_tokenizer_changes_the_answers(tmp_path):
    from_hub(TINY)
    rows = [(text, label) for text, label in (("ÉLITE CAFÉ", "a"), ("ÜBER MÖTLEY", "b"), ("ÅNGSTRÖM ÉCOLE", "c"))]
    model = bk.finetune("classification", TINY, rows, epochs=20, learning_rate=1e-3)
    with pytest.raises(bk.InputError, match="MediaPipe"):
        bk.export.mediapipe(model, tmp_path / "a.tflite", data=[text for text, _ in rows])
    assert not list(tmp_path.iterdir())


def test_a_curve_ends_at_the_models_recall_and_two_runs_of_one_name_stay_apart(tmp_path):
    for language in ("zh", "en"):
        writer = TensorBoardWriter(tmp_path / language / "run/logs")
        writer.precision_recall("entities", np.array([[0, 1, 0], [0, 2, 4]]), misses=4, step=0)
        writer.result(tmp_path / language / "run", {"seed": 0}, {"f1": 1.0})
    events = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    (curve,) = events.Tensors("zh/run/logs/validation", "precision_recall/entities")
    assert tf.make_ndarray(curve.tensor_proto)[5].max() == pytest.approx(0.6)
    rows = events.PluginRunToTagToContent("hparams")
    assert [b"zh/run" in b"".join(rows[f"{language}/run/logs/kept"].values()) for language in ("zh", "en")] == [
        True,
        False,
    ]
