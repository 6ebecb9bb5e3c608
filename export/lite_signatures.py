"""The functions of a TFLite file, made of builtin ops alone."""

import functools
from typing import Any

import tensorflow as tf

from bert_keras import predictor
from bert_keras.export.signatures import span_field, trace
from bert_keras.pipeline import Pipeline
from bert_keras.tasks.contract import Tensors
from bert_keras.text import packing, unicode
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.text.wordpiece import BuiltinWordPiece


def text_signatures(pipeline: Pipeline) -> dict[str, Any]:
    """One example a call: each field is its UTF-8 bytes, and a list has one item a line."""
    task = pipeline.task
    tokenizer = Tokenizer(pipeline.vocabulary, BuiltinWordPiece(pipeline.vocabulary))

    def answer(inputs: Tensors) -> Tensors:
        decoded = {f: unicode.decode_bytes(inputs[f], predictor.max_bytes(task)) for f in task.fields_of(inputs)}
        texts = {field: text for field, (text, _) in decoded.items()}
        outputs = pipeline.run(texts, tokenizer, functools.partial(pipeline.network.run, for_tflite=True))
        for span in task.span_outputs().values():
            byte_offsets = decoded[span_field(span, texts)][1]
            outputs |= {f"{name}_byte": tf.gather(byte_offsets, outputs[name]) for name in (span.start, span.end)}
        return outputs

    return {
        name: trace(answer, {field: tf.TensorSpec([None], tf.uint8, field) for field in fields})
        for name, fields in task.forms().items()
    }


def id_signatures(pipeline: Pipeline, length: int | None) -> dict[str, Any]:
    """The conventional model: the head's own outputs, and the decoded answer where that needs no text."""
    task = pipeline.task

    def answer(inputs: Tensors) -> Tensors:
        features = task.features_of_ids(inputs, pipeline.vocabulary)
        outputs = pipeline.network.run(features, for_tflite=True)
        raw = {f"head_{name}": values for name, values in outputs.items() if name not in task.large_outputs()}
        decoded = task.decode_rows(outputs, features)
        return raw | ({} if decoded is outputs else decoded)

    shape = [None, None] if length is None else [1, length]
    return {
        "serving_default": trace(
            answer, {name: tf.TensorSpec(shape, tf.int32, name) for name in packing.ENCODER_INPUTS}
        )
    }
