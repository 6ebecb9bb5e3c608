"""The encoder: token ids in, a vector for each token and one for the whole sequence out."""

from collections.abc import Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from bert_keras.checkpoints import formats, hub_names, kerashub, native
from bert_keras.checkpoints.record import ENCODER_PARTS, Checkpoint, checksum_of
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig, ConfigChanges
from bert_keras.errors import InputError, check_instance, check_range, listing
from bert_keras.modeling import basic_layers, layer_state, resizing, weights
from bert_keras.modeling.block import Block
from bert_keras.modeling.decoder import Decoder
from bert_keras.modeling.embeddings import Embeddings
from bert_keras.modeling.layout import layout_of
from bert_keras.modeling.pooling import pool
from bert_keras.modeling.positions import POSITIONS
from bert_keras.modeling.relatives_attention import needs_of
from bert_keras.settings.options import HubOptions, KerasOptions
from bert_keras.settings.validation import check_names, take
from bert_keras.system import remote
from bert_keras.system.reporting import log
from bert_keras.system.storage import PathLike, check_format_version
from bert_keras.text.packing import ENCODER_INPUTS
from bert_keras.text.tokenizer import Tokenizer

FORMAT_VERSION = 1  # This is the version of the encoder's entry in a .keras file.


# The tokenizer and the pretraining dataset give these too, and the encoder ignores them.
_UNREAD_INPUTS = {"token_start", "token_end", "masked_positions"}


class EncoderOptions(KerasOptions, HubOptions, ConfigChanges, total=False):
    output_hidden_states: bool
    output_attentions: bool
    unpadded: bool
    add_tokens: Sequence[str]


@basic_layers.register
class AsMask(keras.Operation):
    """The padding mask as Keras's mask. An .h5 file can name this class, and not Keras's own cast."""

    def call(self, padding_mask: tf.Tensor) -> tf.Tensor:
        return tf.cast(padding_mask, tf.bool)

    def compute_output_spec(self, padding_mask: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(padding_mask.shape, "bool")


@basic_layers.register
class ToBatch(basic_layers.BuiltLayer):
    """[tokens, hidden] and the padding mask -> [batch, length, hidden], with zeros and Keras's mask for padding."""

    def __init__(self, unpadded: bool, **options: Any) -> None:
        with self.building(options, unpadded=unpadded):
            pass

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        tokens, padding_mask = inputs
        vectors = layout_of(padding_mask, self.unpadded).to_batch(tokens)
        vectors.set_shape([*padding_mask.shape, tokens.shape[-1]])
        return vectors

    def compute_mask(self, inputs: list[Any], previous_mask: Any) -> Any:
        return AsMask()(inputs[1])

    def compute_output_spec(self, inputs: list[keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor((*inputs[1].shape, inputs[0].shape[-1]), self.compute_dtype)


def pooled_columns(config: BertConfig, padding_mask: tf.Tensor) -> tf.Tensor:
    """Returns the column [batch, 1] of the token that sums a sequence up. BERT's [CLS] is the first."""
    if not config.family.pools_last:
        return tf.fill([tf.shape(padding_mask)[0], 1], 0)
    columns = tf.where(tf.cast(padding_mask, tf.bool), tf.range(tf.shape(padding_mask)[-1]), 0)
    return tf.reduce_max(columns, -1, keepdims=True)


@basic_layers.register
class Pooler(basic_layers.BuiltLayer):
    """[batch, length, hidden] -> [batch, hidden]. Without a padding mask, it reads the first token, which is [CLS]."""

    def __init__(self, config: BertConfig, **options: Any) -> None:
        with self.building(options, config=config):
            self.activation, hidden = basic_layers.ACTIVATIONS[config.pooler_act], config.hidden_size
            # It always gets random values, since many checkpoints come without a pooler.
            self.dense = basic_layers.dense(
                hidden,
                hidden,
                basic_layers.initializer(config),
                "dense",
                use_bias=basic_layers.has_bias(config, "head"),
            )
            self.norm = (
                basic_layers.norm(hidden, config, "norm") if config.family.pooler_serves_all_heads else tf.identity
            )

    def call(self, sequence: tf.Tensor, padding_mask: tf.Tensor | None = None) -> tf.Tensor:
        if padding_mask is None:
            return self.transform(tf.gather(sequence, 0, axis=1))
        pooling = self.config.classifier_pooling
        return self.transform(pool(sequence, padding_mask, "last" if pooling == "cls" else pooling))

    def transform(self, vectors: tf.Tensor) -> tf.Tensor:
        return self.norm(self.activation(self.dense(vectors)))

    def compute_output_spec(self, sequence: keras.KerasTensor, *_: object, **__: object) -> keras.KerasTensor:
        return keras.KerasTensor((sequence.shape[0], self.config.hidden_size), self.compute_dtype)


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
        initializer: basic_layers.Initializer | None = None,
        **options: Unpack[KerasOptions],
    ) -> None:
        check_instance("The config", config, BertConfig, "Use BertConfig.from_name or BertEncoder.from_pretrained.")
        check_names(options, KerasOptions)
        number = keras.backend.get_uid("bert_encoder") - 1  # The name is part of every weight's path.
        name = options.get("name") or (f"bert_encoder_{number}" if number else "bert_encoder")
        self.config, self.unpadded = config, unpadded
        self.output_hidden_states, self.output_attentions = output_hidden_states, output_attentions
        with basic_layers.dtype_policy(options.get("dtype")):
            with keras.name_scope(name):
                self.embeddings = Embeddings(config, unpadded, initializer, name="embeddings")
                encoding = POSITIONS[config.family.positions]
                shared = encoding(config) if encoding.is_shared else None
                self.blocks = [
                    Block(config, i, unpadded, initializer, shared, name=f"block_{i}")
                    for i in range(config.distinct_blocks)
                ]
                if config.family.pre_norm:  # No block normalizes its own output.
                    self.final_norm = basic_layers.norm(config.hidden_size, config, "final_norm")
                if config.num_decoder_layers:
                    self.decoder = Decoder(config, lambda ids: self.embeddings.tokens(ids), initializer, name="decoder")
                self.to_batch, self.pooler = ToBatch(unpadded, name="to_batch"), Pooler(config, name="pooler")
            inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ENCODER_INPUTS}
            outputs = self.encode(inputs, hidden_states=output_hidden_states, attentions=output_attentions)
            super().__init__(inputs, outputs, name=name, trainable=options.get("trainable"))

    def __call__(self, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        """Checks the keys of the inputs. Keras would match other keys by their order, and so give wrong answers."""
        if isinstance(inputs, dict):
            if inputs.keys() - _UNREAD_INPUTS != set(ENCODER_INPUTS):
                raise InputError(f"The encoder got {listing(inputs)}, and takes {listing(ENCODER_INPUTS)}. Pass those.")
            is_one_text = len(getattr(inputs["token_ids"], "shape", ())) == 1
            inputs = {name: inputs[name][None] if is_one_text else inputs[name] for name in ENCODER_INPUTS}
        return super().__call__(inputs, *arguments, **keywords)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> dict[str, Any]:
        padding_mask = inputs["padding_mask"] if isinstance(inputs, dict) else inputs[0]
        return dict.fromkeys(self.output) | {"sequence_output": AsMask()(padding_mask)}

    def encode(
        self,
        inputs: dict[str, Any],
        positions: tf.Tensor | None = None,
        hidden_states: bool = False,
        attentions: bool = False,
        **mode: bool,
    ) -> dict[str, Any]:
        """Runs the forward pass, on symbolic tensors or real ones: embeddings, blocks and pooler.

        A head that reads only `positions` [batch, picks] saves nearly all the work of the last block.
        `sequence_output` is then [batch, picks, hidden], and `pooled_output` is of the first pick.
        """
        if self.config.num_decoder_layers:
            return self._encode_and_decode(inputs, positions, hidden_states, attentions, **mode)
        states, weights = self.run_blocks(inputs, positions, attentions, **mode)
        outputs = self.finish(states[-1], inputs["padding_mask"], positions)
        return outputs | self._by_layer(inputs, states if hidden_states else [], weights if attentions else [])

    def run_blocks(
        self, inputs: dict[str, Any], positions: tf.Tensor | None = None, wants_weights: bool = False, **mode: bool
    ) -> tuple[list[Any], list[Any]]:
        """Returns the embeddings and each block's output, each [tokens, hidden], and each block's attention weights."""
        states, weights, depth = [self.embed(inputs, **mode)], [], self.config.num_hidden_layers
        for index in range(depth):
            picks = positions if index == depth - 1 else None
            tokens, attention = self.run_block(index, states[-1], inputs, picks, wants_weights=wants_weights, **mode)
            states.append(tokens)
            weights.append(attention)
        if positions is not None and not depth:  # A table of static vectors has no block to pick them.
            states.append(layout_of(inputs["padding_mask"], self.unpadded).pick(states[0], positions))
        return states, weights

    def _by_layer(self, inputs: dict[str, Any], states: list[Any], weights: list[Any]) -> dict[str, Any]:
        batches = [self.to_batch([state, inputs["padding_mask"]]) for state in states]
        lists = {"hidden_states": batches, "attentions": weights}
        return {name: keras.ops.stack(values, axis=1) for name, values in lists.items() if values}

    def finish(self, tokens: Any, padding_mask: Any, positions: tf.Tensor | None) -> dict[str, Any]:
        """Returns the encoder's two outputs, from the tokens that leave the last block."""
        if positions is not None:
            sequence = tf.reshape(tokens, [*tf.unstack(tf.shape(positions)), self.config.hidden_size])
            return {"sequence_output": sequence, "pooled_output": self.pooler(sequence)}
        sequence = self.to_batch([tokens, padding_mask])
        return {"sequence_output": sequence, "pooled_output": self._pooled(sequence, padding_mask)}

    def _encode_and_decode(
        self, inputs: dict[str, Any], positions: tf.Tensor | None, hidden_states: bool, attentions: bool, **mode: bool
    ) -> dict[str, Any]:
        """Returns the decoder's outputs, for `target_ids` and `target_mask`, or else for the input again."""
        states, weights = self.run_blocks(inputs, None, attentions, **mode)
        encoded = self.to_batch([states[-1], inputs["padding_mask"]])
        ids, mask = inputs.get("target_ids", inputs["token_ids"]), inputs.get("target_mask", inputs["padding_mask"])
        sequence = self.decoder(ids, mask, encoded, inputs["padding_mask"], positions, **mode)
        pooled = self._pooled(sequence, mask) if positions is None else self.pooler(sequence)
        by_layer = self._by_layer(inputs, states if hidden_states else [], weights if attentions else [])
        return {"sequence_output": sequence, "pooled_output": pooled} | by_layer

    def _pooled(self, sequence: Any, padding_mask: Any) -> Any:
        reads_first = self.config.classifier_pooling == "cls" and not self.config.family.pools_last
        return self.pooler(sequence, None if reads_first else padding_mask)

    def pooled_positions(self, padding_mask: tf.Tensor) -> tf.Tensor | None:
        """Returns the `positions` for a head that reads only `pooled_output`, or None if pooling reads all tokens."""
        return self.pooled_columns(padding_mask) if self.config.classifier_pooling == "cls" else None

    def pooled_columns(self, padding_mask: tf.Tensor) -> tf.Tensor:
        return pooled_columns(self.config, padding_mask)

    def embed(self, inputs: dict[str, Any], **mode: bool) -> Any:
        given = {"token_vectors": inputs["token_vectors"]} if "token_vectors" in inputs else {}
        return self.embeddings(inputs["token_ids"], inputs["segment_ids"], inputs["padding_mask"], **given, **mode)

    def run_block(self, index: int, tokens: Any, inputs: dict[str, Any], picks: Any = None, **mode: bool) -> Any:
        block = self.blocks[index % len(self.blocks)]  # With shared layers, there is only one.
        needs = needs_of(block.attention, inputs) | ({} if picks is None else {"picks": picks})
        tokens, attention = block(tokens, inputs["padding_mask"], needs or None, **mode)
        is_last = index == self.config.num_hidden_layers - 1
        return self.final_norm(tokens) if is_last and self.config.family.pre_norm else tokens, attention

    @classmethod
    def from_pretrained(cls, model: PathLike | keras.Model, **options: Unpack[EncoderOptions]) -> "BertEncoder":
        """An encoder with trained weights.

        Args:
            model: A hub name, a folder or zip in any supported format, or a KerasHub `BertBackbone`.
            **options: Those of the constructor; fields of `BertConfig` to change, such as `hidden_dropout_prob`;
                `add_tokens`, `revision` and `subfolder`, as for the tokenizer. A larger `max_position_embeddings`
                extends the table.

        Returns:
            The encoder, without the checkpoint's heads.

        Example:
            encoder = bk.BertEncoder.from_pretrained(TINY)
            vectors = encoder(bk.Tokenizer.from_pretrained(TINY)(["A fine film."]))["pooled_output"]
        """
        rest: dict[str, Any] = dict(options)
        check_names(rest, EncoderOptions)
        return cls.from_checkpoint(
            resizing.adapt(
                formats.read(hub_names.located(model, rest), needs_vocabulary=False),
                **take(rest, ConfigChanges, ["add_tokens"]),
            ),
            **rest,
        )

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
        """Returns the layers that have weights, by their names in a checkpoint."""
        layers = {name: getattr(self, name) for name in ENCODER_PARTS if name != "blocks" and hasattr(self, name)}
        return layers | {f"blocks/{index}": block for index, block in enumerate(self.blocks)}

    def body_checksum(self) -> str:
        """Returns a checksum of the weights on which the tokens' vectors depend."""
        layers = {name: layer for name, layer in self.stored_layers().items() if layer is not self.pooler}
        return checksum_of(weights.dump(layers))

    def save_pretrained(self, folder: PathLike, tokenizer: Tokenizer) -> None:
        """Writes a model folder, so that an encoder that was tuned in a model of your own can be used anywhere.

        Args:
            folder: A new or empty folder, or a model folder to replace.
            tokenizer: The one that the encoder was trained with.

        Example:
            bk.BertEncoder.from_pretrained(TINY).save_pretrained("runs/encoder", bk.Tokenizer.from_pretrained(TINY))
        """
        check_instance("The tokenizer", tokenizer, Tokenizer, "Make one with Tokenizer.from_pretrained.")
        checkpoint = Checkpoint("This encoder", self.config, tokenizer.vocabulary, weights.dump(self.stored_layers()))
        with remote.writing(folder) as path:
            native.write(checkpoint, path)
        log.info("The model is in %s.", folder)

    def enable_lora(self, rank: int = 8, alpha: float | None = None) -> None:
        """Freezes the encoder, and gives the dense layers of its blocks trainable low-rank updates (Hu et al. 2021).

        The pooler stays trainable. Model folders and exports have the updates merged in, so serving costs the same.

        Args:
            rank: The rank of each update.
            alpha: An update is scaled by `alpha / rank`. By default, that is 1.

        Example:
            encoder = bk.BertEncoder.from_pretrained(TINY)
            encoder.enable_lora(rank=8)
        """
        check_range("The rank of LoRA", rank, 1, self.config.hidden_size)
        blocks = [*self.blocks, *(self.decoder.blocks if self.config.num_decoder_layers else ())]
        inner = [layer for block in blocks for layer in layer_state.descendants(block).values()]
        dense_layers = [layer for layer in inner if isinstance(layer, basic_layers.Dense)]
        if any(layer.lora_enabled for layer in dense_layers):
            raise InputError(f"{self.name} has LoRA already. To change its rank, load the model again.")
        self.trainable = True
        for layer in layer_state.descendants(self).values():
            if isinstance(layer, Embeddings | basic_layers.LayerNorm):
                layer.trainable = False
        for layer in dense_layers:
            layer.enable_lora(int(rank), alpha)
            if layer.use_bias:
                layer.bias.trainable = False

    def to_kerashub(self) -> keras.Model:
        """Converts a BERT for KerasHub.

        Returns:
            A `keras_nlp.models.BertBackbone` with a copy of these weights.

        Example:
            backbone = bk.BertEncoder.from_pretrained(TINY).to_kerashub()
        """
        vocabulary, named = Vocabulary.placeholder(self.config.vocab_size), weights.dump(self.stored_layers())
        return kerashub.to_backbone(
            formats.in_standard_form(Checkpoint("This encoder", self.config, vocabulary, named))
        )

    def get_config(self) -> dict[str, Any]:
        options = ("output_hidden_states", "output_attentions", "unpadded")
        own = {"format_version": FORMAT_VERSION, "config": self.config.to_dict()}
        return own | {name: getattr(self, name) for name in options} | layer_state.config_of(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BertEncoder":
        check_format_version("The encoder in this .keras file", config, FORMAT_VERSION)
        options = {key: value for key, value in config.items() if key != "format_version"}
        return layer_state.rebuild(cls, options | {"config": BertConfig(**config["config"])})
