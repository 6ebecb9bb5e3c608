"""An encoder under its pretraining heads."""

import functools
from collections.abc import Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from bert_keras.checkpoints import formats, hub_names, native
from bert_keras.checkpoints.record import Checkpoint, Weights
from bert_keras.config import BertConfig, ConfigChanges
from bert_keras.errors import InputError, check_instance
from bert_keras.modeling import basic_layers, layer_state, resizing, weights
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.pretraining import objectives
from bert_keras.settings.options import HubOptions, KerasOptions
from bert_keras.settings.validation import check_names, take
from bert_keras.system import remote
from bert_keras.system.reporting import log
from bert_keras.system.storage import PathLike
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.training.step import Gradients, ModelWithLoss, Tensors


class PretrainerOptions(KerasOptions, HubOptions, ConfigChanges, total=False):
    add_tokens: Sequence[str]


def check_pretrainable(config: BertConfig) -> None:
    if reason := config.family.not_pretrained:
        raise InputError(f"{reason}. Fine-tune it as it is, or pretrain a family such as BERT.")


@keras.saving.register_keras_serializable("bert_keras")
class BertPretrainer(ModelWithLoss):
    """An encoder under its pretraining heads. Its `train_step` sums the masked-token and next-sentence losses.

    Its inputs are the encoder's, and `masked_positions` [batch, predictions]. Its targets are `masked_ids` and
    `masked_weights` of that shape, and `sentence_labels` (0 if the second text follows) and `sentence_weights` [batch].
    Its outputs are `mlm_logits` [batch, predictions, vocabulary] and `nsp_logits` [batch, 2].

    Args:
        encoder: The encoder to train. The heads are new.
        objective: "masked", "sampled", or "replaced" for ELECTRA's. It must be the dataset's.
        **options: Keras's `name`, `trainable` and `dtype`.

    Example:
        model = bk.BertPretrainer(bk.BertEncoder(bk.BertConfig.from_name("bert_tiny")))
    """

    def __init__(self, encoder: BertEncoder, *, objective: str = "masked", **options: Unpack[KerasOptions]) -> None:
        check_instance("The encoder", encoder, BertEncoder, "For a name or a path, use BertPretrainer.from_pretrained.")
        check_pretrainable(encoder.config)
        token_objective, sentence_objective = both = objectives.choose(objective)
        with basic_layers.dtype_policy(options.get("dtype") or encoder.dtype_policy):
            super().__init__(
                weight_keys=token_objective.measures | sentence_objective.measures,
                loss_names=(*token_objective.losses, *sentence_objective.losses),
                loss_of_output={one.output: one.losses[0] for one in both},
                **options,
            )
            self.encoder, self.objective = encoder, objective
            self.token_objective, self.sentence_objective = both
            heads = {token_objective.head_name: token_objective.head(encoder.config)}
            heads |= token_objective.helpers(encoder.config)
            heads[sentence_objective.head_name] = sentence_objective.head(encoder.config)
            for name, layer in heads.items():  # Each is an attribute, under the name that it has in a checkpoint.
                setattr(self, name, layer)
            self._head_names = tuple(heads)
        self.built = True
        if not options.get("trainable", True):
            self.trainable = False  # Passes it on to the layers.

    def train_step(self, batch: tuple[Tensors, ...]) -> Tensors:
        """Makes one update, as in section 3.1 of the paper. `fit` and `bk.pretrain` both call it."""
        inputs, targets, batch_mean = self.unpack(batch)

        def differentiate(inputs: Tensors, targets: Tensors) -> tuple[Gradients, Tensors]:
            with tf.GradientTape() as tape:
                outputs = self(inputs, training=True)
                means = batch_mean(self.measure_outputs(outputs, targets, training=True), targets)
                # The mean over the masked positions. ELECTRA's objective has a second loss, for its detector.
                mlm_loss = sum(means[name] for name in self.token_objective.losses)
                nsp_loss = means["nsp_loss"]  # The mean over the sentence pairs.
                loss = self.scaled(mlm_loss + nsp_loss)
            return self.gradients_of(loss, tape), means

        gradients, means = self.accumulate(differentiate, inputs, targets)
        self.update(gradients)
        return self.report(means, batch_mean)

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        # BERT's inputs arrive masked. Other objectives change them here, and may have outputs of their own.
        inputs, outputs = self.token_objective.corrupt(self, inputs, training)
        masked_positions = self.token_objective.positions(inputs)
        if masked_positions is None:
            encoded = self.encoder.encode(inputs, training=training)
        else:  # The heads read only [CLS] and the masked tokens, so the last block computes nothing else.
            encoded = self.encoder.encode(inputs, tf.pad(masked_positions, [[0, 0], [1, 0]]), training=training)
            encoded["sequence_output"] = encoded["sequence_output"][:, 1:]
        encoded["token_table"] = basic_layers.table_of(self.encoder.embeddings.tokens)  # The output layer shares it.
        for objective in (self.token_objective, self.sentence_objective):
            head = getattr(self, objective.head_name)
            outputs = outputs | {objective.output: head(encoded | outputs)["logits"]}
        return outputs

    def measure_outputs(self, outputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        """Returns the loss and the accuracy of each masked token and each pair. `compile` may replace a loss."""
        both = self.token_objective, self.sentence_objective
        measures = self.token_objective.measure(outputs, targets) | self.sentence_objective.measure(outputs, targets)
        return self.user_losses.apply(
            measures, lambda: {one.output: one.compare(outputs, targets) for one in both}, targets, training
        )

    def measure(self, inputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        return self.measure_outputs(self(inputs, training=training), targets, training)

    @classmethod
    def from_pretrained(
        cls, model: PathLike, *, objective: str = "masked", **options: Unpack[PretrainerOptions]
    ) -> "BertPretrainer":
        """A pretrainer that continues from a checkpoint.

        Args:
            model: A hub name, a folder or a zip. A head that it lacks is new, and a message says so.
            objective: As for the constructor.
            **options: Keras's own, and the config's fields and `add_tokens` as for `BertEncoder.from_pretrained`.

        Returns:
            The pretrainer.

        Example:
            model = bk.BertPretrainer.from_pretrained(TINY)
        """
        rest = dict(options)
        check_names(rest, PretrainerOptions)
        checkpoint = resizing.adapt(
            formats.read(hub_names.located(model, rest), needs_vocabulary=False),
            **take(rest, ConfigChanges, ["add_tokens"]),
        )
        return cls.from_checkpoint(checkpoint, objective=objective, **rest)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> "BertPretrainer":
        pretrainer = cls(BertEncoder.from_checkpoint(checkpoint, dtype=options.get("dtype")), **options)
        for name in pretrainer._head_names:
            weights.load_head(getattr(pretrainer, name), name, checkpoint)
        return pretrainer

    def named_weights(self) -> Weights:
        heads = {name: getattr(self, name) for name in self._head_names}
        return weights.dump(self.encoder.stored_layers() | heads)

    def save_pretrained(self, folder: PathLike, tokenizer: Tokenizer) -> None:
        """Writes a self-contained model folder, to fine-tune or to pretrain further.

        Args:
            folder: A new or empty folder, or a model folder to replace.
            tokenizer: The one that the model was trained with.

        Example:
            bk.BertPretrainer.from_pretrained(TINY).save_pretrained("runs/tiny", bk.Tokenizer.from_pretrained(TINY))
        """
        checkpoint = Checkpoint("This model", self.encoder.config, tokenizer.vocabulary, self.named_weights())
        with remote.writing(folder) as path:
            native.write(checkpoint, path)
        log.info("The model is in %s.", folder)

    def get_config(self) -> dict[str, Any]:
        return {"encoder": self.encoder.get_config(), "objective": self.objective} | layer_state.config_of(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BertPretrainer":
        make = functools.partial(
            cls, BertEncoder.from_config(config["encoder"]), objective=config.get("objective", "masked")
        )
        return layer_state.rebuild(make, {key: config[key] for key in layer_state.KEYS if key in config})
