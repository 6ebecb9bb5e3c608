"""The settings that every training run has, and what they mean for devices and precision."""

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from bert_keras import official_configs
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.modeling import layer_state, resizing
from bert_keras.modeling.basic_layers import dtype_policy
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.settings.validation import check_types
from bert_keras.system.reporting import log

_POLICIES = {"float32": "float32", "float16": "mixed_float16", "bfloat16": "mixed_bfloat16"}
_STRATEGIES = ("default", "mirrored", "multi_worker")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings:
    learning_rate: float | None = None
    batch_size: int = 32  # Over all devices and accumulation steps.
    warmup: float = 0.1
    weight_decay: float = 0.01
    bias_correction: bool = True
    seed: int = 0
    precision: str = "float32"
    lora_rank: int | None = None
    freeze_layers: int | None = None
    add_tokens: tuple[str, ...] | None = None
    max_position_embeddings: int | None = None
    # The rest may change when a run is resumed.
    accumulation_steps: int = 1
    strategy: str = "default"
    checkpoint_every: int = 1000
    profile: bool = False

    def __post_init__(self) -> None:
        check_types(self)
        check_choice("precision", self.precision, _POLICIES)
        if self.strategy == "tpu":
            raise InputError(
                "The strategy tpu is not supported: batches come from a Python generator, which a TPU's host cannot "
                "run. Use GPUs, with mirrored or multi_worker."
            )
        check_choice("strategy", self.strategy, _STRATEGIES)
        check_range("seed", self.seed, 0, 2**32 - 1)
        check_range("warmup", self.warmup, 0, 1)
        check_range("learning_rate", self.learning_rate or 0, 0)
        for name in ("batch_size", "accumulation_steps", "checkpoint_every"):
            check_range(name, getattr(self, name), 1)

    @property
    def rate(self) -> float:
        """The peak learning rate, once a recipe or a plan has chosen it."""
        assert self.learning_rate is not None
        return self.learning_rate

    def identity(self) -> dict[str, Any]:
        """The settings that decide the result."""
        free = ("accumulation_steps", "strategy", "checkpoint_every", "profile")
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in free}

    def resize(self, checkpoint: Checkpoint) -> Checkpoint:
        changes = {"max_position_embeddings": self.max_position_embeddings} if self.max_position_embeddings else {}
        return resizing.adapt(checkpoint, self.add_tokens, **changes)

    def freeze(self, encoder: BertEncoder) -> None:
        """Call this where the layers are made: LoRA adds weights."""
        if self.lora_rank is None and self.freeze_layers is None:
            return
        if not encoder.trainable:
            raise InputError("layer_mix freezes the whole encoder. Leave it out, or lora_rank and freeze_layers.")
        if self.lora_rank is not None:
            encoder.enable_lora(self.lora_rank)
        if self.freeze_layers is not None:
            most = 0 if encoder.config.share_layers else encoder.config.num_hidden_layers
            check_range("For this model, freeze_layers", self.freeze_layers, 0, most)
            for layer in (encoder.embeddings, *encoder.blocks[: self.freeze_layers]):
                layer.trainable = False
        # New rows have to be learned.
        grown = {"tokens": self.add_tokens, "positions": self.max_position_embeddings}
        if any(grown.values()):
            encoder.embeddings.trainable = True
            for name, layer in layer_state.children(encoder.embeddings):
                layer.trainable = bool(grown.get(name))
        trained = sum(math.prod(weight.shape) for weight in encoder.trainable_weights)
        log.info("Training %s of the encoder's %s weights.", f"{trained:,}", f"{encoder.count_params():,}")

    def make_strategy(self) -> tf.distribute.Strategy:
        """Call this before any other TensorFlow work: workers can only find each other at the start."""
        if self.strategy == "mirrored":
            return tf.distribute.MirroredStrategy()
        return _multi_worker() if self.strategy == "multi_worker" else tf.distribute.get_strategy()

    @contextlib.contextmanager
    def building(self, strategy: tf.distribute.Strategy) -> Iterator[None]:
        """Layers made in here get this run's devices, precision and seed."""
        replicas = strategy.num_replicas_in_sync
        if self.batch_size % replicas:
            raise InputError(f"batch_size is {self.batch_size}, which {replicas} devices cannot share. Use a multiple.")
        keras.utils.set_random_seed(self.seed)
        with dtype_policy(_POLICIES[self.precision]), strategy.scope():
            yield


def with_recipe(command: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that are given, over the settings of the recipe that they name."""
    given = {name: value for name, value in options.items() if value is not None}
    recipes, recipe = official_configs.recipes(command), given.pop("recipe", None)
    if recipe is None:
        return given
    check_choice("recipe", recipe, recipes)
    return recipes[recipe] | given


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    resolver = getattr(strategy, "cluster_resolver", None)
    if resolver is None or not resolver.task_type:
        return True
    leader = "chief" if "chief" in resolver.cluster_spec().jobs else "worker"
    return (resolver.task_type, resolver.task_id) == (leader, 0)


def _multi_worker() -> tf.distribute.Strategy:
    try:
        described = json.loads(os.environ["TF_CONFIG"])
        described["cluster"][described["task"]["type"]][described["task"]["index"]]
    except (KeyError, ValueError, TypeError, IndexError):
        raise InputError(
            "--strategy multi_worker needs TF_CONFIG to name the cluster and this worker, and it does "
            "not. Set it as in "
            '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
    return tf.distribute.MultiWorkerMirroredStrategy()
