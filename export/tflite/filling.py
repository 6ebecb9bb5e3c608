"""Puts the real matrices in a converted model, in the place of their stand-ins and in the chosen precision."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bert_keras.export.tflite.stand_ins import SEED, Matrix, StandIns

_OPS, _TYPES = schema.BuiltinOperator, schema.TensorType
# The versions of the ops that take such weights, and the first runtime that has them all.
_INT8_VERSIONS = {_OPS.FULLY_CONNECTED: 12, _OPS.GATHER: 2}
_FLOAT16_DEQUANTIZE_VERSION = 3
_INT8_RUNTIME = b"2.17.0"


class LargeBuffer(NamedTuple):
    """Weights that are written to the file part by part."""

    size: int  # In bytes.
    parts: Callable[[], Iterator[np.ndarray]]


def fill(model: schema.ModelT, stand_ins: StandIns) -> None:
    filler = _Filler(model, stand_ins)
    if stand_ins.quantize == "int8" and stand_ins.matrices:
        runtime = runtime_buffer(model)
        runtime.data = max(bytes(runtime.data).rstrip(b"\0"), _INT8_RUNTIME, key=lambda v: [*map(int, v.split(b"."))])
    for subgraph in model.subgraphs:
        subgraph.operators = [op for op in subgraph.operators or () if filler.keeps(op, subgraph)]


def runtime_buffer(model: schema.ModelT) -> schema.BufferT:
    """Returns the buffer that names the oldest runtime that loads the model."""
    (entry,) = (entry for entry in model.metadata if entry.name == b"min_runtime_version")
    return model.buffers[entry.buffer]


class _Filler:
    def __init__(self, model: schema.ModelT, stand_ins: StandIns) -> None:
        self._model, self._stand_ins = model, stand_ins
        # These are remembered, so that all signatures share each matrix.
        self._buffers: dict[tuple[Matrix, int], int] = {}

    def keeps(self, op: schema.OperatorT, subgraph: schema.SubGraphT) -> bool:
        """Returns whether the op stays in the graph, and fills its result if it is a stand-in.

        A stand-in's op is dropped or, for float16, becomes the op that widens the weights.
        """
        if self._code(op).builtinCode != _OPS.RANDOM_UNIFORM or op.builtinOptions.seed != SEED:
            return True
        matrix, tensor = self._stand_ins.matrices[op.builtinOptions.seed2 - 1], subgraph.tensors[op.outputs[0]]
        readers = [other for other in subgraph.operators if op.outputs[0] in other.inputs]
        if self._stand_ins.quantize == "float16":
            self._as_widening(op, subgraph, matrix)
            return True
        if self._stand_ins.quantize == "int8" and all(self._takes_int8(one, subgraph) for one in readers):
            self._as_int8(tensor, readers, subgraph, matrix)
        else:
            tensor.buffer = self._buffer(matrix, _TYPES.FLOAT32)
        return False

    def _takes_int8(self, reader: schema.OperatorT, subgraph: schema.SubGraphT) -> bool:
        """Returns whether this op can read int8 weights.

        A product can, and so can the lookup of a table that scales its own rows. A user's head may do neither.
        """
        if self._code(reader).builtinCode != _OPS.GATHER:
            return self._code(reader).builtinCode == _OPS.FULLY_CONNECTED
        results = [other.outputs[0] for other in subgraph.operators if reader.outputs[0] in other.inputs]
        return all(subgraph.tensors[result].type == _TYPES.INT8 for result in results)

    def _as_int8(
        self, tensor: schema.TensorT, readers: list[schema.OperatorT], subgraph: schema.SubGraphT, matrix: Matrix
    ) -> None:
        tensor.type, tensor.buffer = _TYPES.INT8, self._buffer(matrix, _TYPES.INT8)
        for reader in readers:
            code = self._code(reader)
            code.version = max(code.version, _INT8_VERSIONS[code.builtinCode])
            if code.builtinCode == _OPS.GATHER:
                subgraph.tensors[reader.outputs[0]].type = _TYPES.INT8
                continue
            # Weights alone are in int8. Each token's activations are scaled as they come, which keeps BERT accurate.
            reader.builtinOptions.asymmetricQuantizeInputs = True
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = matrix.int8_scales
            tensor.quantization.zeroPoint = np.zeros(matrix.shape[0], np.int64)

    def _as_widening(self, op: schema.OperatorT, subgraph: schema.SubGraphT, matrix: Matrix) -> None:
        narrow = copy.copy(subgraph.tensors[op.outputs[0]])
        narrow.name += b"_float16"
        narrow.type, narrow.buffer = _TYPES.FLOAT16, self._buffer(matrix, _TYPES.FLOAT16)
        op.inputs, op.opcodeIndex = [len(subgraph.tensors)], self._dequantize
        op.builtinOptions, op.builtinOptionsType = None, schema.BuiltinOptions.NONE
        subgraph.tensors.append(narrow)

    @functools.cached_property
    def _dequantize(self) -> int:
        code = schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = _OPS.DEQUANTIZE
        code.version = _FLOAT16_DEQUANTIZE_VERSION
        self._model.operatorCodes.append(code)
        return len(self._model.operatorCodes) - 1

    def _buffer(self, matrix: Matrix, kind: int) -> int:
        if (matrix, kind) not in self._buffers:
            dtype = np.dtype({_TYPES.FLOAT32: "<f4", _TYPES.FLOAT16: "<f2", _TYPES.INT8: "i1"}[kind])
            parts = matrix.int8_parts if kind == _TYPES.INT8 else lambda: (one.astype(dtype) for one in matrix.parts())
            self._buffers[matrix, kind] = len(self._model.buffers)
            self._model.buffers.append(LargeBuffer(matrix.values.size * dtype.itemsize, parts))
        return self._buffers[matrix, kind]

    def _code(self, op: schema.OperatorT) -> schema.OperatorCodeT:
        return self._model.operatorCodes[op.opcodeIndex]
