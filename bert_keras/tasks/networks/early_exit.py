"""A classifier with an exit after each block. Training passes them by, and prediction takes them."""

from typing import Any

import keras
import tensorflow as tf

from bert_keras.errors import InputError
from bert_keras.modeling.exits import Exits
from bert_keras.tasks.base.network import TaskNetwork, network_inputs
from bert_keras.tasks.base.task import Tensors


@keras.saving.register_keras_serializable("bert_keras")
class EarlyExitNetwork(TaskNetwork):
    task: Any  # A classification, with its `labels` and `exit_threshold`.
    reads_whole_batch = True

    def add_parts(self) -> None:
        if self.encoder.config.num_decoder_layers:
            raise InputError("early_exit reads an encoder's layers, and this model has a decoder. Leave it out.")
        self.exits = Exits(self.encoder.config, len(self.task.labels))

    @property
    def exits_early(self) -> bool:
        return bool(self.task.exit_threshold)

    def run(self, features: Tensors, for_tflite: bool = False) -> Tensors:
        inputs = network_inputs(features)
        if self.exits_early:
            return self.exits.run(self.encoder, inputs, self._head_logits, self.task.exit_threshold, inline=for_tflite)
        depth = tf.fill(tf.shape(inputs["token_ids"])[:1], self.encoder.config.num_hidden_layers)
        return self(inputs) | {"exit_layer": depth}

    def logits_by_layer(self, features: Tensors) -> tf.Tensor:
        """Returns [batch, layers, classes]: what each exit says, and last what the head says."""
        return self.exits.all_logits(self.encoder, features, self._head_logits)

    def _head_logits(self, encoded: Tensors) -> tf.Tensor:
        return self.head(encoded)["logits"]

    def own_layers(self) -> dict[str, keras.Layer]:
        return super().own_layers() | {"early_exit": self.exits}
