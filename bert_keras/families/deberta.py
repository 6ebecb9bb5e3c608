"""DeBERTa-v3 (He et al. 2021): attention weighs what two tokens are apart from how far they stand from each other."""

from bert_keras.families.bert import Bert, Fields

# What makes the architecture that transformers calls deberta-v2 that of v3. A config that lacks one means otherwise.
_OF_VERSION_3: Fields = {"relative_attention": True, "position_biased_input": False, "share_att_key": True}
_OF_VERSION_3 |= {"position_buckets": 256, "norm_rel_ebd": "layer_norm", "pos_att_type": ["c2p", "p2c"]}


class Deberta(Bert):
    model_type = "deberta-v2"
    class_prefix = "DebertaV2"
    pretraining_class = "ForMaskedLM"
    sentence_task = "none"

    positions = "disentangled"

    algorithm = "sentencepiece"
    vocabulary_file = "spm.model"
    tokenizer_class = "DebertaV2Tokenizer"
    tokenizer = {"is_plain_unigram": True}
    required_of_tokenizer = {"do_lower_case": False, "split_by_punct": False}
    spare_rows = 1024

    config_names = {"pooler_hidden_act": "pooler_act"}
    fixed = {name: value for name, value in Bert.fixed.items() if name != "pooler_act"}
    required = Bert.required | {"conv_kernel_size": 0, "legacy": True}

    other_fields = (
        "relative_attention", "max_relative_positions", "position_biased_input", "pos_att_type", "position_buckets",
        "norm_rel_ebd", "share_att_key", "pooler_hidden_size", "conv_act", "conv_groups",
    )  # fmt: skip
    weight_prefix = "deberta."
    encoder_layers = {name: theirs for name, theirs in Bert.encoder_layers.items() if name != "pooler/dense"}
    block_layers = Bert.block_layers | {
        f"attention/{part}": f"attention.self.{part}_proj" for part in ("query", "key", "value")
    }
    shared_block_layers = {
        "attention/positions/table": "encoder.rel_embeddings",
        "attention/positions/norm": "encoder.LayerNorm",
    }
    task_layers = Bert.task_layers | {"pooler/dense": "pooler.dense"}
    # The published files also hold what is left of their pretraining, which transformers does not read either.
    unused_weights = Bert.unused_weights + r"|embeddings\._weight|^(lm|mask)_predictions\..*"

    def unsupported(self, stored: Fields) -> Fields:
        kinds = stored.get("pos_att_type") or []
        given = stored | {"pos_att_type": sorted(kinds.lower().split("|") if isinstance(kinds, str) else kinds)}
        found = {name: given.get(name) for name, only in _OF_VERSION_3.items() if given.get(name) != only}
        hidden, heads = stored.get("hidden_size", 1536), stored.get("num_attention_heads", 24)
        usual: Fields = {
            "embedding_size": [hidden],
            "pooler_hidden_size": [hidden],
            "attention_head_size": [hidden // heads],
        }
        usual["max_relative_positions"] = [-1, stored.get("max_position_embeddings", 512)]
        found |= {name: stored[name] for name, values in usual.items() if stored.get(name) not in (None, *values)}
        return super().unsupported(stored) | found

    def read_config(self, stored: Fields) -> Fields:
        defaults = {"type_vocab_size": 0, "layer_norm_eps": 1e-7, "pooler_hidden_act": "gelu"}
        return super().read_config(defaults | stored)

    def write_config(self, fields: Fields) -> Fields:
        return super().write_config(fields) | _OF_VERSION_3 | {"pooler_hidden_size": fields["hidden_size"]}

    def tokens_of(self, pieces: list[str]) -> list[str]:
        return pieces if "[MASK]" in pieces else [*pieces, "[MASK]"]
