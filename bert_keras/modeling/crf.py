"""A linear-chain conditional random field: a tag sequence scores its words' logits plus its transitions."""

from typing import Any

import tensorflow as tf

from bert_keras.modeling import parts

FORBIDDEN = -1e4  # The score of a move that the tag scheme rules out.


@parts.register
class Transitions(parts.BuiltLayer):
    def __init__(self, tags: int, **options: Any) -> None:
        with self.building(options | {"dtype": "float32"}, tags=tags):
            self.transitions = self.add_weight(shape=(tags, tags), initializer="zeros", name="transitions")

    def call(self, logits: tf.Tensor) -> tf.Tensor:
        """[rows, from tag, to tag]"""
        # Adam moves a weight by about the rate each step, far too little for scores that start at zero.
        # Stored at a tenth of their size, they learn ten times as fast.
        scores = 10 * tf.expand_dims(tf.convert_to_tensor(self.transitions), 0)
        return tf.tile(scores, [tf.shape(logits)[0], 1, 1])


def negative_log_likelihood(
    logits: tf.Tensor, tags: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor
) -> tf.Tensor:
    """[rows], from logits [rows, words, tags], gold tags [rows, words] and transitions [tags, tags]."""
    words = tf.shape(logits)[1]
    is_real = tf.sequence_mask(lengths, words, logits.dtype)
    gold = tf.one_hot(tags, logits.shape[-1]) * is_real[..., None]
    gold_score = tf.reduce_sum(gold * logits, [1, 2])
    gold_score += tf.reduce_sum(tf.einsum("rwa,ab->rwb", gold[:, :-1], transitions) * gold[:, 1:], [1, 2])

    by_word = tf.TensorArray(logits.dtype, words).unstack(tf.transpose(logits, [1, 0, 2]))

    def extend(word: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """totals [rows, tags]: the log of the summed weight of all paths so far that end in each tag."""
        longer = tf.reduce_logsumexp(totals[:, :, None] + transitions, axis=1) + by_word.read(word)
        return word + 1, tf.where((word < lengths)[:, None], longer, totals)

    longest = tf.reduce_max(lengths)
    _, totals = tf.while_loop(lambda word, _: word < longest, extend, (1, logits[:, 0]), maximum_iterations=words)
    return (tf.reduce_logsumexp(totals, axis=1) - gold_score) * is_real[:, 0]


def viterbi(logits: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
    """The best tags [rows, words], in ops that TFLite has built in.

    TFLite has no growing list for the back pointers, so they are kept in one tensor, a block at a time.
    """
    rows, words, tags = tf.shape(logits)[0], tf.shape(logits)[1], logits.shape[-1]
    by_word = tf.transpose(logits, [1, 0, 2])
    lengths = tf.reshape(lengths, [-1, 1])
    stay = tf.range(tags)

    def advance(word: tf.Tensor, best: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """best [rows, tags]: the score of the best path so far that ends in each tag."""
        moves = tf.expand_dims(best, 2) + transitions
        longer = tf.reduce_max(moves, axis=1) + tf.gather(by_word, tf.minimum(word, words - 1))
        # Only differences count, and small numbers keep them precise over a long text.
        longer -= tf.reduce_max(longer, axis=1, keepdims=True)
        pointers = tf.where(word < lengths, tf.argmax(moves, axis=1, output_type=tf.int32), stay)
        return tf.where(word < lengths, longer, best), pointers

    def forward(first: tf.Tensor, best: tf.Tensor, pointers: tf.Tensor) -> tuple[tf.Tensor, ...]:
        block = []
        for offset in range(16):
            best, pointer = advance(first + offset, best)
            block.append(pointer)
        return first + len(block), best, tf.concat([pointers, tf.stack(block)], 0)

    # pointers[word, row, tag] is the tag before `tag`. Those of the first word are never followed.
    _, best, pointers = tf.while_loop(
        lambda first, *_: first < words,
        forward,
        (1, tf.gather(by_word, 0), tf.fill([1, rows, tags], 0)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, tags]), tf.TensorShape([None, None, tags])),
    )
    # Composing the pointers by doubling gives, for every word at once, its tag given the last word's.
    maps = tf.concat([pointers, tf.fill([1, rows, tags], 0) + stay], 0)[1:]
    size = tf.shape(maps)[0]
    origins = tf.reshape(tf.range(size * rows) * tags, [size, rows, 1])

    def double(reach: tf.Tensor, maps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        later = tf.gather(maps, tf.minimum(tf.range(size) + reach, size - 1))
        return 2 * reach, tf.gather(tf.reshape(maps, [-1]), origins + later)

    _, maps = tf.while_loop(
        lambda reach, _: reach < size,
        double,
        (1, maps),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None, tags])),
    )
    last = tf.argmax(best, axis=1, output_type=tf.int32)
    return tf.transpose(tf.gather(tf.reshape(maps, [-1]), tf.reshape(origins, [size, rows]) + last)[:words])
