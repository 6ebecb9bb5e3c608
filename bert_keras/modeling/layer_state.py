"""What a user has changed in the layers inside ours: which are frozen, have LoRA or are quantized.

Keras records that in each layer's own config. Ours are made from a `BertConfig`, so their parent has to record it.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras

KEYS = ("name", "trainable", "dtype", "inner_layers")  # These are the keys that `config_of` returns.
Built = TypeVar("Built", bound=keras.Layer)


def children(layer: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    """Yields the layers directly inside `layer`, each with its path of attributes, such as "blocks/0"."""
    attributes = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
    if isinstance(layer, keras.Model) and not type(layer).__module__.startswith("bert_keras"):
        attributes = {"layers": layer.layers}
    for name, value in attributes.items():
        if isinstance(value, keras.Layer):
            yield name, value
        elif isinstance(value, list | tuple):
            yield from ((f"{name}/{index}", one) for index, one in enumerate(value) if isinstance(one, keras.Layer))


def descendants(layer: keras.Layer) -> dict[str, keras.Layer]:
    """Returns every layer inside `layer` by its path, each after its parent."""
    found: dict[str, keras.Layer] = {}
    for name, child in children(layer):
        found |= {name: child} | {f"{name}/{path}": inner for path, inner in descendants(child).items()}
    return found


def distinct_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layer and all the layers inside it. One that is used twice is listed once."""
    return list({id(one): one for one in (layer, *descendants(layer).values())}.values())


def config_of(layer: keras.Layer) -> dict[str, Any]:
    inner = descendants(layer)
    state = {
        "frozen": [path for path, one in inner.items() if not one.trainable],
        "lora": {p: [one.lora_rank, one.lora_alpha] for p, one in inner.items() if getattr(one, "lora_enabled", False)},
        "quantized": {path: one.dtype_policy.name for path, one in inner.items() if one.quantization_mode},
        "frozen_weights": [
            [path, w.name] for path, one in inner.items() for w in own_weights(one) if one.trainable > w.trainable
        ],
    }
    return {"name": layer.name, "trainable": layer.trainable, "dtype": layer.dtype_policy.name, "inner_layers": state}


def rebuild(make: Callable[..., Built], config: dict[str, Any]) -> Built:
    layer = make(**{name: value for name, value in config.items() if name != "inner_layers"})
    if state := config.get("inner_layers"):
        inner = descendants(layer)
        for path, policy in state["quantized"].items():
            inner[path].dtype_policy = policy
        for path, (rank, alpha) in state["lora"].items():
            if not inner[path].lora_enabled:  # An encoder inside has restored its own.
                inner[path].enable_lora(rank, alpha)
        for path, one in inner.items():
            one.trainable = path not in state["frozen"]
        for path, one in inner.items():
            for weight in own_weights(one):
                weight.trainable = weight.trainable and [path, weight.name] not in state["frozen_weights"]
    return layer


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    inner = {id(weight) for _, child in children(layer) for weight in child.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]
