"""Converts traced functions to TFLite's builtin ops."""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from bert_keras.export import own_copy, tracing
from bert_keras.export.tflite import filling
from bert_keras.export.tflite.stand_ins import StandIns
from bert_keras.inference.pipeline import Pipeline
from bert_keras.system.reporting import log

BYTES_A_TOKEN = 16  # Four times what English or Chinese needs, so a text of a few windows fits.


def convert(traced: dict[str, Any], stand_ins: StandIns) -> schema.ModelT:
    log.info("Converting to TFLite.")
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(tracing.module_of(traced), folder, traced)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=list(traced))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.exclude_conversion_metadata = True  # Adding it would parse and write the whole model once more.
        if stand_ins.quantize != "none":  # The converter quantizes the weights that have no stand-in.
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if stand_ins.quantize == "float16" else []
        model = schema.ModelT.InitFromPackedBuf(converter.convert())
    filling.fill(model, stand_ins)
    return model


def report(path: Path, runtime: str) -> None:
    megabytes = path.stat().st_size / 1e6
    log.info("The TFLite model is %s, %.1f MB. It needs TensorFlow Lite %s or newer.", path, megabytes, runtime)


def with_stand_ins(pipeline: Pipeline, quantize: str) -> tuple[Pipeline, StandIns]:
    """Returns the copy of a pipeline that is traced for the converter, and the stand-ins for its matrices."""
    stand_ins, copy = StandIns(quantize), own_copy.sharing_weights(pipeline)
    stand_ins.fit_into(copy.network)
    return copy, stand_ins
