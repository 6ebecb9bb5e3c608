"""Hugging Face folders: safetensors, sharded or not, tf_model.h5 and pytorch_model.bin."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from bert_keras import storage
from bert_keras.checkpoints import huggingface_config, huggingface_tokenizer, names, tensor_files
from bert_keras.checkpoints.huggingface_config import MODEL_TYPES
from bert_keras.checkpoints.record import Checkpoint, Weights, reading
from bert_keras.errors import InputError, listing
from bert_keras.reporting import log

read_vocabulary = huggingface_tokenizer.read_vocabulary
# Index buffers, and copies of tied weights.
_REDUNDANT = re.compile(r"position_ids$|token_type_ids$|decoder\.(weight|bias)$|vocab_projector\.weight$")


def _read_keras_2(path: Path) -> Weights:
    """A path such as bert/tf_bert_model/bert/encoder/layer_._0/output/dense/kernel:0, as PyTorch names it."""
    weights: Weights = {}
    for stored, read in tensor_files.read_hdf5(path).items():
        scopes = re.sub(r"^[^/]+/tf_\w+/|^[^/]+/", "", stored).removesuffix(":0").split("/")
        name = ".".join(scope.rpartition("___")[2] for scope in scopes).replace("_._", ".")
        layer, _, weight = name.rpartition(".")
        name = f"{layer}.weight" if weight in ("kernel", "embeddings") else name
        weights[name] = (lambda read=read: read().T) if weight == "kernel" else read  # type: ignore[misc]
    return weights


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


def read(folder: Path, source: str) -> Checkpoint:
    stored = storage.read_json(folder / "config.json")
    with reading(folder / "config.json"):
        config = huggingface_config.read_config(stored, source)
        theirs = _read_weights(folder)
        family = MODEL_TYPES[stored.get("model_type", "bert")][0]
        prefix = f"{family}." if any(name.startswith(f"{family}.") for name in theirs) else ""
        table = list(names.names(family, config, prefix, "classifier.out_proj.weight" in theirs))
        weights = names.to_ours(theirs, table)
        classifier = weights.get("classifier/dense/bias")
        task, settings = huggingface_config.read_task(stored, folder, len(classifier()) if classifier else None)
    names.report_unused(source, [name for name in theirs if not _REDUNDANT.search(name)], table)
    return Checkpoint(source, config, read_vocabulary(folder), weights, task, settings)


def write(checkpoint: Checkpoint, folder: Path) -> None:
    config, weights = checkpoint.config, dict(checkpoint.weights)
    if config.embedding_size and not config.share_layers:
        raise InputError(
            "Hugging Face has no architecture with narrow embeddings and unshared layers. "
            "Keep this model in its own folder, or export a SavedModel."
        )
    if config.share_layers and not config.embedding_size:
        log.info("transformers shares layers only in ALBERT, so this is written as one, with no narrowing.")
        weights["embeddings/projection/kernel"] = lambda: np.eye(config.hidden_size, dtype=np.float32)
        weights["embeddings/projection/bias"] = lambda: np.zeros(config.hidden_size, np.float32)
    stored = huggingface_config.to_stored(checkpoint)
    family = MODEL_TYPES[stored["model_type"]][0]
    classifies_sequences = stored["architectures"][0].endswith("ForSequenceClassification")
    table = list(names.names(family, config, f"{family}.", classifies_sequences))
    kept = names.keep_writable(dataclasses.replace(checkpoint, weights=weights), table, "Hugging Face")
    stored["bert_keras"] = {"task": kept.task, "settings": kept.settings}
    storage.write_json(folder / "config.json", stored)
    huggingface_tokenizer.write_vocabulary(checkpoint.vocabulary, folder, config)
    tensor_files.write_safetensors(folder / "model.safetensors", names.to_theirs(weights, table), format="pt")
