"""What sentence-transformers adds to a Hugging Face folder: pooling, prompts, a length and an activation."""

import dataclasses
from pathlib import Path
from typing import Any

from bert_keras.checkpoints import known_fields
from bert_keras.checkpoints.record import Head
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, quote
from bert_keras.system import storage

_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_ACTIVATIONS = {"Identity": "linear", "Sigmoid": "sigmoid", "Tanh": "tanh"}
_OLD_ACTIVATION = "sbert_ce_default_activation_function"
# The library takes the first of these files that is there.
_OWN_CONFIGS = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_EARLIER_NAMES = {"processor_kwargs": "tokenizer_args", "config_kwargs": "config_args", "model_kwargs": "model_args"}
# The fields that we lack, each with the values at which it changes nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = dict.fromkeys(
    ("query_length", "document_length", "query_expansion", "processing_kwargs"), ()
)
_NEUTRAL |= {
    "transformer_task": ("feature-extraction", "sequence-classification"),
    "module_output_name": ("token_embeddings", "scores"),
}
OWN_FIELDS = {
    *_NEUTRAL,
    *_EARLIER_NAMES,
    *_EARLIER_NAMES.values(),
    "max_seq_length",
    "do_lower_case",
    "modality_config",
    "unpad_inputs",
}
GENERAL_FIELDS = {"model_type", "prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim", "activation_fn"}
POOLING_FIELDS = {"word_embedding_dimension", "embedding_dimension", "pooling_mode", "include_prompt"}
_OF_LOADING = ("trust_remote_code", "torch_dtype", "dtype", "attn_implementation", "add_pooling_layer")


def read_own_config(folder: Path) -> dict[str, Any]:
    """Returns the settings of the library's first module. Its `processor_kwargs` and `config_kwargs` are always there.

    They overrule the fields of the tokenizer's config and of the model's.
    """
    path = next((folder / name for name in _OWN_CONFIGS if (folder / name).exists()), None)
    own = storage.read_json(path) if path else {}
    known_fields.check(own, OWN_FIELDS, path)
    for name, neutral in _NEUTRAL.items():
        if own.get(name) and own[name] not in neutral:
            raise _refusal(folder, name, own[name])
    for name, earlier_name in _EARLIER_NAMES.items():
        given = own.get(name) or own.get(earlier_name) or {}
        own[name] = {key: value for key, value in given.items() if key not in _OF_LOADING}
    known_fields.check(own["model_kwargs"], (), f"In {path}, model_args")
    return own


def describe(head: Head, folder: Path, stored: dict[str, Any], config: BertConfig) -> Head:
    """The head, with the task's settings that these files imply as its `options`."""
    general = storage.read_optional_json(folder / "config_sentence_transformers.json")
    is_cross_encoder = general.get("model_type") == "CrossEncoder" or (
        head.labels and stored.keys() & {"sentence_transformers", _OLD_ACTIVATION}
    )
    if not is_cross_encoder and not (folder / "modules.json").exists():
        return head
    listed = storage.read_json(folder / "modules.json", list) if (folder / "modules.json").exists() else []
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
    for name in modules.keys() - {"Transformer", *(() if is_cross_encoder else ("Pooling", "Normalize"))}:
        raise _refusal(folder, "the module", name)
    known_fields.check(general, GENERAL_FIELDS, folder / "config_sentence_transformers.json")
    prompts = {name: prompt for name, prompt in (general.get("prompts") or {}).items() if prompt}
    options = {"max_length": _length(folder, config)}
    if is_cross_encoder:
        if prompts.get(general.get("default_prompt_name") or ""):
            raise _refusal(folder, "a cross-encoder's default_prompt_name", general["default_prompt_name"])
        return dataclasses.replace(head, options=options | {"pairs": True} | _activation(folder, general, stored, head))

    pooling = storage.read_json(folder / modules["Pooling"] / "config.json")
    known_fields.check(
        {key: on for key, on in pooling.items() if "_mode_" not in key}, POOLING_FIELDS, f"The pooling of {folder}"
    )
    flags = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if "_mode_" in key and on]
    named = pooling.get("pooling_mode")
    modes = [_POOLINGS.get(flag, flag) for flag in flags] or (named if isinstance(named, list) else [named])
    if len(modes) != 1 or modes[0] not in _POOLINGS.values():
        raise _refusal(folder, "the pooling_mode", modes)
    if prompts and not pooling.get("include_prompt", True):
        raise _refusal(folder, "include_prompt", False)
    if general.get("truncate_dim"):
        raise _refusal(folder, "truncate_dim", general["truncate_dim"])
    settings = {
        "pooling": modes[0],
        "normalize": "Normalize" in modules,
        "prompt": prompts.get(general.get("default_prompt_name") or "", ""),
        "query_prompt": prompts.get("query", ""),
        "document_prompt": next((prompts[name] for name in ("document", "passage", "corpus") if name in prompts), ""),
        "similarity": general.get("similarity_fn_name") or "cosine",
    }
    return Head(architecture="SentenceTransformer", options=options | settings)


def as_cross_encoder(activation: str) -> dict[str, Any]:
    """The fields of config.json by which sentence-transformers knows one."""
    name = next(theirs for theirs, ours in _ACTIVATIONS.items() if ours == activation)
    return {"sentence_transformers": {"activation_fn": f"torch.nn.{name}"}}


def _length(folder: Path, config: BertConfig) -> int:
    """Older releases keep it in a file of their own, and newer ones in the tokenizer's."""
    own, tokenizer = read_own_config(folder), storage.read_optional_json(folder / "tokenizer_config.json")
    stated = (
        own["processor_kwargs"].get("model_max_length")
        or own.get("max_seq_length")
        or tokenizer.get("model_max_length")
    )
    return int(min(stated or config.max_length, config.max_length))


def _activation(folder: Path, general: dict[str, Any], stored: dict[str, Any], head: Head) -> dict[str, str]:
    path = general.get("activation_fn") or stored.get("sentence_transformers", {}).get("activation_fn")
    name = (path or stored.get(_OLD_ACTIVATION) or "Sigmoid").rpartition(".")[2]
    if len(head.labels) > 1:  # Its scores are the softmax of the logits, as a classifier's are.
        return {}
    if name not in _ACTIVATIONS:
        raise _refusal(folder, "the activation_fn", name)
    return {"activation": _ACTIVATIONS[name]}


def _refusal(folder: Path, what: str, value: object) -> InputError:
    return InputError(
        f"{folder}: this sentence-transformers model has {what} {quote(value)}, which is not supported. Choose one "
        "with CLS, mean or max pooling and maybe normalization, or a plain cross-encoder."
    )
