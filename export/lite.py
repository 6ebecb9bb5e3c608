"""A TFLite file with builtin ops only. It is run, compared with the pipeline, and only then published."""

import itertools
import statistics
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras import storage
from bert_keras.checkpoints import native
from bert_keras.checkpoints.vocabulary import write_lines
from bert_keras.data.examples import ReadOptions
from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.export import lite_signatures, quantization, signatures, verification
from bert_keras.export.loading import LiteModel
from bert_keras.export.serving import exportable
from bert_keras.pipeline import Pipeline
from bert_keras.reporting import log, progress
from bert_keras.tasks import units

_COMPARED_EXAMPLES = 500
_LEAST_AGREEMENT = 0.9
# The relative error of the typical input, past which a file is broken rather than rounded.
_LARGEST_ERROR = {"none": 1e-3, "float16": 0.05, "int8": 0.25}


def tflite(
    pipeline: Pipeline,
    output: storage.PathLike,
    *,
    quantize: str = "none",
    inputs: str | None = None,
    fixed_length: int | None = None,
    data: Any = None,
    **options: Any,
) -> Path:
    """Writes a .tflite file, and reports its size, latency and agreement with the pipeline (on `data`, if given).

    `inputs` is "text", the default for WordPiece models, or "ids", which may have a `fixed_length`.
    `quantize` is "none", "int8" or "float16". `options` say how `data` is read, as for `evaluate`.
    """
    path, pipeline = Path(output).expanduser(), exportable(pipeline)
    inputs = _choose_inputs(pipeline, inputs, fixed_length)
    check_choice("quantization", quantize, _LARGEST_ERROR)
    _check_target(path)
    task, reading = pipeline.task, ReadOptions.of(options)
    if data is None:
        examples = [probe for fields in task.forms().values() for probe in verification.probes(pipeline, fields)]
    else:
        examples = list(itertools.islice(units.stream_examples(task, data, False, reading), _COMPARED_EXAMPLES))
        check_range("The number of examples in the data", len(examples), 1)
    if fixed_length is not None:
        pipeline = pipeline.rebuilt(unpadded=False, max_length=fixed_length)  # Delegates need static shapes.

    log.info("Converting to TFLite.")
    with storage.staged(path) as aside:
        aside.write_bytes(_convert(pipeline, inputs, fixed_length, quantize))
        _attach_description(aside, pipeline, {"inputs": inputs, "fixed_length": fixed_length})
        _verify(pipeline, LiteModel(aside, type(task)), examples, quantize)
    log.info("The TFLite model is %s, %.1f MB.", path, path.stat().st_size / 1e6)
    return path


def _choose_inputs(pipeline: Pipeline, inputs: str | None, fixed_length: int | None) -> str:
    takes_text = pipeline.vocabulary.algorithm == "wordpiece" and fixed_length is None
    if inputs is None and not takes_text:
        log.info("This file takes token ids: raw text needs a WordPiece vocabulary and a dynamic length.")
    inputs = inputs or ("text" if takes_text else "ids")
    check_choice("kind of inputs", inputs, ("text", "ids"))
    if inputs == "text" and not takes_text:
        raise InputError(
            "A TFLite file takes raw text only with a WordPiece vocabulary and no fixed length. Pass --inputs ids."
        )
    return inputs


def _check_target(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a TFLite model is one file. Pass a name such as model.tflite.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(8)[4:] != b"TFL3":
                raise InputError(
                    f"{path} exists and is not a TFLite model, so it is not overwritten. Choose another name."
                )


def _convert(pipeline: Pipeline, inputs: str, fixed_length: int | None, quantize: str) -> bytes:
    if quantize == "int8":
        pipeline = quantization.with_int8_tables(pipeline)
    functions = (
        lite_signatures.text_signatures(pipeline)
        if inputs == "text"
        else lite_signatures.id_signatures(pipeline, fixed_length)
    )
    module = signatures.module_of(pipeline)
    del module.tokenizer_resources
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, functions)
        order = sorted(functions, key=lambda name: name != "serving_default")
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=order)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if quantize != "none":
            # For int8, weights alone: activations are scaled as they come, which is what keeps BERT accurate.
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
        return converter.convert()


def _attach_description(path: Path, pipeline: Pipeline, how: dict[str, Any]) -> None:
    """A zip after the model is TFLite's own convention for the files that travel with it."""
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(path, "a") as archive:
        folder = Path(name)
        native.write_description(pipeline.checkpoint(), folder, tflite=how)
        if labels := pipeline.task.settings().get("labels"):
            write_lines(folder / "labels.txt", labels)
        for output, (_, names) in pipeline.task.label_outputs(pipeline.vocabulary).items():
            storage.write_json(folder / f"{output}.json", names)
        for file in sorted(folder.iterdir()):
            archive.writestr(zipfile.ZipInfo(file.name), file.read_bytes())


def _verify(pipeline: Pipeline, model: LiteModel, examples: list[Any], quantize: str) -> None:
    agreements, errors, seconds = [], [], []
    for example in progress("Checking", examples, unit=" texts", leave=False):
        fields = pipeline.task.fields_of(example)
        expected, started = pipeline.answer(fields, [example]), time.perf_counter()
        actual = model.answer(fields, [example])
        seconds.append(time.perf_counter() - started)
        agreement, error = verification.compare(expected, actual, ignored=pipeline.task.runners_up)
        agreements.append(agreement)
        errors.append(error)
    agreement, error = statistics.mean(agreements), statistics.median(errors)
    summary = f"{agreement:.1%} of {len(examples)} answers equal the float model's, with a median error of {error:.2g}"
    # Among a few inputs, one near tie weighs too much to judge a rounded model by.
    least = _LEAST_AGREEMENT if len(examples) >= 100 else 0.5
    if agreement < least or not error <= _LARGEST_ERROR[quantize] or not np.isfinite(errors).all():
        raise InputError(f"The TFLite file was not written: only {summary}. Try --quantize float16 or none.")
    log.info("In LiteRT, %s. A text takes %.1f ms (median).", summary, 1000 * statistics.median(seconds))
