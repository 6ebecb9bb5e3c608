"""Hugging Face's config.json, and the files of sentence-transformers beside it, to ours and back."""

from pathlib import Path
from typing import Any

from bert_keras.checkpoints.record import Checkpoint, Head
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, listing, quote
from bert_keras.families import FAMILIES
from bert_keras.system import storage

_TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast")
_ONLY_VALUES = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "num_hidden_groups": 1,
    "inner_group_num": 1,
}
_POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def read_config(stored: dict[str, Any], source: str) -> BertConfig:
    model_type = stored.get("model_type", "bert")
    unsupported = {key: stored[key] for key, only in _ONLY_VALUES.items() if stored.get(key) not in (only, None)}
    if model_type not in FAMILIES or unsupported:
        key, value = next(iter(unsupported.items()), ("model_type", model_type))
        raise InputError(
            f"{source}: config.json has {key} = {quote(value)}, an architecture that is not supported. "
            f"Choose a standard model of the types {listing(FAMILIES)}."
        )
    fields = FAMILIES[model_type].read_config(stored) | {"model_type": model_type}
    if fields.get("hidden_act") in _TANH_GELUS:
        fields["hidden_act"] = "gelu_tanh"
    return BertConfig.from_dict(fields)


def read_head(stored: dict[str, Any], folder: Path, classes: int) -> Head:
    """`classes` is the width of the classifier's weights, or 0 if there are none."""
    if (folder / "modules.json").exists():
        return Head(architecture="SentenceTransformer", options=_read_sentence_transformer(folder))
    named, architecture = stored.get("id2label") or {}, (stored.get("architectures") or [""])[0]
    return Head(
        architecture="".join(architecture.rpartition("For")[1:]),
        problem_type=stored.get("problem_type"),
        labels=tuple(str(named.get(str(index), f"LABEL_{index}")) for index in range(classes)),
        options={"pairs": True} if any(key.startswith(("sbert_ce", "sentence_transformers")) for key in stored) else {},
    )


def _read_sentence_transformer(folder: Path) -> dict[str, Any]:
    modules = {m["type"].rpartition(".")[2]: m["path"] for m in storage.read_json(folder / "modules.json", list)}
    pooling = storage.read_json(folder / modules["Pooling"] / "config.json")
    flags = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if "_mode_" in key and on]
    modes = [_POOLING_FLAGS.get(flag, flag) for flag in flags] or [pooling.get("pooling_mode")]
    others = sorted(set(modules) - {"Transformer", "Pooling", "Normalize"})
    if others or len(modes) != 1 or modes[0] not in _POOLING_FLAGS.values():
        raise InputError(
            f"{folder}: this sentence-transformers model uses {listing(others or modes)}, but only one of "
            "CLS, mean and max pooling, then normalization, is supported. Choose another model."
        )
    settings = {"pooling": modes[0], "normalize": "Normalize" in modules}
    limits = folder / "sentence_bert_config.json"
    if limits.exists() and (max_length := storage.read_json(limits).get("max_seq_length")):
        settings["max_length"] = max_length
    return settings


def to_stored(checkpoint: Checkpoint) -> dict[str, Any]:
    config, family, head = checkpoint.config, checkpoint.config.family, checkpoint.head
    activation = _TANH_GELUS[0] if config.hidden_act == "gelu_tanh" else config.hidden_act
    stored = family.write_config(config.to_dict() | {"hidden_act": activation})
    if head.problem_type:
        stored["problem_type"] = head.problem_type
    if head.labels:
        stored["id2label"] = dict(enumerate(head.labels))
        stored["label2id"] = {label: index for index, label in enumerate(head.labels)}
    if checkpoint.has("masked_lm"):
        without_task = family.pretraining_class if checkpoint.has("sentence") else "ForMaskedLM"
    else:
        has_sentence_head = checkpoint.has("sentence") and family.sentence_task == "next"
        without_task = "ForNextSentencePrediction" if has_sentence_head else "Model"
    return stored | {
        "architectures": [family.class_prefix + (head.architecture or without_task)],
        "pad_token_id": checkpoint.vocabulary.ids[checkpoint.vocabulary.pad],
    }
