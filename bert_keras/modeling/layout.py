"""How a batch's tokens are laid out. Dense layers, norms and dropout see one matrix, [tokens, features].

Unpadded, that matrix holds the real tokens alone: half the work, on batches of ordinary sentences.
XLA needs static shapes. There the matrix has a fixed height that the real tokens nearly fill or, where nobody has said
what height is enough, it holds every slot of the batch. The results are the same.
"""

import contextvars
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf


class Room(NamedTuple):
    """The numbers of tokens and sequences to make room for, in the batch that is being traced under XLA."""

    tokens: tf.Tensor
    # This is set where each example has several sequences, such as windows, and many of those are empty.
    sequences: tf.Tensor | None


room: contextvars.ContextVar[Room] = contextvars.ContextVar("room")
has_one_row = contextvars.ContextVar("has_one_row", default=False)  # Whether the graph being traced takes one text.


class Padded:
    """Every slot is a row of the matrix."""

    def __init__(self, padding_mask: tf.Tensor) -> None:
        self.is_real = tf.cast(padding_mask, tf.bool)  # [batch, length]
        self.batch, self.length = tf.unstack(tf.shape(padding_mask))

    def to_tokens(self, values: tf.Tensor) -> tf.Tensor:
        """[batch, length] -> [tokens]"""
        return tf.reshape(values, [-1])

    def columns(self) -> tf.Tensor:
        """Returns each token's position in its sequence, as [tokens]."""
        return self.to_tokens(tf.broadcast_to(tf.range(self.length), [self.batch, self.length]))

    def rows(self) -> tf.Tensor:
        """Returns each slot's row in the matrix, as [batch, length]."""
        return tf.reshape(tf.range(self.batch * self.length), [self.batch, self.length])

    def pick(self, tokens: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """[tokens, features] and [batch, picks] -> [batch * picks, features]"""
        slots = tf.reshape(tf.range(self.batch) * self.length, [-1, 1]) + positions
        return tf.gather(tokens, tf.gather(tf.reshape(self.rows(), [-1]), tf.reshape(slots, [-1])))

    def to_batch(self, tokens: tf.Tensor) -> tf.Tensor:
        """[tokens, features] -> [batch, length, features], with zeros for padding."""
        return tf.gather(tokens, self.rows()) * tf.expand_dims(tf.cast(self.is_real, tokens.dtype), -1)

    def to_heads(self, tokens: tf.Tensor, parts: int, heads: int) -> list[tf.Tensor]:
        """[tokens, parts * heads * size] -> `parts` tensors [batch, heads, length, size]"""
        return [split_heads(part, self.batch, heads) for part in tf.split(tokens, parts, axis=1)]

    def from_heads(self, values: tf.Tensor, heads: int, size: int) -> tf.Tensor:
        """[batch, heads, length, size] -> [tokens, heads * size]"""
        return merge_heads(values, heads, size)


class Unpadded(Padded):
    """Only real tokens are rows. Moving between the two layouts is one gather, with no transposition."""

    def __init__(self, padding_mask: tf.Tensor) -> None:
        super().__init__(padding_mask)
        # A sequence's first slot is always kept, so that the matrix has rows even if the batch is all padding.
        self._is_kept = tf.reshape(self.is_real | tf.equal(tf.range(self.length), 0), [-1])
        self._slots = tf.cast(tf.reshape(tf.where(self._is_kept), [-1]), tf.int32)

    def to_tokens(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1]), self._slots)

    def rows(self) -> tf.Tensor:
        # Padding points at the token before it. Attention masks it, and `to_batch` zeroes it.
        return tf.reshape(tf.cumsum(tf.cast(self._is_kept, tf.int32)) - 1, [self.batch, self.length])

    def to_heads(self, tokens: tf.Tensor, parts: int, heads: int) -> list[tf.Tensor]:
        vectors = tf.reshape(tokens, [-1, tokens.shape[-1] // (parts * heads)])
        index = tf.reshape(self.rows() * parts * heads, [self.batch, 1, self.length])
        index += tf.reshape(tf.range(parts * heads), [parts, 1, heads, 1])
        return tf.unstack(tf.gather(vectors, index), parts)

    def from_heads(self, values: tf.Tensor, heads: int, size: int) -> tf.Tensor:
        in_first_head = self._slots + self._slots // self.length * (heads - 1) * self.length
        index = tf.reshape(in_first_head, [-1, 1]) + tf.range(heads) * self.length
        return tf.reshape(tf.gather(tf.reshape(values, [-1, size]), index), [-1, heads * size])


class OneRow(Padded):
    """One text has no padding to drop, and its shapes are constants, so LiteRT's fast kernels take whole blocks."""

    def __init__(self, padding_mask: tf.Tensor) -> None:
        super().__init__(padding_mask)
        self.batch = 1

    def pick(self, tokens: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.gather(tokens, tf.reshape(positions, [-1]))

    def to_batch(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tokens, [1, -1, tokens.shape[-1]])


class Packed(Padded):
    """The real tokens come first in a matrix of a given height, and the rows after them are not read."""

    def __init__(self, padding_mask: tf.Tensor, height: tf.Tensor) -> None:
        super().__init__(padding_mask)
        self._is_kept = tf.reshape(self.is_real | tf.equal(tf.range(self.length), 0), [-1])
        self._rows, self._slots, self._is_filled = compacted(self._is_kept, height)

    def to_tokens(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1]), self._slots)

    def rows(self) -> tf.Tensor:
        return tf.reshape(self._rows, [self.batch, self.length])

    def to_heads(self, tokens: tf.Tensor, parts: int, heads: int) -> list[tf.Tensor]:
        by_slot = _moved(tokens, self._rows, self._is_kept, self._slots, self._is_filled)
        return super().to_heads(by_slot, parts, heads)

    def from_heads(self, values: tf.Tensor, heads: int, size: int) -> tf.Tensor:
        return _moved(merge_heads(values, heads, size), self._slots, self._is_filled, self._rows, self._is_kept)


def compacted(is_kept: tf.Tensor, room: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Moves the items marked by `is_kept` [n] to the front of `room` places, with static shapes.

    Returns each one's place [n], and for each place [room] what it holds and whether it is filled.
    """
    counts = tf.cumsum(tf.cast(is_kept, tf.int32))
    places = tf.maximum(counts - 1, 0)
    sources = tf.math.unsorted_segment_sum(tf.where(is_kept, tf.range(tf.size(is_kept)), 0), places, room)
    return places, sources, tf.range(room) < counts[-1]


def _moved(
    vectors: tf.Tensor, sources: tf.Tensor, has_source: tf.Tensor, targets: tf.Tensor, has_target: tf.Tensor
) -> tf.Tensor:
    """Gathers rows, none of them twice. The gradient is then the opposite gather, which is faster than a scatter."""

    def gathered(values: tf.Tensor, index: tf.Tensor, is_wanted: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, index) * tf.cast(tf.expand_dims(is_wanted, 1), values.dtype)

    @tf.custom_gradient
    def move(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return gathered(values, sources, has_source), lambda gradient: gathered(gradient, targets, has_target)

    return move(vectors)


def split_heads(rows: tf.Tensor, batch: tf.Tensor, heads: int) -> tf.Tensor:
    """[batch * n, heads * size] -> [batch, heads, n, size]"""
    return tf.transpose(tf.reshape(rows, [batch, -1, heads, rows.shape[-1] // heads]), [0, 2, 1, 3])


def merge_heads(values: tf.Tensor, heads: int, size: int) -> tf.Tensor:
    return tf.reshape(tf.transpose(values, [0, 2, 1, 3]), [-1, heads * size])


def layout_of(padding_mask: tf.Tensor, unpadded: bool) -> Padded:
    """Returns the layout for this batch.

    Every layer calls this. TensorFlow merges the repeated index arithmetic, so it runs once.
    """
    if has_one_row.get():
        return OneRow(padding_mask)
    if unpadded and not is_under_xla():
        return Unpadded(padding_mask)
    given = room.get(None)
    return Packed(padding_mask, given.tokens) if unpadded and given else Padded(padding_mask)


def is_under_xla() -> bool:
    """Returns whether the graph is being traced for XLA.

    A user's own model may be compiled with `jit_compile=True`, and TensorFlow has no public way to tell.
    """
    return tf.__internal__.get_enclosing_xla_context() is not None
