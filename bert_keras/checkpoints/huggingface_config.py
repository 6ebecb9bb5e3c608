"""Hugging Face's config.json, and the files of sentence-transformers beside it, to ours and back."""

from pathlib import Path
from typing import Any

from bert_keras import storage
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, listing, quote

# model_type -> its column in names.py, and how its class names start.
MODEL_TYPES = {
    "bert": ("bert", "Bert"),
    "distilbert": ("distilbert", "DistilBert"),
    "albert": ("albert", "Albert"),
    "roberta": ("roberta", "Roberta"),
    "xlm-roberta": ("roberta", "XLMRoberta"),
}
TASK_CLASSES = {
    "classification": "ForSequenceClassification",
    "multilabel": "ForSequenceClassification",
    "regression": "ForSequenceClassification",
    "multiple_choice": "ForMultipleChoice",
    "tagging": "ForTokenClassification",
    "question_answering": "ForQuestionAnswering",
}
_PROBLEM_TYPES = {
    "classification": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}
_DISTILBERT_FIELDS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
}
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
    if model_type not in MODEL_TYPES or unsupported:
        key, value = next(iter(unsupported.items()), ("model_type", model_type))
        raise InputError(
            f"{source}: config.json has {key} = {quote(value)}, an architecture that is not supported. "
            f"Choose a standard model of the types {listing(MODEL_TYPES)}."
        )
    fields = {_DISTILBERT_FIELDS.get(k, k) if model_type == "distilbert" else k: v for k, v in stored.items()}
    if fields.get("hidden_act") in _TANH_GELUS:
        fields["hidden_act"] = "gelu_tanh"
    fields["embedding_size"] = stored.get("embedding_size", 128) if model_type == "albert" else None
    fields["share_layers"] = model_type == "albert"
    if model_type == "distilbert":
        fields |= {"type_vocab_size": 0, "pooler_act": "relu"}
    if model_type.endswith("roberta"):
        fields["position_offset"] = stored.get("pad_token_id", 1) + 1
    return BertConfig.from_dict(fields)


def read_task(stored: dict[str, Any], folder: Path, classes: int | None) -> tuple[str | None, dict[str, Any]]:
    """The task and its settings. `classes` is the width of the classifier's weights, if there are any."""
    if "bert_keras" in stored:
        return stored["bert_keras"]["task"], stored["bert_keras"]["settings"]
    if (folder / "modules.json").exists():
        return "embedding", _read_sentence_transformer(folder)
    architecture = (stored.get("architectures") or [""])[0]
    task = next((task for task, ending in TASK_CLASSES.items() if architecture.endswith(ending)), None)
    if classes is None or task not in ("classification", "tagging"):
        return task, {}
    if task == "classification" and stored.get("problem_type") == _PROBLEM_TYPES["multilabel"]:
        task = "multilabel"
    elif task == "classification" and classes == 1:
        return "regression", {"pairs": any(key.startswith(("sbert_ce", "sentence_transformers")) for key in stored)}
    named = stored.get("id2label") or {}
    labels = [str(named.get(str(index), f"LABEL_{index}")) for index in range(classes)]
    return task, {"labels": labels} | ({"numbered_tags": labels} if task == "tagging" else {})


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


def model_type_of(checkpoint: Checkpoint) -> str:
    config = checkpoint.config
    if config.position_offset:
        return "roberta" if checkpoint.vocabulary.algorithm == "byte_bpe" else "xlm-roberta"
    if config.share_layers or config.embedding_size:
        return "albert"
    return "bert" if config.type_vocab_size else "distilbert"


def to_stored(checkpoint: Checkpoint) -> dict[str, Any]:
    config, model_type = checkpoint.config, model_type_of(checkpoint)
    stored = config.to_dict()
    for ours_alone in ("embedding_size", "share_layers", "position_offset", "pooler_act"):
        del stored[ours_alone]
    if config.hidden_act == "gelu_tanh":
        stored["hidden_act"] = _TANH_GELUS[0]
    if model_type == "albert":
        stored["embedding_size"] = config.embedding_size or config.hidden_size
    if model_type == "distilbert":
        stored |= {theirs: stored.pop(ours) for theirs, ours in _DISTILBERT_FIELDS.items()}

    task = checkpoint.task or ""
    if task in TASK_CLASSES:
        ending = TASK_CLASSES[task]
    elif checkpoint.has("masked_lm"):
        ending = "ForPreTraining" if checkpoint.has("sentence") and model_type in ("bert", "albert") else "ForMaskedLM"
    else:
        ending = "ForNextSentencePrediction" if checkpoint.has("sentence") and model_type == "bert" else "Model"
    if task in _PROBLEM_TYPES:
        stored["problem_type"] = _PROBLEM_TYPES[task]
    if labels := ["value"] if task == "regression" else checkpoint.settings.get("labels"):
        stored["id2label"] = dict(enumerate(labels))
        stored["label2id"] = {label: index for index, label in enumerate(labels)}
    return stored | {
        "model_type": model_type,
        "architectures": [MODEL_TYPES[model_type][1] + ending],
        "pad_token_id": checkpoint.vocabulary.ids[checkpoint.vocabulary.pad],
    }
