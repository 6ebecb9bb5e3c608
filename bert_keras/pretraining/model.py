"""BERT under its two pretraining heads."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from bert_keras.checkpoints import formats, native
from bert_keras.checkpoints.record import Checkpoint, Weights
from bert_keras.errors import check_instance
from bert_keras.modeling import heads, weights
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.reporting import log
from bert_keras.storage import PathLike
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.training.step import SelfScoringModel, Tensors, cross_entropy, is_correct

_WEIGHT_KEYS = {
    "mlm_loss": "masked_weights",
    "mlm_accuracy": "masked_weights",
    "nsp_loss": "sentence_weights",
    "nsp_accuracy": "sentence_weights",
}


@keras.saving.register_keras_serializable("bert_keras")
class BertPretrainer(SelfScoringModel):
    """Its `train_step` and `test_step` sum the masked-token loss and the sentence loss.

    Inputs are the encoder's, and `masked_positions` [batch, predictions]. Targets are `masked_ids` and
    `masked_weights` of that shape, and `sentence_labels` (0: is next) and `sentence_weights` [batch].
    """

    def __init__(self, encoder: BertEncoder, **options: Any) -> None:
        check_instance("The encoder", encoder, BertEncoder, "For a name or a path, use BertPretrainer.from_pretrained.")
        super().__init__(_WEIGHT_KEYS, **options)
        self.encoder = encoder
        self.masked_lm = heads.MaskedLanguageHead(encoder.config)
        self.sentence = heads.LinearHead(encoder.config, 2, dropout=False)
        self.masked_lm.built = self.sentence.built = self.built = True

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        """`mlm_logits` [batch, predictions, vocabulary] and `nsp_logits` [batch, 2]."""
        # Only [CLS] and the masked tokens are read, so the last block computes nothing else.
        positions = tf.pad(tf.cast(inputs["masked_positions"], tf.int32), [[0, 0], [1, 0]])
        encoded = self.encoder.encode(inputs, positions, training=training)
        table = tf.convert_to_tensor(self.encoder.embeddings.tokens.embeddings)
        masked = {"sequence_output": encoded["sequence_output"][:, 1:], "token_table": table}
        return {"mlm_logits": self.masked_lm(masked)["logits"], "nsp_logits": self.sentence(encoded)["logits"]}

    def measure(self, inputs: Tensors, targets: Tensors, training: bool) -> Tensors:
        outputs = self(inputs, training=training)
        return {
            "mlm_loss": vocabulary_cross_entropy(targets["masked_ids"], outputs["mlm_logits"]),
            "mlm_accuracy": is_correct(targets["masked_ids"], outputs["mlm_logits"]),
            "nsp_loss": cross_entropy(targets["sentence_labels"], outputs["nsp_logits"]),
            "nsp_accuracy": is_correct(targets["sentence_labels"], outputs["nsp_logits"]),
        }

    @classmethod
    def from_pretrained(cls, model: Any, **options: Any) -> "BertPretrainer":
        """The encoder and both heads, from a hub name or a folder. A head that is absent is new, and announced."""
        return cls.from_checkpoint(formats.read(model), **options)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> "BertPretrainer":
        pretrainer = cls(BertEncoder.from_checkpoint(checkpoint), **options)
        weights.load_head(pretrainer.masked_lm, "masked_lm", checkpoint)
        weights.load_head(pretrainer.sentence, "sentence", checkpoint)
        return pretrainer

    def named_weights(self) -> Weights:
        own = weights.dump(self.masked_lm, "masked_lm") | weights.dump(self.sentence, "sentence")
        return self.encoder.named_weights() | own

    def save_pretrained(self, folder: PathLike, tokenizer: Tokenizer) -> None:
        """Writes a self-contained model folder, to fine-tune or to go on pretraining."""
        native.write(
            Checkpoint("This model", self.encoder.config, tokenizer.vocabulary, self.named_weights()),
            Path(folder).expanduser(),
        )
        log.info("The model is in %s.", folder)

    def get_config(self) -> dict[str, Any]:
        return {"encoder": self.encoder.get_config(), "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BertPretrainer":
        return cls(BertEncoder.from_config(config["encoder"]), name=config["name"])


def vocabulary_cross_entropy(ids: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`cross_entropy` in half the time, where the logits are a step's largest tensor. A loss is capped at 69."""
    gold = tf.stack([tf.range(tf.size(ids)), tf.reshape(tf.cast(ids, tf.int32), [-1])], 1)

    @tf.custom_gradient
    def losses(rows: tf.Tensor) -> tuple[tf.Tensor, Any]:
        chances = tf.nn.softmax(rows)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_sub(chances * upstream[:, None], gold, upstream)

        return -tf.math.log(tf.gather_nd(chances, gold) + 1e-30), gradient

    return tf.reshape(losses(tf.reshape(logits, [-1, logits.shape[-1]])), tf.shape(ids))
