"""A TFLite file with builtin ops only. It is run, compared with the pipeline, and only then published."""

import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.export import lite_file, lite_signatures, quantization, signatures, verification
from bert_keras.export.loading import LiteModel
from bert_keras.export.serving import exportable
from bert_keras.pipelines import batching, string_inputs
from bert_keras.pipelines.pipeline import Pipeline
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system import storage
from bert_keras.system.reporting import log, progress
from bert_keras.tasks.reading import stream_examples
from bert_keras.text import packing

_BYTES_A_TOKEN = 16  # Four times what English or Chinese needs, so a text of a few windows fits.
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
    max_bytes: int | None = None,
    data: Data | None = None,
    **options: Unpack[ReadOptions],
) -> Path:
    """Writes a .tflite file of builtin ops, once it has run and agreed with the pipeline.

    Args:
        pipeline: The model.
        output: The file.
        quantize: "none", "int8" or "float16".
        inputs: "text", the default for WordPiece models, or "ids", the default with a `fixed_length`.
        fixed_length: Gives every input and output a static shape, with this many tokens in a row.
        max_bytes: The size to which a text is padded with zeros, where text has a `fixed_length`.
        data: Inputs on which the agreement is measured, in place of a few built-in ones.
        **options: How `data` is read.

    Returns:
        The file's path.

    Example:
        bk.export.tflite(bk.load("runs/reviews"), "reviews.tflite", quantize="int8", data="reviews.csv")
    """
    path, pipeline = Path(output).expanduser(), exportable(pipeline)
    inputs = _choose_inputs(pipeline, inputs, fixed_length)
    lite_file.check_target(path)
    if fixed_length is not None:  # Delegates need the padded layout, but cannot run the tokenizer anyway.
        pipeline = pipeline.rebuilt(unpadded=inputs == "text", max_length=fixed_length)
    max_bytes = _choose_max_bytes(pipeline, max_bytes, inputs == "text" and fixed_length is not None)
    examples = examples_to_check(pipeline, data, options)
    if inputs == "text":
        functions, order = (
            functools.partial(lite_signatures.text_signatures, max_bytes=max_bytes),
            pipeline.task.forms(),
        )
    else:
        functions = functools.partial(lite_signatures.id_signatures, length=fixed_length)
        order = {"serving_default": packing.ENCODER_INPUTS}

    with storage.staged(path) as aside:
        runtime = lite_file.write(aside, convert(pipeline, functions, quantize), order, {})
        description = {"inputs": inputs, "fixed_length": fixed_length, "max_bytes": max_bytes}
        lite_file.append_description(aside, pipeline, description)
        model = LiteModel(aside, type(pipeline.task))
        verify(pipeline, model.answer, _that_fit(model, examples), quantize)
    report(path, runtime)
    return path


def _choose_inputs(pipeline: Pipeline, inputs: str | None, fixed_length: int | None) -> str:
    is_wordpiece = pipeline.vocabulary.algorithm == "wordpiece"
    if inputs is None:
        inputs = "text" if is_wordpiece and fixed_length is None else "ids"
        if inputs == "ids":
            reason = "For raw text, add --inputs text." if is_wordpiece else "Raw text needs a WordPiece vocabulary."
            log.info("This file takes token ids. %s", reason)
    check_choice("kind of inputs", inputs, ("text", "ids"))
    if inputs == "text" and not is_wordpiece:
        raise InputError("A TFLite file takes raw text only with a WordPiece vocabulary. Pass --inputs ids.")
    return inputs


def _choose_max_bytes(pipeline: Pipeline, max_bytes: int | None, is_fixed_text: bool) -> int | None:
    if max_bytes is None:
        return _BYTES_A_TOKEN * pipeline.task.max_length if is_fixed_text else None
    if not is_fixed_text:
        raise InputError("--max_bytes is the size of a fixed text input. Add --inputs text and --fixed_length.")
    check_range("max_bytes", max_bytes, 8, string_inputs.max_bytes(pipeline.task))
    return int(max_bytes)


def examples_to_check(pipeline: Pipeline, data: Any, options: ReadOptions) -> list[Any]:
    task = pipeline.task
    check_names(options, ReadOptions)
    if data is None:
        return [probe for fields in task.forms().values() for probe in verification.probes(pipeline, fields)]
    examples = list(itertools.islice(stream_examples(task, data, False, options), _COMPARED_EXAMPLES))
    check_range("The number of examples in the data", len(examples), 1)
    return examples


def _that_fit(model: LiteModel, examples: list[Any]) -> list[Any]:
    """The pipeline reads more of a text than a fixed input holds, so their answers to it cannot be compared."""
    fitting = list(filter(model.fits, examples))
    if not fitting:
        raise InputError(f"None of the {len(examples)} texts to check with fits in the input. Raise --max_bytes.")
    if cut := len(examples) - len(fitting):
        log.warning("%d of %d texts do not fit in --max_bytes, and are left out of the check.", cut, len(examples))
    return fitting


def convert(pipeline: Pipeline, functions: Callable[[Pipeline], dict[str, Any]], quantize: str) -> bytes:
    check_choice("quantization", quantize, _LARGEST_ERROR)
    log.info("Converting to TFLite.")
    if quantize == "int8":
        pipeline = quantization.with_int8_tables(pipeline)
    module = signatures.module_of(pipeline)
    del module.tokenizer_resources
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, traced := functions(pipeline))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=list(traced))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if quantize != "none":
            # For int8, weights alone: activations are scaled as they come, which is what keeps BERT accurate.
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
        return converter.convert()


def verify(
    pipeline: Pipeline, answer: batching.Answer, examples: list[Any], quantize: str, compared: tuple[str, ...] = ()
) -> None:
    """Refuses a file whose `answer` is not the pipeline's, in the `compared` outputs or else in all."""
    agreements, errors, seconds = [], [], []
    with verification.on_cpu(pipeline) as reference:
        for example in progress("Checking", examples, unit=" texts", leave=False):
            fields = pipeline.task.fields_of(example)
            (expected,), started = reference.answer(fields, [example]), time.perf_counter()
            actual = answer(fields, [example])
            seconds.append(time.perf_counter() - started)
            expected = {name: expected[name] for name in compared or expected}
            agreement, error = verification.compare([expected], actual, ignored=pipeline.task.runners_up)
            agreements.append(agreement)
            errors.append(error)
    agreement, error = statistics.mean(agreements), statistics.median(errors)
    summary = f"{agreement:.1%} of {len(examples)} answers equal the float model's, with a median error of {error:.2g}"
    if compared:
        summary = f"the median error of {len(examples)} answers, against the float model's, is {error:.2g}"
    # With few inputs, a single near tie would fail a good quantized model.
    least = _LEAST_AGREEMENT if len(examples) >= 100 else 0.5
    if agreement < least or not error <= _LARGEST_ERROR[quantize] or not np.isfinite(errors).all():
        raise InputError(f"The TFLite file was not written: {summary}. Try --quantize float16 or none.")
    log.info("In LiteRT, %s. A text takes %.1f ms (median).", summary, 1000 * statistics.median(seconds))


def report(path: Path, runtime: str) -> None:
    megabytes = path.stat().st_size / 1e6
    log.info("The TFLite model is %s, %.1f MB. It needs TensorFlow Lite %s or newer.", path, megabytes, runtime)
