"""ELECTRA (Clark et al. 2020): BERT's blocks, pretrained to tell which tokens a small generator has replaced."""

from bert_keras.families.bert import Bert, Fields


class Electra(Bert):
    model_type = "electra"
    class_prefix = "Electra"
    pretraining_class = "ForMaskedLM"

    fixed = {name: value for name, value in Bert.fixed.items() if name != "embedding_size"} | {"pooler_act": "gelu"}
    required = Bert.required | {"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"}

    weight_prefix = "electra."
    encoder_layers = Bert.encoder_layers | {"embeddings/projection": "embeddings_project"}
    pretraining_layers = {
        "masked_lm/transform": "generator_predictions.dense",
        "masked_lm/norm": "generator_predictions.LayerNorm",
        "masked_lm": "generator_lm_head",
        "detector/transform": "discriminator_predictions.dense",
        "detector/dense": "discriminator_predictions.dense_prediction",
    }
    layers_under = {
        "ForSequenceClassification": {"pooler/dense": "classifier.dense", "classifier/dense": "classifier.out_proj"},
        "ForMultipleChoice": {"pooler/dense": "sequence_summary.summary"},
    }
    output_table = "generator_lm_head"

    def read_config(self, stored: Fields) -> Fields:
        fields = super().read_config({"embedding_size": 128, "hidden_size": 256} | stored)
        is_projected = fields["embedding_size"] != fields["hidden_size"]
        return fields | {"embedding_size": fields["embedding_size"] if is_projected else None}

    def write_config(self, fields: Fields) -> Fields:
        return super().write_config(fields | {"embedding_size": fields["embedding_size"] or fields["hidden_size"]})
