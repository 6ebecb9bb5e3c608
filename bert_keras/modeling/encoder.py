"""The encoder: token ids in, a vector for each token and one for the whole sequence out."""

from typing import Any, Unpack

import keras
import tensorflow as tf

from bert_keras.checkpoints import formats, kerashub
from bert_keras.checkpoints.record import ENCODER_PARTS, Checkpoint
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.errors import check_instance
from bert_keras.modeling import parts, weights
from bert_keras.modeling.attention import SelfAttention, mask_to_bias
from bert_keras.modeling.block import Block
from bert_keras.modeling.embeddings import Embeddings
from bert_keras.modeling.layout import layout_of
from bert_keras.modeling.positions import POSITIONS
from bert_keras.settings.options import KerasOptions
from bert_keras.system.storage import PathLike, check_format_version

FORMAT_VERSION = 1  # Of the encoder's entry in a .keras file.


class EncoderOptions(KerasOptions, total=False):
    output_hidden_states: bool
    output_attentions: bool
    unpadded: bool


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
    """A Keras functional model from token ids to a vector for each token, and one for the whole sequence.

    Its inputs are `token_ids`, `segment_ids` and `padding_mask`, each [batch, length]. Its outputs are
    `sequence_output` [batch, length, hidden], which is zero at padding, and `pooled_output` [batch, hidden].

    Args:
        config: The architecture. The weights are random.
        output_hidden_states: Also return `hidden_states` [batch, layers + 1, length, hidden], the embeddings first.
        output_attentions: Also return `attentions` [batch, layers, heads, length, length].
        unpadded: Skip the work on padding. Under XLA it is never skipped.
        initializer: Makes the kernels and tables, in place of BERT's truncated normal distribution.
        **options: Keras's `name`, `trainable` and `dtype`.

    Example:
        encoder = bk.BertEncoder(bk.BertConfig.from_name("bert_tiny"))
    """

    def __init__(
        self,
        config: BertConfig,
        *,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
        unpadded: bool = True,
        initializer: parts.Initializer | None = None,
        **options: Unpack[KerasOptions],
    ) -> None:
        check_instance("The config", config, BertConfig, "Use BertConfig.from_name or BertEncoder.from_pretrained.")
        initialize = initializer or parts.initializer(config)
        positions = POSITIONS[config.family.positions](config)
        self.config, self.unpadded = config, unpadded
        self.output_hidden_states, self.output_attentions = output_hidden_states, output_attentions
        self.embeddings = Embeddings(config, initialize, positions.has_table, unpadded)
        self.blocks = [
            Block(config, initialize, SelfAttention(config, initialize, positions, index), unpadded)
            for index in range(config.distinct_blocks)
        ]
        if config.family.pre_norm:  # No block normalizes its own output.
            self.final_norm = parts.norm(config.hidden_size, config, "final_norm")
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

        A head that reads only `positions` [batch, picks] saves nearly all the work of the last block.
        `sequence_output` is then [batch, picks, hidden], and `pooled_output` is of the first pick.
        `inputs` may also hold an `attention_mask` [batch, length, length], in which row i marks what token i may see,
        and an `attention_bias` [batch, heads or 1, length, length], which is added to every block's scores.
        """
        padding_mask, depth = inputs["padding_mask"], self.config.num_hidden_layers
        states, maps, bias = [self.embed(inputs, **mode)], [], inputs.get("attention_bias")
        if "attention_mask" in inputs:
            hidden = tf.expand_dims(mask_to_bias(inputs["attention_mask"], self.embeddings.compute_dtype), 1)
            bias = hidden if bias is None else bias + hidden
        for index in range(depth):
            picks = positions if index == depth - 1 else None
            tokens, attention = self.run_block(index, states[-1], padding_mask, picks, bias, **mode)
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

    def run_block(
        self, index: int, tokens: Any, padding_mask: Any, picks: Any = None, bias: Any = None, **mode: bool
    ) -> Any:
        block = self.blocks[index % len(self.blocks)]  # With shared layers, there is only one.
        tokens, attention = block(tokens, padding_mask, picks, bias, **mode)
        is_last = index == self.config.num_hidden_layers - 1
        return self.final_norm(tokens) if is_last and self.config.family.pre_norm else tokens, attention

    @classmethod
    def from_pretrained(cls, model: PathLike | keras.Model, **options: Unpack[EncoderOptions]) -> "BertEncoder":
        """An encoder with trained weights.

        Args:
            model: A hub name, a folder or zip in any supported format, or a KerasHub `BertBackbone`.
            **options: As for the constructor.

        Returns:
            The encoder, without the checkpoint's heads.

        Example:
            encoder = bk.BertEncoder.from_pretrained(TINY)
            vectors = encoder(bk.Tokenizer.from_pretrained(TINY)(["A fine film."]))["pooled_output"]
        """
        return cls.from_checkpoint(formats.read(model), **options)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, uses_pooler: bool = True, **options: Any) -> "BertEncoder":
        weights.check_sizes(checkpoint)
        encoder = cls(checkpoint.config, initializer=weights.unfilled, **options)
        for path, layer in encoder.stored_layers().items():
            if layer is not encoder.pooler:
                weights.load(layer, path, checkpoint)
            elif uses_pooler or checkpoint.has(path):
                weights.load_head(layer, path, checkpoint)
        return encoder

    def stored_layers(self) -> dict[str, keras.Layer]:
        """The layers that have weights, by their names in a checkpoint."""
        layers = {name: getattr(self, name) for name in ENCODER_PARTS if name != "blocks" and hasattr(self, name)}
        return layers | {f"blocks/{index}": block for index, block in enumerate(self.blocks)}

    def to_kerashub(self) -> keras.Model:
        """Converts a BERT for KerasHub.

        Returns:
            A `keras_nlp.models.BertBackbone` with a copy of these weights.

        Example:
            backbone = bk.BertEncoder.from_pretrained(TINY).to_kerashub()
        """
        vocabulary, named = Vocabulary.placeholder(self.config.vocab_size), weights.dump(self.stored_layers())
        return kerashub.to_backbone(Checkpoint("This encoder", self.config, vocabulary, named))

    def get_config(self) -> dict[str, Any]:
        options = ("output_hidden_states", "output_attentions", "unpadded", "name", "trainable")
        own = {"format_version": FORMAT_VERSION, "config": self.config.to_dict()}
        return own | {name: getattr(self, name) for name in options}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BertEncoder":
        check_format_version("The encoder in this .keras file", config, FORMAT_VERSION)
        options = {key: value for key, value in config.items() if key not in ("format_version", "config")}
        return cls(BertConfig(**config["config"]), **options)
