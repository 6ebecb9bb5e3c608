"""The `loss`, `loss_weights`, `metrics` and `class_weight` that a user gives to a model that has losses of its own."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError, check_choice, quote
from bert_keras.training.losses import Compared, cross_entropy

OPTIONS = ("loss", "loss_weights", "metrics", "weighted_metrics")


class UserLosses:
    """`outputs` names, for each output, the model's own loss that a user's replaces, and the targets that weight it."""

    def __init__(
        self, outputs: Mapping[str, tuple[str, str]], options: Mapping[str, Any], own_names: list[str]
    ) -> None:
        self.outputs, self.options = dict(outputs), {name: options.get(name) for name in OPTIONS}
        self.class_weights: np.ndarray | None = None  # They apply to the last output.
        self.losses = {name: _as_loss(loss) for name, loss in self._by_output("loss").items()}
        self.loss_weights = self._by_output("loss_weights")
        self.metrics: list[tuple[str, bool, Any, keras.Metric]] = []  # With its output, and whether it is weighted.
        for option in ("metrics", "weighted_metrics"):
            for name, given in self._by_output(option).items():
                prefix = f"{name}_" if len(outputs) > 1 else ""
                for one in keras.tree.flatten(given):
                    taken = [*own_names, *(metric.name for metric in self.all_metrics)]
                    if option == "metrics" and isinstance(one, str) and one in own_names:
                        continue
                    self.metrics.append((name, option != "metrics", one, _as_metric(one, prefix, taken)))

    @property
    def all_metrics(self) -> list[keras.Metric]:
        return [metric for *_, metric in self.metrics]

    def _by_output(self, option: str) -> dict[str, Any]:
        given = self.options[option]
        if isinstance(given, Mapping):
            for name in given:
                check_choice(f"output in {option}", name, self.outputs)
        elif isinstance(given, list | tuple) and not option.endswith("metrics"):
            if len(given) != len(self.outputs):
                raise InputError(
                    f"{option} has {len(given)} items, for {len(self.outputs)} outputs. Give one for each."
                )
            given = dict(zip(self.outputs, given, strict=True))
        else:
            given = dict.fromkeys(self.outputs, given)
        return {name: value for name, value in given.items() if value is not None}

    def apply(
        self, measures: dict[str, tf.Tensor], compare: Callable[[], dict[str, Compared]], targets: Any, training: bool
    ) -> dict[str, tf.Tensor]:
        """The model's measures, with the user's losses in place of its own. It also updates the user's metrics."""
        class_weights = self.class_weights if training else None
        compared = compare() if self.losses or self.metrics or class_weights is not None else {}
        for name, (own, weight_key) in self.outputs.items():
            if name in compared:
                pair, weights = compared[name], targets[weight_key]
                by_class = class_weights if name == list(self.outputs)[-1] else None
                if name in self.losses or by_class is not None:
                    measures[own] = _losses(self.losses.get(name), pair, weights, by_class)
                self._update_metrics(name, pair, weights, targets.get("sample_weight"))
            if name in self.loss_weights:
                measures[own] *= self.loss_weights[name]
        return measures

    def _update_metrics(self, output: str, pair: Compared, weights: tf.Tensor, sample_weight: tf.Tensor | None) -> None:
        is_real = _is_real(pair, weights)
        for name, is_weighted, given, metric in self.metrics:
            if name == output:
                own = (
                    is_real * along_batch(sample_weight, is_real)
                    if is_weighted and sample_weight is not None
                    else is_real
                )
                is_kerass = isinstance(given, str) or getattr(given, "__module__", "").startswith("keras")
                values = (
                    keras.activations.get(pair.activation)(pair.logits)
                    if is_kerass and not _from_logits(given)
                    else pair.logits
                )
                rank = own.shape.rank
                metric.update_state(_flat(pair.targets, rank), _flat(values, rank), tf.reshape(own, [-1]))


def along_batch(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1] + [1] * (like.shape.rank - 1))


def _flat(values: tf.Tensor, rank: int) -> tf.Tensor:
    """Merges the first `rank` axes."""
    return tf.reshape(values, [-1, *(size or tf.shape(values)[-1] for size in values.shape[rank:])])


def _is_real(pair: Compared, weights: tf.Tensor) -> tf.Tensor:
    is_real = tf.cast(weights > 0, tf.float32)
    return is_real if pair.mask is None else pair.mask * along_batch(is_real, pair.mask)


def _losses(loss: Any, pair: Compared, weights: tf.Tensor, class_weights: np.ndarray | None) -> tf.Tensor:
    """One loss for each of `weights`."""
    is_real = _is_real(pair, weights)
    if class_weights is not None and pair.targets.dtype.is_floating:
        raise InputError("class_weight needs one class for each target, and this task has none. Use sample weights.")
    if loss is None:
        values = cross_entropy(pair.targets, pair.logits)
    else:
        outputs = keras.activations.get(pair.activation)(pair.logits) if _from_logits(loss) is False else pair.logits
        targets, outputs = _flat(pair.targets, is_real.shape.rank), _flat(outputs, is_real.shape.rank)
        function = loss.call if isinstance(loss, keras.Loss) else loss
        values = function(tf.cast(targets, tf.float32), outputs)
        if values.shape.rank == 0:  # The function has averaged, so it must not see the padding.
            real = tf.reshape(is_real, [-1]) > 0
            values = tf.fill(tf.shape(real), function(tf.cast(targets[real], tf.float32), outputs[real]))
        values = tf.reshape(tf.reduce_mean(values, list(range(1, values.shape.rank))), tf.shape(is_real))
    if class_weights is not None:
        if len(class_weights) > pair.logits.shape[-1]:
            raise InputError(
                f"class_weight has the class {len(class_weights) - 1}, of {pair.logits.shape[-1]}. Count from 0."
            )
        values *= tf.gather(np.pad(class_weights, (0, pair.logits.shape[-1]), constant_values=1), pair.targets)
    if pair.mask is None:
        return values
    return tf.math.divide_no_nan(tf.reduce_sum(values * pair.mask, 1), tf.reduce_sum(pair.mask, 1))


def _as_loss(given: Any) -> Any:
    loss = keras.losses.get(given)
    if getattr(loss, "reduction", None) == "sum":
        raise InputError(
            f"The loss {quote(loss.name)} sums over a batch, and this model averages. Leave out reduction."
        )
    return loss


def _from_logits(given: Any) -> bool | None:
    """None for a loss or a metric that does not say."""
    if hasattr(given, "get_config"):
        return given.get_config().get("from_logits")
    parameter = None if isinstance(given, str) else inspect.signature(given).parameters.get("from_logits")
    return None if parameter is None else parameter.default


def _accuracy(targets: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    is_binary = targets.shape.rank == probabilities.shape.rank
    return (keras.metrics.binary_accuracy if is_binary else keras.metrics.sparse_categorical_accuracy)(
        targets, probabilities
    )


def _as_metric(given: Any, prefix: str, taken: list[str]) -> keras.Metric:
    metric = _accuracy if given in ("accuracy", "acc") else keras.metrics.get(given)
    name = prefix + (given if isinstance(given, str) else getattr(given, "name", None) or given.__name__)
    name = f"weighted_{name}" if name in taken else name
    if not isinstance(metric, keras.Metric):
        return keras.metrics.MeanMetricWrapper(metric, name=name)
    return metric if metric.name == name else metric.from_config(metric.get_config() | {"name": name})
