"""The neutral record that every checkpoint format is read into and written from."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.errors import InputError
from bert_keras.fields import check_types
from bert_keras.reporting import log

# An array is read when it is called for, so that loading never holds the whole file beside the model.
# Names are those of names.py, and kernels are [inputs, outputs].
Weights = dict[str, Callable[[], np.ndarray]]
ENCODER_PARTS = ("embeddings", "blocks", "pooler")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    source: str  # As the user named it, for messages.
    config: BertConfig
    vocabulary: Vocabulary
    weights: Weights
    task: str | None = None  # What the checkpoint was fine-tuned for,
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # and that task's settings.

    def __post_init__(self) -> None:
        check_types(self)
        tokens, rows = len(self.vocabulary.tokens), self.config.vocab_size
        # Some models round their table up to a size that suits an accelerator.
        if rows not in (tokens + -tokens % multiple for multiple in (1, 8, 64, 128)):
            raise InputError(
                f"{self.source}: the vocabulary has {tokens:,} tokens, but the model expects {rows:,}. "
                "Use the vocabulary file that came with these weights."
            )

    def has(self, part: str) -> bool:
        return any(part_of(name) == part for name in self.weights)

    def fingerprint(self) -> str:
        """Tells one state of training from another by the biases, which every step moves and which are small."""
        biases = (self.weights[name]() for name in sorted(self.weights) if name.endswith("/bias"))
        return hashlib.sha256(b"".join(bias.astype("<f4").tobytes() for bias in biases)).hexdigest()[:12]

    def check_plain_bert(self, format_name: str) -> None:
        """For the formats that hold BERT and none of its relatives."""
        config, vocabulary = self.config, self.vocabulary
        is_relative = config.share_layers or config.embedding_size or config.position_offset
        if is_relative or not config.type_vocab_size or vocabulary.algorithm != "wordpiece":
            raise InputError(
                f"The {format_name} format holds BERT alone, and {self.source} is one of its relatives. "
                "Export it with --format huggingface."
            )
        if vocabulary.added or vocabulary.strip_accents is not None or not vocabulary.split_ideographs:
            log.warning(
                "The %s format cannot record added tokens, nor rules for accents and ideographs other than "
                "BERT's own. Some texts will be tokenized otherwise.",
                format_name,
            )


def part_of(name: str) -> str:
    """The part of the encoder, or the head, to which a weight belongs."""
    return name.partition("/")[0]


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns whatever another library raises about a damaged file into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = (str(error) or repr(error)).splitlines()[0][:200]
        raise InputError(
            f"{path} could not be read ({reason}). It is cut off or damaged: copy or download it again."
        ) from error
