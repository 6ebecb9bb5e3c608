"""A task's input fields as string tensors, and those as code points."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bert_keras.inference import limits
from bert_keras.tasks.base.task import Task
from bert_keras.text import unicode
from bert_keras.text.tokenizer import to_strings


def input_specs(task: Task, fields: Sequence[str]) -> dict[str, tf.TensorSpec]:
    """A text is string[batch]. A list is string[batch, items], padded with empty strings."""
    shapes = {field: [None, None] if field in task.schema.list_fields else [None] for field in fields}
    return {field: tf.TensorSpec(shape, tf.string, field) for field, shape in shapes.items()}


def input_tensors(task: Task, fields: Sequence[str], inputs: Sequence[dict[str, Any]]) -> dict[str, tf.Tensor]:
    tensors = {}
    for field in fields:
        values = [example[field] for example in inputs]
        tensors[field] = _padded_lists(values) if field in task.schema.list_fields else to_strings(values)
    return tensors


def _padded_lists(lists: list[list[str]]) -> tf.Tensor:
    """An empty string is padding, so an item that is empty becomes a space."""
    width, cells = max(*map(len, lists), 1), []
    for items in lists:
        cells += [item or " " for item in items] + [""] * (width - len(items))
    return tf.reshape(to_strings(cells), [len(lists), width])


def join_lines(task: Task, items: tf.Tensor) -> tf.Tensor:
    """string[batch, items] -> string[batch], with one item a line."""
    items = tf.strings.substr(items, 0, limits.max_bytes(task) + 1)
    is_filler = tf.cumsum(tf.strings.length(items), axis=1, reverse=True) < 1
    breaks = tf.where(is_filler | tf.equal(tf.range(tf.shape(items)[1]), 0), "", "\n")
    return tf.strings.reduce_join(breaks + tf.strings.regex_replace(items, "\n", " "), axis=1)


def decode_inputs(task: Task, strings: dict[str, tf.Tensor]) -> dict[str, unicode.Text]:
    """String tensors to code points, in the order of the task's form. A list becomes one item a line."""
    lines = {
        f: join_lines(task, strings[f]) if strings[f].shape.rank == 2 else strings[f]
        for f in task.schema.fields_of(strings)
    }
    return {
        field: unicode.decode_strings(values, limits.max_bytes(task), task.keeps_end) for field, values in lines.items()
    }
