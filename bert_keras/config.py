"""The shape of an encoder, in Google's field names."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_keras import official_configs
from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.fields import check_types

ACTIVATIONS = ("gelu", "gelu_tanh", "relu", "tanh")
MAX_LAYERS = 1000  # Their names are listed before any weight could show that a config is wrong.
_MAY_BE_ZERO = ("type_vocab_size", "position_offset")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertConfig:
    """The defaults are BERT-base's. The last fields turn it into DistilBERT, ALBERT or RoBERTa."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"  # The exact erf form; "gelu_tanh" is the approximation.
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2  # DistilBERT has 0 and RoBERTa 1: neither tells segments apart.
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12

    embedding_size: int | None = None  # ALBERT embeds narrowly, then projects to hidden_size.
    share_layers: bool = False  # ALBERT runs one block num_hidden_layers times.
    position_offset: int = 0  # RoBERTa's first position is 2.
    pooler_act: str = "tanh"  # DistilBERT's classifier uses "relu".

    def __post_init__(self) -> None:
        check_types(self)
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type is str:
                check_choice(name, value, ACTIVATIONS)
            elif field.type is float:
                check_range(name, value, 0, 0.999)
            elif field.type is int or (name == "embedding_size" and value is not None):
                check_range(name, value, 0 if name in _MAY_BE_ZERO else 1)
        check_range("num_hidden_layers", self.num_hidden_layers, 1, MAX_LAYERS)
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size is {self.hidden_size}, which {self.num_attention_heads} attention heads "
                "cannot share evenly. Make it a multiple of num_attention_heads."
            )

    @property
    def max_length(self) -> int:
        """The longest sequence that has position embeddings."""
        return self.max_position_embeddings - self.position_offset

    @classmethod
    def from_name(cls, name: str, **changes: Any) -> "BertConfig":
        """A published architecture, such as "bert_tiny" or "bert_base_chinese"."""
        known = official_configs.architectures()
        check_choice("architecture", name, known)
        return cls(**known[name] | changes)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "BertConfig":
        """Other keys are passed over: Google's files hold several that its own code never reads."""
        return cls(**{f.name: fields[f.name] for f in dataclasses.fields(cls) if f.name in fields})

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
