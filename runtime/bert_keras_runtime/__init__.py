"""Answers from a bert-keras .tflite file with LiteRT and NumPy alone, and serves any model over HTTP."""

from typing import TYPE_CHECKING

from bert_keras_runtime import paths
from bert_keras_runtime.errors import InputError, check_range
from bert_keras_runtime.paths import PathLike

if TYPE_CHECKING:
    from bert_keras_runtime.model import Model

__all__ = ["InputError", "load"]


def load(path: PathLike, threads: int | None = None) -> "Model":
    """Opens a .tflite file that takes raw text, or is of your own Keras model. Threads may share the result.

    Args:
        path: A file that `bert-keras export --format tflite` wrote.
        threads: How many cores it may use. By default, all that this process has, within a container's quota.

    Returns:
        The model, whose `predict` gives the same dicts as a pipeline's.

    Example:
        print(bert_keras_runtime.load("reviews.tflite").predict(["A fine film."]))
    """
    # These are imported here, since the full package imports this one only for its errors.
    from bert_keras_runtime.lite_file import LiteFile
    from bert_keras_runtime.model import Model
    from bert_keras_runtime.own_model import OwnLiteModel

    check_range("threads", 1 if threads is None else threads, 1)
    file = LiteFile(paths.local(path), threads)
    return OwnLiteModel(file) if file.manifest["task"] is None else Model(file)
