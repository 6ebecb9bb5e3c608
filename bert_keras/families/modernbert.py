"""ModernBERT (Warner et al. 2024): rotary positions, mostly local attention, pre-norm, gates and no biases."""

from bert_keras.families.bert import OWN_FIELDS, Bert, Fields

_ATTENTION = {"global": "full_attention", "local": "sliding_attention"}
_HEAD = {"pooler/dense": "head.dense", "pooler/norm": "head.norm"}


class ModernBert(Bert):
    model_type = "modernbert"
    class_prefix = "ModernBert"
    pretraining_class = "ForMaskedLM"
    sentence_task = "none"

    positions, pre_norm, gated = "rotary", True, True
    without_bias = ("attention", "feed_forward", "norm", "head")
    pooler_serves_all_heads = True

    algorithm = "byte_bpe"
    vocabulary_file = "tokenizer.json"
    tokenizer_class = "PreTrainedTokenizerFast"
    tokenizer = {"composes": True, "trims_offsets": False}

    config_names = {
        "hidden_activation": "hidden_act",
        "classifier_activation": "pooler_act",
        "norm_eps": "layer_norm_eps",
        "attention_dropout": "attention_probs_dropout_prob",
        "mlp_dropout": "hidden_dropout_prob",
    }
    fixed = {"embedding_size": None, "share_layers": False, "position_offset": 0, "type_vocab_size": 0} | OWN_FIELDS
    required = Bert.required | dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False)
    required |= {"decoder_bias": True, "rope_scaling": None}

    other_fields = (
        "hidden_activation", "classifier_activation", "norm_eps", "layer_types", "rope_parameters",
        "initializer_cutoff_factor", "deterministic_flash_attn", "sparse_prediction", "sparse_pred_ignore_index",
        "reference_compile", "repad_logits_with_grad",
    )  # fmt: skip
    weight_prefix = "model."
    encoder_layers = {
        "embeddings/tokens": "embeddings.tok_embeddings",
        "embeddings/norm": "embeddings.norm",
        "final_norm": "final_norm",
    }
    block_prefix = "layers.{index}."
    block_layers = {
        **{f"attention/{part}": "attn.Wqkv" for part in ("query", "key", "value")},
        "attention/merge": "attn.Wo",
        "attention_norm": "attn_norm",
        "expand": "mlp.Wi",
        "contract": "mlp.Wo",
        "output_norm": "mlp_norm",
    }
    output_table = "decoder"

    def head_layers(self, architecture: str) -> dict[str, str]:
        """Every class has the one `head`. As in transformers, a new classifier starts from the pretrained one."""
        if architecture == "ForMaskedLM":
            return _HEAD | {"masked_lm/transform": "head.dense", "masked_lm/norm": "head.norm", "masked_lm": "decoder"}
        return _HEAD | {"span/dense" if architecture == "ForQuestionAnswering" else "classifier/dense": "classifier"}

    def unsupported(self, stored: Fields) -> Fields:
        found, kinds = super().unsupported(stored), stored.get("layer_types") or []
        if not set(kinds) <= set(_ATTENTION.values()):
            found["layer_types"] = kinds
        if any(
            rope.get("rope_type", "default") != "default" for rope in (stored.get("rope_parameters") or {}).values()
        ):
            found["rope_parameters"] = stored["rope_parameters"]
        return found

    def read_config(self, stored: Fields) -> Fields:
        defaults = {"global_attn_every_n_layers": 3, "norm_eps": 1e-5, "mlp_dropout": 0.0}
        defaults_of_heads = dict.fromkeys(("hidden_activation", "classifier_activation"), "gelu")
        own = {name: value for name, value in stored.items() if name not in self.config_names.values()}
        fields = super().read_config(defaults | defaults_of_heads | own)
        if kinds := stored.get("layer_types"):
            fields["global_attn_every_n_layers"] = [*kinds[1:], _ATTENTION["global"]].index(_ATTENTION["global"]) + 1
            local = [index for index, kind in enumerate(kinds) if kind == _ATTENTION["local"]]
            by_rule = [index for index in range(len(kinds)) if index % fields["global_attn_every_n_layers"]]
            fields["local_blocks"] = None if local == by_rule else tuple(local)
        for ours, theirs in _ATTENTION.items():
            if theta := (stored.get("rope_parameters") or {}).get(theirs, {}).get("rope_theta"):
                fields[f"{ours}_rope_theta"] = theta
        return fields

    def write_config(self, fields: Fields) -> Fields:
        stored, local = super().write_config(fields), fields["local_blocks"]
        if local is not None:
            blocks = range(fields["num_hidden_layers"])
            stored["layer_types"] = [_ATTENTION["local" if index in local else "global"] for index in blocks]
        return stored
