"""An embedder, whose loss may set each text against all the others of its batch."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from bert_keras.tasks.base import by_length
from bert_keras.tasks.base.network import TaskNetwork, network_inputs
from bert_keras.tasks.base.task import Tensors
from bert_keras.text import packing
from bert_keras.training import static_shapes
from bert_keras.training.step import Gradients


@keras.saving.register_keras_serializable("bert_keras")
class EmbeddingNetwork(TaskNetwork):
    task: Any  # An embedding, with the `layers` that it pools.

    def encode(self, inputs: Tensors, training: bool) -> Tensors:
        return self.encoder.encode(inputs, hidden_states=bool(self.task.layers), training=training)

    def measure(self, inputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        if "keys" not in targets or self.jit_compile:
            return super().measure(inputs, targets, training)
        # Queries are short and documents long, so each kind is padded to its own length.
        features = packing.as_features(inputs)
        outputs = by_length.in_two_parts(lambda part: self(part, training=training), network_inputs(features))
        return self.measure_outputs(outputs, features, targets, training)

    def train_step(self, batch: tuple[Tensors, ...]) -> Tensors:
        """Plain accumulation would compare a text only with those of its own part of the batch."""
        if self.accumulation_steps == 1 or not self.task.compares_instances:
            return super().train_step(batch)
        inputs, targets, batch_mean = self.unpack(batch)

        def differentiate(inputs: Tensors, targets: Tensors) -> tuple[Gradients, Tensors]:
            def loss_of(vectors: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
                features = packing.as_features(static_shapes.without_room(inputs))
                means = batch_mean(self.measure_outputs({"embedding": vectors}, features, targets, True), targets)
                return self.optimizer.scale_loss(self.total_loss(means)), means

            rows = network_inputs(packing.as_features(inputs))
            return cached_gradients(self, rows, self.accumulation_steps, loss_of)

        gradients, means = self.compiled_if_asked(differentiate)(inputs, targets)
        self.update(gradients)
        return self.report(means, batch_mean)


def cached_gradients(
    network: keras.Model, rows: Tensors, parts: int, loss_of: Callable[[tf.Tensor], tuple[tf.Tensor, Tensors]]
) -> tuple[list[tf.Tensor], Tensors]:
    """Returns the whole batch's gradients in the memory of one of its parts, as in GradCache (Gao et al. 2021).

    A first pass keeps only the vectors. From those, `loss_of` gives the loss and what to report, and so each vector's
    gradient. A second pass carries those back through the encoder, part by part.
    """
    count = tf.shape(rows["token_ids"])[0]
    size = (count + parts - 1) // parts
    # The last row fills the last part.
    places = tf.reshape(tf.minimum(tf.range(parts * size), count - 1), [parts, size])

    def embedded(part: tf.Tensor) -> tf.Tensor:
        return network({name: tf.gather(values, part) for name, values in rows.items()}, training=True)["embedding"]

    # Dropout has to drop the same units in both passes, so its seeds are put back between them.
    seeds = [variable.value for variable in network.non_trainable_variables if "seed" in variable.name]
    before = [seed.read_value() for seed in seeds]
    by_part = tf.map_fn(embedded, places, fn_output_signature=tf.float32, parallel_iterations=1)
    for seed, value in zip(seeds, before, strict=True):
        seed.assign(value)

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(by_part)
        loss, shares = loss_of(tf.reshape(by_part, [-1, by_part.shape[-1]])[:count])
    of_vectors = tape.gradient(loss, by_part)
    variables = [weight.value for weight in network.trainable_weights]

    def add_part(part: tf.Tensor, sums: Sequence[tf.Tensor]) -> tuple[tf.Tensor, Any]:
        with tf.GradientTape() as tape:
            vectors = embedded(places[part])
        gradients = tape.gradient(vectors, variables, of_vectors[part], unconnected_gradients="zero")
        return part + 1, [total + tf.convert_to_tensor(own) for total, own in zip(sums, gradients, strict=True)]

    zeros = [tf.zeros(variable.shape) for variable in variables]
    _, gradients = tf.while_loop(lambda part, _: part < parts, add_part, (0, zeros), parallel_iterations=1)
    return gradients, shares
