"""Tokenizer, network and task together. `run` is the one function that predicts, is scored and is exported."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from bert_keras import predictor, tasks
from bert_keras.checkpoints import formats, native
from bert_keras.checkpoints.record import ENCODER_PARTS, Checkpoint, Weights, part_of
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data.examples import ReadOptions
from bert_keras.errors import InputError, check_range, quote
from bert_keras.modeling import weights
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.reporting import log
from bert_keras.storage import PathLike
from bert_keras.tasks import units
from bert_keras.tasks.contract import Arrays, Task, Tensors
from bert_keras.tasks.network import TaskNetwork, network_inputs
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.text.unicode import Text
from bert_keras.training.settings import dtype_policy
from bert_keras.training.trainer import epoch_dataset

_TOKENS_A_PASS = 4096  # Windows go through the network in parts of this size, which bounds memory.


class Pipeline(predictor.Predictor):
    def __init__(self, tokenizer: Tokenizer, network: TaskNetwork, other_heads: Weights | None = None) -> None:
        self.tokenizer, self.network, self.vocabulary = tokenizer, network, tokenizer.vocabulary
        self._other_heads = other_heads or {}  # Unused here, but kept when the model is saved or converted.
        self._graphs: dict[Any, Any] = {}

    @property
    def task(self) -> Task:
        return self.network.task

    @task.setter
    def task(self, task: Task) -> None:
        self.network.task = task

    @classmethod
    def create(cls, task: Any, model: Any, *, lowercase: bool | None = None, **settings: Any) -> "Pipeline":
        """A pipeline to train: `model`'s encoder, under its own head if that fits, or else a new one.

        `task` is a name, a `Task` subclass or an instance. `settings` are the task's, such as `labels`.
        """
        checkpoint = formats.read(model, lowercase)
        return cls.from_checkpoint(checkpoint, task_for_training(task, checkpoint, settings))

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, task: Task, tokenizer: Tokenizer | None = None, unpadded: bool = True
    ) -> "Pipeline":
        check_range(f"max_length for {checkpoint.source}", task.max_length, 8, checkpoint.config.max_length)
        if checkpoint.vocabulary == Vocabulary.placeholder(checkpoint.config.vocab_size):
            raise InputError(
                f"{checkpoint.source} has no vocabulary. Save it as a preset with its tokenizer, and pass that folder."
            )
        uses_pooler = task.reads == "first" and not task.layer_mix
        network = TaskNetwork(BertEncoder.from_checkpoint(checkpoint, uses_pooler, unpadded=unpadded), task)
        own_layers = network.own_layers()
        if not _head_fits(checkpoint, task):
            kept = {name: read for name, read in checkpoint.weights.items() if part_of(name) != task.head_name}
            checkpoint = dataclasses.replace(checkpoint, weights=kept)
        for path, layer in own_layers.items():
            weights.load_head(layer, path, checkpoint)
        known = (*ENCODER_PARTS, *own_layers)
        arrays = {name: read() for name, read in checkpoint.weights.items() if part_of(name) not in known}
        return cls(tokenizer or Tokenizer(checkpoint.vocabulary), network, {name: a.copy for name, a in arrays.items()})

    def run(
        self,
        texts: dict[str, Text],
        tokenizer: Tokenizer | None = None,
        network: Callable[[Tensors], Tensors] | None = None,
    ) -> Tensors:
        """decode(network(featurize(text))). TFLite's export passes a tokenizer made of its builtin ops."""
        features = self.task.featurize(tokenizer or self.tokenizer, texts)
        return finish(self.task.decode((network or self.head_outputs)(features), features), features)

    def head_outputs(self, features: Tensors) -> Tensors:
        has_many_rows = self.task.max_tokens > self.task.max_length
        return self._run_in_parts(features) if has_many_rows else self.network.run(features)

    def _run_in_parts(self, features: Tensors) -> Tensors:
        inputs = network_inputs(features)
        rows, length = tf.unstack(tf.shape(inputs["token_ids"]))
        size = tf.maximum(_TOKENS_A_PASS // length, 1)
        specs = {name: tf.TensorSpec([None, None], tf.int32) for name in inputs}
        network = tf.function(self._network_outputs, autograph=False).get_concrete_function(specs)

        def run_part(part: tf.Tensor, results: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, Any]:
            outputs = network({name: values[part * size : (part + 1) * size] for name, values in inputs.items()})
            return part + 1, {name: results[name].write(part, outputs[name]) for name in results}

        parts = tf.maximum((rows + size - 1) // size, 1)
        shapes = {name: output.shape for name, output in network.structured_outputs.items()}
        empty = {name: tf.TensorArray(tf.float32, parts, infer_shape=False) for name in shapes}
        _, results = tf.while_loop(lambda part, _: part < parts, run_part, (0, empty), parallel_iterations=1)
        return {name: tf.ensure_shape(results[name].concat(), shape) for name, shape in shapes.items()}

    def _network_outputs(self, inputs: Tensors) -> Tensors:
        return {name: values for name, values in self.network(inputs).items() if name not in self.task.large_outputs()}

    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        return predictor.split_rows(self.in_graph(self.run, inputs))

    def featurize(self, inputs: Sequence[dict[str, Any]]) -> Arrays:
        """The features that `run` would make, for training."""
        return {name: values.numpy() for name, values in self.in_graph(self._featurize, inputs).items()}

    def _featurize(self, texts: dict[str, Text]) -> Tensors:
        return self.task.featurize(self.tokenizer, texts)

    def in_graph(self, function: Callable[[dict[str, Text]], Any], inputs: Sequence[dict[str, Any]]) -> Any:
        """`function` on inputs that have the same fields. It is traced once, for batches of any size."""
        fields = self.task.fields_of(inputs[0])
        key = function, fields, repr(self.task)
        if key not in self._graphs:
            traced = tf.function(lambda strings: function(predictor.decode_inputs(self.task, strings)), autograph=False)
            self._graphs[key] = traced.get_concrete_function(predictor.input_specs(self.task, fields))
        return self._graphs[key](predictor.input_tensors(self.task, fields, inputs))

    def dataset(self, data: Any, batch_size: int = 32, seed: int = 0, **options: Any) -> tf.data.Dataset:
        """Batches for `network.fit`, shuffled anew each epoch. `options` are those of `evaluate`."""
        check_range("batch_size", batch_size, 1)
        examples = units.read_labelled(self.task, data, ReadOptions.of(options))
        # What the data shows, such as pairs or unanswerable questions, also holds for serving.
        self.task = self.task.adapted_to(examples)
        prepared = units.Units(self.task, examples, self.featurize, batch_size, seed)
        return epoch_dataset(prepared.batch, prepared.steps_per_epoch)

    def checkpoint(self) -> Checkpoint:
        named = self._other_heads | self.network.named_weights()
        return Checkpoint(
            "this model", self.network.encoder.config, self.vocabulary, named, self.task.name, self.task.settings()
        )

    def rebuilt(self, unpadded: bool = True, **settings: Any) -> "Pipeline":
        """A copy that computes in float32 on one device, however this one was made."""
        with dtype_policy("float32"):
            return self.from_checkpoint(
                self.checkpoint(), dataclasses.replace(self.task, **settings), self.tokenizer, unpadded
            )

    def save(self, folder: PathLike) -> None:
        """Writes a self-contained model folder, which `load` reads."""
        native.write(self.checkpoint(), Path(folder).expanduser())
        log.info("The model is in %s.", folder)


def finish(answer: Tensors, features: Tensors) -> Tensors:
    """Every answer says whether its input was cut, by the packing or by a cap of the task's."""
    return answer | {"truncated": features["truncated"] | answer.get("truncated", False)}


def load_trained(checkpoint: Checkpoint, task: Any, settings: dict[str, Any]) -> Pipeline:
    """A pipeline to predict with. As many new `labels` as the head has rename them; no setting may discard it."""
    chosen = task_for_prediction(checkpoint, task, settings)
    stored, given = checkpoint.settings.get("labels", ()), chosen.settings().get("labels", ())
    if chosen.name == checkpoint.task and len(given) == len(stored) and set(given) != set(stored):
        checkpoint = dataclasses.replace(checkpoint, settings=checkpoint.settings | {"labels": given})
    if chosen.name == checkpoint.task and checkpoint.has(chosen.head_name) and not _head_fits(checkpoint, chosen):
        raise InputError(
            f"The trained head of {checkpoint.source} does not fit the given {' or '.join(settings) or 'task'}. "
            "Leave that out, or fine-tune the model with it."
        )
    if chosen.settings().get("early_exit") and not checkpoint.has("early_exit"):
        raise InputError(f"{checkpoint.source} has no early exits. Add them with `bert-keras finetune --early_exit`.")
    return Pipeline.from_checkpoint(checkpoint, chosen)


def task_for_prediction(checkpoint: Checkpoint, task: Any, settings: dict[str, Any]) -> Task:
    """The task to predict with: the checkpoint's own unless one is given, at the length it was trained at."""
    if task is None and checkpoint.task not in (None, *tasks.TASKS):
        raise InputError(
            f"{checkpoint.source} was trained for {quote(checkpoint.task)}, a task of your own, and loading never "
            f"runs code from a model. Pass its class: load(..., task={checkpoint.task})."
        )
    kind = tasks.task_class(task or checkpoint.task or tasks.DEFAULT_TASK)
    limit = {"max_length": min(checkpoint.config.max_length, kind.longest_default_length)}
    stored = checkpoint.settings if kind.name == checkpoint.task else {}
    return kind.with_settings(limit | stored | _given(task, settings))


def task_for_training(task: Any, checkpoint: Checkpoint, settings: dict[str, Any]) -> Task:
    kind = tasks.task_class(task)
    limit = {"max_length": min(checkpoint.config.max_length, kind.max_length)}
    stored = checkpoint.settings if kind.name == checkpoint.task else {}
    stored = {name: value for name, value in stored.items() if name not in kind.set_by_data}
    return kind.with_settings(stored | limit | _given(task, settings))


def _given(task: Any, settings: dict[str, Any]) -> dict[str, Any]:
    return (task.settings() if isinstance(task, Task) else {}) | {k: v for k, v in settings.items() if v is not None}


def _head_fits(checkpoint: Checkpoint, task: Task) -> bool:
    """Several tasks store a head named "classifier". It is taken only by the task that it was trained for."""
    if checkpoint.task == task.name:
        return task.fits_head_of(type(task).with_settings(checkpoint.settings))
    return task.head_name != Task.head_name
