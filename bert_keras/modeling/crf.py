"""A linear-chain conditional random field: a tag sequence scores its words' logits plus its transitions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.modeling import basic_layers, layout

FORBIDDEN = -1e4  # The score of a move that the tag scheme rules out.


@basic_layers.register
class Transitions(basic_layers.BuiltLayer):
    def __init__(self, tags: int, **options: Any) -> None:
        with self.building(options | {"dtype": "float32"}, tags=tags):
            self.transitions = self.add_weight(shape=(tags, tags), initializer="zeros", name="transitions")

    def call(self, logits: tf.Tensor) -> tf.Tensor:
        """Returns a copy of the transition scores for each row, as [rows, from tag, to tag]."""
        # Adam moves a weight by about the rate each step, far too little for scores that start at zero.
        # Stored at a tenth of their size, they learn ten times as fast.
        scores = 10 * tf.expand_dims(tf.convert_to_tensor(self.transitions), 0)
        return tf.tile(scores, [tf.shape(logits)[0], 1, 1])


def negative_log_likelihood(
    logits: tf.Tensor, tags: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor
) -> tf.Tensor:
    """Returns each row's loss.

    It takes logits [rows, words, tags], gold tags [rows, words] and transitions [tags, tags].
    """
    words = tf.shape(logits)[1]
    is_real = tf.sequence_mask(lengths, words, logits.dtype)
    gold = tf.one_hot(tags, logits.shape[-1]) * is_real[..., None]
    gold_score = tf.reduce_sum(gold * logits, [1, 2])
    gold_score += tf.reduce_sum(tf.einsum("rwa,ab->rwb", gold[:, :-1], transitions) * gold[:, 1:], [1, 2])

    by_word = tf.TensorArray(logits.dtype, words).unstack(tf.transpose(logits, [1, 0, 2]))

    def extend(word: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Adds a word to `totals` [rows, tags], the log of the summed weight of the paths that end in each tag."""
        longer = tf.reduce_logsumexp(totals[:, :, None] + transitions, axis=1) + by_word.read(word)
        return word + 1, tf.where((word < lengths)[:, None], longer, totals)

    longest = tf.reduce_max(lengths)
    _, totals = tf.while_loop(lambda word, _: word < longest, extend, (1, logits[:, 0]), maximum_iterations=words)
    return (tf.reduce_logsumexp(totals, axis=1) - gold_score) * is_real[:, 0]


def viterbi(logits: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
    """Returns the best tags [rows, words], using only ops that TFLite has built in.

    TFLite has no growing list for the back pointers, so they are kept in one tensor, a block at a time.
    """
    rows, words, tags = tf.shape(logits)[0], tf.shape(logits)[1], logits.shape[-1]
    by_word = tf.transpose(logits, [1, 0, 2])
    lengths = tf.reshape(lengths, [-1, 1])
    stay = tf.range(tags)

    def advance(word: tf.Tensor, best: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Adds a word to `best` [rows, tags], the score of the best path that ends in each tag.

        Returns the new scores and the word's back pointers.
        """
        moves = tf.expand_dims(best, 2) + transitions
        longer = tf.reduce_max(moves, axis=1) + tf.gather(by_word, tf.minimum(word, words - 1))
        # Only differences count, and small numbers keep them precise over a long text.
        longer -= tf.reduce_max(longer, axis=1, keepdims=True)
        pointers = tf.where(word < lengths, tf.argmax(moves, axis=1, output_type=tf.int32), stay)
        return tf.where(word < lengths, longer, best), pointers

    if layout.is_under_xla():
        return _followed_back(advance, tf.gather(by_word, 0), words)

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


def _followed_back(
    advance: Callable[..., tuple[tf.Tensor, tf.Tensor]], start: tf.Tensor, words: tf.Tensor
) -> tf.Tensor:
    """Runs the textbook Viterbi algorithm, for XLA, in whose loops no tensor may grow.

    Past the last word, a tag points at itself.
    """
    no_pointers = tf.zeros_like(start, tf.int32)
    best, pointers = tf.scan(lambda before, word: advance(word, before[0]), tf.range(words) + 1, (start, no_pointers))
    last = tf.argmax(best[-1], axis=1, output_type=tf.int32)
    return tf.transpose(tf.scan(lambda tags, own: tf.gather(own, tags, batch_dims=1), pointers, last, reverse=True))


def span_log_probabilities(
    logits: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor, tags: tf.Tensor, joins: np.ndarray
) -> tf.Tensor:
    """Returns terms [rows, words] whose sum over a span of `tags` is the log of that span's marginal probability.

    `joins` [from tag, to tag] says where a word continues the span of the word before it. Given the text, the tags are
    a Markov chain. So a span's probability is that of its first tag with no join before it, times that of each move
    inside it, times that of no join after it.
    """
    count, columns = logits.shape[-1], tf.range(tf.shape(logits)[1])
    has_previous = tf.cast((columns > 0) & (columns < tf.reshape(lengths, [-1, 1])), tf.float32)
    has_next = tf.cast(columns + 1 < tf.reshape(lengths, [-1, 1]), tf.float32)
    backward, joins = tf.transpose(transitions), joins.astype(np.float32)
    before = _messages(logits, has_previous, transitions)
    after = tf.reverse(_messages(tf.reverse(logits, [1]), tf.reverse(has_next, [1]), backward), [1])

    def shifted(values: tf.Tensor, by: int) -> tf.Tensor:
        return tf.gather(values, tf.minimum(tf.maximum(columns + by, 0), tf.size(columns) - 1), axis=1)

    def dot(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(first * second, -1)

    # [rows, words, tags]: the distribution of each neighbour's tag, given this word's, and which of those tags join.
    previous = tf.nn.softmax(tf.gather(backward, tags) + shifted(before + logits, -1))
    following = tf.nn.softmax(tf.gather(transitions, tags) + shifted(after + logits, 1))
    joins_previous = tf.gather(joins.T, tags) * tf.expand_dims(has_previous, -1)
    joins_next = tf.gather(joins, tags) * tf.expand_dims(has_next, -1)

    own = tf.one_hot(tags, count)
    begins = dot(tf.nn.softmax(before + logits + after), own) * dot(previous, 1 - joins_previous)
    is_first, is_last = dot(joins_previous, shifted(own, -1)) < 0.5, dot(joins_next, shifted(own, 1)) < 0.5
    goes_on = tf.where(is_last, dot(following, 1 - joins_next), dot(following, shifted(own, 1)))
    return tf.math.log(tf.maximum(tf.where(is_first, begins, 1.0) * goes_on, 1e-20))


def _messages(logits: tf.Tensor, has_previous: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
    """Returns the log of the summed weight of all paths into each tag [rows, words, tags], up to a constant."""
    rows, words, tags = tf.shape(logits)[0], tf.shape(logits)[1], logits.shape[-1]
    by_word, is_linked = tf.transpose(logits, [1, 0, 2]), tf.expand_dims(tf.transpose(has_previous), -1)

    def forward(first: tf.Tensor, message: tf.Tensor, messages: tf.Tensor) -> tuple[tf.Tensor, ...]:
        block = []
        for offset in range(8):
            word = tf.minimum(first + offset, words - 1)
            moves = tf.expand_dims(message + tf.gather(by_word, tf.maximum(word - 1, 0)), 2) + transitions
            largest = tf.reduce_max(moves, axis=1)
            message = largest + tf.math.log(tf.reduce_sum(tf.exp(moves - tf.expand_dims(largest, 1)), axis=1))
            message = (message - tf.reduce_max(message, axis=1, keepdims=True)) * tf.gather(is_linked, word)
            block.append(message)
        return first + len(block), message, tf.concat([messages, tf.stack(block)], 0)

    *_, messages = tf.while_loop(
        lambda first, *_: first < words,
        forward,
        (1, tf.fill([rows, tags], 0.0), tf.fill([1, rows, tags], 0.0)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, tags]), tf.TensorShape([None, None, tags])),
    )
    return tf.transpose(messages[:words], [1, 0, 2])
