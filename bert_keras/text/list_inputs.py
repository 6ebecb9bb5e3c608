"""Lets `fit`, `predict` and `evaluate` take lists and NumPy arrays of strings, for models with our tokenizer in them.

Keras refuses those before any layer sees them, and a user's model is Keras's own class. So these methods of
`keras.Model` are wrapped, once a tokenizer has been called on a `keras.Input`. Other models are not affected.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import wrapt

_METHODS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")


@functools.cache
def enable(tokenizer_class: type, to_strings: Callable[[Any], tf.Tensor]) -> None:
    def has_tokenizer(layer: keras.Layer) -> bool:
        return isinstance(layer, tokenizer_class) or any(map(has_tokenizer, getattr(layer, "layers", ())))

    def as_array(values: Any) -> Any:
        if tf.is_tensor(values) or not (isinstance(values, list | tuple) or hasattr(values, "__array__")):
            return values
        cells = np.asarray(values, None if hasattr(values, "dtype") else object)
        if cells.dtype.kind in "OSU" and any(isinstance(cell, str | bytes) for cell in cells.flat):
            return tf.reshape(to_strings(cells.ravel().tolist()), cells.shape)
        return values if hasattr(values, "dtype") else np.asarray(values)

    def as_arrays(values: Any, structure: Any) -> Any:
        """`structure` is the model's inputs or outputs."""
        if isinstance(structure, Mapping) and hasattr(values, "columns"):  # A DataFrame.
            values = {name: values[name] for name in structure}
        if isinstance(values, Mapping):
            return {name: as_array(column) for name, column in values.items()}
        if isinstance(structure, list | tuple) and isinstance(values, list | tuple) and len(structure) > 1:
            are_rows = isinstance(values, list) and all(isinstance(row, tuple) for row in values)
            return [as_array(column) for column in (zip(*values, strict=True) if are_rows else values)]
        is_wrapped = isinstance(values, list) and len(values) == 1 and hasattr(values[0], "shape")  # As in fit([x], y).
        return as_array(values[0] if is_wrapped and len(values[0].shape) else values)

    def with_arrays(method: Callable[..., Any], model: keras.Model, arguments: Any, keywords: Any) -> Any:
        if not has_tokenizer(model) or not getattr(model, "inputs", None):
            return method(*arguments, **keywords)
        bound = inspect.signature(method).bind(*arguments, **keywords)
        structures = {"x": model.input, "y": model.output, "sample_weight": model.output}
        for name in structures.keys() & bound.arguments.keys():
            bound.arguments[name] = as_arrays(bound.arguments[name], structures[name])
        if isinstance(held_out := bound.arguments.get("validation_data"), tuple | list):
            bound.arguments["validation_data"] = tuple(map(as_arrays, held_out, structures.values()))
        return method(*bound.args, **bound.kwargs)

    for name in _METHODS:
        wrapt.wrap_function_wrapper(keras.Model, name, with_arrays)
