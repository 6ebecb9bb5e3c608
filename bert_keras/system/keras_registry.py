"""Lets `keras.saving.load_model` find our classes after a bare `import bert_keras`, which imports none of them."""

import importlib
import sys
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

_CLASSES: tuple[str, ...] = (
    "BertEncoder",
    "BertPretrainer",
    "BertAdamW",
    "WarmupThenLinearDecay",
    "Tokenizer",
)
_CLASSES += ("Embeddings", "Block", "LayerNorm", "ToBatch", "Pooler", "CRF", "LayerMix", "Pooling")
NETWORKS = tuple(f"bert_keras>{kind}Network" for kind in ("Task", "EarlyExit", "Embedding", "Generation"))


class _Placeholder(NamedTuple):
    """Holds a class's name in Keras's registry. Importing the package's modules puts the real class in its place."""

    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        importlib.import_module("bert_keras.api")
        importlib.import_module("bert_keras.layers")
        return sys.modules["keras"].saving.get_custom_objects()[self.name].from_config(config)


def register_with_keras() -> None:
    @wrapt.when_imported("keras")
    def add_placeholders(keras: ModuleType) -> None:
        for name in _CLASSES:
            keras.saving.get_custom_objects().setdefault(f"bert_keras>{name}", _Placeholder(f"bert_keras>{name}"))
        for name in NETWORKS:  # `TaskNetwork.from_config` makes the kind that the stored task needs.
            keras.saving.get_custom_objects().setdefault(name, _Placeholder(NETWORKS[0]))
