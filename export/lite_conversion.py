"""Converts traced functions to TFLite's builtin ops, and judges whether the result is right."""

import contextlib
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError, check_choice
from bert_keras.export import signatures
from bert_keras.export.serving_form import int8_tables
from bert_keras.system.reporting import log

BYTES_A_TOKEN = 16  # Four times what English or Chinese needs, so a text of a few windows fits.
COMPARED_EXAMPLES = 500
_LEAST_AGREEMENT = 0.9
# The relative error of the typical input, past which a file is broken rather than rounded.
_LARGEST_ERROR = {"none": 1e-3, "float16": 0.05, "int8": 0.25}


def convert(model: keras.Model, trace: Callable[[], dict[str, Any]], quantize: str) -> bytes:
    check_choice("quantization", quantize, _LARGEST_ERROR)
    log.info("Converting to TFLite.")
    with int8_tables(model) if quantize == "int8" else contextlib.nullcontext():
        traced = trace()
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(signatures.module_of(traced), folder, traced)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=list(traced))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if quantize != "none":
            # For int8, weights alone: activations are scaled as they come, which is what keeps BERT accurate.
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
        return converter.convert()


def judge(comparisons: Sequence[tuple[float, float]], seconds: Sequence[float], quantize: str) -> None:
    """Refuses a file that is too far from the float model. `comparisons` are `verification.compare`'s, one an
    example.
    """
    agreements, errors = zip(*comparisons, strict=True)
    agreement, error = statistics.mean(agreements), statistics.median(errors)
    summary = (
        f"{agreement:.1%} of {len(errors)} answers agree with the float model's, with a median error of {error:.2g}"
    )
    # With few inputs, a single near tie would fail a good quantized model.
    least = _LEAST_AGREEMENT if len(errors) >= 100 else 0.5
    if agreement < least or not error <= _LARGEST_ERROR[quantize] or not np.isfinite(errors).all():
        raise InputError(f"The TFLite file was not written: {summary}. Try --quantize float16 or none.")
    log.info("In LiteRT, %s. A text takes %.1f ms (median).", summary, 1000 * statistics.median(seconds))


def report(path: Path, runtime: str) -> None:
    megabytes = path.stat().st_size / 1e6
    log.info("The TFLite model is %s, %.1f MB. It needs TensorFlow Lite %s or newer.", path, megabytes, runtime)
