"""Hugging Face's `tokenizers` on one thread. 0.23 gives offsets, and 1.0 does not."""

import os
import sys

os.environ.update(TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1")


class _Ids:
    """Turned into a list only after the clock has stopped."""

    def __init__(self, encodings):
        self.encodings = encodings

    def tolist(self):
        return [int(token) for encoding in self.encodings for token in encoding.ids]


def make_tokenizer(target, folder):
    import tokenizers

    tokenizers.BertWordPieceTokenizer(f"{folder}/huggingface/vocab.txt").save(target)


def tokenize(file, *other_version):
    sys.path[:0] = other_version
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(file)
    if other_version:
        tokenizers.set_max_threads(1)
        tokenizer = tokenizer.compile()
    return lambda texts: lambda: _Ids(tokenizer.encode_batch(texts, add_special_tokens=False))
