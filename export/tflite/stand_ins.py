"""Keeps the large matrices away from the converter, which would hold about ten copies of each.

In the graph that it converts, a random matrix stands in for each. That is a builtin op which it cannot fold into
a constant, and the op's seeds say which matrix is meant. `filling.py` then puts the real ones in the converted model.
"""

import functools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from bert_keras.errors import check_choice
from bert_keras.export.reduced_layers import ReducedMatrix, Reduction

SEED = 0x6265_7274  # An op with this first seed is a stand-in. Its second is the matrix's number, from 1.
_SCALE_STEPS = 2**20  # A table's scales are kept as integers, which the converter leaves alone.
_VALUES_AT_ONCE = 2**20


class Matrix:
    """[rows, columns]: a table, or a dense layer's kernel with a row for each output."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.shape = values, values.shape

    def parts(self) -> Iterator[np.ndarray]:
        rows = max(_VALUES_AT_ONCE // self.shape[1], 1)
        return (self.values[start : start + rows] for start in range(0, len(self.values), rows))

    @functools.cached_property
    def int8_scales(self) -> np.ndarray:
        """Returns a scale for each row.

        With one scale for all, a few large values, such as those of [CLS], would cost the rest their precision.
        """
        return np.concatenate([np.abs(part).max(1) for part in self.parts()]).clip(1e-20) / 127

    def int8_parts(self) -> Iterator[np.ndarray]:
        return (np.round(part / Matrix(part).int8_scales[:, None]).astype(np.int8) for part in self.parts())


class StandIns(Reduction):
    def __init__(self, quantize: str) -> None:
        check_choice("quantization", quantize, ("none", "int8", "float16"))
        self.quantize = quantize
        self.matrices: list[Matrix] = []

    def matrix(self, values: np.ndarray, bias: np.ndarray | None = None) -> ReducedMatrix:
        self.matrices.append(Matrix(values))
        return _StandIn(self.matrices[-1], len(self.matrices), bias, self.quantize == "int8")

    def small_table(self, values: np.ndarray) -> ReducedMatrix | None:
        """Returns the table rounded to int8, or None in other precisions. The converter would round it too coarsely.

        The table stays a constant and not a random op, so that fixed positions can still be folded.
        """
        return _StandIn(Matrix(values), None, None, is_int8=True) if self.quantize == "int8" else None


class _StandIn(ReducedMatrix):
    def __init__(self, matrix: Matrix, number: int | None, bias: np.ndarray | None, is_int8: bool) -> None:
        self._matrix, self._number, self._bias, self._is_int8 = matrix, number, bias, is_int8

    def whole(self, rows: int = 0) -> tf.Tensor:
        if self._number is None:
            return tf.constant(self._matrix.values)
        return tf.raw_ops.RandomUniform(shape=self._matrix.shape, dtype=tf.float32, seed=SEED, seed2=self._number)

    def times(self, rows: tf.Tensor) -> tf.Tensor:
        product = tf.matmul(rows, self.whole(), transpose_b=True)
        return product if self._bias is None else tf.nn.bias_add(product, self._bias)

    def look_up(self, ids: tf.Tensor) -> tf.Tensor:
        if not self._is_int8:
            return tf.gather(self.whole(), ids)
        if self._number is None:
            rows = tf.gather(np.concatenate(list(self._matrix.int8_parts())), ids)
        else:
            rows = tf.cast(tf.gather(self.whole(), ids), tf.int8)
        scales = self._matrix.int8_scales[:, None]
        unit = float(scales.max()) / _SCALE_STEPS
        steps = tf.gather(np.round(scales / unit).astype(np.int32), ids)
        return tf.cast(rows, tf.float32) * (tf.cast(steps, tf.float32) * unit)
