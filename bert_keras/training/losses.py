"""Losses and accuracies, each with one value for each target."""

from __future__ import annotations

from typing import Any, NamedTuple

from bert_keras.system.deferred import tf


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def divergence(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """The Kullback-Leibler divergence over the last axis. It is 0 where all the target probabilities are."""
    return tf.reduce_sum(tf.math.xlogy(targets, targets) - targets * tf.nn.log_softmax(logits), -1)


def is_correct(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    # Comparing with the maximum is several times faster than argmax over a whole vocabulary.
    gold = tf.gather(logits, labels, batch_dims=labels.shape.rank)
    return tf.cast(gold >= tf.reduce_max(logits, axis=-1), tf.float32)


def vocabulary_cross_entropy(ids: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`cross_entropy` in half the time, where the logits are a step's largest tensor. A loss is capped at 69."""
    gold = tf.stack([tf.range(tf.size(ids)), tf.reshape(tf.cast(ids, tf.int32), [-1])], 1)

    @tf.custom_gradient
    def losses(rows: tf.Tensor) -> tuple[tf.Tensor, Any]:
        probabilities = tf.nn.softmax(rows)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_sub(probabilities * upstream[:, None], gold, upstream)

        return -tf.math.log(tf.gather_nd(probabilities, gold) + 1e-30), gradient

    return tf.reshape(losses(tf.reshape(logits, [-1, tf.shape(logits)[-1]])), tf.shape(ids))


class Compared(NamedTuple):
    """One output beside its targets, as a Keras loss or metric takes them."""

    targets: tf.Tensor  # [batch, ...]
    logits: tf.Tensor  # [batch, ..., classes]
    activation: str = "softmax"  # Keras's name for what turns the logits into probabilities.
    mask: tf.Tensor | None = None  # [batch, items]: the real ones, where an example has several, such as words.
