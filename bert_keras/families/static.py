"""Static vectors: a table with no blocks after it, so a token has the same vector in any text."""

from bert_keras.families.bert import Bert


class Static(Bert):
    model_type = "static"
    class_prefix = ""  # transformers has no such model.
    not_pretrained = "Static vectors are distilled from an embedder, and not pretrained"

    has_blocks, positions, normalizes_embeddings = False, "none", False
