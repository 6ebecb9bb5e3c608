"""Hugging Face folders: safetensors, sharded or not, tf_model.h5 and pytorch_model.bin."""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bert_keras import migrations
from bert_keras.checkpoints import (
    generation_config,
    huggingface_config,
    huggingface_tokenizer,
    names,
    sentence_transformers,
    tensor_files,
)
from bert_keras.checkpoints.record import Checkpoint, Weights
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, check_instance, interpreting, listing, quote
from bert_keras.system import storage
from bert_keras.system.reporting import log

read_vocabulary = huggingface_tokenizer.read_vocabulary
_GENERATING = ("ForCausalLM", "ForConditionalGeneration")


def _read_keras_2(path: Path) -> Weights:
    """A path such as bert/tf_bert_model/bert/encoder/layer_._0/output/dense/kernel:0, as PyTorch names it."""
    weights: Weights = {}
    for stored, read in tensor_files.read_hdf5(path).items():
        scopes = re.sub(r"^[^/]+/tf\w+/|^[^/]+/", "", stored).removesuffix(":0").split("/")
        name = ".".join(scope.rpartition("___")[2] for scope in scopes).replace("_._", ".")
        layer, _, weight = name.rpartition(".")
        name = f"{layer}.weight" if weight in ("kernel", "embeddings") else name
        weights[name] = functools.partial(_as_in_pytorch, read, weight)
    return weights


def _as_in_pytorch(read: Callable[[], np.ndarray], kind: str) -> np.ndarray:
    """GPT-2's biases are rows, [1, outputs]."""
    return read().T if kind == "kernel" else read().ravel() if kind == "bias" else read()


WEIGHT_FILES = {
    "model.safetensors": tensor_files.read_safetensors,
    "tf_model.h5": _read_keras_2,
    "pytorch_model.bin": tensor_files.read_pytorch,
}


def _read_weights(folder: Path) -> Weights:
    for name, read_file in WEIGHT_FILES.items():
        index = folder / f"{name}.index.json"
        files = [name] if (folder / name).exists() else []
        if index.exists() and not files:
            files = sorted({Path(shard).name for shard in storage.read_json(index)["weight_map"].values()})
        if files:
            return {
                re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", weight)): read
                for file in files
                for weight, read in read_file(folder / file).items()
            }
    raise InputError(f"{folder} has a config.json but no weights. Copy in one of {listing(WEIGHT_FILES)}.")


def _read_config_file(folder: Path) -> dict[str, Any]:
    with interpreting(folder):
        return (
            storage.read_json(folder / "config.json") | sentence_transformers.read_own_config(folder)["config_kwargs"]
        )


def recognizes(folder: Path) -> bool:
    return (folder / "config.json").exists()


def read(folder: Path, source: str) -> Checkpoint:
    stored = _read_config_file(folder)
    with interpreting(folder / "config.json"):
        config = huggingface_config.read_config(stored, source)
        family, head = config.family, huggingface_config.read_head(stored, config)
        redundant = re.compile(rf"({family.unused_weights}|^{re.escape(family.output_table)}\.(weight|bias))$")
        theirs = family.read_weights(_read_weights(folder), stored)
        prefix = family.weight_prefix if any(name.startswith(family.weight_prefix) for name in theirs) else ""
        config = _untied_if_different(config, theirs, prefix)
        # A config need not name its class, so one whose own layers are all there is taken too.
        found = (
            kind
            for kind, layers in family.layers_under.items()
            if all(f"{n}.weight" in theirs for n in layers.values())
        )
        table = names.pytorch_names(names.layer_names(config, prefix, next(found, head.architecture)))
        weights, ours = names.to_ours(theirs, table), stored.get("bert_keras", {"task": None, "settings": {}})
        check_instance(f"In {source}, the value of settings", ours["settings"], dict, "Export the model again.")
        classes = len(weights["classifier/dense/bias"]()) if "classifier/dense/bias" in weights else 0
        labels = tuple(str((stored.get("id2label") or {}).get(str(n), f"LABEL_{n}")) for n in range(classes))
        head = sentence_transformers.describe(dataclasses.replace(head, labels=labels), folder, stored, config)
        if head.architecture in _GENERATING:
            head = dataclasses.replace(head, options=generation_config.read(folder, stored, config))
        elif family.has_decoder:  # Its class does not say that it generates, though a user may ask it to.
            head = dataclasses.replace(
                head, read_generation_settings=lambda: generation_config.read(folder, stored, config)
            )
    names.report_unused(source, [name for name in theirs if not redundant.search(name)], table)
    return Checkpoint(
        source,
        config,
        _vocabulary_for(config, folder),
        weights,
        ours["task"],
        migrations.task_settings(ours["settings"]),
        head,
    )


def check_without_weights(folder: Path, source: str) -> None:
    """Refuses what `read` would refuse for its small files, so that nobody waits for weights that cannot be used."""
    stored = _read_config_file(folder)
    with interpreting(folder / "config.json"):
        config = huggingface_config.read_config(stored, source)
        head = huggingface_config.read_head(stored, config)
        if (folder / "modules.json").exists():
            sentence_transformers.describe(head, folder, stored, config)
        if head.architecture in _GENERATING:
            generation_config.read(folder, stored, config)
    _vocabulary_for(config, folder)


def _untied_if_different(config: BertConfig, theirs: Weights, prefix: str) -> BertConfig:
    """As in transformers, a stored output matrix that is not the embedding table counts, whatever the config says."""
    family = config.family
    both = [
        theirs.get(f"{name}.weight")
        for name in (prefix + family.encoder_layers["embeddings/tokens"], family.output_table)
    ]
    table, output = both
    if config.tie_word_embeddings and table and output and not np.array_equal(table(), output()):
        return dataclasses.replace(config, tie_word_embeddings=False)
    return config


def _vocabulary_for(config: BertConfig, folder: Path) -> Vocabulary:
    if not huggingface_tokenizer.has_vocabulary(folder):  # As transformers' Trainer leaves its checkpoints
        return Vocabulary.placeholder(config.vocab_size)
    vocabulary = read_vocabulary(folder)
    if vocabulary.tokens[config.vocab_size :] == (vocabulary.mask,):  # BART's summarizers have no row for it.
        return dataclasses.replace(vocabulary, tokens=vocabulary.tokens[:-1], mask=vocabulary.unknown)
    return vocabulary


def write(checkpoint: Checkpoint, folder: Path) -> None:
    if not checkpoint.config.family.class_prefix:
        raise InputError(f"transformers has no {checkpoint.config.model_type} model. Export it with --format word2vec.")
    checkpoint = _in_a_family_that_holds_it(checkpoint)
    config, family = checkpoint.config, checkpoint.config.family
    table = names.pytorch_names(
        names.layer_names(config, family.weight_prefix, huggingface_config.architecture_of(checkpoint))
    )
    kept = names.keep_writable(checkpoint, table, "Hugging Face")
    ours = {"task": kept.task, "settings": kept.settings}
    storage.write_json(folder / "config.json", huggingface_config.to_stored(checkpoint) | {"bert_keras": ours})
    huggingface_tokenizer.write_vocabulary(checkpoint.vocabulary, folder, config)
    if kept.task == "generation" and (family.causal or family.has_decoder):
        generation_config.write(folder, kept.settings, config, kept.vocabulary.ids[kept.vocabulary.separator])
    arrays = family.write_weights(names.to_theirs(kept.weights, table), config.num_attention_heads)
    tensor_files.write_safetensors(folder / "model.safetensors", arrays, format="pt")


def _in_a_family_that_holds_it(checkpoint: Checkpoint) -> Checkpoint:
    """Picks a family whose config.json can express the config. A BERT with shared layers becomes an ALBERT."""
    config, weights = checkpoint.config, dict(checkpoint.weights)
    if config.share_layers and not config.embedding_size:
        log.info("transformers shares layers only with a projection after the embeddings, so an identity is added.")
        config = dataclasses.replace(config, embedding_size=config.hidden_size)
        weights["embeddings/projection/kernel"] = lambda: np.eye(config.hidden_size, dtype=np.float32)
        weights["embeddings/projection/bias"] = lambda: np.zeros(config.hidden_size, np.float32)
    differences = []
    # A family that differs from its parent only in the tokenizer, as XLM-RoBERTa does, is told by that.
    by_tokenizer = checkpoint.vocabulary.family
    is_variant = by_tokenizer.weight_prefix == config.family.weight_prefix and isinstance(
        by_tokenizer, type(config.family)
    )
    # Only BERT's own block is the same in the family that its other fields imply.
    implied = "" if config.model_type in ("bert", "albert", "distilbert", "roberta") else config.model_type
    for model_type in (by_tokenizer.model_type if is_variant else config.model_type, config.model_type, implied):
        candidate = dataclasses.replace(checkpoint, config=dataclasses.replace(config, model_type=model_type))
        read_back = huggingface_config.read_config(huggingface_config.to_stored(candidate), "").to_dict()
        unread = ("dropout", "global_attn_every_n_layers") if config.local_blocks is not None else ("dropout",)
        compared = {k: v for k, v in candidate.config.to_dict().items() if not any(part in k for part in unread)}
        differences = [f"{name} = {quote(value)}" for name, value in compared.items() if read_back[name] != value]
        if not differences:
            return dataclasses.replace(candidate, weights=weights)
    raise InputError(
        f"Hugging Face's {config.model_type} architecture cannot have {' and '.join(differences)}. "
        "Keep this model in its own folder, or export a SavedModel."
    )
