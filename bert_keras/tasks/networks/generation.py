"""A language model, which learns a whole target in one pass and writes an answer one token at a time."""

from typing import Any

import keras
import tensorflow as tf

from bert_keras.modeling import continuation
from bert_keras.tasks.base.network import TaskNetwork, network_inputs
from bert_keras.tasks.base.task import Tensors


@keras.saving.register_keras_serializable("bert_keras")
class GenerationNetwork(TaskNetwork):
    task: Any  # A generation, which describes the search and spells its result.
    reads_whole_batch = True

    def encode(self, inputs: Tensors, training: bool) -> Tensors:
        if self.task.has_decoder:
            return super().encode(inputs, training)
        # UniLM's mask: the source sees itself, and the target sees the source and its own past.
        columns = tf.range(tf.shape(inputs["segment_ids"])[1])
        is_source, is_past = tf.expand_dims(inputs["segment_ids"] < 1, 1), columns <= tf.reshape(columns, [-1, 1])
        return super().encode(inputs | {"attention_mask": is_source | is_past}, training)

    def run(self, features: Tensors, for_tflite: bool = False) -> Tensors:
        inputs, search = network_inputs(features), self.task.search(self.encoder.config, self.vocabulary)
        # A text's own tokens seed its sampling, so its answer does not depend on the rest of the batch.
        spelled = tf.where(inputs["padding_mask"] > 0, tf.strings.as_string(inputs["token_ids"]) + " ", "")
        seeds = tf.strings.reduce_join(spelled, 1) + str(self.task.sampling_seed)
        stepper = continuation.DecoderContinuation if self.task.has_decoder else continuation.Continuation
        ids, log_probabilities = search.run(stepper(self.encoder, self.head, inputs), seeds)
        return self.task.spell(ids, log_probabilities, search.end_id, self.vocabulary)
