"""BERT's optimizer: Adam with decoupled weight decay, a global-norm clip, and warm-up then linear decay."""

import functools
import re
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import keras
import numpy as np
import tensorflow as tf

from bert_keras import migrations
from bert_keras.errors import InputError, check_range, listing
from bert_keras.settings.validation import check_names
from bert_keras.training.replicas import across_replicas

_ONLY_IN_KERAS = ("clipnorm", "clipvalue", "use_ema", "gradient_accumulation_steps", "loss_scale_factor")


class OptimizerOptions(TypedDict, total=False):
    global_clipnorm: float | None
    clipnorm: float
    clipvalue: float
    use_ema: bool
    ema_momentum: float
    ema_overwrite_frequency: int
    gradient_accumulation_steps: int
    loss_scale_factor: float


def create_optimizer(
    learning_rate: float = 1e-4,
    steps: int = 10_000,
    *,
    warmup: float = 0.1,
    weight_decay: float = 0.01,
    bias_correction: bool = True,
    **options: Unpack[OptimizerOptions],
) -> keras.optimizers.Optimizer:
    """BERT's optimizer: Adam with weight decay, a clip of the gradients' global norm at 1, and a linear schedule.

    Args:
        learning_rate: The peak rate.
        steps: The step at which the rate has fallen to zero.
        warmup: The share of the steps over which the rate rises.
        weight_decay: It applies to kernels and tables, and not to biases and norms.
        bias_correction: Google's own optimizer has none. The published PyTorch scores have it.
        **options: Those of any Keras optimizer, such as `use_ema`. With any but `global_clipnorm`, the result is
            Keras's own `AdamW`, which is slower.

    Returns:
        A Keras optimizer.

    Example:
        optimizer = bk.create_optimizer(2e-5, steps=1000)
    """
    check_range("learning_rate", learning_rate, 0)
    check_range("steps", steps, 1)
    check_range("warmup", warmup, 0, 1)
    check_range("weight_decay", weight_decay, 0)
    schedule = WarmupThenLinearDecay(learning_rate, steps, int(warmup * steps))
    check_names(options, OptimizerOptions)
    if options.keys() <= {"global_clipnorm"}:
        return BertAdamW(schedule, weight_decay=weight_decay, bias_correction=bias_correction, **options)
    if not bias_correction:
        raise InputError(f"{listing(options)} needs Keras's own AdamW, which always corrects its bias. Leave one out.")
    clip = {} if options.keys() & {"clipnorm", "clipvalue"} else {"global_clipnorm": 1.0}
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=weight_decay, epsilon=1e-6, **{**clip, **options})
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer


@keras.saving.register_keras_serializable("bert_keras")
class WarmupThenLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, peak: float, steps: int, warmup_steps: int) -> None:
        self.peak, self.steps, self.warmup_steps = peak, steps, warmup_steps

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising = (step + 1) / max(self.warmup_steps, 1)
        falling = (self.steps - step) / max(self.steps - self.warmup_steps, 1)
        return self.peak * tf.maximum(tf.minimum(tf.minimum(rising, falling), 1.0), 0.0)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "steps": self.steps, "warmup_steps": self.warmup_steps}


@keras.saving.register_keras_serializable("bert_keras")
class BertAdamW(keras.optimizers.Optimizer):
    """Differs from `keras.optimizers.AdamW` in three ways.

    It updates each weight with one fused kernel. It clips after the replicas' gradients are summed, so that
    several devices match one. And it exempts biases and norms from decay by their shape, not by a name pattern.
    """

    def __init__(
        self,
        learning_rate: Any = 1e-4,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        bias_correction: bool = True,
        weight_decay: float = 0.01,
        global_clipnorm: float | None = 1.0,
        not_decayed: Sequence[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay, global_clipnorm=global_clipnorm, **options)
        self.beta_1, self.beta_2, self.epsilon, self.bias_correction = (beta_1, beta_2, epsilon, bias_correction)
        self.not_decayed = tuple(not_decayed)
        self._rate_factors: dict[int, float] = {}
        self._updated_rows: dict[int, np.ndarray] = {}

    def exclude_from_weight_decay(
        self, var_list: Sequence[keras.Variable] | None = None, var_names: Sequence[str] | None = None
    ) -> None:
        """As in Keras. A name is a pattern that is searched for in a weight's path."""
        if self.built:
            raise InputError("The optimizer is built already. Call exclude_from_weight_decay before training.")
        self.not_decayed = (*(var_names or ()), *(f"^{re.escape(variable.path)}$" for variable in var_list or ()))

    def multiply_rate(self, variables: Sequence[keras.Variable], factor: float) -> None:
        """New weights have further to go than trained ones, and nothing to lose."""
        self._rate_factors |= {id(variable): factor for variable in variables if factor != 1}

    def update_only(self, table: keras.Variable, rows: np.ndarray) -> None:
        """Leaves the table's other rows alone, and keeps no state for them. `rows` are sorted.

        The token table is up to four fifths of a model, and a small data set reaches a few percent of its rows.
        """
        self._updated_rows[id(table)] = rows

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        # In a function, since Keras would count a list of them among the optimizer's own variables, and store them.
        self.targets = functools.partial(tuple, tuple(variables))
        self.means: list[keras.Variable] = []
        self.squares: list[keras.Variable] = []
        for variable in variables:
            rows = self._updated_rows.get(id(variable))
            for slots, name in ((self.means, "mean"), (self.squares, "square")):
                if rows is None:
                    slots.append(self.add_variable_from_reference(variable, name))
                else:
                    slots.append(self.add_variable((len(rows), variable.shape[1]), name=f"token_rows_{name}"))
        self.gradient_norm = self.add_variable((), name="gradient_norm", aggregation="only_first_replica")

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[keras.Variable] | None = None) -> None:
        if unused := [name for name in _ONLY_IN_KERAS if getattr(self, name)]:
            raise InputError(f"{unused[0]} was set after the optimizer was made. Pass it to create_optimizer instead.")
        if not self.built:
            self.build(trainable_variables or [])
        pairs = zip(grads, self.targets() if trainable_variables is None else trainable_variables, strict=True)
        gradients, variables = zip(*((self._dense(g, v), v) for g, v in pairs if g is not None), strict=True)
        gradients = across_replicas(list(gradients))
        norm = tf.linalg.global_norm(gradients)
        scale = self.global_clipnorm / tf.maximum(norm, self.global_clipnorm) if self.global_clipnorm else 1.0

        rate = tf.convert_to_tensor(self.learning_rate)
        step = tf.cast(self.iterations + 1, tf.float32)
        # Powers of zero turn the kernel's bias correction off.
        powers = [beta**step if self.bias_correction else 0.0 for beta in (self.beta_1, self.beta_2)]
        epsilon = self.epsilon * tf.sqrt(1 - powers[1])  # The kernel adds it before correcting.
        slots = {id(target): index for index, target in enumerate(self.targets())}
        if strangers := [variable.path for variable in variables if id(variable) not in slots]:
            raise InputError(
                f"This optimizer was built for other weights than {listing(strangers, 2)}. "
                "After unfreezing layers, or for another model, compile with a new one."
            )
        for gradient, variable in zip(gradients, variables, strict=True):
            # Each replica updates its own copy, all with the same gradient.
            weight, mean, square = (
                v.value.handle for v in (variable, self.means[slots[id(variable)]], self.squares[slots[id(variable)]])
            )
            own_rate = rate * self._rate_factors[id(variable)] if id(variable) in self._rate_factors else rate
            is_decayed = len(variable.shape) > 1 and not any(re.search(p, variable.path) for p in self.not_decayed)
            decay = rate * self.weight_decay if self.weight_decay and is_decayed else None
            if (rows := self._updated_rows.get(id(variable))) is not None:
                step_size = own_rate * tf.sqrt(1 - powers[1]) / (1 - powers[0])
                change = step_size * self._direction(mean, square, gradient * scale, epsilon)
                change += 0.0 if decay is None else decay * tf.gather(variable.value, rows)
                tf.raw_ops.ResourceScatterSub(resource=weight, indices=rows, updates=change)
                continue
            if decay is not None:
                tf.raw_ops.AssignSubVariableOp(resource=weight, value=variable.value * decay)
            tf.raw_ops.ResourceApplyAdam(
                var=weight, m=mean, v=square, beta1_power=powers[0], beta2_power=powers[1], lr=own_rate,
                beta1=self.beta_1, beta2=self.beta_2, epsilon=epsilon, grad=gradient * scale,
            )  # fmt: skip
            if variable.constraint is not None:
                tf.raw_ops.AssignVariableOp(
                    resource=weight, value=variable.constraint(tf.convert_to_tensor(variable.value))
                )
        self.gradient_norm.assign(norm)
        self.iterations.assign_add(1)

    def _dense(self, gradient: Any, variable: keras.Variable) -> tf.Tensor:
        """Returns the gradient as a tensor, of the rows that are updated."""
        rows = self._updated_rows.get(id(variable))
        if rows is None:
            return tf.convert_to_tensor(gradient)
        if not isinstance(gradient, tf.IndexedSlices):
            return tf.gather(gradient, rows)
        places = tf.searchsorted(rows, tf.cast(gradient.indices, rows.dtype))
        return tf.math.unsorted_segment_sum(gradient.values, places, len(rows))

    def _direction(self, mean: tf.Tensor, square: tf.Tensor, gradient: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        """Updates Adam's two running means, given by their handles, as the fused kernel does for a whole weight."""
        moments = []
        for handle, beta, value in ((mean, self.beta_1, gradient), (square, self.beta_2, tf.square(gradient))):
            moments.append(beta * tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32) + (1 - beta) * value)
            tf.raw_ops.AssignVariableOp(resource=handle, value=moments[-1])
        return moments[0] / (tf.sqrt(moments[1]) + epsilon)

    def load_own_variables(self, store: Any) -> None:
        stored = [store[str(index)] for index in range(len(store.keys()))]
        kept = migrations.checkpoint_variables(stored, [variable.path for variable in self.variables])
        store = {str(index): values for index, values in enumerate(kept)}
        super().load_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        own = ("beta_1", "beta_2", "epsilon", "bias_correction", "not_decayed")
        return super().get_config() | {name: getattr(self, name) for name in own}
