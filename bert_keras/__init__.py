"""BERT for TensorFlow and Keras 3, from raw text to a served model."""

import importlib
from typing import Any

from bert_keras.cpu_settings import prefer_fast_settings
from bert_keras.registration import register_with_keras

# Names load on first use, so that `bert-keras --help` does not wait for TensorFlow.
_HOMES = {
    "BertConfig": "config",
    "BertEncoder": "modeling.encoder",
    "BertPretrainer": "pretraining.model",
    "Column": "data.columns",
    "InputError": "errors",
    "Pipeline": "pipeline",
    "Task": "tasks.contract",
    "Tokenizer": "text.tokenizer",
    "create_optimizer": "training.optimizer",
    "distill": "api",
    "finetune": "api",
    "load": "api",
    "pretraining_dataset": "pretraining.dataset",
}
__all__ = [*_HOMES, "export"]


def __getattr__(name: str) -> Any:
    if name == "export":
        return importlib.import_module(f"{__name__}.export")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)


prefer_fast_settings()
register_with_keras()
