"""The functions that a SavedModel serves. Each answers any request, so none can fail a server's batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from bert_keras.export.saved_model import json_answers, request_parts
from bert_keras.export.saved_model.request_parts import Signature
from bert_keras.export.tracing import padding_of, span_field, trace
from bert_keras.inference import limits, string_inputs, token_inputs
from bert_keras.inference.pipeline import Pipeline, finish
from bert_keras.tasks.base.abilities import reads_masks
from bert_keras.tasks.base.task import Task, Tensors
from bert_keras.text import flat, packing, unicode
from bert_keras.text.unicode import Text

ID_SPECS = {name: tf.TensorSpec([None, None], tf.int32, name) for name in packing.ENCODER_INPUTS}


def _answer_text(pipeline: Pipeline, strings: Tensors) -> Tensors:
    """Answers a batch of raw texts. Every text signature is this function, traced into a graph."""
    task = pipeline.task
    texts = string_inputs.decode_inputs(task, strings)  # UTF-8 bytes become code points.
    features = task.featurize(pipeline.tokenizer, texts)  # Token ids, segment ids and the padding mask.
    outputs = pipeline.head_outputs(features)  # The network: the encoder and the task's head.
    answer = finish(task.decode(outputs, features), features)  # Label ids, scores and offsets.
    return _with_spans(pipeline, _with_names(pipeline, answer), texts)  # A client gets strings too.


def serving_signatures(pipeline: Pipeline) -> dict[str, Any]:
    """Returns the traced functions by name: two for each form of text input, and those for callers who tokenize."""
    signatures = {}
    for name, fields in pipeline.task.schema.forms.items():
        signatures[name], signatures[json_name(name)] = _text_signatures(pipeline, fields)
    text = {"text": tf.TensorSpec([None], tf.string, "text")}
    of_ids = _bounded(pipeline, lambda ids: _with_names(pipeline, answer_ids(pipeline, ids)), request_parts.row_costs)
    signatures["token_ids"] = trace(of_ids, ID_SPECS)
    signatures["tokenize"] = trace(lambda strings: _tokenize(pipeline, strings["text"]), text)
    for name in pipeline.interface.outputs.per_token:
        per_token = functools.partial(_per_token, pipeline, name)
        signatures[name] = trace(_bounded(pipeline, per_token, request_parts.text_costs), text)
    return signatures


def _bounded(pipeline: Pipeline, function: Signature, costs: Callable[[Task, Tensors], tf.Tensor]) -> Signature:
    if not request_parts.needs_parts(pipeline.task):
        return function
    return lambda inputs: request_parts.in_parts(function, inputs, costs(pipeline.task, inputs))


def json_name(form: str) -> str:
    return "json" if form == "serving_default" else f"json_{form}"


def _text_signatures(pipeline: Pipeline, fields: Sequence[str]) -> tuple[Any, Any]:
    """Returns one input form's two signatures, which answer with tensors and with JSON.

    They share one graph, which takes a list as a string with one item on each line.
    """
    task = pipeline.task
    lists = [field for field in fields if field in task.schema.list_fields]
    specs = {field: tf.TensorSpec([None], tf.string, field) for field in fields}
    answer_lines = trace(_bounded(pipeline, functools.partial(_answer_text, pipeline), request_parts.text_costs), specs)

    def as_tensors(strings: Tensors) -> Tensors:
        answer = answer_lines(**strings | {field: string_inputs.join_lines(task, strings[field]) for field in lists})
        # The parts of a request that the server has split must come back equally wide, whatever they held.
        for name in _outputs_by_item(pipeline, answer) if lists else ():
            answer[name] = _as_wide_as(answer[name], strings[lists[0]])
        return answer

    def as_json(strings: Tensors) -> Tensors:
        answer = answer_lines(
            **strings | {field: tf.strings.regex_replace(strings[field], "\n+$", "") for field in lists}
        )
        return {"json": json_answers.encode(answer, pipeline.interface.outputs.lengths)}

    return trace(as_tensors, string_inputs.input_specs(task, fields)), trace(as_json, specs)


def _outputs_by_item(pipeline: Pipeline, answer: Tensors) -> list[str]:
    """Returns the names of the outputs with an entry for each item of a list, such as a tag for each word."""
    return [
        name
        for name in pipeline.interface.outputs.lengths
        if name in answer and answer[name].shape[1:].as_list() == [None]
    ]


def _as_wide_as(values: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    width = tf.shape(items)[1]
    return tf.pad(values, [[0, 0], [0, width]], constant_values=padding_of(values))[:, :width]


def may_be_split(pipeline: Pipeline, signatures: dict[str, Any]) -> bool:
    """Returns whether a server may split a request, which it may if every output's width follows from its shape.

    That need not hold for a user's own task.
    """
    task = pipeline.task
    for name, signature in signatures.items():
        outputs = signature.structured_outputs
        has_list = any(field in task.schema.list_fields for field in task.schema.forms.get(name, ()))
        open_widths = {output for output, values in outputs.items() if not values.shape[1:].is_fully_defined()}
        if open_widths - set(_outputs_by_item(pipeline, outputs) if has_list else ()):
            return False
    return True


def _with_spans(pipeline: Pipeline, answer: Tensors, texts: dict[str, Text]) -> Tensors:
    """Adds the text of each span, such as an entity or an answer, to its offsets."""
    spans = {}
    for name, span in pipeline.interface.outputs.spans.items():
        field = span_field(span, texts)
        text = texts[field]
        if field in pipeline.task.schema.list_fields:  # Its items are separated by spaces, as in Python.
            is_break = tf.equal(text.code_points, unicode.LINE_FEED)
            text = text._replace(code_points=tf.where(is_break, ord(" "), text.code_points))
        spans[name] = _cut(text, answer[span.start], answer[span.end])
    return answer | spans


def _with_names(pipeline: Pipeline, answer: Tensors) -> Tensors:
    """Adds the name of each label to its id. An id of -1 is padding, and gets an empty name."""
    outputs = pipeline.interface.outputs.labels.items()
    return answer | {name: tf.gather(["", *names], answer[ids] + 1) for name, (ids, names) in outputs if ids in answer}


def _cut(text: Text, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns the spans as strings. They are encoded from code points, so they are valid UTF-8 whatever came in."""
    origins = tf.reshape(flat.indices(tf.equal(text.positions, 0)), [-1] + [1] * (starts.shape.rank - 1))
    spans = unicode.encode_spans(text.code_points, tf.reshape(origins + starts, [-1]), tf.reshape(ends - starts, [-1]))
    return tf.ensure_shape(tf.reshape(spans, tf.shape(starts)), starts.shape)


def answer_ids(pipeline: Pipeline, inputs: Tensors) -> Tensors:
    """Answers a batch of token ids. Rows are cut at max_length, and an id outside the vocabulary is read as [UNK]."""
    task, vocabulary = pipeline.task, pipeline.vocabulary
    rows = {name: packing.to_width(inputs[name], task.max_length) for name in packing.ENCODER_INPUTS}
    is_real = tf.not_equal(rows["padding_mask"], 0)
    length = tf.maximum(tf.reduce_max(flat.integers(is_real) * (tf.range(task.max_length) + 1)), 1)
    is_known = (rows["token_ids"] >= 0) & (rows["token_ids"] < len(vocabulary.tokens))
    rows = {
        "token_ids": tf.where(is_known & is_real, rows["token_ids"], vocabulary.ids[vocabulary.unknown]),
        "segment_ids": tf.maximum(rows["segment_ids"], 0),
        "padding_mask": flat.integers(is_real),
    }
    features = token_inputs.features_of_ids(
        task, {name: values[:, :length] for name, values in rows.items()}, vocabulary
    )
    features["truncated"] |= tf.reduce_any(tf.not_equal(inputs["padding_mask"][:, task.max_length :], 0), 1)
    outputs = pipeline.network.run(features)
    if pipeline.interface.outputs.spans:  # A task that finds spans answers here with a score for each token.
        outputs = {name: _zero_at_padding(values, features["padding_mask"]) for name, values in outputs.items()}
    answer = finish(
        task.decode(outputs, features) if token_inputs.decodes_rows(task, vocabulary) else outputs, features
    )
    return {name: _fixed_width(values, task.max_length) for name, values in answer.items()}


def _zero_at_padding(values: tf.Tensor, padding_mask: tf.Tensor) -> tf.Tensor:
    """Zeroes an output at padding, so that it does not depend on other requests.

    A head scores padding too, but only as far as the batch's longest row.
    """
    if values.shape.rank < 2 or values.shape[1] is not None:
        return values
    is_real = tf.reshape(padding_mask > 0, [*tf.unstack(tf.shape(padding_mask)), *[1] * (values.shape.rank - 2)])
    return tf.where(is_real, values, tf.zeros((), values.dtype))


def _fixed_width(values: tf.Tensor, width: int) -> tf.Tensor:
    return packing.to_width(values, width) if values.shape.rank > 1 and values.shape[1] is None else values


def _tokenize(pipeline: Pipeline, strings: tf.Tensor) -> Tensors:
    """Returns each text's first max_length tokens, with their offsets."""
    task = pipeline.task
    text = unicode.decode_strings(strings, limits.max_bytes(task))
    rows = pipeline.tokenizer.rows([text], task.max_length, pad=True, read_masks=reads_masks(task))
    return rows | {"num_tokens": tf.reduce_sum(rows["padding_mask"], 1)}


def _per_token(pipeline: Pipeline, name: str, strings: Tensors) -> Tensors:
    rows = _tokenize(pipeline, strings["text"])
    length = tf.maximum(tf.reduce_max(rows["num_tokens"]), 1)
    outputs = pipeline.network.run({field: rows[field][:, :length] for field in packing.ENCODER_INPUTS})
    return rows | {name: packing.to_width(outputs[name], pipeline.task.max_length)}
