import dataclasses
import json
import shutil
import sys
import zipfile

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import serving_checks
import tensorflow as tf
from support import (
    EXAMPLES,
    FIXTURES,
    RELATIVES,
    TINY,
    assert_close,
    from_hub,
    references,
    save_toy_relative,
    shared,
    toy_pretrainer,
    toy_tokenizer,
)

import bert_keras as bk
from bert_keras.checkpoints import formats, tf1
from bert_keras.system import storage


def arrays(model):
    return {name: read() for name, read in formats.read(model).weights.items()}


@pytest.fixture
def exported(toy, tmp_path):
    return bk.export.checkpoint(bk.load(toy), tmp_path / "exported")


@pytest.mark.parametrize("format_name", ["huggingface", "tf1"])
def test_a_round_trip_keeps_every_head(toy, tmp_path, format_name):
    pipeline = bk.Pipeline.create("classification", toy, labels=["x", "y", "z"])
    pipeline.save(tmp_path / "ours")
    folder = bk.export.checkpoint(pipeline, tmp_path / "theirs", format_name)
    tf.nest.map_structure(np.testing.assert_array_equal, arrays(folder), arrays(tmp_path / "ours"))
    assert {"masked_lm/bias", "sentence/dense/bias"} <= arrays(folder).keys()
    assert_close(bk.load(folder).predict(["Ada lives"]), pipeline.predict(["Ada lives"]), 1e-6)


def test_a_kerashub_preset_loads_there_and_here(tmp_path, logs):
    import keras_nlp

    toy_pretrainer(hidden_act="gelu_tanh").save_pretrained(tmp_path / "ours", toy_tokenizer())
    pipeline = bk.load(tmp_path / "ours")
    preset = bk.export.checkpoint(pipeline, tmp_path / "preset", "kerashub")
    assert 'left out: "masked_lm", "sentence"' in logs.text
    inputs = pipeline.tokenizer(["Ada lives"])
    theirs = keras_nlp.models.BertBackbone.from_preset(str(preset))(inputs)["sequence_output"]
    np.testing.assert_allclose(theirs, pipeline.network.encoder(inputs)["sequence_output"], atol=1e-5)
    assert_close(bk.load(preset).predict(["Ada lives"]), pipeline.predict(["Ada lives"]))


def test_a_lost_crf_is_reported(toy, tmp_path, logs):
    pipeline = bk.Pipeline.create("tagging", toy, labels=["PER"], crf=True)
    assert not bk.load(bk.export.checkpoint(pipeline, tmp_path / "theirs")).task.crf
    assert 'no place for "classifier/crf/transitions"' in logs.text


@pytest.mark.parametrize("name", ["sharded", "keras_2"])
def test_files_that_transformers_wrote(name):
    assert_close(list(bk.load(FIXTURES / name).predict("a b c")["scores"].values()), references()["scores_of_a_b_c"])


def test_a_pytorch_file_with_pytorch():
    pytest.importorskip("torch", reason="PyTorch is optional")
    test_files_that_transformers_wrote("pytorch")


def test_a_pytorch_file_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(bk.InputError, match="pip install torch"):
        bk.load(FIXTURES / "pytorch")


def test_googles_release_as_a_folder_and_a_zip(tmp_path):
    folder = shared("data/tf1_tiny_checkpoint")
    reader = tf.train.load_checkpoint(str(folder / "bert_model.ckpt"))
    for model in (folder, shutil.make_archive(tmp_path / "release", "zip", folder.parent, folder.name)):
        pretrainer = bk.BertPretrainer.from_pretrained(model)
        np.testing.assert_array_equal(
            pretrainer.sentence.dense.kernel, reader.get_tensor("cls/seq_relationship/output_weights").T
        )
        fused = pretrainer.encoder.blocks[1].attention.query_key_value.kernel
        np.testing.assert_array_equal(
            fused[:, 4:8], reader.get_tensor("bert/encoder/layer_1/attention/self/key/kernel")
        )


@pytest.mark.parametrize(("scope", "task"), [("", "classification"), ("cls/squad/", "question_answering")])
def test_googles_fine_tuned_heads_are_read_and_adam_is_skipped(tmp_path, scope, task, logs):
    """run_classifier.py and run_squad.py store a head as [outputs, hidden], and leave model.ckpt-STEP."""
    release = shared("data/tf1_tiny_checkpoint")
    reader = tf.train.load_checkpoint(str(release / "bert_model.ckpt"))
    stored = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map() if name.startswith("bert/")}
    kernel = np.random.default_rng(0).normal(size=(2, len(stored["bert/pooler/dense/bias"]))).astype(np.float32)
    stored |= {f"{scope}output_weights": kernel, f"{scope}output_bias": np.float32([1, -1])}
    stored |= {f"{name}/adam_m": 0 * values for name, values in stored.items()} | {"global_step": np.int64(9)}
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "model.ckpt-9"),
        tensor_names=list(stored),
        shape_and_slices=[""] * len(stored),
        tensors=list(stored.values()),
    )
    for name in ("bert_config.json", "vocab.txt"):
        shutil.copy(release / name, tmp_path)
    model = bk.load(tmp_path)
    assert model.task.name == task
    np.testing.assert_array_equal(model.network.head.dense.kernel, kernel.T)
    np.testing.assert_array_equal(model.network.head.dense.bias, [1, -1])
    assert "adam" not in logs.text


def test_the_names_and_shapes_of_a_real_release():
    real = dict(tf.train.list_variables(str(shared("data/bert_chinese") / "bert_model.ckpt")))
    config = bk.BertConfig.from_name("bert_base_chinese")
    table = {name.theirs: name for name in tf1.weight_names(config)}
    model = bk.BertPretrainer(bk.BertEncoder(dataclasses.replace(config, num_hidden_layers=1)))
    ours = {name: read().shape for name, read in model.named_weights().items()}
    assert len(real) == 206
    for name, shape in real.items():
        in_first_block = "/".join("0" if step.isdecimal() else step for step in table[name].ours.split("/"))
        assert ours[in_first_block] == tuple(shape[::-1] if table[name].transposed else shape)


def test_a_vocabulary_from_tokenizer_json_with_added_tokens(exported):
    tokens = toy_tokenizer().vocabulary.tokens
    (exported / "vocab.txt").unlink()
    described = {
        "model": {"vocab": {t: i for i, t in enumerate(tokens[:-1])}},
        "added_tokens": [{"id": len(tokens) - 1, "content": "covid"}],
    }
    (exported / "tokenizer.json").write_text(json.dumps(described))
    assert bk.load(exported).tokenizer.tokenize("aCOVID")["tokens"] == ["a", "covid"]


def change_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def drop_weight(folder):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    del weights["bert.encoder.layer.0.output.dense.bias"]
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_weight, 'lacks the weight "blocks/0/contract/bias"'),
        (lambda f: (f / "model.safetensors").write_bytes((f / "model.safetensors").read_bytes()[:-9]), "cut off"),
        (lambda f: change_config(f, intermediate_size=10**9), "has the shape"),
        (lambda f: change_config(f, type_vocab_size=10**12), "has the shape"),
        (lambda f: change_config(f, num_hidden_layers=10**12), "from 1 to 1000"),
        (lambda f: change_config(f, hidden_size="32"), r': hidden_size is "32", but must be a whole number'),
        (lambda f: change_config(f, bert_keras={"task": None, "settings": []}), "settings is .* must be a dict"),
        (lambda f: (f / "tokenizer_config.json").write_text('{"strip_accents": 2}'), "must be true or false"),
        (lambda f: change_config(f, num_hidden_layers=1), "has no place"),
        (lambda f: change_config(f, model_type="t5"), "not supported"),
        (lambda f: (f / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n"), "vocabulary has 5 tokens"),
        (lambda f: (f / "config.json").write_text("{"), "not valid JSON"),
    ],
)
def test_damage_gets_one_clear_message(exported, damage, message):
    damage(exported)
    with pytest.raises(bk.InputError, match=message) as caught:
        bk.load(exported)
    assert str(exported) in str(caught.value)


def test_a_zip_entry_may_not_leave_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("../outside.txt", "")
    with pytest.raises(bk.InputError, match="leaves its folder"):
        bk.load(tmp_path / "model.zip")


def test_offline_a_cached_model_loads_and_another_is_explained(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError

    from_hub(TINY)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", unreachable)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    assert formats.read(TINY).config.hidden_size == 128
    with pytest.raises(bk.InputError, match="could not be reached"):
        bk.load("nobody/nothing")


def test_a_save_that_dies_after_its_commit_reads_as_the_new_model(toy, tmp_path, monkeypatch):
    bk.load(toy).save(tmp_path)
    monkeypatch.setattr(storage, "_finish_commit", lambda _: None)
    bk.Pipeline.create("regression", toy).save(tmp_path)
    assert "value" in bk.load(tmp_path).predict("a")


@pytest.mark.slow
def test_a_shared_block_is_stored_once_and_pretrains(corpus, tmp_path):
    toy_pretrainer(share_layers=True, embedding_size=8).save_pretrained(tmp_path / "start", toy_tokenizer())
    bk.pretrain(
        corpus, tmp_path / "run", model=tmp_path / "start", steps=2, batch_size=2, max_length=16, sentence_task="order"
    )
    before, after = arrays(tmp_path / "start"), arrays(tmp_path / "run")
    assert not any(name.startswith("blocks/1") for name in after)
    assert not np.array_equal(before["blocks/0/expand/kernel"], after["blocks/0/expand/kernel"])


@pytest.mark.slow
@pytest.mark.parametrize("name", RELATIVES)
def test_relatives_train_and_export(name, corpus, tmp_path):
    save_toy_relative(name, tmp_path / "start")
    pipeline = bk.finetune(
        "tagging", tmp_path / "start", EXAMPLES["tagging"], epochs=60, batch_size=4, learning_rate=1e-2
    )
    assert pipeline.evaluate(EXAMPLES["tagging"])["f1"] == 1
    inputs = ["bob lives in paris.", "", {"words": ["ada", "\u200b", "東京"]}]
    expected = pipeline.predict(inputs)
    assert [entity["text"] for entity in expected[0]["entities"]][:2] == ["bob", "paris"]

    exports = [bk.export.checkpoint(pipeline, tmp_path / "theirs")]
    if "xlm" not in name:  # Its graph has only the ops of ALBERT's tokenizer and of RoBERTa's encoder.
        folder = bk.export.saved_model(pipeline, tmp_path / "serving")
        exports += [folder, bk.export.tflite(pipeline, tmp_path / "model.tflite")]
        serving_checks.check_ops(folder)
        serving_checks.check_cpp_loader(folder)
    for export in exports:
        assert_close(bk.load(export).predict(inputs), expected)
