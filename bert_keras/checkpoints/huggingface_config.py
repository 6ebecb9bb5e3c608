"""Hugging Face's config.json, to ours and back."""

import dataclasses
from typing import Any

from bert_keras.checkpoints import generation_config, known_fields
from bert_keras.checkpoints.record import Checkpoint, Head
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, listing, quote
from bert_keras.families import FAMILIES, Bert

_TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast")
_ACTIVATIONS = ("hidden_act", "pooler_act")


def read_config(stored: dict[str, Any], source: str) -> BertConfig:
    model_type = stored.get("model_type", "bert")
    family = FAMILIES.get(model_type)
    unsupported = family.unsupported(stored) if family else {"model_type": model_type}
    if unsupported or not family:
        key, value = next(iter(unsupported.items()))
        raise InputError(
            f"{source}: config.json has {key} = {quote(value)}, an architecture that is not supported. "
            f"Choose a standard model of the types {listing(FAMILIES)}."
        )
    known_fields.check(stored, fields_of(family), f"{source}: config.json")
    fields = family.read_config(stored) | {"model_type": model_type}
    return BertConfig.from_dict(
        fields | {name: "gelu_tanh" for name in _ACTIVATIONS if fields.get(name) in _TANH_GELUS}
    )


def fields_of(family: Bert) -> set[str]:
    """Returns the fields of config.json that the family obeys, refuses, or knows to change nothing."""
    ours = {field.name for field in dataclasses.fields(BertConfig)}
    of_family = {*family.config_names, *family.required, *family.other_fields}
    return ours | of_family | known_fields.IN_CONFIG | generation_config.FIELDS


def read_head(stored: dict[str, Any], config: BertConfig) -> Head:
    """Without its labels, whose number only the weights show."""
    name = "".join((stored.get("architectures") or [""])[0].rpartition("For")[1:])
    name = {theirs: ours for ours, theirs in config.family.class_suffixes.items()}.get(name, name)
    return Head(architecture="ForCausalLM" if config.family.causal else name, problem_type=stored.get("problem_type"))


def architecture_of(checkpoint: Checkpoint) -> str:
    """The suffix of the transformers class that holds the checkpoint's heads."""
    family = checkpoint.config.family
    if family.has_decoder and checkpoint.task == "generation":
        return family.pretraining_class
    if checkpoint.head.architecture or family.causal:
        return checkpoint.head.architecture or family.pretraining_class
    if checkpoint.has("detector") and "detector/dense" in family.pretraining_layers:
        return "ForPreTraining"
    if checkpoint.has("masked_lm") and "masked_lm" in family.head_layers("ForMaskedLM"):
        return family.pretraining_class if checkpoint.has("sentence") else "ForMaskedLM"
    has_sentence_head = checkpoint.has("sentence") and family.pretraining_layers.get("sentence/dense", "").startswith(
        "cls"
    )
    return "ForNextSentencePrediction" if has_sentence_head else "Model"


def to_stored(checkpoint: Checkpoint) -> dict[str, Any]:
    config, family, head, vocabulary = (
        checkpoint.config,
        checkpoint.config.family,
        checkpoint.head,
        checkpoint.vocabulary,
    )
    fields = config.to_dict()
    stored = family.write_config(
        fields | {name: _TANH_GELUS[0] for name in _ACTIVATIONS if fields[name] == "gelu_tanh"}
    )
    if head.problem_type:
        stored["problem_type"] = head.problem_type
    if head.labels:
        stored["id2label"] = dict(enumerate(head.labels))
        stored["label2id"] = {label: index for index, label in enumerate(head.labels)}
    architecture = architecture_of(checkpoint)
    stored.pop("local_blocks", None)
    return (
        stored
        | head.options
        | {
            "architectures": [family.class_prefix + family.class_suffixes.get(architecture, architecture)],
            "pad_token_id": vocabulary.ids[vocabulary.pad],
            "bos_token_id": vocabulary.ids[vocabulary.start],
            "eos_token_id": vocabulary.ids[vocabulary.separator],
        }
    )
