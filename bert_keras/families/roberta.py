"""RoBERTa (Liu et al. 2019): BERT with byte-level BPE, two separators between texts, and no sentence task."""

from bert_keras.families.bert import Bert, Fields


class Roberta(Bert):
    model_type = "roberta"
    class_prefix = "Roberta"
    pretraining_class = "ForMaskedLM"
    sentence_task = "none"

    algorithm = "byte_bpe"
    vocabulary_file = "merges.txt"
    tokenizer_class = "RobertaTokenizer"
    tokenizer = {"pad": "<pad>", "unknown": "<unk>", "start": "<s>", "separator": "</s>", "mask": "<mask>"}
    tokenizer |= {"double_separator": True}

    weight_prefix = "roberta."
    pretraining_layers = {
        "masked_lm/transform": "lm_head.dense",
        "masked_lm/norm": "lm_head.layer_norm",
        "masked_lm": "lm_head",
    }
    layers_under = {
        "ForSequenceClassification": {"pooler/dense": "classifier.dense", "classifier/dense": "classifier.out_proj"}
    }
    output_table = "lm_head.decoder"

    def read_config(self, stored: Fields) -> Fields:
        # fairseq counts positions from one past the id of the padding token.
        return super().read_config(stored) | {"position_offset": stored.get("pad_token_id", 1) + 1}
