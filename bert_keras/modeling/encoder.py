"""The encoder: token ids in, a vector for each token and one for the whole sequence out."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from bert_keras.checkpoints import formats, kerashub
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.errors import check_instance
from bert_keras.modeling import parts, weights
from bert_keras.modeling.block import Block
from bert_keras.modeling.embeddings import Embeddings
from bert_keras.modeling.layout import layout_of
from bert_keras.storage import check_format_version

FORMAT_VERSION = 1  # Of the encoder's entry in a .keras file.


class ToBatch(parts.BuiltLayer):
    """[tokens, hidden] -> [batch, length, hidden], with zeros for padding."""

    def __init__(self, unpadded: bool) -> None:
        super().__init__(name="to_batch")
        self.unpadded = unpadded

    def call(self, tokens: tf.Tensor, padding_mask: tf.Tensor) -> tf.Tensor:
        return layout_of(padding_mask, self.unpadded).to_batch(tokens)

    def compute_output_spec(self, tokens: keras.KerasTensor, padding_mask: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((*padding_mask.shape, tokens.shape[-1]), self.compute_dtype)


class Pooler(parts.BuiltLayer):
    """[batch, length, hidden] -> [batch, hidden], from the first token, which is [CLS]."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(name="pooler")
        self.activation = parts.ACTIVATIONS[config.pooler_act]
        # Always given random values, since many checkpoints come without a pooler.
        self.dense = parts.dense(config.hidden_size, config.hidden_size, parts.initializer(config), "dense")

    def call(self, sequence: tf.Tensor) -> tf.Tensor:
        return self.activation(self.dense(tf.gather(sequence, 0, axis=1)))


@keras.saving.register_keras_serializable("bert_keras")
class BertEncoder(keras.Model):
    """A functional model from `token_ids`, `segment_ids` and `padding_mask`, each [batch, length], to:

    - `sequence_output` [batch, length, hidden], zero at padding, and `pooled_output` [batch, hidden];
    - if asked for, `hidden_states` [batch, layers + 1, length, hidden], the embeddings first;
    - if asked for, `attentions` [batch, layers, heads, length, length], meaningless in padding's own rows.

    It skips padding unless XLA compiles it, or `unpadded` is False.
    """

    def __init__(
        self,
        config: BertConfig,
        *,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
        unpadded: bool = True,
        initializer: Callable[..., tf.Tensor] | None = None,
        **options: Any,
    ) -> None:
        check_instance("The config", config, BertConfig, "Use BertConfig.from_name or BertEncoder.from_pretrained.")
        initialize = initializer or parts.initializer(config)
        distinct = 1 if config.share_layers else config.num_hidden_layers
        self.config = config
        self.options = {
            "output_hidden_states": output_hidden_states,
            "output_attentions": output_attentions,
            "unpadded": unpadded,
        }
        self.embeddings = Embeddings(config, initialize, unpadded)
        self.blocks = [Block(config, initialize, unpadded, f"block_{index}") for index in range(distinct)]
        self.to_batch = ToBatch(unpadded)
        self.pooler = Pooler(config)

        inputs = {
            name: keras.Input((None,), dtype="int32", name=name)
            for name in ("token_ids", "segment_ids", "padding_mask")
        }
        outputs = self.encode(inputs, hidden_states=output_hidden_states, attentions=output_attentions)
        super().__init__(inputs, outputs, **options)

    def encode(
        self,
        inputs: dict[str, Any],
        positions: tf.Tensor | None = None,
        hidden_states: bool = False,
        attentions: bool = False,
        **mode: bool,
    ) -> dict[str, Any]:
        """The forward pass, on symbolic tensors or real ones.

        A head that reads only `positions` [batch, picks] spares the last block nearly all its work.
        `sequence_output` is then [batch, picks, hidden], and `pooled_output` is of the first pick.
        """
        padding_mask, depth = inputs["padding_mask"], self.config.num_hidden_layers
        states, maps = [self.embed(inputs, **mode)], []
        for index in range(depth):
            picks = {"positions": positions} if positions is not None and index == depth - 1 else {}
            tokens, attention = self.block(index)(states[-1], padding_mask, **picks, **mode)
            states.append(tokens)
            maps.append(attention)

        if positions is None:
            sequence = self.to_batch(states[-1], padding_mask)
        else:
            sequence = tf.reshape(states[-1], [*tf.unstack(tf.shape(positions)), self.config.hidden_size])
        outputs = {"sequence_output": sequence, "pooled_output": self.pooler(sequence)}
        if hidden_states:
            outputs["hidden_states"] = keras.ops.stack([self.to_batch(s, padding_mask) for s in states], axis=1)
        if attentions:
            outputs["attentions"] = keras.ops.stack(maps, axis=1)
        return outputs

    def embed(self, inputs: dict[str, Any], **mode: bool) -> Any:
        return self.embeddings(inputs["token_ids"], inputs["segment_ids"], inputs["padding_mask"], **mode)

    def block(self, index: int) -> Block:
        """With shared layers, every index gives the same one."""
        return self.blocks[index % len(self.blocks)]

    @classmethod
    def from_pretrained(cls, model: Any, **options: Any) -> "BertEncoder":
        """From a hub name, a folder in any supported format, or a KerasHub BertBackbone."""
        return cls.from_checkpoint(formats.read(model), **options)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, uses_pooler: bool = True, **options: Any) -> "BertEncoder":
        weights.check_sizes(checkpoint)
        encoder = cls(checkpoint.config, initializer=weights.unfilled, **options)
        weights.load(encoder.embeddings, "embeddings", checkpoint)
        for index, block in enumerate(encoder.blocks):
            weights.load(block, f"blocks/{index}", checkpoint)
        if uses_pooler or checkpoint.has("pooler"):
            weights.load_head(encoder.pooler, "pooler", checkpoint)
        return encoder

    def named_weights(self) -> weights.Weights:
        layers = {"embeddings": self.embeddings, "pooler": self.pooler}
        layers |= {f"blocks/{index}": block for index, block in enumerate(self.blocks)}
        return {name: read for path, layer in layers.items() for name, read in weights.dump(layer, path).items()}

    def to_kerashub(self) -> Any:
        """A `keras_nlp.models.BertBackbone` with a copy of these weights."""
        vocabulary = Vocabulary.placeholder(self.config.vocab_size)
        return kerashub.to_backbone(Checkpoint("This encoder", self.config, vocabulary, self.named_weights()))

    def get_config(self) -> dict[str, Any]:
        own = {"format_version": FORMAT_VERSION, "config": self.config.to_dict()}
        return own | dict(self.options) | {"name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BertEncoder":
        check_format_version("The encoder in this .keras file", config, FORMAT_VERSION)
        options = {key: value for key, value in config.items() if key not in ("format_version", "config")}
        return cls(BertConfig(**config["config"]), **options)
