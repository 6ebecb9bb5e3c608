"""The files that travel with an export. They hold what it needs to answer, and nothing of how it was made."""

from pathlib import Path
from typing import Any

import keras

from bert_keras.checkpoints import native
from bert_keras.errors import InputError
from bert_keras.inference.pipeline import Pipeline
from bert_keras.system import storage
from bert_keras_runtime.interface import FORMAT_VERSION


def write(pipeline: Pipeline, folder: Path, **more: Any) -> None:
    """Writes the manifest, the vocabulary, and for each output of ids a list of their names."""
    interface, checkpoint = pipeline.interface, pipeline.checkpoint().without_private_settings()
    native.write_description(checkpoint, folder, format_version=FORMAT_VERSION, interface=interface.to_json(), **more)
    for output, labels in interface.outputs.labels.items():
        storage.write_json(folder / f"{output}.json", labels.names)


def write_for_keras_model(folder: Path, **more: Any) -> None:
    """Writes the manifest of a user's own Keras model, which has no task."""
    storage.write_json(folder / native.MANIFEST, {"format_version": FORMAT_VERSION, "task": None} | more)


def check_takes_labels(model: object, labels: object) -> None:
    if labels is not None and not isinstance(model, keras.Model):
        raise InputError("labels names the outputs of a Keras model. A pipeline has its own, so leave it out.")
