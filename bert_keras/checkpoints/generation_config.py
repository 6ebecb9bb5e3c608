"""How transformers generates with a model, as the settings of our task, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bert_keras.checkpoints import known_fields
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, quote
from bert_keras.system import storage

NAME = "generation_config.json"
_SAME_NAMES = ("num_beams", "length_penalty", "no_repeat_ngram_size", "max_new_tokens", "min_new_tokens")
# The fields that change the output and that we lack, with the value at which they do nothing.
_NEUTRAL = dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "num_beam_groups", "guidance_scale"), 1)
_NEUTRAL |= dict.fromkeys(("encoder_no_repeat_ngram_size", "diversity_penalty", "penalty_alpha"), 0)
_NEUTRAL |= dict.fromkeys(("bad_words_ids", "force_words_ids", "suppress_tokens", "begin_suppress_tokens"), 0)
_NEUTRAL |= dict.fromkeys(("sequence_bias", "stop_strings", "exponential_decay_length_penalty"), 0)
_NEUTRAL |= dict.fromkeys(("renormalize_logits", "token_healing", "watermarking_config", "dola_layers"), 0)
_NEUTRAL |= dict.fromkeys(("constraints", "forced_decoder_ids", "assistant_ensemble_weight"), 0)
_NEUTRAL_IN_SAMPLING = {
    "temperature": 1,
    "typical_p": 1,
    "num_beams": 1,
    "min_p": 0,
    "top_h": 0,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
}
_NEUTRAL_WITH_A_PROMPT = {"no_repeat_ngram_size": 0, "min_length": 0}  # They would count the prompt's tokens too.
_OBEYED = ("do_sample", "top_k", "top_p", "early_stopping", "max_length", "min_length", "eos_token_id")
_OBEYED_BY_A_DECODER = ("forced_bos_token_id", "forced_eos_token_id", "decoder_start_token_id")
FIELDS = {
    *_SAME_NAMES,
    *_OBEYED,
    *_OBEYED_BY_A_DECODER,
    *_NEUTRAL,
    *_NEUTRAL_IN_SAMPLING,
    *known_fields.IN_GENERATION_CONFIG,
}


def read(folder: Path, older: dict[str, Any], config: BertConfig) -> dict[str, Any]:
    """`older` is config.json, which holds these fields where the model has no file for them."""
    path = folder / (NAME if (folder / NAME).exists() else "config.json")
    stored = storage.read_json(path) if path.name == NAME else older
    stored = {name: value for name, value in stored.items() if value is not None}
    if path.name == NAME:
        known_fields.check(stored, FIELDS, path)
    neutral = _NEUTRAL | (_NEUTRAL_IN_SAMPLING if stored.get("do_sample") else {})
    neutral |= {} if config.family.has_decoder else _NEUTRAL_WITH_A_PROMPT
    for name in (name for name, value in neutral.items() if stored.get(name) and stored[name] != value):
        raise InputError(
            f"{path} has {name} = {quote(stored[name])}, which is not supported and would change what is generated. "
            "To do without it, copy the model's folder and delete that field."
        )

    settings = {name: stored[name] for name in _SAME_NAMES if name in stored}
    ends = stored.get("eos_token_id", [])
    settings["end_token_ids"] = [one for one in (ends if isinstance(ends, list) else [ends]) if one < config.vocab_size]
    if stored.get("do_sample"):
        settings |= {"top_k": stored.get("top_k", 50) or None, "top_p": stored.get("top_p", 1.0)}
    if config.family.has_decoder or stored.get("num_beams", 1) > 1:
        settings["early_stopping"] = str(stored.get("early_stopping", False)).lower()
    return _of_decoder(stored, config) | settings if config.family.has_decoder else settings


def _of_decoder(stored: Mapping[str, Any], config: BertConfig) -> dict[str, Any]:
    """Its lengths count the token that the decoder starts from."""
    settings = {"first_token_id": stored.get("forced_bos_token_id"), "forces_end": "forced_eos_token_id" in stored}
    if "max_length" in stored:
        settings["max_new_tokens"] = min(stored["max_length"], config.max_length) - 1
    return settings | {"min_new_tokens": max(stored.get("min_length", 0) - 1, 0)}


def most_new_tokens(max_new_tokens: int | None, max_length: int) -> int:
    """By default, an output may be a quarter as long as the row, up to 64 tokens."""
    return max_new_tokens or min(max_length // 4, 64)


def write(folder: Path, settings: Mapping[str, Any], config: BertConfig, end_id: int) -> None:
    stored = {name: settings.get(name) for name in (*_SAME_NAMES, "top_k", "top_p")}
    stored |= {
        "eos_token_id": settings.get("end_token_ids") or end_id,
        "forced_bos_token_id": settings.get("first_token_id"),
    }
    # Where we say nothing, transformers would stop after 20 tokens, and sample from only the best 50.
    stored["max_new_tokens"] = most_new_tokens(settings["max_new_tokens"], settings["max_length"])
    stored["do_sample"] = bool(stored["top_k"] or stored["top_p"])
    if stored["do_sample"]:
        stored["top_k"] = stored["top_k"] or 0
    if config.family.has_decoder:
        stored["decoder_start_token_id"] = config.decoder_start_token_id
        stored["forced_eos_token_id"] = end_id if settings.get("forces_end") else None
    else:
        del stored["no_repeat_ngram_size"]
    if (stored["num_beams"] or 1) > 1:
        stored["early_stopping"] = {"true": True, "false": False}.get(settings.get("early_stopping") or "", "never")
    storage.write_json(folder / NAME, {name: value for name, value in stored.items() if value is not None})
