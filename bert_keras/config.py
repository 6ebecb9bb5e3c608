"""The shape of an encoder, in Google's field names."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from bert_keras import official_configs
from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.families import FAMILIES, Bert
from bert_keras.families.bert import ROTARY_FIELDS
from bert_keras.settings.validation import check_names, check_types

ACTIVATIONS = ("gelu", "gelu_tanh", "relu", "tanh")
# A classifier that is pooled so reads what one more block would make of [CLS], if that attended evenly to all tokens:
# the standardized sum of [CLS] and this many times the tokens' mean. Other libraries can then run it as a plain BERT.
AVERAGING_BLOCK, WEIGHT_OF_MEAN = "averaging_block", 16.0
MAX_LAYERS = 1000  # Their names are listed before any weight could show that a config is wrong.
_MAY_BE_ZERO = (
    "type_vocab_size",
    "position_offset",
    "num_hidden_layers",
    "num_decoder_layers",
    "decoder_start_token_id",
)


class ConfigChanges(TypedDict, total=False):
    """The fields of `BertConfig`, as keywords."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    hidden_act: str
    hidden_dropout_prob: float
    attention_probs_dropout_prob: float
    max_position_embeddings: int
    type_vocab_size: int
    initializer_range: float
    layer_norm_eps: float
    embedding_size: int | None
    share_layers: bool
    position_offset: int
    pooler_act: str
    model_type: str
    classifier_pooling: str
    tie_word_embeddings: bool
    local_attention: int
    global_attn_every_n_layers: int
    global_rope_theta: float
    local_rope_theta: float
    local_blocks: tuple[int, ...] | None
    attention_head_size: int | None
    num_decoder_layers: int
    decoder_start_token_id: int
    sinusoidal_positions: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertConfig:
    """The shape of an encoder. The defaults are BERT-base's.

    Args:
        vocab_size: Rows of the token embeddings.
        hidden_size: The width of a token's vector.
        num_hidden_layers: How many blocks run.
        num_attention_heads: It must divide `hidden_size`, unless `attention_head_size` is given.
        intermediate_size: The width inside a block's feed-forward network.
        hidden_act: "gelu" (the exact erf form), "gelu_tanh" (its approximation), "relu" or "tanh".
        hidden_dropout_prob: The dropout on embeddings and on each sublayer's output.
        attention_probs_dropout_prob: The dropout on attention weights.
        max_position_embeddings: Rows of the position embeddings.
        type_vocab_size: Rows of the segment embeddings. With 0 or 1, segments are not told apart.
        initializer_range: The standard deviation of new weights.
        layer_norm_eps: What a layer norm adds to the variance.
        embedding_size: A narrower width for the embeddings, which are then projected to `hidden_size`.
        share_layers: Whether one block runs `num_hidden_layers` times.
        position_offset: The row of the first position. RoBERTa's is 2.
        pooler_act: The pooler's activation.
        model_type: The family, as Hugging Face names it. By default it follows from the fields above.
        classifier_pooling: What the pooler reads: "cls", the "mean" of all tokens, or "averaging_block", which is
            nearly the standardized mean, and which other libraries can run as one more block.
        tie_word_embeddings: Whether tokens are predicted through the embedding table, and not a table of their own.
        local_attention: With rotary positions, the width of the window around a token that a local block sees.
        global_attn_every_n_layers: With rotary positions, the first block of every so many is global.
        global_rope_theta: The base of the rotary angles in global blocks.
        local_rope_theta: The same in local blocks.
        local_blocks: The local blocks, counted from 0, where they do not follow `global_attn_every_n_layers`.
        attention_head_size: The width of a head, where pruning has left too few heads to fill `hidden_size`.
        num_decoder_layers: The blocks of a decoder, which attend to the encoder's output as well as to their own past.
        decoder_start_token_id: The token that the decoder reads first.
        sinusoidal_positions: Add the Transformer's fixed sinusoids to the tokens, and not a learned vector.

    Example:
        config = bk.BertConfig(hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024)
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    embedding_size: int | None = None
    share_layers: bool = False
    position_offset: int = 0
    pooler_act: str = "tanh"
    model_type: str = ""
    classifier_pooling: str = "cls"
    tie_word_embeddings: bool = True
    local_attention: int = 128
    global_attn_every_n_layers: int = 1
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    local_blocks: tuple[int, ...] | None = None
    attention_head_size: int | None = None
    num_decoder_layers: int = 0
    decoder_start_token_id: int = 0
    sinusoidal_positions: bool = False

    def __post_init__(self) -> None:
        check_types(self)
        for field in dataclasses.fields(self):
            _check_field(field, getattr(self, field.name))
        object.__setattr__(self, "model_type", self.model_type or self._implied_model_type())
        check_choice("model_type", self.model_type, FAMILIES)
        fewest, most = (1, MAX_LAYERS) if self.family.has_blocks else (0, 0)
        check_range("num_hidden_layers", self.num_hidden_layers, fewest, most)
        check_choice("classifier_pooling", self.classifier_pooling, ("cls", "mean", AVERAGING_BLOCK))
        for name in () if self.family.positions == "rotary" else (*ROTARY_FIELDS, "local_blocks"):
            if getattr(self, name) != getattr(BertConfig, name):
                raise InputError(f"{name} is for rotary positions, which {self.model_type} lacks. Leave it out.")
        self._check_parts()

    def _check_parts(self) -> None:
        family = self.family
        check_range("num_decoder_layers", self.num_decoder_layers, int(family.has_decoder), MAX_LAYERS)
        check_range("decoder_start_token_id", self.decoder_start_token_id, 0, self.vocab_size - 1)
        if (self.num_decoder_layers or self.sinusoidal_positions) and (
            family.positions != "learned" or family.pre_norm
        ):
            raise InputError(
                f"A decoder and sinusoidal positions need BERT's own kind of block, which {self.model_type} lacks. "
                "Choose a model such as BERT or RoBERTa. Without a decoder, generation uses UniLM's mask."
            )
        if self.attention_head_size and not self.family.has_independent_heads:
            raise InputError(f"A {self.model_type} model's heads must fill hidden_size. Leave out attention_head_size.")
        if self.hidden_size % (self.attention_head_size or self.num_attention_heads):
            raise InputError(
                f"hidden_size is {self.hidden_size}, which {self.num_attention_heads} attention heads "
                "cannot share evenly. Make it a multiple of num_attention_heads, or of attention_head_size."
            )

    def _implied_model_type(self) -> str:
        """For configs that state none, as in the first stored format. No later family needs a line here."""
        if self.position_offset:
            return "roberta"
        return "albert" if self.share_layers else "bert" if self.type_vocab_size else "distilbert"

    @property
    def family(self) -> Bert:
        return FAMILIES[self.model_type]

    @property
    def head_size(self) -> int:
        return self.attention_head_size or self.hidden_size // self.num_attention_heads

    @property
    def distinct_blocks(self) -> int:
        return 1 if self.share_layers else self.num_hidden_layers

    def is_local(self, block: int) -> bool:
        if self.local_blocks is not None:
            return block in self.local_blocks
        return block % self.global_attn_every_n_layers > 0

    def with_blocks(self, blocks: Sequence[int]) -> "BertConfig":
        """The config of a model that keeps only these blocks, each of its own kind."""
        kept = dataclasses.replace(self, num_hidden_layers=len(blocks), local_blocks=None)
        local = tuple(place for place, block in enumerate(blocks) if self.is_local(block))
        follows_rule = local == tuple(filter(kept.is_local, range(len(blocks))))
        return kept if follows_rule else dataclasses.replace(kept, local_blocks=local)

    @property
    def max_length(self) -> int:
        """The longest sequence that has position embeddings."""
        return self.max_position_embeddings - self.position_offset

    @classmethod
    def from_name(cls, name: str, **changes: Unpack[ConfigChanges]) -> "BertConfig":
        """A published architecture.

        Args:
            name: Such as "bert_tiny", "bert_l4_h256" or "bert_base_chinese".
            **changes: Fields that replace the published ones.

        Returns:
            The config.

        Example:
            config = bk.BertConfig.from_name("bert_tiny", vocab_size=8000)
        """
        check_names(changes, cls)
        known = official_configs.architectures()
        check_choice("architecture", name, known)
        return cls(**typing.cast(Any, known[name] | dict(changes)))

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "BertConfig":
        """Other keys are ignored: Google's files hold several that its own code never reads."""
        known = {f.name: fields[f.name] for f in dataclasses.fields(cls) if f.name in fields}
        return cls(**{name: v for name, v in known.items() if name != "model_type" or str(v) in FAMILIES})

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def _check_field(field: dataclasses.Field, value: Any) -> None:
    name = field.name
    if name.endswith("_act"):
        check_choice(name, value, ACTIVATIONS)
    elif name.endswith("_theta"):
        check_range(name, value, 1)
    elif field.type is float:
        check_range(name, value, 0, 0.999)
    elif field.type is int or (name in ("embedding_size", "attention_head_size") and value is not None):
        check_range(name, value, 0 if name in _MAY_BE_ZERO else 1)
