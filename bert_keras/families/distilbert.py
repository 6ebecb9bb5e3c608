"""DistilBERT (Sanh et al. 2019): BERT with no segment embeddings, and other names for nearly everything."""

from bert_keras.families.bert import Bert


class DistilBert(Bert):
    model_type = "distilbert"
    class_prefix = "DistilBert"
    pretraining_class = "ForMaskedLM"

    config_names = {
        "dim": "hidden_size",
        "n_layers": "num_hidden_layers",
        "n_heads": "num_attention_heads",
        "hidden_dim": "intermediate_size",
        "activation": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    }
    fixed = Bert.fixed | {"type_vocab_size": 0, "pooler_act": "relu"}

    other_fields = ("sinusoidal_pos_embds",)
    weight_prefix = "distilbert."
    block_prefix = "transformer.layer.{index}."
    block_layers = {
        "attention/query": "attention.q_lin",
        "attention/key": "attention.k_lin",
        "attention/value": "attention.v_lin",
        "attention/merge": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "output_norm": "output_layer_norm",
    }
    pretraining_layers = {
        "masked_lm/transform": "vocab_transform",
        "masked_lm/norm": "vocab_layer_norm",
        "masked_lm": "vocab_projector",
    }
    task_layers = Bert.task_layers | {"pooler/dense": "pre_classifier"}
    output_table = "vocab_projector"
