"""Keras's standard layers, set up as BERT has them and already built."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras
import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import layer_state

Initializer = Callable[..., tf.Tensor]
ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": tf.nn.gelu,
    "gelu_tanh": functools.partial(tf.nn.gelu, approximate=True),
    "relu": tf.nn.relu,
    "tanh": tf.nn.tanh,
}


@contextlib.contextmanager
def dtype_policy(policy: str | keras.DTypePolicy | None) -> Iterator[None]:
    """Gives this dtype policy to the layers made inside the context. With None, they get the current one."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(keras.dtype_policies.get(policy))
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


class Dense(keras.layers.Dense):
    @property
    def base_kernel(self) -> keras.Variable:
        """Returns the kernel without LoRA's update."""
        return next(weight for weight in self.weights if weight.name == "kernel")

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        # Subtracting a negated row keeps Grappler from fusing the bias into the product. The fused oneDNN
        # kernel is the slower one: with it, the whole encoder takes a third longer.
        outputs = tf.matmul(inputs, tf.convert_to_tensor(self.base_kernel))
        if self.use_bias:
            outputs -= tf.expand_dims(-tf.convert_to_tensor(self.bias), 0)
        # Two narrow products are used, since the merged kernel would need its whole gradient computed.
        if self.lora_enabled:
            down, up = (tf.cast(factor, inputs.dtype) for factor in (self.lora_kernel_a, self.lora_kernel_b))
            outputs += tf.matmul(tf.matmul(inputs, down) * (self.lora_alpha / self.lora_rank), up)
        return outputs

    def quantize(self, mode: str | None = None, type_check: bool = True, config: Any = None) -> None:
        if mode != "int8" or self.lora_enabled:  # Keras then warns, and leaves the layer as it is.
            raise NotImplementedError(f"{self.path} stays in floating point: it takes only int8, and not after LoRA.")
        super().quantize(mode, type_check=False, config=config)

    def load_own_variables(self, store: Any) -> None:
        """Loads the weights, but keeps LoRA's first factor.

        Keras stores the merged kernel and zeroes both factors on loading, so neither would get a gradient again.
        """
        down = self.lora_kernel_a.numpy() if self.lora_enabled else None
        super().load_own_variables(store)
        if down is not None:
            self.lora_kernel_a.assign(down)


@keras.saving.register_keras_serializable("bert_keras")
class LayerNorm(keras.layers.LayerNormalization):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # This gives the same result as Keras's own layer, in fewer passes over the tensor.
        vectors = tf.cast(inputs, tf.float32)
        centered = vectors - tf.reduce_mean(vectors, -1, keepdims=True)
        scaled = centered * tf.math.rsqrt(tf.reduce_mean(tf.square(centered), -1, keepdims=True) + self.epsilon)
        scaled *= self.gamma.value
        return tf.cast(scaled + self.beta.value if self.center else scaled, self.compute_dtype)


def initializer(config: BertConfig) -> Initializer:
    # A Keras initializer repeats its numbers on every call, so each weight gets a new one.
    return lambda shape, dtype=None: keras.initializers.TruncatedNormal(stddev=config.initializer_range)(shape, dtype)


def activation_of(config: BertConfig) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns the feed-forward network's activation. In a gated family, half of the features scale the other half."""
    activation = ACTIVATIONS[config.hidden_act]

    def gated(expanded: tf.Tensor) -> tf.Tensor:
        values, gates = tf.split(expanded, 2, axis=1)
        return activation(values) * gates

    return gated if config.family.gated else activation


def has_bias(config: BertConfig, part: str) -> bool:
    return part not in config.family.without_bias


def dense(inputs: int, outputs: int, initialize: Initializer, name: str, **options: Any) -> keras.Layer:
    layer = Dense(outputs, kernel_initializer=initialize, name=name, **options)
    layer.build((None, inputs))
    return layer


def norm(size: int, config: BertConfig, name: str) -> keras.Layer:
    layer = LayerNorm(epsilon=config.layer_norm_eps, center=has_bias(config, "norm"), name=name)
    layer.build((None, size))
    return layer


def table(rows: int, size: int, initialize: Initializer, name: str) -> keras.Layer:
    layer = keras.layers.Embedding(rows, size, embeddings_initializer=initialize, name=name)
    layer.build()
    return layer


def table_of(layer: Any) -> tf.Tensor:
    """Returns the float table [rows, size] of an embedding layer, or of an export's reduced table."""
    if not isinstance(layer, keras.layers.Embedding):
        return layer.whole()
    return layer(tf.range(layer.input_dim)) if layer.quantization_mode else tf.convert_to_tensor(layer.embeddings)


class BuiltLayer(keras.Layer):
    """A layer that makes all its weights in `__init__`, since its arguments give every size."""

    @contextlib.contextmanager
    def building(self, options: dict[str, Any], **arguments: Any) -> Iterator[None]:
        """Stands in for `super().__init__(**options)`. Layers made in here get this layer's dtype policy and path.

        `arguments` become attributes, and are what `get_config` returns.
        """
        super().__init__(**options)
        self._argument_names = tuple(arguments)
        for name, value in arguments.items():
            setattr(self, name, value)
        with keras.name_scope(self.name, caller=self), dtype_policy(self.dtype_policy):
            yield
        self.trainable = options.get("trainable", True)  # Passes it on to the new layers.
        self.build()

    def build(self, *_: object) -> None:
        pass

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return None

    def get_config(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in self._argument_names}
        own = {name: v.to_dict() if isinstance(v, BertConfig) else v for name, v in arguments.items()}
        return own | layer_state.config_of(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = config | ({"config": BertConfig(**config["config"])} if "config" in config else {})
        return layer_state.rebuild(cls, arguments)


register = keras.saving.register_keras_serializable("bert_keras")
