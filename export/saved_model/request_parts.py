"""Answers a large request a few examples at a time, so that a call's memory does not grow with its size."""

from collections.abc import Callable

import tensorflow as tf

from bert_keras.export import tracing
from bert_keras.tasks.base import by_length
from bert_keras.tasks.base.task import Task, Tensors
from bert_keras.text import flat
from bert_keras_runtime.interface import MAX_CHOICES

# A part's cost is counted in bytes of text, each of which may be a token. A batch of ordinary sentences is one part.
_COST_A_PART = 8192
Signature = Callable[[Tensors], Tensors]


def needs_parts(task: Task) -> bool:
    """Returns whether the task's requests are answered in parts. If not, a batch of 32 is small for any texts."""
    return task.max_tokens > 2 * by_length.SHORT_ROW or bool(task.schema.list_fields) or task.generated_tokens > 0


def text_costs(task: Task, strings: Tensors) -> tf.Tensor:
    """Returns each example's cost [batch], which is at least the number of its tokens that the network reads."""
    costs = sum(tf.minimum(tf.strings.length(values), task.max_tokens) for values in strings.values()) + 2
    if "choices" in strings:  # Each choice makes a row with the whole text.
        choices = tf.strings.length(tf.strings.regex_replace(strings["choices"], "[^\n]", "")) + 1
        return tf.minimum(costs, task.max_length) * tf.minimum(choices, MAX_CHOICES)
    return costs + _generation_cost(task)


def row_costs(task: Task, inputs: Tensors) -> tf.Tensor:
    tokens = tf.reduce_sum(flat.integers(tf.not_equal(inputs["padding_mask"], 0)), 1)
    return 2 * tf.minimum(tokens, task.max_length) + 2 + _generation_cost(task)


def _generation_cost(task: Task) -> int:
    """Returns the cost of the generated tokens.

    Each has a logit for every token of the vocabulary, so it weighs more than one that is read.
    """
    return 4 * task.generated_tokens


def in_parts(function: Signature, inputs: Tensors, costs: tf.Tensor) -> Tensors:
    """Returns `function(inputs)`, computed part by part. An example that exceeds a part's cost is a part alone."""
    specs = {name: tf.TensorSpec([None, *values.shape[1:]], values.dtype) for name, values in inputs.items()}
    traced = tf.function(function, autograph=False).get_concrete_function(specs)
    outputs = traced.structured_outputs
    starts = tf.cumsum(costs, exclusive=True)

    def add_part(first: tf.Tensor, so_far: Tensors) -> tuple[tf.Tensor, Tensors]:
        fitting = tf.reduce_sum(flat.integers(starts + costs <= starts[first] + _COST_A_PART))
        stop = tf.maximum(fitting, first + 1)
        answer = traced({name: values[first:stop] for name, values in inputs.items()})
        return stop, {name: _appended(so_far[name], answer[name], outputs[name].shape) for name in outputs}

    nothing = {name: tf.zeros([0, *(size or 0 for size in one.shape[1:])], one.dtype) for name, one in outputs.items()}
    shapes = {name: tf.TensorShape([None, *one.shape[1:]]) for name, one in outputs.items()}
    _, answers = tf.while_loop(
        lambda first, _: first < tf.size(costs),
        add_part,
        (0, nothing),
        shape_invariants=(tf.TensorShape([]), shapes),
        parallel_iterations=1,
    )
    return answers


def _appended(first: tf.Tensor, second: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Joins the outputs of two parts. An output whose width follows its inputs is padded to the wider one."""
    if not shape[1:].is_fully_defined():
        widths = tf.maximum(tf.shape(first), tf.shape(second))
        first, second = (_padded(part, widths) for part in (first, second))
    return tf.ensure_shape(tf.concat([first, second], 0), [None, *shape[1:]])


def _padded(values: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    lacking = tf.unstack(widths - tf.shape(values), values.shape.rank)[1:]
    return tf.pad(values, [[0, 0], *([0, size] for size in lacking)], constant_values=tracing.padding_of(values))
