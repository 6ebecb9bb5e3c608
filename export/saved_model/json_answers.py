"""Writes each example's answer as one JSON object, in the graph.

A tensor has one width for the whole batch, so a tagger returns room for thousands of entities with every text.
A string has any length: here each list holds only its real items.
"""

import json
from collections.abc import Mapping

import tensorflow as tf

from bert_keras.tasks.base.task import Tensors
from bert_keras.text import flat


def encode(answer: Tensors, list_lengths: Mapping[str, str]) -> tf.Tensor:
    """Returns a JSON string for each example.

    `list_lengths` names, for each output that is a padded list, the output that counts its items.
    """
    members = [
        f"{json.dumps(name)}:" + _value(values, answer[list_lengths[name]] if name in list_lengths else None)
        for name, values in answer.items()
    ]
    objects = "{" + tf.strings.join(members, ",") + "}"
    # Control characters occur only inside strings, so they can be escaped once, in the whole object.
    for code in range(0x20):
        objects = tf.strings.regex_replace(objects, rf"\x{code:02x}", rf"\\u{code:04x}")
    return objects


def _value(values: tf.Tensor, counts: tf.Tensor | None) -> tf.Tensor:
    """[batch, ...] -> string[batch], with a level of brackets for each axis after the first."""
    if counts is not None:
        values = values[:, : tf.maximum(tf.reduce_max(counts), 0)]
    texts = _scalars(values)
    while texts.shape.rank > (1 if counts is None else 2):
        texts = "[" + tf.strings.reduce_join(texts, -1, separator=",") + "]"
    if counts is None:
        return texts
    columns = tf.range(tf.shape(texts)[1])
    items = tf.where(columns < flat.column(counts), tf.where(columns > 0, ",", "") + texts, "")
    return "[" + tf.strings.reduce_join(items, 1) + "]"


def _scalars(values: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.string:
        return '"' + tf.strings.regex_replace(values, r'["\\]', r"\\\0") + '"'
    if values.dtype.is_floating:  # Nine digits identify a float32. JSON has no NaN.
        return tf.where(tf.math.is_finite(values), tf.strings.as_string(values, 9, shortest=True), "null")
    return tf.strings.as_string(values)
