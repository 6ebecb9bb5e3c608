"""MPNet (Song et al. 2020): RoBERTa with WordPiece, whose attention also gets a learned bias for each distance."""

from bert_keras.families.bert import Bert, Fields
from bert_keras.families.roberta import Roberta


class MPNet(Roberta):
    model_type = "mpnet"
    class_prefix = "MPNet"

    positions = "buckets"

    algorithm = "wordpiece"
    vocabulary_file = "vocab.txt"
    tokenizer_class = "MPNetTokenizer"
    tokenizer = Roberta.tokenizer | {"unknown": "[UNK]"}

    fixed = Bert.fixed | {"type_vocab_size": 0, "position_offset": 2}
    required = Bert.required | {"relative_attention_num_buckets": 32}

    weight_prefix = "mpnet."
    block_layers = Bert.block_layers | {
        "attention/query": "attention.attn.q",
        "attention/key": "attention.attn.k",
        "attention/value": "attention.attn.v",
        "attention/merge": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
    }
    shared_block_layers = {"attention/positions/table": "encoder.relative_attention_bias"}

    def read_config(self, stored: Fields) -> Fields:
        return Bert.read_config(self, stored)  # Its positions do not depend on the padding token's id.
