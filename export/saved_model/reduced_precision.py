"""Serving in int8 or bfloat16: a copy of the model is fitted with reduced parts in place of its own.

The reduced weights are variables, so they are stored and held once, however many signatures read them.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError, check_choice
from bert_keras.export.reduced_layers import ReducedMatrix, Reduction
from bert_keras.inference.pipeline import Pipeline
from bert_keras.inference.predictor import Predictor
from bert_keras.modeling.block import Block
from bert_keras.system.reporting import log
from bert_keras.tasks.base.features import Arrays

PRECISIONS = ("none", "int8", "bfloat16")
_PARTS = 16  # A matrix is rounded in parts, since a table of tokens may be most of the model.
_ZERO = 64  # Weights have seven bits, since without VNNI a sum of two products of eight bits can overflow.


class _Bfloat16Matrix(ReducedMatrix):
    """A bfloat16 matrix [outputs, inputs]. oneDNN reads this layout fastest when it may not keep a packed copy."""

    def __init__(self, matrix: np.ndarray, bias: np.ndarray) -> None:
        self._matrix, self._bias = tf.Variable(tf.cast(matrix, tf.bfloat16)), bias.astype(tf.bfloat16.as_numpy_dtype)

    def enter(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(rows, tf.bfloat16)

    def times(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(rows, self._matrix, transpose_b=True), self._bias)

    def leave(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(rows, tf.float32)

    def look_up(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._matrix, ids), tf.float32)


class _Int8Matrix(ReducedMatrix):
    """An int8 matrix [outputs, inputs] with a scale for each output. Each token gets its own scale, in any batch.

    The kernel transposes its second operand on every call, so the tokens are that one, as columns.
    """

    def __init__(self, matrix: np.ndarray, bias: np.ndarray, kernel: "_Int8Kernel") -> None:
        self._scales = np.maximum(matrix.max(1), -matrix.min(1)).clip(1e-20)[:, None] / (_ZERO - 1)
        parts = zip(np.array_split(matrix, _PARTS), np.array_split(self._scales, _PARTS), strict=True)
        rounded = [(np.round(part / scales) + _ZERO).astype(np.uint8) for part, scales in parts]
        self._matrix = tf.Variable(np.concatenate(rounded))
        self._bias, self._kernel = bias[:, None], kernel

    enter = leave = staticmethod(tf.transpose)

    def times(self, columns: tf.Tensor) -> tf.Tensor:
        scales = tf.reduce_max(tf.abs(columns), 0, keepdims=True) / 127 + 1e-20
        rounded = tf.math.rint(columns * (1 / scales))
        sums = self._kernel(tf.convert_to_tensor(self._matrix), rounded, -_ZERO * tf.reduce_sum(rounded, 0))
        return tf.ensure_shape(sums, [len(self._scales), None]) * scales * self._scales + self._bias

    def look_up(self, ids: tf.Tensor) -> tf.Tensor:
        return (tf.cast(tf.gather(self._matrix, ids), tf.float32) - _ZERO) * tf.gather(self._scales, ids)


class _Int8Kernel(tf.saved_model.experimental.TrackableResource):
    """A product of whole numbers. Without AVX-512, oneDNN's takes a thousand times as long as one of floats.

    A graph cannot ask for the CPU's features, so the two are timed when the model is loaded, and floats stand in.
    """

    def __init__(self) -> None:
        super().__init__()
        self._name = f"int8_is_fast_{uuid.uuid4().hex}"
        try:
            self._initialize()
        except tf.errors.OpError as error:
            raise InputError(
                "int8 needs oneDNN, which is off. On x86-64, set TF_ENABLE_ONEDNN_OPTS=1, or import bert_keras before "
                "TensorFlow and Keras. On other CPUs, use bfloat16."
            ) from error
        if not self._is_fast():
            log.warning("This CPU has no fast int8 product, so here the model is smaller than float32, but slower.")

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name=self._name)

    def _initialize(self) -> tf.Operation:
        def timed(product: Callable[..., tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
            times, sums = [tf.timestamp()], []
            for _ in range(4):
                # The input is not a constant, so each run is really computed.
                ones = tf.fill([256, 256], tf.cast(times[-1] > 0, tf.float32))
                sums.append(tf.reduce_max(product(tf.cast(ones, tf.uint8), ones[:, :32], ones[0, :32])))
                with tf.control_dependencies(sums[-1:]):
                    times.append(tf.timestamp())
            return tf.reduce_min(tf.stack(times[1:]) - tf.stack(times[:-1])), tf.reduce_sum(sums)

        def compare() -> tf.Tensor:
            (seconds, result), (float_seconds, float_result) = timed(_in_int8), timed(_in_float32)
            return (seconds < 10 * float_seconds + 2e-3) & tf.equal(result, float_result)

        is_fast = tf.function(compare, autograph=False)()
        return tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=is_fast)

    def _is_fast(self) -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=tf.bool)

    def __call__(self, *operands: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.reshape(self._is_fast(), []), lambda: _in_int8(*operands), lambda: _in_float32(*operands))


def _in_int8(matrix: tf.Tensor, columns: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    sums, _, _ = tf.raw_ops.QuantizedMatMulWithBias(
        a=tf.bitcast(matrix, tf.quint8), b=tf.bitcast(tf.cast(columns, tf.int8), tf.qint8),
        bias=tf.bitcast(tf.cast(offsets, tf.int32), tf.qint32), min_a=0.0, max_a=255.0, min_b=-127.0, max_b=127.0,
        input_quant_mode="SCALED", name="int8_needs_x86_64_and_TF_ENABLE_ONEDNN_OPTS_1",  # An error shows the name.
    )  # fmt: skip
    return tf.cast(tf.bitcast(sums, tf.int32), tf.float32)


def _in_float32(matrix: tf.Tensor, columns: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    # Without this dependency, all the matrices would be widened to float32 at once, at the start.
    with tf.control_dependencies([tf.identity(columns)]):
        return tf.matmul(tf.cast(matrix, tf.float32), columns) + tf.expand_dims(offsets, 0)


def _gelu(values: tf.Tensor) -> tf.Tensor:
    """Computes the exact GELU, in the order of steps that oneDNN fuses into the product before it."""
    return (tf.math.erf(values * 0.5**0.5) + 1) * 0.5 * values


class ServingReduction(Reduction):
    def __init__(self, precision: str) -> None:
        check_choice("quantization of a SavedModel", precision, PRECISIONS)
        self.resources = [_Int8Kernel()] if precision == "int8" else []  # A SavedModel has to track these.

    def matrix(self, values: np.ndarray, bias: np.ndarray | None = None) -> ReducedMatrix:
        bias = np.zeros(len(values), np.float32) if bias is None else bias
        return _Int8Matrix(values, bias, self.resources[0]) if self.resources else _Bfloat16Matrix(values, bias)

    def activation(self, block: Block) -> Any:
        return _gelu if block.config.hidden_act == "gelu" and not block.config.family.gated else block.activation


class ReducedPipeline(Predictor):
    """Answers as a SavedModel in reduced precision would. It takes over the pipeline that it is given."""

    def __init__(self, pipeline: Pipeline, precision: str) -> None:
        self.task, self.vocabulary, self.tokenizer = pipeline.task, pipeline.vocabulary, pipeline.tokenizer
        self._original, self._precision = pipeline.checkpoint(), precision
        reduction = ServingReduction(precision)
        reduction.fit_into(pipeline.network)
        self.pipeline, self.resources = pipeline, reduction.resources

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (Pipeline.from_checkpoint(self._original, self.task, self.tokenizer), self._precision)

    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        return self.pipeline.answer(fields, inputs)

    def fingerprint(self) -> str:
        return f"{self._original.checksum()} {self.vocabulary.settings()} {self._precision}"
