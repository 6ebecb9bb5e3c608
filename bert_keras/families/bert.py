"""BERT (Devlin et al. 2019). Every other family subclasses it, and states only what differs."""

from typing import Any

Fields = dict[str, Any]


class Bert:
    model_type = "bert"  # As in Hugging Face's config.json.
    class_prefix = "Bert"  # As in BertForMaskedLM.
    pretraining_class = "ForPreTraining"  # The suffix of the transformers class with all pretraining heads.
    sentence_task = "next"

    # The parts of a block.
    positions = "learned"  # A name in `modeling.positions.POSITIONS`.
    pre_norm = False  # Normalize before each sublayer, and not after the residual sum.
    gated = False  # Whether the feed-forward network multiplies its activations by a second projection.
    pools_last = False  # Whether the last token sums a sequence up, and not the first.

    # The tokenizer.
    algorithm = "wordpiece"
    vocabulary_file = "vocab.txt"
    tokenizer_class = "BertTokenizer"
    tokenizer: Fields = {}  # The fields of `Vocabulary` that differ from BERT's, such as the special tokens.

    # Our name for each field of config.json that has another.
    config_names: dict[str, str] = {}
    # The fields of `BertConfig` that config.json has no way to state, with the one value that they have.
    fixed: Fields = {"embedding_size": None, "share_layers": False, "position_offset": 0, "pooler_act": "tanh"}

    # PyTorch's name for each of our layers. Those of the encoder and its blocks may follow `weight_prefix`.
    weight_prefix = "bert."
    encoder_layers = {
        "embeddings/tokens": "embeddings.word_embeddings",
        "embeddings/positions": "embeddings.position_embeddings",
        "embeddings/segments": "embeddings.token_type_embeddings",
        "embeddings/norm": "embeddings.LayerNorm",
        "pooler/dense": "pooler.dense",
    }
    block_prefix = "encoder.layer.{index}."
    block_layers = {
        "attention/query": "attention.self.query",
        "attention/key": "attention.self.key",
        "attention/value": "attention.self.value",
        "attention/merge": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
    }
    pretraining_layers = {
        "masked_lm/transform": "cls.predictions.transform.dense",
        "masked_lm/norm": "cls.predictions.transform.LayerNorm",
        "masked_lm": "cls.predictions",
        "sentence/dense": "cls.seq_relationship",
    }
    task_layers = {"classifier/dense": "classifier", "span/dense": "qa_outputs"}
    sequence_classifier_layers: dict[str, str] = {}  # Names that hold only under a sequence classifier.

    def read_config(self, stored: Fields) -> Fields:
        """From config.json to the fields of `BertConfig`."""
        return {self.config_names.get(name, name): value for name, value in stored.items()} | self.fixed

    def write_config(self, fields: Fields) -> Fields:
        stored_names = {ours: stored for stored, ours in self.config_names.items()}
        return {stored_names.get(name, name): value for name, value in fields.items() if name not in self.fixed}

    def tokens_of(self, pieces: list[str]) -> list[str]:
        """The tokens in id order, from those in `vocabulary_file`."""
        return pieces
