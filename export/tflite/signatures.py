"""The functions of a TFLite file, made of builtin ops alone."""

import contextvars
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bert_keras.errors import InputError
from bert_keras.export.tracing import padding_of, span_field, trace
from bert_keras.inference import limits, token_inputs
from bert_keras.inference.pipeline import Pipeline
from bert_keras.modeling import layout
from bert_keras.tasks.base.registry import BUILT_IN
from bert_keras.tasks.base.task import Tensors
from bert_keras.text import flat, packing, unicode
from bert_keras.text.tokenizer import Tokenizer
from bert_keras_runtime.lite_file import batch_signature


def text_signatures(pipeline: Pipeline, max_bytes: int | None) -> dict[str, Any]:
    """Returns the signatures that take text. A field is its UTF-8 bytes, and a list has one item a line.

    Each takes one example a call, except the batch signature.

    With `max_bytes`, each field is padded with zeros to that size, and every output has a fixed shape.
    """
    task = pipeline.task
    tokenizer = pipeline.tokenizer.in_builtin_ops()

    def network(features: Tensors) -> Tensors:
        layout.has_one_row.set(_has_one_row(pipeline))
        return pipeline.network.run(features, for_tflite=True)

    def decode(utf8: tf.Tensor) -> tuple[unicode.Text, tf.Tensor]:
        return decode_zero_filled(utf8) if max_bytes else unicode.decode_bytes(utf8, limits.max_bytes(task))

    def answer(inputs: Tensors) -> Tensors:
        decoded = {field: decode(inputs[field]) for field in task.schema.fields_of(inputs)}
        texts = {field: text for field, (text, _) in decoded.items()}
        outputs = contextvars.copy_context().run(pipeline.run, texts, tokenizer, network)
        for span in pipeline.interface.outputs.spans.values():
            text, byte_offsets = decoded[span_field(span, texts)]
            utf16_offsets = tf.cumsum(1 + flat.integers(text.code_points > 0xFFFF), exclusive=True)
            for unit, offsets in (("byte", byte_offsets), ("utf16", utf16_offsets)):
                outputs |= {f"{name}_{unit}": tf.gather(offsets, outputs[name]) for name in (span.start, span.end)}
        if not max_bytes:
            return outputs
        # A list has no more items than bytes, and a row no more tokens than max_length.
        return {name: static_output(name, values, max(max_bytes, task.max_length)) for name, values in outputs.items()}

    signatures = {
        name: trace(answer, {field: tf.TensorSpec([max_bytes], tf.uint8, field) for field in fields})
        for name, fields in task.schema.forms.items()
    }
    # Early exit saves its time text by text, since TFLite mishandles the empty batch that is left when all have gone.
    if not max_bytes and not pipeline.network.reads_whole_batch:
        signatures[batch_signature("serving_default")] = _batch_signature(pipeline, tokenizer)
    return signatures


def _has_one_row(pipeline: Pipeline) -> bool:
    """Returns whether an example is always one row with no padding. For a user's own task, that is unknown."""
    task = pipeline.task
    has_windows = task.max_tokens > task.max_length
    return task.name in BUILT_IN and task.answers_rows_alone and not (has_windows or pipeline.network.reads_whole_batch)


def _batch_signature(pipeline: Pipeline, tokenizer: Tokenizer) -> Any:
    """Returns the signature for several examples a call.

    Each field is its texts' UTF-8 end to end, with their lengths in bytes.
    """
    task, specs = pipeline.task, {}
    fields = task.schema.forms["serving_default"]
    for field in fields:
        specs[field] = tf.TensorSpec([None], tf.uint8, field)
        specs[f"{field}_lengths"] = tf.TensorSpec([None], tf.int32, f"{field}_lengths")

    def answer(inputs: Tensors) -> Tensors:
        limit = limits.max_bytes(task)
        texts = {f: unicode.decode_end_to_end(inputs[f], inputs[f"{f}_lengths"], limit) for f in fields}
        return pipeline.run(texts, tokenizer, functools.partial(pipeline.network.run, for_tflite=True))

    return trace(answer, specs)


def input_order(pipeline: Pipeline, inputs: str) -> dict[str, Sequence[str]]:
    """Returns, for each signature, the order in which an interpreter takes its inputs by position."""
    if inputs == "ids":
        return {"serving_default": packing.ENCODER_INPUTS}
    forms = pipeline.task.schema.forms
    of_batch = [name for field in forms["serving_default"] for name in (field, f"{field}_lengths")]
    return {**forms, batch_signature("serving_default"): of_batch}


def decode_zero_filled(utf8: tf.Tensor) -> tuple[unicode.Text, tf.Tensor]:
    """Decodes UTF-8 that is padded with zeros, and returns the text and its byte offsets.

    A text that fills its buffer counts as truncated, since that is how one arrives that did not fit.
    """
    values, capacity = tf.cast(utf8, tf.int32), utf8.shape[0]
    size = tf.reduce_max(tf.where(values > 0, tf.range(capacity) + 1, 0))
    text, byte_offsets = unicode.decode_bytes(values, size)
    return text._replace(clipped=tf.reshape(tf.equal(size, capacity), [1])), byte_offsets


def static_output(name: str, values: tf.Tensor, open_width: int) -> tf.Tensor:
    """Returns one example's output with a fixed shape, as int32 or float32.

    LiteRT.js and Kotlin share no other types.
    """
    values = tf.cast(values, tf.float32 if values.dtype.is_floating else tf.int32)
    if not values.shape[2:].is_fully_defined():
        raise InputError(
            f"The output {name} has the shape {values.shape}, which cannot be made static. "
            "Give it a fixed size in the task's decode, or leave out --fixed_length."
        )
    if values.shape.rank > 1 and values.shape[1] is None:
        values = packing.to_width(values, open_width, padding_of(values))
    return tf.reshape(values, [1, *values.shape[1:]])


def id_signatures(pipeline: Pipeline, length: int | None) -> dict[str, Any]:
    """Returns the signature for token ids. It gives the head's outputs, and any answer that needs no text."""
    task = pipeline.task

    def answer(inputs: Tensors) -> Tensors:
        features = token_inputs.features_of_ids(task, inputs, pipeline.vocabulary)
        outputs = pipeline.network.run(features, for_tflite=True)
        per_token = pipeline.interface.outputs.per_token
        raw = {f"head_{name}": values for name, values in outputs.items() if name not in per_token}
        return raw | task.decode(outputs, features) if token_inputs.decodes_rows(task, pipeline.vocabulary) else raw

    shape = [None, None] if length is None else [1, length]
    return {
        "serving_default": trace(
            answer, {name: tf.TensorSpec(shape, tf.int32, name) for name in packing.ENCODER_INPUTS}
        )
    }
