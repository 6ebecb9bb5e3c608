"""KerasHub (keras-nlp) presets and BertBackbone objects. keras_nlp is slow to import, so it is imported on use."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bert_keras.checkpoints import known_fields, names, tensor_files
from bert_keras.checkpoints.record import Checkpoint, Head, Weights, part_of
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, interpreting, listing, quote
from bert_keras.system import storage
from bert_keras.system.reporting import log

WEIGHTS, TASK_WEIGHTS = "model.weights.h5", "task.weights.h5"
# For each preset of Google's weights, the same weights on the Hugging Face hub.
SAME_MODELS = {
    "bert_tiny_en_uncased": "google/bert_uncased_L-2_H-128_A-2",
    "bert_small_en_uncased": "google/bert_uncased_L-4_H-512_A-8",
    "bert_medium_en_uncased": "google/bert_uncased_L-8_H-512_A-8",
    "bert_base_en_uncased": "google-bert/bert-base-uncased",
    "bert_base_en": "google-bert/bert-base-cased",
    "bert_base_zh": "google-bert/bert-base-chinese",
    "bert_base_multi": "google-bert/bert-base-multilingual-cased",
    "bert_large_en_uncased": "google-bert/bert-large-uncased",
    "bert_large_en": "google-bert/bert-large-cased",
}
_FIELDS = {
    "vocabulary_size": "vocab_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "hidden_dim": "hidden_size",
    "intermediate_dim": "intermediate_size",
    "dropout": "hidden_dropout_prob",
    "max_sequence_length": "max_position_embeddings",
    "num_segments": "type_vocab_size",
}
_OF_ANY_LAYER = {"name", "trainable", "dtype"}
BACKBONE_FIELDS = {*_FIELDS, *_OF_ANY_LAYER}
_STANDARD_TOKENIZER = {"split": True, "suffix_indicator": "##", "oov_token": "[UNK]"}  # No other values are supported.
TOKENIZER_FIELDS = {*_OF_ANY_LAYER, *_STANDARD_TOKENIZER, "lowercase", "strip_accents", "split_on_cjk", "vocabulary"}
TOKENIZER_FIELDS |= {"sequence_length", "special_tokens", "special_tokens_in_strings", "config_file", "config_name"}
# A backbone's layers have no stable public names, so they are matched in the order of `layer.weights`.
_BLOCK_LAYERS = (
    *("attention/query", "attention/key", "attention/value", "attention/merge", "attention_norm"),
    *("output_norm", "expand", "contract"),
)

# In a preset's file, layers go by their class or attribute, and their weights by number.
_STORED_LAYERS = {
    "embeddings/tokens": "reversible_embedding",
    "embeddings/positions": "position_embedding",
    "embeddings/segments": "embedding",
    "embeddings/norm": "layer_normalization",
    "pooler/dense": "dense",
}
_STORED_BLOCK_LAYERS = (
    *(f"_self_attention_layer/{part}_dense" for part in ("query", "key", "value", "output")),
    *("_self_attention_layer_norm", "_feedforward_layer_norm"),
    *("_feedforward_intermediate_dense", "_feedforward_output_dense"),
)


def _variables(backbone: Any) -> dict[str, Any]:
    variables = {
        "embeddings/tokens/embeddings": backbone.token_embedding.embeddings,
        "embeddings/positions/embeddings": backbone.position_embedding.position_embeddings,
        "embeddings/segments/embeddings": backbone.segment_embedding.embeddings,
    }
    groups = [(["embeddings/norm"], backbone.embeddings_layer_norm), (["pooler/dense"], backbone.pooled_dense)]
    for index, block in enumerate(backbone.transformer_layers):
        groups.append(([f"blocks/{index}/{name}" for name in _BLOCK_LAYERS], block))
    for layers, owner in groups:
        owners = [layer for layer in layers for _ in range(2)]  # A kernel and a bias, or gamma and beta.
        variables |= {f"{layer}/{v.name}": v for layer, v in zip(owners, owner.weights, strict=True)}
    return variables


def _record(stored: dict[str, Any], arrays: Weights) -> tuple[BertConfig, Weights]:
    known_fields.check(stored, BACKBONE_FIELDS, "The BertBackbone")
    fields = {ours: stored[theirs] for theirs, ours in _FIELDS.items()}
    config = BertConfig(**fields, hidden_act="gelu_tanh", attention_probs_dropout_prob=stored["dropout"])

    def read(name: str) -> np.ndarray:
        array = arrays[name]()
        if "/attention/" not in name:
            return array
        # KerasHub gives the heads an axis of their own.
        is_kernel = name.endswith("kernel") and array.size % config.hidden_size == 0
        return array.reshape((config.hidden_size, -1) if is_kernel else -1)

    return config, {name: functools.partial(read, name) for name in arrays}


def _check_floating(source: str, stored: dict[str, Any]) -> None:
    if mode := re.search(r"int[48]|float8|gptq|awq", str(stored.get("dtype"))):  # A policy, or one for each layer.
        raise InputError(
            f"{source} is quantized, to {mode[0]}. Use the model in floating point, and quantize it when you export."
        )


def from_backbone(backbone: Any) -> Checkpoint:
    """A bare backbone has no vocabulary, so the record gets one that knows only the special tokens."""
    if type(backbone).__name__ != "BertBackbone":
        raise InputError(
            f"The model is a {type(backbone).__name__}. Pass a hub name, a folder, a zip or a KerasHub BertBackbone. "
            "A model in memory becomes a folder with `save`, `save_pretrained` or `save_to_preset`."
        )
    _check_floating("The BertBackbone", backbone.get_config())
    config, weights = _record(backbone.get_config(), {name: v.numpy for name, v in _variables(backbone).items()})
    return Checkpoint("The BertBackbone", config, Vocabulary.placeholder(config.vocab_size), weights)


def to_backbone(checkpoint: Checkpoint) -> Any:
    import keras_nlp

    checkpoint.check_plain_bert("KerasHub")
    config = checkpoint.config
    if (config.hidden_act, config.layer_norm_eps) != ("gelu_tanh", 1e-12):
        log.warning(
            "KerasHub's BERT always uses the tanh form of GELU and a norm epsilon of 1e-12. This model uses "
            "%s and %g, so its outputs will differ slightly there.",
            config.hidden_act,
            config.layer_norm_eps,
        )
    backbone = keras_nlp.models.BertBackbone(**{theirs: getattr(config, ours) for theirs, ours in _FIELDS.items()})
    variables = _variables(backbone)
    for name in variables.keys() & checkpoint.weights.keys():
        variables[name].assign(np.reshape(checkpoint.weights[name](), variables[name].shape))
    if lost := sorted({part_of(name) for name in checkpoint.weights.keys() - variables.keys()}):
        log.warning("A KerasHub backbone has no place for heads. These are left out: %s.", listing(lost))
    return backbone


def recognizes(folder: Path) -> bool:
    return (folder / "config.json").exists() and "class_name" in storage.read_json(folder / "config.json")


def read_vocabulary(folder: Path) -> Vocabulary:
    with interpreting(folder / "tokenizer.json"):
        stored = storage.read_json(folder / "tokenizer.json")["config"]
    changed = {name: value for name, value in stored.items() if _STANDARD_TOKENIZER.get(name, object()) != value}
    known_fields.check(changed, TOKENIZER_FIELDS - _STANDARD_TOKENIZER.keys(), folder / "tokenizer.json")
    vocabulary = Vocabulary.from_file(folder / "assets/tokenizer/vocabulary.txt", stored.get("lowercase"))
    strips = bool(stored.get("strip_accents"))  # KerasHub keeps accents by default, even when it lower-cases.
    return dataclasses.replace(
        vocabulary,
        strip_accents=None if strips == vocabulary.lowercase else strips,
        split_ideographs=stored.get("split_on_cjk", True),
    )


def read(folder: Path, source: str) -> Checkpoint:
    """Without KerasHub's own loader, which would import the module that the file names, and hold a second copy."""
    stored = storage.read_json(folder / "config.json")
    if stored["class_name"] != "BertBackbone":
        raise InputError(f"{source} is a preset of {quote(stored['class_name'])}. Choose one of a BertBackbone.")
    _check_floating(source, stored.get("config", {}))
    theirs = {_plain(name): read for name, read in tensor_files.read_hdf5(folder / WEIGHTS).items()}
    blocks = sum(path.endswith("feedforward_output_dense/vars/0") for path in theirs)
    arrays = {name: theirs[path] for name, path in _stored_paths(blocks) if path in theirs}
    with interpreting(folder / "config.json"):
        config, weights = _record(stored["config"], arrays)
    return _with_task(Checkpoint(source, config, read_vocabulary(folder), weights), folder)


def _with_task(checkpoint: Checkpoint, folder: Path) -> Checkpoint:
    if not (folder / TASK_WEIGHTS).exists():
        return checkpoint
    task = storage.read_json(folder / "task.json")
    if task.get("class_name") not in ("BertTextClassifier", "BertClassifier"):
        log.warning(
            "%s: the backbone is read, and the head of its %s is not.", checkpoint.source, task.get("class_name")
        )
        return checkpoint
    theirs = {_plain(name): read for name, read in tensor_files.read_hdf5(folder / TASK_WEIGHTS).items()}
    with interpreting(folder / "task.json"):
        dense = {
            f"classifier/dense/{name}": theirs[f"layers/dense/vars/{n}"] for n, name in enumerate(("kernel", "bias"))
        }
        classes, is_sigmoid = task["config"]["num_classes"], task["config"].get("activation") == "sigmoid"
        length = ((task["config"].get("preprocessor") or {}).get("config") or {}).get("sequence_length")
    head = Head(
        architecture="ForSequenceClassification",
        problem_type="multi_label_classification" if is_sigmoid else None,
        labels=tuple(f"LABEL_{number}" for number in range(classes)),
        options={"max_length": min(length, checkpoint.config.max_length)} if length else {},
    )
    return dataclasses.replace(checkpoint, weights=checkpoint.weights | dense, head=head)


def _stored_paths(blocks: int) -> Iterator[tuple[str, str]]:
    """Each weight's name in the record, and its path in a preset's file."""
    layers = dict(_STORED_LAYERS)
    for index in range(blocks):
        block = f"transformer_encoder_{index}" if index else "transformer_encoder"
        for ours, theirs in zip(_BLOCK_LAYERS, _STORED_BLOCK_LAYERS, strict=True):
            layers[f"blocks/{index}/{ours}"] = f"{block}/{theirs}"
    for ours, theirs in layers.items():
        for number, weight in enumerate(names.weights_of(ours)):
            yield f"{ours}/{weight}", _plain(f"layers/{theirs}/vars/{number}")


def _plain(path: str) -> str:
    """Releases of Keras differ in what they call the group of layers, and in leading underscores."""
    return path.replace("_layer_checkpoint_dependencies", "layers").replace("/_", "/")


def write(checkpoint: Checkpoint, folder: Path) -> None:
    import keras_nlp

    vocabulary = checkpoint.vocabulary
    to_backbone(checkpoint).save_to_preset(folder)
    strip_accents = vocabulary.lowercase if vocabulary.strip_accents is None else vocabulary.strip_accents
    keras_nlp.models.BertTokenizer(
        list(vocabulary.tokens), lowercase=vocabulary.lowercase, strip_accents=strip_accents
    ).save_to_preset(folder)
