"""BART (Lewis et al. 2020): an encoder and a decoder, pretrained to restore a damaged text.

To classify a text, the decoder reads it too, and its vector for the last token sums the text up.
"""

import re

from bert_keras.errors import InputError
from bert_keras.families.bert import Bert, Fields, Readers
from bert_keras.families.roberta import Roberta

_TOKEN_TABLE = re.compile(r"(model\.)?(shared|(encoder|decoder)\.embed_tokens)\.weight")  # One table, by three names
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "merge": "out_proj"}
_SAME_IN_DECODER = {"decoder_attention_heads": "encoder_attention_heads", "decoder_ffn_dim": "encoder_ffn_dim"}


class Bart(Bert):
    model_type = "bart"
    class_prefix = "Bart"
    pretraining_class = "ForConditionalGeneration"
    sentence_task = "none"
    not_pretrained = "BART is pretrained to restore damaged texts, which is not offered"

    has_decoder, transforms_predictions, pools_last = True, False, True

    algorithm, vocabulary_file, tokenizer = Roberta.algorithm, Roberta.vocabulary_file, Roberta.tokenizer
    tokenizer_class = "BartTokenizer"

    config_names = {
        "d_model": "hidden_size",
        "encoder_layers": "num_hidden_layers",
        "decoder_layers": "num_decoder_layers",
        "encoder_attention_heads": "num_attention_heads",
        "encoder_ffn_dim": "intermediate_size",
        "activation_function": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "init_std": "initializer_range",
    }
    fixed = {name: value for name, value in Bert.fixed.items() if "decoder" not in name}
    fixed |= {"position_offset": 2, "type_vocab_size": 0, "layer_norm_eps": 1e-5}
    required = Bert.required | {"scale_embedding": False, "is_encoder_decoder": True}

    other_fields = (
        "encoder_layers", "encoder_ffn_dim", "encoder_attention_heads", "decoder_ffn_dim", "decoder_attention_heads",
        "activation_function", "init_std", "add_bias_logits", "add_final_layer_norm", "normalize_before",
        "normalize_embedding", "static_position_embeddings", "extra_pos_embeddings",
        "force_bos_token_to_be_generated", "do_blenderbot_90_layernorm",
    )  # fmt: skip
    weight_prefix = "model."
    encoder_layers = {
        "embeddings/tokens": "shared",
        "embeddings/positions": "encoder.embed_positions",
        "embeddings/norm": "encoder.layernorm_embedding",
    }
    block_prefix, decoder_block_prefix = "encoder.layers.{index}.", "decoder.layers.{index}."
    block_layers = {
        **{f"attention/{ours}": f"self_attn.{theirs}" for ours, theirs in _PROJECTIONS.items()},
        "attention_norm": "self_attn_layer_norm",
        "expand": "fc1",
        "contract": "fc2",
        "output_norm": "final_layer_norm",
    }
    decoder_layers = {
        "embeddings/positions": "decoder.embed_positions",
        "embeddings/norm": "decoder.layernorm_embedding",
    }
    decoder_block_layers = block_layers | {
        **{f"cross_attention/{ours}": f"encoder_attn.{theirs}" for ours, theirs in _PROJECTIONS.items()},
        "cross_attention_norm": "encoder_attn_layer_norm",
    }
    pretraining_layers = {}
    task_layers = {
        "pooler/dense": "classification_head.dense",
        "classifier/dense": "classification_head.out_proj",
        "span/dense": "qa_outputs",
    }
    output_table = "lm_head"
    unused_weights = r"final_logits_bias|\.version"

    def unsupported(self, stored: Fields) -> Fields:
        found = {
            name: stored[name] for name, other in _SAME_IN_DECODER.items() if stored.get(name) != stored.get(other)
        }
        return super().unsupported(stored) | found

    def read_config(self, stored: Fields) -> Fields:
        own = {name: value for name, value in stored.items() if name not in self.config_names.values()}
        fields = super().read_config({"decoder_start_token_id": 2, "attention_dropout": 0.0} | own)
        # Its config does not count the two rows before the first position.
        return fields | {"max_position_embeddings": stored.get("max_position_embeddings", 1024) + 2}

    def write_config(self, fields: Fields) -> Fields:
        stored = super().write_config(fields | {"max_position_embeddings": fields["max_position_embeddings"] - 2})
        return stored | {name: stored[other] for name, other in _SAME_IN_DECODER.items()} | {"is_encoder_decoder": True}

    def read_weights(self, stored: Readers, fields: Fields) -> Readers:
        if "final_logits_bias" in stored and stored["final_logits_bias"]().any():
            raise InputError("This BART's final_logits_bias is not zero, which is not supported. Choose another model.")
        return {_TOKEN_TABLE.sub(r"\1shared.weight", name): read for name, read in stored.items()}
