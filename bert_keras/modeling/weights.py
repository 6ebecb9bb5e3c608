"""Moves weights between layers and the neutral record. A weight's name is the path of attributes to it."""

import functools
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from bert_keras.checkpoints.record import Checkpoint, Weights
from bert_keras.errors import InputError, quote
from bert_keras.modeling import basic_layers, layer_state
from bert_keras.modeling.positions import has_position_table
from bert_keras.system.reporting import log

# The three projections of attention are one matrix in the model, and three in every checkpoint.
_FUSED = "query_key_value"


def unfilled(shape: tuple[int, ...], dtype: str | None = None) -> tf.Tensor:
    """Returns uninitialized values, for weights that are about to be loaded. This costs no time and no memory."""
    return tf.raw_ops.Empty(shape=shape, dtype=dtype or tf.float32)


def dump(layers: dict[str, keras.Layer]) -> Weights:
    """Returns a function for each weight, by name, that reads it in floating point with LoRA merged in."""

    def read(owner: keras.Layer, variable: keras.Variable, index: int, count: int) -> np.ndarray:
        return np.split(effective(owner, variable), count, axis=-1)[index] if count > 1 else effective(owner, variable)

    return {
        name: functools.partial(read, owner, variable, index, len(names))
        for path, layer in layers.items()
        for names, owner, variable in _variables(layer, path)
        for index, name in enumerate(names)
    }


def effective(owner: keras.Layer, variable: keras.Variable) -> np.ndarray:
    """Returns the value that a plain layer would need to compute what `owner` does."""
    if variable.name == "embeddings" and isinstance(owner, keras.layers.Embedding):
        return np.asarray(basic_layers.table_of(owner), np.float32)
    array = np.asarray(variable.numpy())
    if variable.name == "kernel" and owner.quantization_mode == "int8":
        array = array / owner.kernel_scale.numpy()
    elif owner.quantization_mode and variable.name == "kernel":
        raise InputError(f"{owner.path} is quantized to {owner.quantization_mode}. Save the model as .keras instead.")
    if variable.name == "kernel" and getattr(owner, "lora_enabled", False):
        array = array + owner.lora_alpha / owner.lora_rank * (owner.lora_kernel_a.numpy() @ owner.lora_kernel_b.numpy())
    return array


def load(layer: keras.Layer, path: str, checkpoint: Checkpoint) -> None:
    for names, _, variable in _variables(layer, path):
        shape = (*variable.shape[:-1], variable.shape[-1] // len(names)) if len(names) > 1 else tuple(variable.shape)
        arrays = [_read(checkpoint, name, shape) for name in names]
        variable.assign(np.concatenate(arrays, axis=-1) if len(names) > 1 else arrays[0])


def load_head(layer: keras.Layer, path: str, checkpoint: Checkpoint) -> None:
    """Loads a head if the checkpoint has it, and otherwise logs that the head is new."""
    if checkpoint.has(path):
        load(layer, path, checkpoint)
    elif layer.weights:
        log.info("%s has no %s head for this task, so the head is new and untrained.", checkpoint.source, path)


def check_sizes(checkpoint: Checkpoint) -> None:
    """Compares the config with a few weights before a model of its size is allocated."""
    config = checkpoint.config
    last_block = f"blocks/{config.distinct_blocks - 1}"
    width = config.embedding_size or config.hidden_size
    if config.family.has_blocks:
        _read(checkpoint, f"{last_block}/contract/kernel", (config.intermediate_size, config.hidden_size))
    else:
        _read(checkpoint, "embeddings/tokens/embeddings", (config.vocab_size, width))
    if has_position_table(config):
        _read(checkpoint, "embeddings/positions/embeddings", (config.max_position_embeddings, width))
    if config.type_vocab_size:
        _read(checkpoint, "embeddings/segments/embeddings", (config.type_vocab_size, width))


def _read(checkpoint: Checkpoint, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in checkpoint.weights:
        raise InputError(
            f"{checkpoint.source} lacks the weight {quote(name)}, which its config calls for. "
            "Check that the weights are whole, and that the config came with them."
        )
    array = checkpoint.weights[name]()
    if array.dtype.itemsize == 1 or array.dtype.kind in "iu":
        raise InputError(
            f"{checkpoint.source}: the weight {quote(name)} is quantized, to {array.dtype}. Use the model in floating "
            "point, and quantize it when you export."
        )
    if array.shape != shape:
        raise InputError(
            f"{checkpoint.source}: the weight {quote(name)} has the shape {array.shape}, but the config calls "
            f"for {shape}. Use the config that came with these weights."
        )
    return array.astype(np.float32, copy=False)


def _variables(layer: keras.Layer, path: str) -> Iterator[tuple[list[str], keras.Layer, keras.Variable]]:
    """Yields each variable once, as its names in the record (three if it is fused), its layer and itself."""
    seen = set()
    for prefix, owner in (
        {path: layer} | {f"{path}/{p}": one for p, one in layer_state.descendants(layer).items()}
    ).items():
        own = layer_state.own_weights(owner)
        if owner.quantization_mode or getattr(owner, "lora_enabled", False):  # `effective` merges the others in.
            own = [variable for variable in own if variable.name in ("kernel", "bias", "embeddings")]
        # Keras numbers nameless variables across the whole process, so those go by their order here.
        labels = [variable.name for variable in own]
        for index, variable in enumerate(own):
            is_named = labels.count(variable.name) == 1 and not variable.name.startswith("variable")
            name = f"{prefix}/{variable.name if is_named else index}"
            if id(variable) not in seen:
                seen.add(id(variable))
                yield (
                    [name.replace(_FUSED, part) for part in _FUSED.split("_")] if _FUSED in name else [name],
                    owner,
                    variable,
                )
