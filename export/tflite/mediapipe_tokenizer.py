"""What MediaPipe's own tokenizer makes of a text, to measure how its answers would differ from ours.

It lower-cases only A to Z, keeps accents and invisible characters, and takes only ASCII's white space for that.
"""

import string

import numpy as np
import regex

from bert_keras.checkpoints.vocabulary import Vocabulary

_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_IDEOGRAPHS = r"\u4E00-\u9FFF\u3400-\u4DBF\uF900-\uFAFF\U00020000-\U0002A6DF\U0002A700-\U0002CEAF\U0002F800-\U0002FA1F"
_ALONE = rf"!-/:-@\[-`{{-~\p{{P}}{_IDEOGRAPHS}"
_WORD = regex.compile(rf"[{_ALONE}]|[^{_ALONE}\t\n\f\r ]+")
_LONGEST_WORD = 100  # In bytes.


def inputs(text: str, vocabulary: Vocabulary, length: int) -> dict[str, np.ndarray]:
    """Returns MediaPipe's three inputs for a text, each [1, length]. Tokens that do not fit are cut."""
    pieces = [piece for word in _WORD.findall(text.translate(_LOWER_CASE)) for piece in _pieces(word, vocabulary)]
    tokens = [vocabulary.start, *pieces[: length - 2], vocabulary.separator]
    ids, mask, segments = np.zeros((3, 1, length), np.int32)
    ids[0, : len(tokens)] = [vocabulary.ids[token] for token in tokens]
    mask[0, : len(tokens)] = 1
    return {"ids": ids, "mask": mask, "segment_ids": segments}


def _pieces(word: str, vocabulary: Vocabulary) -> list[str]:
    if len(word.encode(errors="replace")) > _LONGEST_WORD:
        return [vocabulary.unknown]
    pieces: list[str] = []
    while word:
        mark = "##" if pieces else ""
        size = next((size for size in range(len(word), 0, -1) if mark + word[:size] in vocabulary.ids), None)
        if size is None:
            return [vocabulary.unknown]
        pieces.append(mark + word[:size])
        word = word[size:]
    return pieces
