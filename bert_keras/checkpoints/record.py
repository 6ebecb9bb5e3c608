"""The neutral record that every checkpoint format is read into and written from."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.errors import InputError
from bert_keras.settings.validation import check_types
from bert_keras.system.reporting import log

# An array is read when it is called for, so that loading never holds the whole file beside the model.
# A name is the path of attributes to the weight, as in "blocks/0/expand/kernel".
# Kernels are [inputs, outputs].
Weights = dict[str, Callable[[], np.ndarray]]
ENCODER_PARTS = ("embeddings", "blocks", "final_norm", "decoder", "pooler")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Head:
    """A fine-tuned head as other libraries describe it. Each task recognizes its own, and describes it for them."""

    architecture: str = ""  # The suffix of the transformers class, such as "ForSequenceClassification".
    problem_type: str | None = None
    labels: tuple[str, ...] = ()
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # What sentence-transformers adds.
    layer_of_setting: dict[str, str] = dataclasses.field(default_factory=dict)  # The layer that a setting needs.
    read_generation_settings: Callable[[], dict[str, Any]] = dataclasses.field(default=dict, compare=False)


@dataclasses.dataclass(frozen=True)
class TrainedRows:
    """Sketches of the rows that a model has learned from, by which a later run knows them and their near-copies."""

    texts: Any  # [rows, bytes], from `data/near_copies.py`
    labelled_texts: Any  # The same, of each text together with its label.
    is_complete: bool  # Otherwise, the model has also learned from rows that nobody recorded.


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    source: str  # As the user named it, for messages.
    config: BertConfig
    vocabulary: Vocabulary
    weights: Weights
    task: str | None = None  # What the checkpoint was fine-tuned for,
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # and that task's settings.
    head: Head = dataclasses.field(default_factory=Head)
    history: dict[str, Any] = dataclasses.field(default_factory=dict)  # How it was made, for its model card.
    trained_rows: TrainedRows | None = None

    def __post_init__(self) -> None:
        check_types(self)
        tokens, rows = len(self.vocabulary.tokens), self.config.vocab_size
        # Some models round their table up to a size that suits an accelerator.
        is_rounded = rows in (tokens + -tokens % multiple for multiple in (1, 8, 64, 128))
        # Multilingual MiniLM has 35 spare rows. In a vocab.txt, such a gap would mean lost lines and shifted ids.
        spare_rows = max(self.config.family.spare_rows, 128 if self.vocabulary.algorithm == "sentencepiece" else 0)
        has_spare_rows = 0 < rows - tokens < spare_rows
        if not is_rounded and not has_spare_rows:
            raise InputError(
                f"{self.source}: the vocabulary has {tokens:,} tokens, but the model expects {rows:,}. "
                "Use the vocabulary file that came with these weights."
            )

    def has(self, part: str) -> bool:
        return any(part_of(name) == part for name in self.weights)

    def without_private_settings(self) -> "Checkpoint":
        """For what is shipped. It tells nothing of how the model was made: class weights give away label counts."""
        settings = {name: value for name, value in self.settings.items() if name != "class_weights"}
        return dataclasses.replace(self, settings=settings, history={}, trained_rows=None)

    def fingerprint(self) -> str:
        """A short hash of the biases, which are small and which every training step changes."""
        biases = (self.weights[name]() for name in sorted(self.weights) if name.endswith("/bias"))
        return hashlib.sha256(b"".join(bias.astype("<f4").tobytes() for bias in biases)).hexdigest()[:12]

    def checksum(self) -> str:
        """Of every weight. LoRA, for one, leaves the biases as they were."""
        return checksum_of(self.weights)

    def check_plain_bert(self, format_name: str) -> None:
        """For the formats that hold BERT and none of its relatives."""
        config, vocabulary = self.config, self.vocabulary
        is_bert = config.model_type == "bert" and config.type_vocab_size and vocabulary.algorithm == "wordpiece"
        is_bert = is_bert and (config.pooler_act, config.classifier_pooling, config.tie_word_embeddings) == (
            "tanh",
            "cls",
            True,
        )
        is_bert = is_bert and not (config.num_decoder_layers or config.sinusoidal_positions)
        if not is_bert or config.share_layers or config.embedding_size or config.position_offset:
            raise InputError(
                f"The {format_name} format holds BERT alone, and {self.source} has another architecture. "
                "Export it with --format huggingface."
            )
        if vocabulary.added or vocabulary.strip_accents is not None or not vocabulary.split_ideographs:
            log.warning(
                "The %s format cannot record added tokens, nor rules for accents and ideographs other than "
                "BERT's own. Some texts will be tokenized differently.",
                format_name,
            )


def checksum_of(weights: Weights) -> str:
    checksum = 0
    for name in sorted(weights):
        checksum = zlib_ng.crc32(np.ascontiguousarray(weights[name](), "<f4").data, checksum)
    return f"{checksum:08x}"


def part_of(name: str) -> str:
    """The part of the encoder, or the head, to which a weight belongs."""
    return name.partition("/")[0]
