"""What every model here needs to train: means over the whole global batch, accumulation, and the update."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import keras
import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError, check_range
from bert_keras.settings.validation import check_names
from bert_keras.training import static_shapes, user_losses
from bert_keras.training.replicas import WithoutReduction, across_replicas

Tensors = dict[str, tf.Tensor]
Gradients = list[Any]  # One for each trainable weight.
Differentiate = Callable[[Tensors, Tensors], tuple[Gradients, Tensors]]  # From inputs and targets. It also gives means.


class CompileOptions(TypedDict, total=False):
    loss: Any
    loss_weights: Any
    metrics: Any
    weighted_metrics: Any
    run_eagerly: bool
    steps_per_execution: int
    jit_compile: bool | str
    auto_scale_loss: bool


class BatchMean:
    """Averages over the whole global batch, of which a replica or an accumulation step sees only some rows.

    Each part's weighted sum is divided by the weight of the whole batch. The parts' results, and their gradients, then
    simply add up, so any number of devices and parts makes the same update.
    """

    def __init__(self, weight_keys: Mapping[str, str], loss_names: Sequence[str], targets: Tensors) -> None:
        self._weight_keys, self._loss_names = weight_keys, loss_names
        self.total_weights = across_replicas({name: tf.reduce_sum(targets[key]) for name, key in weight_keys.items()})

    def __call__(self, measures: Tensors, targets: Tensors) -> Tensors:
        means = {}
        for name, values in measures.items():
            if name in self._loss_names and "sample_weight" in targets:  # As in Keras, these leave the divisor alone.
                values *= user_losses.along_batch(targets["sample_weight"], values)
            weighted_sum = tf.reduce_sum(values * targets[self._weight_keys[name]])
            means[name] = tf.math.divide_no_nan(weighted_sum, self.total_weights[name])
        return means


class ModelWithLoss(keras.Model):
    """A model that knows its own losses, so `compile` needs an optimizer and nothing else.

    A subclass writes `measure`, which gives losses and scores for each example or token. `weight_keys` names, for each
    of those measures, the target that weights it. `loss_names` are the measures that are summed and minimized.
    `loss_of_output` names the outputs for which a user may give a loss, each with the measure that it then replaces.
    """

    def __init__(
        self,
        weight_keys: dict[str, str],
        loss_names: Sequence[str],
        loss_of_output: dict[str, str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._outputs_compared = {name: (loss, weight_keys[loss]) for name, loss in (loss_of_output or {}).items()}
        self.user_losses = user_losses.UserLosses(self._outputs_compared, {}, [])
        self.weight_keys, self.loss_names = dict(weight_keys), tuple(loss_names)
        self.accumulation_steps = 1
        self.means = [keras.metrics.Mean(name=name) for name in weight_keys]

    def measure(self, inputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        """Runs the model, and returns its losses and scores, each in the shape of its weights."""
        raise TypeError(f"{type(self).__name__} must define measure().")

    def total_loss(self, means: Mapping[str, Any]) -> Any:
        return sum(means[name] for name in self.loss_names if name in means)

    # The step, and its parts

    def train_step(self, batch: tuple[Tensors, ...]) -> Tensors:
        inputs, targets, batch_mean = self.unpack(batch)

        def differentiate(inputs: Tensors, targets: Tensors) -> tuple[Gradients, Tensors]:
            with tf.GradientTape() as tape:
                means = batch_mean(self.measure(inputs, targets, training=True), targets)
                loss = self.scaled(self.total_loss(means))
            return self.gradients_of(loss, tape), means

        gradients, means = self.accumulate(differentiate, inputs, targets)
        self.update(gradients)
        return self.report(means, batch_mean)

    def test_step(self, batch: tuple[Tensors, ...]) -> Tensors:
        inputs, targets, batch_mean = self.unpack(batch)
        with static_shapes.making_room(inputs) as own_inputs:
            return self.report(batch_mean(self.measure(own_inputs, targets, training=False), targets), batch_mean)

    def unpack(self, batch: Any) -> tuple[Tensors, Tensors, BatchMean]:
        """Returns the inputs, the targets, and the function that averages over the batch."""
        inputs, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        targets = dict(self.targets_from(labels, inputs))
        if sample_weight is not None:
            if not tf.is_tensor(sample_weight) or sample_weight.shape[1:].num_elements() != 1:
                raise InputError("The sample weights must be one number for each example. Pass an array [batch].")
            targets["sample_weight"] = tf.reshape(tf.cast(sample_weight, tf.float32), [-1])
        return inputs, targets, BatchMean(self.weight_keys, self.loss_names, targets)

    def scaled(self, loss: tf.Tensor) -> tf.Tensor:
        """Adds the penalties of any regularizers. Under float16, it scales the loss so that small gradients survive."""
        parts = tf.distribute.get_replica_context().num_replicas_in_sync * self.accumulation_steps
        return self.optimizer.scale_loss(loss + sum(self.losses) / parts)

    def gradients_of(self, loss: tf.Tensor, tape: tf.GradientTape) -> Gradients:
        return tape.gradient(loss, [weight.value for weight in self.trainable_weights], unconnected_gradients="zero")

    def accumulate(self, differentiate: Differentiate, inputs: Tensors, targets: Tensors) -> tuple[Gradients, Tensors]:
        """Calls `differentiate` on the batch. With `accumulation_steps`, it does so part by part, and sums."""

        def on_rows(inputs: Tensors, targets: Tensors) -> tuple[Gradients, Tensors]:
            with static_shapes.making_room(inputs) as own_inputs:
                return differentiate(own_inputs, targets)

        def in_parts(inputs: Tensors, targets: Tensors) -> tuple[Gradients, Tensors]:
            size = tf.shape(inputs["token_ids"])[0]
            part_size = (size + self.accumulation_steps - 1) // self.accumulation_steps

            def add_part(part: tf.Tensor, sums: Any) -> tuple[tf.Tensor, Any]:
                rows = part * part_size + tf.range(part_size)
                x, y = tf.nest.map_structure(lambda t: tf.gather(t, tf.minimum(rows, size - 1)), (inputs, targets))
                for key in set(self.weight_keys.values()):  # Rows that only fill the last part count for nothing.
                    y[key] = tf.transpose(tf.transpose(y[key]) * tf.cast(rows < size, tf.float32))
                return part + 1, tf.nest.map_structure(tf.add, sums, on_rows(x, y))

            zeros = [tf.zeros(weight.shape) for weight in self.trainable_weights], dict.fromkeys(self.weight_keys, 0.0)
            return tf.while_loop(
                lambda part, _: part < self.accumulation_steps, add_part, (0, zeros), parallel_iterations=1
            )[1]

        return self.compiled_if_asked(on_rows if self.accumulation_steps == 1 else in_parts)(inputs, targets)

    def compiled_if_asked(self, differentiate: Differentiate) -> Differentiate:
        """XLA compiles this heavy part of the step alone, since replicas cannot wait for each other under it."""
        return tf.function(differentiate, jit_compile=True, autograph=False) if self.jit_compile else differentiate

    def update(self, gradients: Gradients) -> None:
        """Has the optimizer sum the replicas' gradients and change the weights.

        After an overflow, it skips the step.
        """
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            # Its check misses an overflow in a sparse gradient, if that has a finite value at the same index.
            gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
            if tf.distribute.has_strategy():
                # This adds zero, or NaN on every replica if one overflowed, so that all skip the step together.
                gradients[-1] += across_replicas(0 * tf.linalg.global_norm(gradients))
        self.optimizer.apply(gradients, self.trainable_weights)

    def report(self, means: Tensors, batch_mean: BatchMean) -> Tensors:
        """Adds the batch to Keras's metrics, and returns the logs."""
        means = across_replicas(means)
        for metric in self.means:
            metric.update_state(means[metric.name], batch_mean.total_weights[metric.name])
        return self.get_metrics_result()

    # What Keras needs of a model that has its own losses

    def compile(
        self,
        optimizer: str | keras.Optimizer = "adamw",
        *,
        accumulation_steps: int = 1,
        **options: Unpack[CompileOptions],
    ) -> None:
        """As `keras.Model.compile`, but a loss is optional, since the model has its own.

        A `loss` of yours replaces that. It and your `metrics` get the logits, or probabilities if they are Keras's
        own and do not say `from_logits=True`. Give a pretrainer's as dicts by output, such as `{"nsp_logits": ...}`.

        Args:
            optimizer: Any Keras optimizer.
            accumulation_steps: Runs each batch in this many parts, which gives the same update in less memory.
            **options: Keras's own.

        Example:
            bk.BertPretrainer.from_pretrained(TINY).compile(bk.create_optimizer(1e-4, 100), accumulation_steps=4)
        """
        check_range("accumulation_steps", accumulation_steps, 1)
        check_names(options, CompileOptions)
        self.accumulation_steps = accumulation_steps
        self.user_losses = user_losses.UserLosses(self._outputs_compared, options, list(self.weight_keys))
        super().compile(optimizer=optimizer, **{k: v for k, v in options.items() if k not in user_losses.OPTIONS})

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        # Under float16, the optimizer that has the state is Keras's wrapper around the one that was given.
        optimizer = keras.saving.serialize_keras_object(self.optimizer)
        own = {"optimizer": optimizer, "accumulation_steps": self.accumulation_steps}
        return super().get_compile_config() | own | keras.saving.serialize_keras_object(self.user_losses.options)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Without this, Keras leaves the optimizer and its state out of a model that has its own `compile`."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer:
            self.optimizer.build(self.trainable_weights)

    @property
    def metrics(self) -> list[keras.Metric]:
        """The loss comes first, as Keras's `evaluate` has it."""
        total = _TotalLoss([mean for mean in self.means if mean.name in self.loss_names])
        return [total, *(mean for mean in self.means if mean.name != "loss"), *self.user_losses.all_metrics]

    @property
    def distribute_strategy(self) -> Any:
        strategy = super().distribute_strategy
        return (
            WithoutReduction(strategy) if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy) else strategy
        )

    def fit(self, *arguments: Any, class_weight: dict[int, float] | None = None, **keywords: Any) -> Any:
        """Applies `class_weight` itself, since Keras refuses it for targets that are a dict or one for each word."""
        if class_weight is None:
            return super().fit(*arguments, **keywords)
        for label, weight in class_weight.items():
            check_range("A class in class_weight", label, 0, 2**20)
            check_range(f"The weight of the class {label}", weight, 0)
        self.user_losses.class_weights = np.array(
            [class_weight.get(n, 1) for n in range(max(class_weight) + 1)], np.float32
        )
        try:
            self.make_train_function(force=True)
            return super().fit(*arguments, **keywords)
        finally:
            self.user_losses.class_weights = self.train_function = None

    def targets_from(self, labels: Any, inputs: Tensors) -> Tensors:
        """Returns the targets for what a user passes as `y`."""
        if not isinstance(labels, dict) or not labels.keys() >= set(self.weight_keys.values()):
            raise InputError(
                f"{self.name} takes its targets as a dict, as its own dataset makes them. Use that dataset."
            )
        return labels


class _TotalLoss(keras.Metric):
    def __init__(self, means: list[keras.Metric]) -> None:
        super().__init__(name="loss")
        self.means = means

    def result(self) -> tf.Tensor:
        return sum(mean.result() for mean in self.means)

    def reset_state(self) -> None:
        for mean in self.means:
            mean.reset_state()
