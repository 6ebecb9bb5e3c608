"""GPT-2 (Radford et al. 2019): pre-norm blocks in which a token sees only those before it."""

import re

from bert_keras.families.bert import Bert, Fields, Readers

_TRANSPOSED = re.compile(r"\.c_\w+\.weight$")  # Its dense layers store a kernel as [inputs, outputs].


class Gpt2(Bert):
    model_type = "gpt2"
    class_prefix = "GPT2"
    pretraining_class = "LMHeadModel"
    sentence_task = "none"
    not_pretrained = "GPT-2 is pretrained to predict the next token, which is not offered"

    pre_norm, causal = True, True
    normalizes_embeddings, transforms_predictions, pools_last = False, False, True

    algorithm = "byte_bpe"
    vocabulary_file = "merges.txt"
    tokenizer_class = "GPT2Tokenizer"
    tokenizer = dict.fromkeys(("pad", "unknown", "start", "separator", "mask"), "<|endoftext|>")
    tokenizer |= {"row_layout": "bare", "trims_offsets": False}

    config_names = {
        "n_embd": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "n_inner": "intermediate_size",
        "n_positions": "max_position_embeddings",
        "activation_function": "hidden_act",
        "resid_pdrop": "hidden_dropout_prob",
        "attn_pdrop": "attention_probs_dropout_prob",
        "layer_norm_epsilon": "layer_norm_eps",
    }
    fixed = Bert.fixed | {"type_vocab_size": 0}
    required = Bert.required | {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}

    other_fields = (
        "n_ctx", "n_inner", "n_positions", "n_embd", "activation_function", "layer_norm_epsilon", "summary_type",
        "summary_use_proj", "summary_activation", "summary_proj_to_labels", "reorder_and_upcast_attn",
    )  # fmt: skip
    weight_prefix = "transformer."
    encoder_layers = {"embeddings/tokens": "wte", "embeddings/positions": "wpe", "final_norm": "ln_f"}
    block_prefix = "h.{index}."
    block_layers = {
        **{f"attention/{part}": "attn.c_attn" for part in ("query", "key", "value")},
        "attention/merge": "attn.c_proj",
        "attention_norm": "ln_1",
        "expand": "mlp.c_fc",
        "contract": "mlp.c_proj",
        "output_norm": "ln_2",
    }
    pretraining_layers = task_layers = {}
    output_table = "lm_head"
    unused_weights = r"\.attn\.(masked_)?bias"  # The causal mask.

    def read_config(self, stored: Fields) -> Fields:
        defaults = {"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "n_positions": 1024}
        return super().read_config(defaults | stored | {"n_inner": stored.get("n_inner") or 4 * stored["n_embd"]})

    def read_weights(self, stored: Readers, fields: Fields) -> Readers:
        return stored | {
            name: (lambda read=read: read().T) for name, read in stored.items() if _TRANSPOSED.search(name)
        }

    def write_weights(self, arrays: Fields, heads: int) -> Fields:
        return {name: array.T if _TRANSPOSED.search(name) else array for name, array in arrays.items()}
