"""Tokens to the encoder's rows: [CLS] first [SEP] second [SEP], cut to length or spread over windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.system.deferred import tf
from bert_keras.text import flat

Features = dict[str, "tf.Tensor"]
ENCODER_INPUTS = ("token_ids", "segment_ids", "padding_mask")


class Tokens(NamedTuple):
    """The tokens of a batch, end to end. After each text's come a closing one, of id -1, that is not counted."""

    ids: tf.Tensor  # [tokens]
    starts: tf.Tensor  # [tokens], in code points of the caller's string
    ends: tf.Tensor  # [tokens], exclusive
    begins_word: tf.Tensor  # [tokens]
    firsts: tf.Tensor  # [batch], where each text's tokens start
    counts: tf.Tensor  # [batch]
    clipped: tf.Tensor  # [batch], whether the string was too long to be read whole

    def select(self, texts: tf.Tensor) -> Tokens:
        """A batch of the chosen texts, which may repeat."""
        return Tokens(*self[:4], *(tf.gather(values, texts) for values in self[4:]))

    def keep(self, counts: tf.Tensor) -> Tokens:
        return self._replace(counts=tf.minimum(self.counts, counts), clipped=self.clipped | (self.counts > counts))


def special_token_count(vocabulary: Vocabulary, texts: int) -> int:
    if vocabulary.row_layout == "bare":
        return 0
    return 2 if texts == 1 else 3 + vocabulary.double_separator


def truncate(vocabulary: Vocabulary, texts: Sequence[Tokens], max_length: int) -> Features:
    """One row an example. A pair loses tokens from the end of its longer side, of the second on a tie."""
    if len(texts) == 1:
        return pack(vocabulary, [texts[0].keep(max_length - special_token_count(vocabulary, 1))])
    first, second = texts
    room = max_length - tf.where(second.counts > 0, *(special_token_count(vocabulary, n) for n in (2, 1)))
    second = second.keep(tf.maximum(room - first.counts, room // 2))
    return pack(vocabulary, [first.keep(room - second.counts), second])


def slide(vocabulary: Vocabulary, texts: Sequence[Tokens], max_length: int, stride: int, max_windows: int) -> Features:
    """One row a window, every `stride` tokens of the last text. A text before it is repeated in each."""
    *fixed, moving = texts
    room = max_length - max(special_token_count(vocabulary, len(texts)), 2) - sum(text.counts for text in fixed)
    room += tf.fill(tf.shape(moving.counts), 0)
    moving = moving.keep(room + (max_windows - 1) * stride)
    examples, ranks = flat.expand(1 + (tf.maximum(moving.counts - room, 0) + stride - 1) // stride)
    window = moving.select(examples)
    skipped = ranks * stride
    window = window._replace(
        firsts=window.firsts + skipped, counts=tf.minimum(window.counts - skipped, tf.gather(room, examples))
    )
    features = pack(vocabulary, [*(text.select(examples) for text in fixed), window])
    return regroup(features, examples, tf.size(moving.counts)) | {
        "window_starts": skipped,  # [rows], counted in the text's tokens
        "window_sizes": window.counts,  # [rows]
        "token_firsts": moving.firsts,  # [batch]
        "token_counts": moving.counts,  # [batch], how many the windows cover
        "token_starts": moving.starts,  # [tokens]
        "token_ends": moving.ends,  # [tokens]
        "begins_word": moving.begins_word,  # [tokens]
    }


def regroup(features: Features, examples: tf.Tensor, batch: tf.Tensor) -> Features:
    """Says that the rows belong to fewer examples, as windows and choices do."""
    truncated = tf.math.unsorted_segment_max(flat.integers(features["truncated"]), examples, batch) > 0
    return features | {"example": examples, "truncated": truncated}


def pack(vocabulary: Vocabulary, texts: Sequence[Tokens]) -> Features:
    """Rows as wide as the longest. As in Google's code, an empty second text gets no [SEP] of its own."""
    first, last = texts[0], texts[-1]
    alone, first_at = special_token_count(vocabulary, 1), int(vocabulary.row_layout == "start_first")
    lengths, last_at, truncated = first.counts + alone, tf.fill(tf.shape(first.counts), first_at), first.clipped
    second_segment_at = first.counts + first_at + 1
    if len(texts) == 2:
        separators = special_token_count(vocabulary, 2) - alone  # Between the texts.
        last_at = first.counts + first_at + separators
        lengths = tf.where(last.counts > 0, lengths + separators + last.counts, lengths)
        truncated |= last.clipped
    start_is_last = vocabulary.row_layout == "start_last"
    start_at = lengths - 1 if start_is_last else tf.fill(tf.shape(lengths), 0)
    columns = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
    is_real, is_start = columns < flat.column(lengths), tf.equal(columns, flat.column(start_at))
    ids = tf.where(is_real, vocabulary.ids[vocabulary.separator], vocabulary.ids[vocabulary.pad])
    ids = tf.where(is_start, vocabulary.ids[vocabulary.start], ids)
    for text, at in zip(texts, (first_at, last_at), strict=False):
        ranks = columns - flat.column(at)
        inside = (ranks >= 0) & (ranks < flat.column(text.counts))
        sources = tf.where(inside, flat.column(text.firsts) + ranks, -1)
        ids = tf.where(inside, flat.take(text.ids, sources), ids)
    # RoBERTa tells the texts apart by its two separators, and has no second segment.
    has_segments = bool(alone) and not vocabulary.double_separator
    segment_ids = flat.integers(is_real & (columns >= flat.column(second_segment_at)) & has_segments)
    return {
        "token_ids": ids,  # [rows, length]
        "segment_ids": tf.where(is_start, 2, segment_ids) if start_is_last else segment_ids,
        "padding_mask": flat.integers(is_real),
        "sources": sources,  # [rows, length], an index into the last text's tokens; -1 elsewhere
        "text_columns": last_at,  # [rows], where the last text starts
        "start_columns": start_at,  # [rows], where [CLS] is
        "example": tf.range(tf.size(lengths)),  # [rows]
        "truncated": truncated,  # [batch]
    }


def encoder_inputs(features: Features, width: int | None, vocabulary: Vocabulary) -> Features:
    """The three inputs of the encoder alone, padded to `width` if that is given."""
    if width is None:
        return {name: features[name] for name in ENCODER_INPUTS}
    fills = (vocabulary.ids[vocabulary.pad], 0, 0)
    return {name: to_width(features[name], width, fill) for name, fill in zip(ENCODER_INPUTS, fills, strict=True)}


def to_width(values: tf.Tensor, width: int, fill: float = 0) -> tf.Tensor:
    """Pads or cuts the second axis to a width that the graph knows."""
    values = values[:, :width]
    paddings = [[0, 0], [0, width - tf.shape(values)[1]]] + [[0, 0]] * (values.shape.rank - 2)
    padded = tf.pad(values, paddings, constant_values=tf.cast(fill, values.dtype))
    return tf.reshape(padded, [-1, width, *values.shape[2:]])


def as_features(inputs: Features) -> Features:
    """Features for encoder inputs that were packed elsewhere.

    Inputs of the shape [examples, rows, length], as in training on choices or windows, are flattened.
    """
    shape = tf.shape(inputs["token_ids"])
    rows_each = shape[1] if inputs["token_ids"].shape.rank == 3 else 1
    rows = {name: tf.reshape(values, [shape[0] * rows_each, tf.shape(values)[-1]]) for name, values in inputs.items()}
    return rows | {"example": tf.range(shape[0] * rows_each) // rows_each, "truncated": tf.fill(shape[:1], False)}


def example_count(features: Features) -> tf.Tensor:
    return tf.size(features["truncated"])


def rows_per_example(features: Features) -> tf.Tensor:
    examples = features["example"]
    return tf.math.unsorted_segment_sum(tf.fill(tf.shape(examples), 1), examples, example_count(features))
