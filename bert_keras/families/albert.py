"""ALBERT (Lan et al. 2020): narrow embeddings, one block that every layer shares, and sentence order."""

from bert_keras.families.bert import Bert, Fields


class Albert(Bert):
    model_type = "albert"
    class_prefix = "Albert"
    sentence_task = "order"

    algorithm = "sentencepiece"
    vocabulary_file = "spiece.model"
    tokenizer_class = "AlbertTokenizer"
    tokenizer = {"pad": "<pad>", "unknown": "<unk>", "lowercase": True}

    fixed = {name: value for name, value in Bert.fixed.items() if name != "embedding_size"} | {"share_layers": True}
    required = Bert.required | {"num_hidden_groups": 1, "inner_group_num": 1}

    other_fields = (
        "gap_size",
        "net_structure_type",
        "num_memory_blocks",
        "down_scale_factor",
        "layers_to_keep",
    )
    weight_prefix = "albert."
    encoder_layers = Bert.encoder_layers | {
        "embeddings/projection": "encoder.embedding_hidden_mapping_in",
        "pooler/dense": "pooler",
    }
    block_prefix = "encoder.albert_layer_groups.0.albert_layers.0."
    block_layers = {
        **{f"attention/{part}": f"attention.{part}" for part in ("query", "key", "value")},
        "attention/merge": "attention.dense",
        "attention_norm": "attention.LayerNorm",
        "expand": "ffn",
        "contract": "ffn_output",
        "output_norm": "full_layer_layer_norm",
    }
    pretraining_layers = {
        "masked_lm/transform": "predictions.dense",
        "masked_lm/norm": "predictions.LayerNorm",
        "masked_lm": "predictions",
        "sentence/dense": "sop_classifier.classifier",
    }
    output_table = "predictions.decoder"

    def read_config(self, stored: Fields) -> Fields:
        return super().read_config({"embedding_size": 128} | stored)
