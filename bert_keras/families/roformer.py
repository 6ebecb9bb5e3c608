"""RoFormer (Su et al. 2021): BERT's blocks, with rotary positions in place of a table of them."""

from bert_keras.families.bert import Bert, Fields


class RoFormer(Bert):
    model_type = "roformer"
    class_prefix = "RoFormer"
    pretraining_class = "ForMaskedLM"
    sentence_task = "none"

    positions = "paired_rotary"

    fixed = {name: value for name, value in Bert.fixed.items() if name not in ("embedding_size", "pooler_act")}
    required = Bert.required | {"rotary_value": False}

    other_fields = (
        "summary_type",
        "summary_use_proj",
        "summary_activation",
    )
    weight_prefix = "roformer."
    encoder_layers = Bert.encoder_layers | {"embeddings/projection": "embeddings_project"}
    layers_under = {
        "ForSequenceClassification": {"pooler/dense": "classifier.dense", "classifier/dense": "classifier.out_proj"}
    }
    unused_weights = Bert.unused_weights + r"|embed_positions\.weight"  # A table of sines and cosines.

    def unsupported(self, stored: Fields) -> Fields:
        found = super().unsupported(stored)
        if "RoFormerForMultipleChoice" in (
            stored.get("architectures") or ()
        ):  # It reads the last slot, even of padding.
            found["architectures"] = stored["architectures"]
        return found

    def read_config(self, stored: Fields) -> Fields:
        fields = super().read_config({"max_position_embeddings": 1536} | stored)
        is_projected = fields.get("embedding_size") not in (None, fields.get("hidden_size", 768))
        embedding_size = fields["embedding_size"] if is_projected else None
        return fields | {"embedding_size": embedding_size, "pooler_act": fields.get("hidden_act", "gelu")}

    def write_config(self, fields: Fields) -> Fields:
        stored = super().write_config(fields | {"embedding_size": fields["embedding_size"] or fields["hidden_size"]})
        return {name: value for name, value in stored.items() if name != "pooler_act"}
