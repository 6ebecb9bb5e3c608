"""Fits a checkpoint's weights to other tokens, more positions or fewer blocks than it was trained with."""

import bisect
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bert_keras.checkpoints import warm_start
from bert_keras.checkpoints.record import Checkpoint, part_of
from bert_keras.errors import check_range
from bert_keras.text import trimming
from bert_keras.text.tokenizer import Tokenizer

_POSITIONS = "embeddings/positions/embeddings"
_BY_TOKEN = (
    "embeddings/tokens/embeddings",
    "masked_lm/bias",
    "masked_lm/table/embeddings",
    "generator/predictions/bias",
)
_HIGH_DIGIT_SHARE = 0.4


def adapt(
    checkpoint: Checkpoint, add_tokens: Sequence[str] | None = None, decoder_layers: int | None = None, **changes: Any
) -> Checkpoint:
    """Returns the checkpoint with added tokens, a decoder, or `changes` to the fields of its config.

    A change that the weights do not fit is found when they are loaded.
    """
    if add_tokens is not None:
        checkpoint = _with_tokens(checkpoint, add_tokens)
    if decoder_layers is not None:
        checkpoint = warm_start.with_decoder(checkpoint, decoder_layers)
    before, weights = checkpoint.config, dict(checkpoint.weights)
    config = dataclasses.replace(before, **changes)
    tables = [name for name in weights if name.endswith(_POSITIONS)] if config.max_length != before.max_length else []
    for name in tables:
        check_range("max_position_embeddings", config.max_position_embeddings, 8, before.max_length**2)
        table = weights[name]()
        resized = np.concatenate(
            [table[: config.position_offset], _positions(table[config.position_offset :], config.max_length)]
        )
        weights[name] = resized.copy
    return dataclasses.replace(checkpoint, config=config, weights=weights)


def with_layers(checkpoint: Checkpoint, layers: Sequence[int]) -> Checkpoint:
    """Returns the model with only these of its blocks, which are counted from 1."""
    config = checkpoint.config
    if not layers:
        return checkpoint
    for layer in layers:
        check_range(f"A layer of {checkpoint.source} to keep", layer, 1, config.num_hidden_layers)
    by_block = ("early_exit", "layer_mix")  # These have weights for each block.
    weights = {name: read for name, read in checkpoint.weights.items() if part_of(name) not in by_block}
    if not config.share_layers:
        weights = {name: read for name, read in weights.items() if part_of(name) != "blocks"} | {
            re.sub(r"^blocks/\d+", f"blocks/{index}", name): read
            for index, layer in enumerate(layers)
            for name, read in weights.items()
            if name.startswith(f"blocks/{layer - 1}/")
        }
    return dataclasses.replace(checkpoint, config=config.with_blocks([layer - 1 for layer in layers]), weights=weights)


def with_kept_tokens(checkpoint: Checkpoint, kept_ids: list[int]) -> Checkpoint:
    def kept(read: Callable[[], np.ndarray]) -> Callable[[], np.ndarray]:
        return lambda: read()[kept_ids]

    start = bisect.bisect_left(kept_ids, checkpoint.config.decoder_start_token_id)
    return dataclasses.replace(
        checkpoint,
        config=dataclasses.replace(checkpoint.config, vocab_size=len(kept_ids), decoder_start_token_id=start),
        vocabulary=trimming.trimmed(checkpoint.vocabulary, kept_ids),
        weights={name: kept(read) if name in _BY_TOKEN else read for name, read in checkpoint.weights.items()},
    )


def _positions(table: np.ndarray, length: int) -> np.ndarray:
    """Resizes the table by Su's hierarchical decomposition (2020): position i * n + j mixes the vectors i and j.

    The first n positions keep their vectors, so texts that fitted before get the same answers.
    """
    high, low = np.divmod(np.arange(length), len(table))
    return table[low] + _HIGH_DIGIT_SHARE / (1 - _HIGH_DIGIT_SHARE) * (table[high] - table[0])


def _with_tokens(checkpoint: Checkpoint, tokens: Sequence[str]) -> Checkpoint:
    """Adds tokens to the checkpoint. Each starts as the mean of the pieces that it was split into before."""
    old, vocabulary = checkpoint.vocabulary, checkpoint.vocabulary.with_added(tokens)
    new = vocabulary.tokens[len(old.tokens) :]
    if not new:
        return dataclasses.replace(checkpoint, vocabulary=vocabulary)
    pieces = [split["ids"] or [old.ids[old.unknown]] for split in Tokenizer(old).tokenize(new)]

    def with_new_rows(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows[: len(old.tokens)], [rows[ids].mean(0) for ids in pieces]])

    def grown(read: Callable[[], np.ndarray]) -> Callable[[], np.ndarray]:
        return lambda: with_new_rows(read())

    weights = {name: grown(read) if name in _BY_TOKEN else read for name, read in checkpoint.weights.items()}
    config = dataclasses.replace(checkpoint.config, vocab_size=len(vocabulary.tokens))
    return dataclasses.replace(checkpoint, config=config, vocabulary=vocabulary, weights=weights)
