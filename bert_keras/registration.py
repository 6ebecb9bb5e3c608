"""Lets `keras.saving.load_model` find our classes after a bare `import bert_keras`, which loads none of them."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOMES = {
    "BertEncoder": "modeling.encoder",
    "BertPretrainer": "pretraining.model",
    "TaskNetwork": "tasks.network",
    "BertAdamW": "training.optimizer",
    "WarmupThenLinearDecay": "training.optimizer",
}


def register_with_keras() -> None:
    """Now if Keras is loaded, and else as soon as it is."""
    if "keras" in sys.modules:
        _add_stand_ins(sys.modules["keras"])
    else:
        sys.meta_path.insert(0, _AfterKerasLoads())


class _StandIn:
    """Imports the real class when a file calls for it. The import registers that class in its place."""

    def __init__(self, name: str) -> None:
        self._name = name

    def from_config(self, config: dict[str, Any]) -> Any:
        return getattr(importlib.import_module(f"bert_keras.{_HOMES[self._name]}"), self._name).from_config(config)


def _add_stand_ins(keras: ModuleType) -> None:
    for name in _HOMES:
        keras.saving.get_custom_objects().setdefault(f"bert_keras>{name}", _StandIn(name))


class _AfterKerasLoads:
    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "keras" or self._is_asking:
            return None
        self._is_asking = True  # So that the ordinary finders answer.
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _add_stand_ins(module)

            spec.loader.exec_module = execute_and_register
        return spec
