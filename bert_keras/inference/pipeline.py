"""Tokenizer, network and task together. `run` is the one function that predicts, is scored and is exported."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import tensorflow as tf

from bert_keras.checkpoints import hub_names, native, warm_start
from bert_keras.checkpoints.record import ENCODER_PARTS, Checkpoint, TrainedRows, Weights, part_of
from bert_keras.data.source import Report
from bert_keras.errors import InputError, check_range
from bert_keras.inference import head_transfer, predictor, string_inputs, task_selection
from bert_keras.inference.batching import split_rows
from bert_keras.inference.explanation import Explainer
from bert_keras.modeling import resizing, weights
from bert_keras.modeling.basic_layers import dtype_policy
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.settings.options import CreateOptions, Data, DecoderOption, ReadOptions, ResizeOptions
from bert_keras.settings.validation import check_names, take
from bert_keras.system import remote, tensorflow_process
from bert_keras.system.reporting import log
from bert_keras.system.storage import PathLike
from bert_keras.tasks.base import by_length, registry
from bert_keras.tasks.base.abilities import Explains
from bert_keras.tasks.base.batches import TrainingBatches
from bert_keras.tasks.base.labels import labels_of
from bert_keras.tasks.base.network import TaskNetwork, network_for, network_inputs
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.tasks.base.task import Arrays, Task, Tensors
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.text.unicode import Text
from bert_keras.training import devices
from bert_keras.training.trainer import epoch_dataset

_TOKENS_A_BATCH_ON_A_GPU = 16_384  # At 512 tokens a row, BERT-base's attention then takes 400 MB a tensor.


class Pipeline(predictor.Predictor):
    """A model from raw text to finished answers. `bk.load`, `bk.finetune` and `Pipeline.create` make one.

    Args:
        tokenizer: Kept as `tokenizer`.
        network: The Keras model of encoder and head, kept as `network`. Its task is `task`.
        other_heads: Weights that are not used, but are kept when the model is saved or converted.

    Example:
        model = bk.load("runs/reviews")
        print(model.task.name, model.network.count_params(), model.tokenizer.vocab_size)
    """

    def __init__(self, tokenizer: Tokenizer, network: TaskNetwork, other_heads: Weights | None = None) -> None:
        self.tokenizer, self.network, self.vocabulary = tokenizer, network, tokenizer.vocabulary
        network.vocabulary = self.vocabulary
        self._other_heads = other_heads or {}
        self.history: dict[str, Any] = {}  # For the model card.
        self.trained_rows: TrainedRows | None = None
        self._graphs: dict[Any, Any] = {}
        self._tracing = threading.RLock()
        tensorflow_process.claim()

    def __reduce__(self) -> tuple[Any, ...]:
        """Traced graphs cannot be pickled, and are made again on first use."""
        return (
            type(self),
            (self.tokenizer, self.network, self._other_heads),
            {"history": self.history, "trained_rows": self.trained_rows},
        )

    @property
    def task(self) -> Task:
        return self.network.task

    @task.setter
    def task(self, task: Task) -> None:
        self.network.task, self.network.task_once_trained = task, None

    @classmethod
    def create(
        cls,
        task: registry.TaskLike,
        model: PathLike,
        *,
        lowercase: bool | None = None,
        **settings: Unpack[CreateOptions],
    ) -> "Pipeline":
        """A pipeline to train with `network.fit`.

        Args:
            task: A task's name, a subclass of `bk.Task`, or an instance of one.
            model: A hub name, a folder or a zip. Its head is kept if it fits, and otherwise a new one is made.
            lowercase: Overrules the model's casing.
            **settings: The task's, such as `labels`; also `add_tokens`, `decoder_layers` and `max_position_embeddings`.

        Returns:
            The pipeline.

        Example:
            model = bk.Pipeline.create("classification", TINY, labels=["bad", "good"])
        """
        rest = dict(settings)
        checkpoint = resizing.adapt(
            task_selection.read_checkpoint(hub_names.located(model, rest), lowercase, for_training=True),
            **take(rest, ResizeOptions, DecoderOption),
        )
        return cls.from_checkpoint(checkpoint, task_selection.for_training(task, checkpoint, rest))

    @classmethod
    def trained(cls, checkpoint: Checkpoint, task: Any, settings: dict[str, Any]) -> "Pipeline":
        """A pipeline to predict with. New `labels` rename those of the head. No setting may discard the head."""
        chosen = task_selection.for_prediction(checkpoint, task, settings)
        stored, given = checkpoint.settings.get("labels", ()), labels_of(chosen)
        if chosen.name == checkpoint.task and len(given) == len(stored) and set(given) != set(stored):
            checkpoint = dataclasses.replace(checkpoint, settings=checkpoint.settings | {"labels": given})
        if (
            chosen.name == checkpoint.task
            and checkpoint.has(chosen.head_description.name)
            and not head_transfer.head_fits(checkpoint, chosen)
        ):
            raise InputError(
                f"The trained head of {checkpoint.source} does not fit the given {' or '.join(settings) or 'task'}. "
                "Leave that out, or fine-tune the model with it."
            )
        pipeline = cls.from_checkpoint(checkpoint, chosen)
        if "early_exit" in pipeline.network.own_layers() and not checkpoint.has("early_exit"):
            raise InputError(
                f"{checkpoint.source} has no early exits. Add them with `bert-keras finetune --early_exit`."
            )
        return pipeline

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        task: Task,
        tokenizer: Tokenizer | None = None,
        unpadded: bool = True,
    ) -> "Pipeline":
        tensorflow_process.claim()
        check_range(f"max_length for {checkpoint.source}", task.max_length, 8, checkpoint.config.max_length)
        if checkpoint.vocabulary.is_placeholder:
            raise InputError(
                f"{checkpoint.source} has no vocabulary. Save it as a preset with its tokenizer, and pass that folder."
            )
        if not (task.generated_tokens or checkpoint.config.family.has_decoder):
            checkpoint = warm_start.without_decoder(checkpoint)
        uses_pooler = task.reads == "first" and not task.layer_mix
        network = network_for(BertEncoder.from_checkpoint(checkpoint, uses_pooler, unpadded=unpadded), task)
        own_layers = network.own_layers()
        checkpoint = head_transfer.with_head_for(checkpoint, task, network.head)
        for path, layer in own_layers.items():
            weights.load_head(layer, path, checkpoint)
        known = (*ENCODER_PARTS, *own_layers)
        arrays = {name: read() for name, read in checkpoint.weights.items() if part_of(name) not in known}
        pipeline = cls(tokenizer or Tokenizer(checkpoint.vocabulary), network, {n: a.copy for n, a in arrays.items()})
        pipeline.history = checkpoint.history or {"base_model": checkpoint.source}
        pipeline.trained_rows = checkpoint.trained_rows
        return pipeline

    def run(
        self,
        texts: dict[str, Text],
        tokenizer: Tokenizer | None = None,
        network: Callable[[Tensors], Tensors] | None = None,
    ) -> Tensors:
        """Returns decode(network(featurize(text))). TFLite's export passes a tokenizer made of its builtin ops."""
        features = self.task.featurize(tokenizer or self.tokenizer, texts)
        outputs = (network or self.head_outputs)(features)
        return finish(self.task.decode(outputs, features), features)

    def head_outputs(self, features: Tensors, tokens_a_pass: int = by_length.TOKENS_A_PASS) -> Tensors:
        if self.task.max_tokens <= by_length.SHORT_ROW or self.network.reads_whole_batch:
            return self.network.run(features)
        return by_length.in_parts(
            self._network_outputs, network_inputs(features), self.task.reads == "all", tokens_a_pass
        )

    def _network_outputs(self, inputs: Tensors) -> Tensors:
        per_token = self.interface.outputs.per_token
        return {name: values for name, values in self.network(inputs).items() if name not in per_token}

    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        with devices.explaining_lack_of_memory(f"Pass a --batch_size below {len(inputs)}, or a lower --max_length."):
            return split_rows(self.in_graph(self._run_here, inputs))

    @property
    def tokens_a_batch(self) -> int:
        return _TOKENS_A_BATCH_ON_A_GPU if devices.has_accelerator() else super().tokens_a_batch

    def _run_here(self, texts: dict[str, Text]) -> Tensors:
        """An export does not know its device, and keeps to the CPU's smaller passes."""
        tokens = max(self.tokens_a_batch, by_length.TOKENS_A_PASS)
        return self.run(texts, network=functools.partial(self.head_outputs, tokens_a_pass=tokens))

    def fingerprint(self) -> str:
        return f"{self.checkpoint().checksum()} {self.vocabulary.settings()}"

    def featurize(self, inputs: Sequence[dict[str, Any]], task: Task | None = None) -> Arrays:
        """Returns the features that `run` would make, for training. `task` may have other settings than the model's."""
        task = task or self.task
        function = self._made_once("featurize", lambda: functools.partial(task.featurize, self.tokenizer), task)
        return {name: values.numpy() for name, values in self.in_graph(function, inputs, task).items()}

    def features_and_tokens(self, texts: dict[str, Text]) -> tuple[Tensors, dict[str, Any]]:
        return self.task.featurize(self.tokenizer, texts), {
            field: self.tokenizer.split(text) for field, text in texts.items()
        }

    def explainer(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        if not isinstance(self.task, Explains):
            raise InputError(
                f"Explanations are for classification and regression, and the task is {self.task.name}. Leave them out."
            )
        if self.network.exits_early:
            raise InputError(
                "Explanations follow the whole encoder, and this model exits early. Set exit_threshold to 0."
            )
        has_exits = "early_exit" in self.network.own_layers()
        return self._made_once(Explainer, lambda: Explainer(self.rebuilt(early_exit=False) if has_exits else self))

    def in_graph(
        self, function: Callable[[dict[str, Text]], Any], inputs: Sequence[dict[str, Any]], task: Task | None = None
    ) -> Any:
        """`function` on inputs that have the same fields. It is traced once, for batches of any size."""
        task = task or self.task
        fields = task.schema.fields_of(inputs[0])

        def trace() -> Any:
            traced = tf.function(lambda strings: function(string_inputs.decode_inputs(task, strings)), autograph=False)
            return traced.get_concrete_function(string_inputs.input_specs(task, fields))

        tensorflow_process.claim()
        return self._made_once((function, fields), trace, task)(string_inputs.input_tensors(task, fields, inputs))

    def _made_once(self, name: Any, make: Callable[[], Any], task: Task | None = None) -> Any:
        """Once for each of the task's settings, however many threads ask at the same time."""
        key = name, repr(task or self.task)
        with self._tracing:
            if key not in self._graphs:
                self._graphs[key] = make()
            return self._graphs[key]

    def dataset(
        self, data: Data, batch_size: int = 32, seed: int = 0, **options: Unpack[ReadOptions]
    ) -> tf.data.Dataset:
        """Training batches for `network.fit`. Making them changes nothing in the model.

        What the first dataset shows, such as that texts come in pairs, holds for serving once the model is trained.

        Args:
            data: A labelled file, a list of dicts or a DataFrame.
            batch_size: Examples in a batch. The last batch is padded with rows of no weight.
            seed: Decides the order, which is new in each epoch.
            **options: How a file is read.

        Returns:
            A dataset of inputs and targets, one pass over which is an epoch.

        Example:
            model = bk.Pipeline.create("classification", TINY, labels=["bad", "good"])
            model.network.compile(optimizer=bk.create_optimizer(1e-4, steps=10))
            model.network.fit(model.dataset("reviews.csv"))
        """
        check_range("batch_size", batch_size, 1)
        check_names(options, ReadOptions)
        report = Report()
        examples = read_labelled(self.task, data, options, report=report)
        task = (self.network.task_once_trained or self.task).with_settings_from_data(examples)
        task = dataclasses.replace(task, trained_columns=report.columns)
        self.network.task_once_trained = self.network.task_once_trained or task
        batches = TrainingBatches(task, examples, functools.partial(self.featurize, task=task), batch_size, seed)
        return epoch_dataset(functools.partial(batches.batch, in_buckets=True), batches.steps_per_epoch)

    def checkpoint(self) -> Checkpoint:
        checkpoint = self.network.checkpoint(self.vocabulary)
        return dataclasses.replace(
            checkpoint,
            weights=self._other_heads | checkpoint.weights,
            history=self.history,
            trained_rows=self.trained_rows,
        )

    def rebuilt(self, unpadded: bool = True, **settings: Any) -> "Pipeline":
        """A copy that computes in float32 on one device, however this one was made."""
        with dtype_policy("float32"):
            return self.from_checkpoint(
                self.checkpoint(), dataclasses.replace(self.task, **settings), self.tokenizer, unpadded
            )

    def save(self, folder: PathLike) -> None:
        """Writes a self-contained model folder, which `bk.load` reads.

        Args:
            folder: A new or empty folder, or a model folder to replace.

        Example:
            bk.load(TINY).save("runs/tiny")
        """
        with remote.writing(folder) as path:
            native.write(self.checkpoint(), path)
        log.info("The model is in %s.", folder)


def finish(answer: Tensors, features: Tensors) -> Tensors:
    """Every answer says whether its input was cut, by the packing or by a cap of the task's."""
    return answer | {"truncated": features["truncated"] | answer.get("truncated", False)}
