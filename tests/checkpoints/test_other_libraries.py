"""A field of a config or a tokenizer file that changes the outputs is obeyed, or refused by name."""

import json
import shutil
import tarfile
import unicodedata

import huggingface_hub
import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file, save_file
from support import FIXTURES, assert_close, from_hub, references, toy_pretrainer, toy_tokenizer, udhr

import bert_keras as bk
from bert_keras.checkpoints import formats, hub
from bert_keras.system import storage

with tarfile.open(FIXTURES / "transformers.tar.xz") as archive:
    FOLDERS = sorted(entry.name[2:] for entry in archive if entry.isdir() and "-" in entry.name)
TASKS = {
    "SequenceClassification": "classification",
    "TokenClassification": "tagging",
    "QuestionAnswering": "question_answering",
    "MultipleChoice": "multiple_choice",
    "CausalLM": "generation",
}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def edited(folder, copy, file, change):
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    change(stored := json.loads((copy / file).read_text()))
    (copy / file).write_text(json.dumps(stored))
    return copy


@pytest.mark.parametrize("name", FOLDERS)
def test_ids_offsets_and_logits_equal_those_of_transformers_and_survive_export(theirs, tmp_path, name):
    head, rows = name.rpartition("-")[2], expected_in(theirs / name)
    model = bk.load(theirs / name, "fill_mask" if head == "MaskedLM" else None)
    assert model.task.name == ("regression" if "values" in name else TASKS.get(head, "fill_mask"))
    inputs = model.tokenizer(*zip(*(row["texts"] for row in rows), strict=True), max_length=512)
    if model.task.reads == "positions":
        inputs["positions"] = np.indices(inputs["token_ids"].shape, np.int32)[1]
    logits = model.network(inputs)["logits"].numpy()
    hidden = model.network.encoder.encode(inputs)["sequence_output"].numpy()
    for index, row in enumerate(rows):
        length = int(np.sum(inputs["padding_mask"][index]))
        assert inputs["token_ids"][index, :length].numpy().tolist() == row["input_ids"]
        if "token_type_ids" in row:
            assert inputs["segment_ids"][index, :length].numpy().tolist() == row["token_type_ids"]
        offsets = zip(model.tokenizer.tokenize(row["texts"][0])["offsets"], row["offsets"], strict=True)
        # DeBERTa's reference counts the space before a word as a part of its first token.
        text, trims = row["texts"][0], name.startswith("deberta")
        differing = [(ours, other) for ours, other in offsets if ours != other]
        assert [(a, b) for a, b in differing if not (trims and text[b[0]] == " " and a[0] > b[0])] == []
        own = logits[index, :length, :3] if logits.ndim == 3 else logits[index]
        np.testing.assert_allclose(own, row["logits"], atol=1e-4)
        if "hidden" in row:
            np.testing.assert_allclose(hidden[index, :length, :4], row["hidden"], atol=1e-4)

    exported = bk.export.checkpoint(model, tmp_path / "exported")
    before, after = (load_file(folder / "model.safetensors") for folder in (theirs / name, exported))
    # An untied BERT has a second bias that nothing reads, and only pretraining reads XLNet's mask_emb.
    # ERNIE's vector for the task has joined those of the segments, and RoFormer's sinusoids are computed.
    changed = (
        "cls.predictions.bias",
        "mask_emb",
        *{"ernie": ["_type_embeddings.weight"], "roformer": ["positions.weight"]}.get(name.partition("-")[0], ()),
    )
    for weight in (weight for weight in before if not weight.endswith(changed)):
        np.testing.assert_array_equal(after[weight], before[weight], weight)
    again = bk.load(exported)
    assert (again.task, again.vocabulary) == (model.task, model.vocabulary)
    np.testing.assert_allclose(again.network(inputs)["logits"], logits, atol=1e-5)


def test_three_regression_values_are_given_as_they_are(theirs):
    model, (row, *_) = bk.load(folder := theirs / "three_values-SequenceClassification"), expected_in(folder)
    assert_close(model.predict(dict(zip(("text", "text_pair"), row["texts"], strict=True)))["value"], row["logits"])


def test_a_cross_encoder_takes_pairs_and_applies_its_activation(theirs, tmp_path):
    expected = expected_in(theirs / "cross_encoder")
    for model in (
        bk.load(theirs / "cross_encoder"),
        bk.load(bk.export.checkpoint(bk.load(theirs / "cross_encoder"), tmp_path / "a")),
    ):
        assert model.task.schema.forms["serving_default"] == ("text", "text_pair")
        assert_close(
            [answer["value"] for answer in model.predict(list(map(tuple, expected["pairs"])))], expected["values"]
        )


def test_an_export_that_was_trained_further_has_its_new_head(toy, tmp_path):
    exported = bk.export.checkpoint(
        bk.Pipeline.create("classification", toy, labels=["x", "y"], max_length=20), tmp_path / "a"
    )
    assert bk.load(exported).task.max_length == 20
    relabelled = edited(exported, tmp_path / "b", "config.json", lambda c: c.update(id2label={"0": "spam", "1": "ham"}))
    assert bk.load(relabelled).task.labels == ("spam", "ham")
    several = edited(
        exported, tmp_path / "c", "config.json", lambda c: c.update(problem_type="multi_label_classification")
    )
    assert bk.load(several).task.name == "multilabel"


@pytest.mark.parametrize(
    ("name", "file", "path", "value"),
    [
        ("untied-MaskedLM", "tokenizer_config.json", "tokenizer_class", "BertJapaneseTokenizer"),
        ("untied-MaskedLM", "tokenizer_config.json", "do_basic_tokenize", False),
        ("untied-MaskedLM", "tokenizer_config.json", "truncation_side", "left"),
        ("untied-MaskedLM", "tokenizer.json", "model/max_input_chars_per_word", 5),
        ("untied-MaskedLM", "config.json", "position_embedding_type", "relative_key"),
        ("untied-MaskedLM", "config.json", "quantization_config", {"load_in_8bit": True}),
        ("untied-MaskedLM", "config.json", "pruned_heads", {"0": [1]}),
        ("untied-MaskedLM", "config.json", "num_hidden_layers", 1),
        ("modernbert-MaskedLM", "config.json", "mlp_bias", True),
        ("modernbert-MaskedLM", "config.json", "layer_types", ["chunked_attention"] * 4),
        ("modernbert-MaskedLM", "config.json", "rope_parameters", {"full_attention": {"rope_type": "yarn"}}),
        ("modernbert-MaskedLM", "tokenizer.json", "normalizer", {"type": "NFKC"}),
        ("modernbert-MaskedLM", "tokenizer.json", "post_processor", None),
        ("xlnet-MultipleChoice", "config.json", "clamp_len", 4),
        ("gpt2-CausalLM", "config.json", "scale_attn_weights", False),
        ("albert-SequenceClassification", "tokenizer_config.json", "keep_accents", True),
        ("deberta-MaskedLM", "config.json", "conv_kernel_size", 3),
        ("deberta-MaskedLM", "config.json", "pos_att_type", ["c2p"]),
        ("deberta-MaskedLM", "tokenizer_config.json", "do_lower_case", True),
        ("roformer-MaskedLM", "config.json", "rotary_value", True),
        ("bart", "config.json", "decoder_ffn_dim", 8),
        ("bart", "config.json", "scale_embedding", True),
        ("bart", "generation_config.json", "repetition_penalty", 1.3),
        ("gpt2-CausalLM", "generation_config.json", "no_repeat_ngram_size", 2),
        ("embedder", "sentence_bert_config.json", "query_length", 8),
        ("embedder", "sentence_bert_config.json", "document_length", 8),
        ("embedder", "sentence_bert_config.json", "processing_kwargs", {"text": {"max_length": 8}}),
        ("embedder", "1_Pooling/config.json", "include_prompt", False),
        ("embedder", "1_Pooling/config.json", "pooling_mode", "lasttoken"),
        ("cross_encoder", "config_sentence_transformers.json", "activation_fn", "torch.nn.ReLU"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(theirs, tmp_path, name, file, path, value):
    parent, _, field = path.rpartition("/")
    folder = edited(
        theirs / name, tmp_path, file, lambda stored: (stored[parent] if parent else stored).update({field: value})
    )
    with pytest.raises(bk.InputError, match=field):
        bk.load(folder)


def test_roformers_own_tokenizer_is_refused(theirs, tmp_path):
    change = lambda stored: stored.update(tokenizer_class="RoFormerTokenizer")  # noqa: E731
    with pytest.raises(bk.InputError, match="RoFormerTokenizer splits"):
        bk.load(edited(theirs / "roformer-MaskedLM", tmp_path, "tokenizer_config.json", change))


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *(("embedder", f"{file}.json") for file in ("config", "tokenizer_config", "sentence_bert_config")),
        *(("embedder", f"{file}.json") for file in ("config_sentence_transformers", "1_Pooling/config")),
        ("bart", "generation_config.json"),
    ],
)
def test_an_unknown_field_is_refused_by_name(theirs, tmp_path, name, file):
    with pytest.raises(bk.InputError, match="invented_later = True"):
        bk.load(edited(theirs / name, tmp_path, file, lambda stored: stored.update(invented_later=True)))


def test_what_sentence_transformers_passes_on_is_obeyed_under_any_of_its_file_names(theirs, tmp_path):
    passed_on = {
        "tokenizer_args": {"model_max_length": 9, "do_lower_case": False},
        "config_args": {"hidden_act": "relu"},
    }
    folder = edited(theirs / "embedder", tmp_path, "sentence_bert_config.json", lambda stored: stored.update(passed_on))
    (folder / "sentence_bert_config.json").rename(folder / "sentence_roberta_config.json")
    model = bk.load(folder)
    assert (model.task.max_length, model.network.encoder.config.hidden_act) == (9, "relu")


def test_ernie_adds_its_task_vector_only_if_its_config_says_so(theirs, tmp_path):
    folder = edited(theirs / "ernie-MaskedLM", tmp_path, "config.json", lambda stored: stored.update(use_task_id=False))
    stored = load_file(folder / "model.safetensors")["ernie.embeddings.token_type_embeddings.weight"]
    np.testing.assert_array_equal(bk.BertEncoder.from_pretrained(folder).embeddings.segments.embeddings, stored)


def test_a_bart_that_names_no_head_generates_by_its_config_and_exports_our_limits(theirs, tmp_path):
    change = lambda stored: stored.update(architectures=["BartModel"])  # noqa: E731
    assert (
        bk.load(edited(theirs / "bart", tmp_path / "a", "config.json", change), "generation").task
        == bk.load(theirs / "bart").task
    )
    sampling = bk.load(theirs / "gpt2-CausalLM", top_p=0.9)
    stored = json.loads((bk.export.checkpoint(sampling, tmp_path / "b") / "generation_config.json").read_text())
    assert (stored["max_new_tokens"], stored["top_k"]) == (sampling.task.new_tokens, 0)


def test_kerashubs_tokenizer_keeps_accents_unless_it_says_otherwise(tmp_path):
    (tmp_path / "assets/tokenizer").mkdir(parents=True)
    (tmp_path / "assets/tokenizer/vocabulary.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncafé\ncafe\n")
    (tmp_path / "config.json").write_text('{"class_name": "BertBackbone"}')
    for strips, token in ((False, "café"), (True, "cafe")):
        (tmp_path / "tokenizer.json").write_text(json.dumps({"config": {"lowercase": True, "strip_accents": strips}}))
        assert bk.Tokenizer.from_pretrained(tmp_path).tokenize("Café")["tokens"] == [token]


def test_a_model_that_cannot_be_loaded_is_refused_before_its_weights_are_fetched(theirs, tmp_path, monkeypatch):
    folder, asked = edited(theirs / "bart", tmp_path, "config.json", lambda c: c.update(model_type="t5")), []
    monkeypatch.setattr(hub, "fetch", lambda name, with_weights: asked.append(with_weights) or folder)
    with pytest.raises(bk.InputError, match='model_type = "t5"'):
        bk.load("owner/model")
    assert asked == [False]


def test_an_output_matrix_that_differs_is_used_whatever_the_config_says(theirs, tmp_path):
    folder = edited(theirs / "untied-MaskedLM", tmp_path, "config.json", lambda c: c.pop("tie_word_embeddings"))
    ours, expected = (bk.load(one, "fill_mask").predict("the [MASK].") for one in (folder, theirs / "untied-MaskedLM"))
    assert ours == expected


@pytest.mark.parametrize(
    "name", ["gpt2-CausalLM", *(f"{n}-SequenceClassification" for n in ("xlm-roberta", "mpnet", "xlnet"))]
)
def test_a_relatives_tf_model_h5_has_the_same_weights(theirs, tmp_path, name):
    folder = shutil.copytree(theirs / name, tmp_path / name, ignore=shutil.ignore_patterns("*.safetensors"))
    shutil.unpack_archive(FIXTURES / "keras_2_relatives.tar.xz", tmp_path)
    (tmp_path / f"{name}.h5").rename(folder / "tf_model.h5")
    ours, expected = formats.read(folder).weights, formats.read(theirs / name).weights
    for weight, read in expected.items():
        np.testing.assert_array_equal(ours[weight](), read(), weight)


def test_weights_without_a_vocabulary_give_an_encoder_but_no_pipeline(theirs, tmp_path):
    source = theirs / "electra-SequenceClassification"
    folder = shutil.copytree(source, tmp_path / "checkpoint-500", ignore=shutil.ignore_patterns("tokenizer*"))
    ours, expected = (bk.BertEncoder.from_pretrained(one).get_weights() for one in (folder, source))
    assert all(map(np.array_equal, ours, expected))
    with pytest.raises(bk.InputError, match="no vocabulary"):
        bk.load(folder)


def test_a_kerashub_classifier_keeps_its_head_and_the_rest_says_what_to_do(toy, tmp_path):
    import keras_nlp

    theirs = keras_nlp.models.BertTokenizer(list(toy_tokenizer().vocabulary.tokens), lowercase=True)
    preprocessor = keras_nlp.models.BertTextClassifierPreprocessor(theirs, sequence_length=8)
    classifier = keras_nlp.models.BertTextClassifier(
        bk.BertEncoder.from_pretrained(toy).to_kerashub(), 3, preprocessor, "softmax"
    )
    classifier.save_to_preset(tmp_path)
    texts = ["good film", "ada lives in paris and bob lives in rome"]
    assert_close(
        [list(one["scores"].values()) for one in bk.load(tmp_path).predict(texts)],
        classifier(preprocessor(texts)).numpy().tolist(),
    )
    with pytest.raises(bk.InputError, match="Pass google/bert_uncased_L-2_H-128_A-2"):
        bk.load("bert_tiny_en_uncased")
    with pytest.raises(bk.InputError, match="preprocessor=None"):
        keras_nlp.models.BertTextClassifierPreprocessor(toy_tokenizer())(texts)


def test_our_own_folder_with_too_few_layers_or_quantized_weights_is_refused(toy, tmp_path):
    with pytest.raises(bk.InputError, match="the weights have more"):
        bk.load(edited(toy, tmp_path / "a", "bert_keras.json", lambda m: m["config"].update(num_hidden_layers=1)))
    folder = edited(toy, tmp_path / "b", "bert_keras.json", lambda manifest: manifest["history"].update(checksum=None))
    weights = load_file(file := folder / "model.safetensors")
    save_file(weights | {"blocks/0/expand/kernel": weights["blocks/0/expand/kernel"].astype(np.int8)}, file)
    with pytest.raises(bk.InputError, match="quantized"):
        bk.load(folder)


def test_a_quantized_kerashub_model_is_refused(toy, tmp_path):
    backbone = bk.BertEncoder.from_pretrained(toy).to_kerashub()
    backbone.quantize("int8")
    backbone.save_to_preset(tmp_path)
    for model in (backbone, tmp_path):
        with pytest.raises(bk.InputError, match="quantized, to int8"):
            bk.BertEncoder.from_pretrained(model)


@pytest.mark.parametrize(
    "changes", [{"pooler_act": "relu"}, {"type_vocab_size": 0, "model_type": "bert", "position_offset": 3}]
)
def test_what_hugging_face_cannot_express_is_refused(tmp_path, changes):
    toy_pretrainer(**changes).save_pretrained(tmp_path / "model", toy_tokenizer())
    with pytest.raises(bk.InputError, match="cannot have"):
        bk.export.checkpoint(bk.load(tmp_path / "model"), tmp_path / "exported")


def test_a_kerashub_preset_loads_by_hub_name_at_a_revision_and_in_a_subfolder(toy, tmp_path, monkeypatch):
    bk.export.checkpoint(bk.load(toy), tmp_path / "hub/v2/inner", "kerashub")

    def files(name, revision):
        return [
            str(path.relative_to(tmp_path / "hub" / revision)) for path in (tmp_path / "hub" / revision).rglob("*.*")
        ]

    def download(name, revision, tqdm_class, **patterns):
        for file in huggingface_hub.utils.filter_repo_objects(files(name, revision), **patterns):
            (target := tmp_path / "snapshot" / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tmp_path / "hub" / revision / file, target)
        return tmp_path / "snapshot"

    monkeypatch.setattr(huggingface_hub, "list_repo_files", files)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    for model in (bk.load("owner/preset", revision="v2", subfolder="inner"), bk.load("hf://owner/preset@v2#inner")):
        assert_close(model.predict("ada")["embedding"], bk.load(toy).predict("ada")["embedding"], 5e-3)
    with pytest.raises(bk.InputError, match="no revisions"):
        bk.load(toy, revision="v2")


def test_the_files_that_transformers_did_not_cache_are_fetched(tmp_path, monkeypatch):
    whole = from_hub(MINILM)
    repository = shutil.copytree(whole.parents[1], tmp_path / whole.parents[1].name, symlinks=True)
    for name in ("modules.json", "1_Pooling", "sentence_bert_config.json"):
        storage.remove(repository / "snapshots" / whole.name / name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "_receipt", lambda *_: tmp_path / "receipt")
    task = bk.load(MINILM).task
    assert (task.normalize, task.max_length) == (True, 256)


def test_an_entity_never_begins_with_the_space_before_its_word(theirs):
    text = "ada 臺北 😀"
    model = bk.Pipeline.create("spans", theirs / "modernbert-MaskedLM", labels=["ANY"], threshold=1e-6)
    assert model.tokenizer.tokenize(text)["tokens"].count("Ġ") >= 2
    found = {text[entity["start"] : entity["end"]] for entity in model.predict(text)["entities"]}
    assert found == {"ada", "臺北", "😀", "ada 臺北", "臺北 😀", text}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["answerdotai/ModernBERT-base", "sentence-transformers/all-mpnet-base-v2", "distilbert/distilgpt2"]
)
def test_a_published_tokenizer_equals_tokenizers(name):
    reference = tokenizers.Tokenizer.from_file(str(from_hub(name, with_weights=False) / "tokenizer.json"))
    reference.no_truncation()
    reference.no_padding()
    texts = [*udhr()[::5], "def f():\n        return  1 [unused0]", "cafe\u0301 \u1112\u1161\u11ab", " a  b "]
    expected = reference.encode_batch(texts, add_special_tokens=False)
    for text, ours, theirs in zip(texts, bk.Tokenizer.from_pretrained(name).tokenize(texts), expected, strict=True):
        assert ours["ids"] == theirs.ids, text
        if unicodedata.is_normalized("NFC", text):  # Theirs leave a composed letter's marks out of its offsets.
            assert ours["offsets"] == list(map(list, theirs.offsets)), text


@pytest.mark.slow
def test_published_mpnet_and_modernbert_equal_the_references():
    texts = references()["texts"]
    mpnet, modernbert = map(from_hub, ("sentence-transformers/all-mpnet-base-v2", "answerdotai/ModernBERT-base"))
    np.testing.assert_allclose(
        bk.load(mpnet).embed([*texts, " ".join(texts * 8)])[:, ::7], references()["mpnet"], atol=1e-4
    )
    inputs = bk.Tokenizer.from_pretrained(modernbert)([" ".join(texts * 8)], max_length=512)
    hidden = bk.BertEncoder.from_pretrained(modernbert)(inputs)["sequence_output"]
    np.testing.assert_allclose(hidden[0, ::20, :: references()["every"]], references()["modernbert"], atol=1e-4)
