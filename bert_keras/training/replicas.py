"""The two things that a model needs in order to train on several devices."""

from typing import Any

import tensorflow as tf


def across_replicas(values: Any) -> Any:
    """Returns the sums over all replicas. The identity puts each value on its replica's device."""
    return tf.distribute.get_replica_context().all_reduce("sum", tf.nest.map_structure(tf.identity, values))


class WithoutReduction:
    """A strategy whose `reduce` returns this worker's own value.

    On several workers, Keras 3's `fit` fails when it averages the first batch and each step's logs. Neither needs
    averaging: the batch is only read for its shapes, and our logs are global already.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._strategy, name)

    def reduce(self, reduce_op: Any, value: Any, axis: Any) -> Any:
        return self._strategy.experimental_local_results(value)[0]
