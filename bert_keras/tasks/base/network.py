"""Encoder and head as one Keras model that knows its task's loss."""

import functools
from typing import Any

import keras
import tensorflow as tf

from bert_keras import migrations
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.errors import InputError
from bert_keras.modeling import basic_layers, layer_state, layout, weights
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.modeling.pooling import LayerMix, pool
from bert_keras.tasks.base import by_length
from bert_keras.tasks.base.abilities import TakesKerasTargets
from bert_keras.tasks.base.registry import BUILT_IN, task_class
from bert_keras.tasks.base.task import Task, Tensors
from bert_keras.text import packing
from bert_keras.training.losses import Compared
from bert_keras.training.step import ModelWithLoss


@keras.saving.register_keras_serializable("bert_keras")
class TaskNetwork(ModelWithLoss):
    """From the encoder's inputs to the head's outputs, row by row. `network_for` makes a task's own kind."""

    reads_whole_batch = False  # Whether `run` must get a batch as it is, and not in parts of like lengths.

    def __init__(self, encoder: BertEncoder, task: Task, **options: Any) -> None:
        if encoder.config.family.causal and not task.generated_tokens:
            raise InputError(
                f"A {encoder.config.model_type} model reads from left to right, and is for generation, not for "
                f"{task.name}. Choose a model such as BERT."
            )
        if encoder.config.num_decoder_layers and task.layer_mix:
            raise InputError("layer_mix reads an encoder's layers, and this model has a decoder. Leave it out.")
        with basic_layers.dtype_policy(options.get("dtype") or encoder.dtype_policy):
            super().__init__(
                weight_keys=dict.fromkeys(task.measures, "weight"),
                loss_names=[name for name in task.measures if name.endswith("loss")],
                loss_of_output={"logits": "loss"} if "loss" in task.measures else {},
                **options,
            )
            self.encoder, self.task = encoder, task
            self.vocabulary: Vocabulary | None = None  # A pipeline sets it, so that a .keras file is a whole model.
            self.head = task.head(encoder.config)
            self.task_once_trained: Task | None = None  # With what a pipeline's first dataset showed of its data.
            self.add_parts()
            if task.layer_mix:
                encoder.trainable = False
                self.layer_mix = LayerMix()
                self.layer_mix.build((None, encoder.config.num_hidden_layers + 1))
        self.built = True
        self._call_on_blanks()  # A user's head may make its weights on its first call.
        if not options.get("trainable", True):
            self.trainable = False  # Passes it on to the layers.

    @property
    def exits_early(self) -> bool:
        """Whether a text may leave the encoder before its last block."""
        return False

    def add_parts(self) -> None:
        """Makes the layers that a subclass has beside the head."""

    def make_train_function(self, *arguments: Any, **keywords: Any) -> Any:
        self._adopt_settings_of_data()
        return super().make_train_function(*arguments, **keywords)

    def _adopt_settings_of_data(self) -> None:
        """What the training data shows, such as pairs or unanswerable questions, holds once the model learns it."""
        self.task, self.task_once_trained = self.task_once_trained or self.task, None

    @property
    def pools_each_token(self) -> bool:
        """Whether the head stands on the pooler's layers, as those of transformers do in some families."""
        is_theirs = self.task.reads == "all" and bool(self.task.head_description.architecture)
        return is_theirs and self.encoder.config.family.pooler_serves_all_heads

    def _call_on_blanks(self) -> Tensors:
        hidden, layers = self.encoder.config.hidden_size, self.encoder.config.num_hidden_layers
        shapes = {
            "sequence_output": [1, 1, hidden],
            "pooled_output": [1, hidden],
            "hidden_states": [1, layers + 1, 1, hidden],
        }
        encoded = {name: tf.zeros(shape, self.compute_dtype) for name, shape in shapes.items()}
        return self._call_head(encoded, tf.ones([1, 1], tf.int32), training=False)

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        if training:  # A user's own training loop never calls `fit`.
            self._adopt_settings_of_data()
        inputs = packing.as_features(inputs) if inputs["token_ids"].shape.rank == 3 else inputs
        room = layout.room.get(None)
        if room is None or room.sequences is None:
            return self._outputs(inputs, training)
        return by_length.without_empty_rows(
            lambda rows: self._outputs(rows, training), network_inputs(inputs), room.sequences
        )

    def _outputs(self, inputs: Tensors, training: bool) -> Tensors:
        encoded = self._mix_layers(inputs) if self.task.layer_mix else self.encode(inputs, training)
        return self._call_head(encoded, inputs["padding_mask"], training)

    def encode(self, inputs: Tensors, training: bool) -> Tensors:
        """Returns the encoder's outputs, for only the tokens that the head reads."""
        reads_first = self.task.reads == "first"
        positions = self.encoder.pooled_positions(inputs["padding_mask"]) if reads_first else inputs.get("positions")
        return self.encoder.encode(inputs, positions, training=training)

    def _mix_layers(self, inputs: Tensors) -> Tensors:
        encoded = self.encoder.encode(inputs, hidden_states=True, training=False)
        mixed, positions = self.layer_mix(encoded["hidden_states"]), inputs.get("positions")
        return encoded | {
            # A frozen [CLS] was never taught to sum a text up, so the mean stands in for it.
            "pooled_output": pool(mixed, inputs["padding_mask"], "mean"),
            "sequence_output": mixed if positions is None else tf.gather(mixed, positions, batch_dims=1),
        }

    def _call_head(self, encoded: Tensors, padding_mask: tf.Tensor, training: bool) -> Tensors:
        table = basic_layers.table_of(self.encoder.embeddings.tokens)
        if self.pools_each_token:
            encoded = encoded | {"sequence_output": self.encoder.pooler.transform(encoded["sequence_output"])}
        encoded = {name: tf.identity(values) for name, values in encoded.items()}  # A head need not know Keras's masks.
        outputs = self.head(encoded | {"padding_mask": padding_mask, "token_table": table}, training=training)
        outputs = outputs if isinstance(outputs, dict) else {"logits": outputs}
        return {name: tf.cast(values, tf.float32) for name, values in outputs.items()}

    def run(self, features: Tensors, for_tflite: bool = False) -> Tensors:
        """Returns what the task's `decode` gets. Here it is the head's outputs."""
        return self(network_inputs(features))

    def measure(self, inputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        features = packing.as_features(inputs)
        if self.task.reads == "first" and not self.jit_compile:  # Only XLA needs the dataset's rounded lengths.
            columns = tf.range(tf.shape(features["padding_mask"])[1]) + 1
            length = tf.reduce_max(tf.where(tf.cast(features["padding_mask"], tf.bool), columns, 1))
            features |= {name: features[name][:, :length] for name in packing.ENCODER_INPUTS}
        return self.measure_outputs(self(network_inputs(features), training=training), features, targets, training)

    def measure_outputs(self, outputs: Tensors, features: Tensors, targets: Tensors, training: bool) -> Tensors:
        """Returns the task's loss and metrics of each instance, or those that the user compiled the model with."""
        measures = self.task.loss(outputs, features, targets)
        return self.user_losses.apply(
            measures, lambda: {"logits": self._compare(outputs, features, targets)}, targets, training
        )

    def targets_from(self, labels: Any, inputs: Tensors) -> Tensors:
        if labels is None:
            return super().targets_from(labels, inputs)
        if not isinstance(labels, dict) or labels.keys() == {"logits"}:
            inputs = inputs | {"pooled_columns": self.encoder.pooled_columns(inputs["padding_mask"])}
            labels = self._targets_of_array(labels["logits"] if isinstance(labels, dict) else labels, inputs)
        return {"weight": tf.ones(tf.shape(inputs["token_ids"])[:1])} | labels

    def _compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        if isinstance(self.task, TakesKerasTargets):
            return self.task.compare(outputs, features, targets)
        if "label" not in targets or "logits" not in outputs:
            raise InputError(
                f"The task {self.task.name} trains only with its own loss. Leave out loss, metrics and class_weight."
            )
        return Compared(targets["label"], outputs["logits"])

    def _targets_of_array(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        if isinstance(self.task, TakesKerasTargets):
            return self.task.targets_from(labels, inputs)
        if not any(column.field == "label" for column in self.task.columns) and self.task.name in BUILT_IN:
            raise InputError(f"The task {self.task.name} learns from spans, not labels. Use the pipeline's dataset.")
        return {"label": labels}

    def own_layers(self) -> dict[str, keras.Layer]:
        """What the task adds to the encoder, by the names under which it is stored."""
        layers = {self.task.head_description.name: self.head}
        return layers | {"layer_mix": self.layer_mix} if self.task.layer_mix else layers

    def checkpoint(self, vocabulary: Vocabulary) -> Checkpoint:
        task, named = self.task, weights.dump(self.encoder.stored_layers() | self.own_layers())
        return Checkpoint(
            "this model",
            self.encoder.config,
            vocabulary,
            named,
            task.name,
            task.settings(),
            task.head_description.describe(task),
        )

    def get_config(self) -> dict[str, Any]:
        described = {"encoder": self.encoder.get_config(), "task": self.task.name, "settings": self.task.settings()}
        return described | {"vocabulary": self.vocabulary and self.vocabulary.to_json()} | layer_state.config_of(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "TaskNetwork":
        name = config["task"]
        task = task_class(
            name if name in BUILT_IN else keras.saving.get_registered_object(name, custom_objects) or name
        )
        make = functools.partial(
            network_for,
            BertEncoder.from_config(config["encoder"]),
            task(**migrations.task_settings(config["settings"])),
        )
        network = layer_state.rebuild(make, {key: config[key] for key in layer_state.KEYS if key in config})
        network.vocabulary = Vocabulary.from_json(config["vocabulary"]) if config.get("vocabulary") else None
        return network


def network_for(encoder: BertEncoder, task: Task, **options: Any) -> TaskNetwork:
    return (task.network_class() or TaskNetwork)(encoder, task, **options)


def network_inputs(features: Tensors) -> Tensors:
    return {
        name: features[name]
        for name in (*packing.ENCODER_INPUTS, "positions", "target_ids", "target_mask")
        if name in features
    }


class NetworkTrainer(ModelWithLoss):
    """Trains a task's network with another loss than the task's, as distillation does."""

    def __init__(self, network: TaskNetwork, measures: tuple[str, ...]) -> None:
        super().__init__(dict.fromkeys(measures, "weight"), ["loss"], dtype=network.dtype_policy)
        self.network, self.built = network, True

    def save(self, *arguments: Any, **keywords: Any) -> None:
        """For `ModelCheckpoint`: what is worth saving is the network."""
        self.network.save(*arguments, **keywords)

    def save_weights(self, *arguments: Any, **keywords: Any) -> None:
        self.network.save_weights(*arguments, **keywords)
