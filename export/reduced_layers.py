"""Which parts of a model an export reduces, for a SavedModel and for TFLite alike.

Only the large products and the tables change. Norms, attention's own products and the heads stay in float32.
Each format says how it holds a matrix, and this module puts those matrices in the place of the layers.
"""

import abc
import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_keras.modeling import basic_layers, layer_state, weights
from bert_keras.modeling.block import Block
from bert_keras.modeling.decoder import CrossAttention
from bert_keras.modeling.embeddings import Embeddings
from bert_keras.modeling.heads import CollectionHead, MaskedLanguageHead


class ReducedMatrix(abc.ABC):
    """A matrix [outputs, inputs]: a dense layer's kernel with its bias, or a table with a row for each token."""

    def enter(self, rows: tf.Tensor) -> tf.Tensor:
        """Brings float32 rows [count, inputs] into the form that `times` takes."""
        return rows

    @abc.abstractmethod
    def times(self, rows: tf.Tensor) -> tf.Tensor: ...

    def leave(self, rows: tf.Tensor) -> tf.Tensor:
        """Brings the result of `times` back to float32 rows, which reverses `enter`."""
        return rows

    @abc.abstractmethod
    def look_up(self, ids: tf.Tensor) -> tf.Tensor: ...

    def whole(self, rows: int) -> tf.Tensor:
        return self.look_up(tf.range(rows))


@dataclasses.dataclass
class _Product:
    """A stand-in for a dense layer. Between two of them, a tensor may stay in the matrices' own form."""

    matrix: ReducedMatrix
    enters: bool = True
    leaves: bool = True

    def __call__(self, values: tf.Tensor, *_: object) -> tf.Tensor:
        if values.shape.rank > 2:  # A decoder keeps the axis of the batch.
            product = self(tf.reshape(values, [-1, values.shape[-1]]))
            return tf.reshape(product, [*tf.unstack(tf.shape(values))[:-1], product.shape[-1]])
        product = self.matrix.times(self.matrix.enter(values) if self.enters else values)
        return self.matrix.leave(product) if self.leaves else product


class _Table:
    """A stand-in for an embedding layer."""

    def __init__(self, matrix: ReducedMatrix, rows: int) -> None:
        self.matrix, self._rows = matrix, rows

    def whole(self) -> tf.Tensor:
        return self.matrix.whole(self._rows)

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        return self.matrix.look_up(ids)


class Reduction(abc.ABC):
    """Makes the reduced parts of one model. A format's subclass writes `matrix`."""

    @abc.abstractmethod
    def matrix(self, values: np.ndarray, bias: np.ndarray | None = None) -> ReducedMatrix: ...

    def small_table(self, values: np.ndarray) -> ReducedMatrix | None:
        """Returns the form of the positions' or the segments' table, or None to leave it as it is."""
        return None

    def activation(self, block: Block) -> Any:
        return block.activation

    def fit_into(self, copy: keras.Layer) -> None:
        """Replaces the large layers of `copy` with reduced ones, in place.

        `copy` must be the caller's own, since afterwards it can only predict.
        """
        token_tables = []
        for layer in layer_state.distinct_layers(copy):
            if isinstance(layer, Embeddings):
                token_tables += self._fit_tables(layer)
            elif isinstance(layer, Block):
                self._fit_products(layer.attention, "query_key_value", "merge")
                # The block's widest tensor stays in the matrices' form, unless gates have to find their half of it.
                layer.expand = _Product(self._of_dense(layer.expand), leaves=layer.config.family.gated)
                layer.contract = _Product(self._of_dense(layer.contract), enters=layer.config.family.gated)
                layer.activation = self.activation(layer)
            elif isinstance(layer, CrossAttention):
                self._fit_products(layer, "query", "key", "value", "merge")
            elif isinstance(layer, CollectionHead):
                self._fit_products(layer, "passages")
            elif isinstance(layer, MaskedLanguageHead) and layer.config.tie_word_embeddings and len(token_tables) == 1:
                layer.against = _Product(token_tables[0])  # type: ignore[assignment]

    def _fit_tables(self, embeddings: Embeddings) -> list[ReducedMatrix]:
        """Replaces the embeddings' tables with reduced ones, and returns the token table if they have their own."""
        for name, layer in list(layer_state.children(embeddings)):
            if isinstance(layer, keras.layers.Embedding):
                values = np.asarray(basic_layers.table_of(layer))
                if matrix := self.matrix(values) if name == "tokens" else self.small_table(values):
                    setattr(embeddings, name, _Table(matrix, len(values)))
        return [embeddings.tokens.matrix] if hasattr(embeddings, "tokens") else []

    def _fit_products(self, owner: keras.Layer, *names: str) -> None:
        for name in names:
            setattr(owner, name, _Product(self._of_dense(getattr(owner, name))))

    def _of_dense(self, layer: basic_layers.Dense) -> ReducedMatrix:
        is_plain = not (layer.quantization_mode or layer.lora_enabled)  # Its tensor can then be read without a copy.
        kernel = (
            np.asarray(tf.convert_to_tensor(layer.base_kernel))
            if is_plain
            else weights.effective(layer, layer.base_kernel)
        )
        return self.matrix(kernel.T, layer.bias.numpy() if layer.use_bias else None)
