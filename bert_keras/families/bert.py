"""BERT (Devlin et al. 2019). Every other family subclasses it, and states only what differs."""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]
Readers = dict[str, Callable[[], Any]]  # Each reads one array.
ROTARY_FIELDS = {
    "local_attention": 128,
    "global_attn_every_n_layers": 1,
    "global_rope_theta": 160_000.0,
    "local_rope_theta": 10_000.0,
}
# The fields of `BertConfig` that only our own models, or BART, can have.
OWN_FIELDS: Fields = {"attention_head_size": None, "sinusoidal_positions": False}
OWN_FIELDS |= {"num_decoder_layers": 0, "decoder_start_token_id": 0}


class Bert:
    model_type = "bert"  # As in Hugging Face's config.json.
    class_prefix = "Bert"  # As in BertForMaskedLM.
    pretraining_class = "ForPreTraining"  # The suffix of the transformers class with all pretraining heads.
    sentence_task = "next"
    not_pretrained = ""  # Why the family cannot be pretrained here, if so.

    # The parts of a block.
    has_blocks = True
    has_decoder = False  # Whether every task reads the vectors of a decoder, which follows the encoder.
    positions = "learned"  # A name in `modeling.positions.POSITIONS`.
    pre_norm = False  # Normalize before each sublayer, and not after the sum. Name a `final_norm` in `encoder_layers`.
    gated = False  # Whether the feed-forward network multiplies its activations by a second projection.
    causal = False  # Whether a token sees only those before it.
    without_bias: tuple[str, ...] = ()  # Of "attention", "feed_forward", "norm" and "head".

    # Around the blocks.
    normalizes_embeddings = True  # With `pre_norm`, this stands in for the first block's norm before attention.
    transforms_predictions = True  # Whether a dense layer, a norm and a bias come before the logits of tokens.
    pooler_serves_all_heads = False  # Then it ends in a norm, and each token goes through it for tagging too.
    pools_last = False  # Whether the last token sums a sequence up, and not the first.

    # The tokenizer.
    algorithm = "wordpiece"
    vocabulary_file = "vocab.txt"
    tokenizer_class = "BertTokenizer"
    tokenizer: Fields = {}  # The fields of `Vocabulary` that differ from BERT's, such as the special tokens.
    required_of_tokenizer: Fields = {}  # As `required` below, for tokenizer_config.json.
    spare_rows = 0  # How many rows of the embedding table may have no token, in the published models.

    # Our name for each field of config.json that has another.
    config_names: dict[str, str] = {}
    # The fields of `BertConfig` that config.json has no way to state, with the one value that they have.
    fixed: Fields = {"embedding_size": None, "share_layers": False, "position_offset": 0, "pooler_act": "tanh"}
    fixed |= ROTARY_FIELDS | OWN_FIELDS | {"classifier_pooling": "cls"}
    # The fields of config.json that change the outputs and that we lack, with the one value that is supported.
    required: Fields = {"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False}
    required |= {"pruned_heads": {}, "quantization_config": None, "auto_map": None}
    required |= {"is_encoder_decoder": False, "tie_encoder_decoder": False, "cross_attention_hidden_size": None}
    # The family's further fields, which its methods read or which change no answer. Any field besides is refused.
    other_fields: tuple[str, ...] = ()
    class_suffixes: dict[str, str] = {}  # The names of transformers' classes that are not the usual ones.

    # PyTorch's name for each of our layers. Those of the encoder and its blocks may follow `weight_prefix`.
    weight_prefix = "bert."
    encoder_layers = {
        "embeddings/tokens": "embeddings.word_embeddings",
        "embeddings/positions": "embeddings.position_embeddings",
        "embeddings/segments": "embeddings.token_type_embeddings",
        "embeddings/norm": "embeddings.LayerNorm",
        "pooler/dense": "pooler.dense",
    }
    block_prefix = "encoder.layer.{index}."
    block_layers = {
        "attention/query": "attention.self.query",
        "attention/key": "attention.self.key",
        "attention/value": "attention.self.value",
        "attention/merge": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
    }
    pretraining_layers = {
        "masked_lm/transform": "cls.predictions.transform.dense",
        "masked_lm/norm": "cls.predictions.transform.LayerNorm",
        "masked_lm": "cls.predictions",
        "sentence/dense": "cls.seq_relationship",
    }
    task_layers = {"classifier/dense": "classifier", "span/dense": "qa_outputs"}
    shared_block_layers: dict[str, str] = {}  # Those of which all blocks have the same one.
    decoder_layers: dict[str, str] = {}  # As `encoder_layers`, `block_prefix` and `block_layers`, for a decoder.
    decoder_block_prefix = ""
    decoder_block_layers: dict[str, str] = {}
    layers_under: dict[str, dict[str, str]] = {}  # Names that hold only under one class of transformers.
    output_table = "cls.predictions.decoder"  # It is the embedding table, unless the config unties them.
    unused_weights = "position_ids|token_type_ids"  # A pattern for the ends of names that have no use here.

    @property
    def has_independent_heads(self) -> bool:
        """Whether a head can be taken out of one block. Some encodings of position have weights for each head."""
        return self.positions in ("learned", "rotary", "paired_rotary", "disentangled")

    def head_layers(self, architecture: str) -> dict[str, str]:
        return self.pretraining_layers | self.task_layers | self.layers_under.get(architecture, {})

    def read_weights(self, stored: Readers, fields: Fields) -> Readers:
        """Gives every weight the name and shape that PyTorch's standard layers would. `fields` is config.json."""
        return stored

    def write_weights(self, arrays: Fields, heads: int) -> Fields:
        """The reverse of `read_weights`."""
        return arrays

    def unsupported(self, stored: Fields) -> Fields:
        """The fields of config.json whose values cannot be obeyed."""
        return {name: stored[name] for name, only in self.required.items() if stored.get(name) not in (only, None)}

    def read_config(self, stored: Fields) -> Fields:
        """From config.json to the fields of `BertConfig`."""
        return {self.config_names.get(name, name): value for name, value in stored.items()} | self.fixed

    def write_config(self, fields: Fields) -> Fields:
        stored_names = {ours: stored for stored, ours in self.config_names.items()}
        return {stored_names.get(name, name): value for name, value in fields.items() if name not in self.fixed}

    def tokens_of(self, pieces: list[str]) -> list[str]:
        """The tokens in id order, from those in `vocabulary_file`."""
        return pieces

    def pieces_of(self, tokens: list[str]) -> list[str]:
        """The reverse of `tokens_of`."""
        return tokens
