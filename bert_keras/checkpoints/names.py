"""Translates weight names between the record and other libraries, in both directions."""

import dataclasses
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bert_keras.checkpoints.record import Checkpoint, Weights
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, listing
from bert_keras.system.reporting import log

_TABLES = ("embeddings/tokens", "embeddings/positions", "embeddings/segments")


class Name(NamedTuple):
    ours: str
    theirs: str
    transposed: bool


def layer_names(config: BertConfig, prefix: str, classifies_sequences: bool = False) -> dict[str, str]:
    """PyTorch's name for every layer that the config's family can hold. `prefix` goes before the encoder's."""
    family = config.family
    encoder = family.encoder_layers | {
        f"blocks/{index}/{ours}": family.block_prefix.format(index=index) + theirs
        for index in range(config.distinct_blocks)
        for ours, theirs in family.block_layers.items()
    }
    heads = family.pretraining_layers | family.task_layers
    heads |= family.sequence_classifier_layers if classifies_sequences else {}
    return {ours: prefix + theirs for ours, theirs in encoder.items()} | heads


def weights_of(layer: str) -> tuple[str, ...]:
    """The weights that a layer of ours may have. Its name tells its kind."""
    if layer in _TABLES:
        return ("embeddings",)
    return ("gamma", "beta") if layer.endswith("norm") else ("kernel", "bias")


def pytorch_names(layers: dict[str, str]) -> list[Name]:
    """PyTorch stores a kernel as [outputs, inputs]."""
    return [
        Name(f"{ours}/{weight}", f"{theirs}.{ending}", weight == "kernel")
        for ours, theirs in layers.items()
        for weight, ending in zip(weights_of(ours), ("weight", "bias"), strict=False)
    ]


def to_ours(theirs: Weights, table: list[Name]) -> Weights:
    return {n.ours: _oriented(theirs[n.theirs], n) for n in table if n.theirs in theirs}


def to_theirs(ours: Weights, table: list[Name]) -> dict[str, np.ndarray]:
    return {n.theirs: _oriented(ours[n.ours], n)() for n in table if n.ours in ours}


def _oriented(read: Callable[[], np.ndarray], name: Name) -> Callable[[], np.ndarray]:
    return (lambda: read().T) if name.transposed else read


def report_unused(source: str, theirs: list[str], table: list[Name]) -> None:
    unused = sorted(set(theirs) - {name.theirs for name in table})
    if blocks := [name for name in unused if re.search(r"layer[._]\d", name)]:
        raise InputError(
            f"{source}: the weights include {listing(blocks, 2)}, for which the config has no place. "
            "Check num_hidden_layers, or use the config that came with these weights."
        )
    if unused:
        log.warning("%s: these weights belong to no known head and are not used: %s.", source, listing(unused))


def keep_writable(checkpoint: Checkpoint, table: list[Name], format_name: str) -> Checkpoint:
    """Warns of weights that the format has no place for, and turns off the settings that need them."""
    lost = sorted(set(checkpoint.weights) - {name.ours for name in table})
    if lost:
        log.warning(
            "The %s format has no place for %s. They are left out, so predictions that use them will differ.",
            format_name,
            listing(lost),
        )
    gone = {step for name in lost for step in name.split("/")}
    settings = {k: v for k, v in checkpoint.settings.items() if checkpoint.head.layer_of_setting.get(k) not in gone}
    return dataclasses.replace(checkpoint, settings=settings)
