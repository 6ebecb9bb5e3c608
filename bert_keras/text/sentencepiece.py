"""SentencePiece, for ALBERT and XLM-RoBERTa, on tensorflow-text's kernel."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.text import characters, flat, unicode
from bert_keras.text.splitter import Pieces


class SentencePiece:
    def __init__(self, vocabulary: Vocabulary) -> None:
        with tf.init_scope():
            self._kernel = tensorflow_text.SentencepieceTokenizer(vocabulary.sentencepiece_model)
            pieces = self._kernel.id_to_string(tf.range(self._kernel.vocab_size())).numpy()
        self.resources: list[Any] = [self._kernel]
        unknown_id = vocabulary.ids[vocabulary.unknown]
        self._ids = np.array([vocabulary.ids.get(piece.decode(), unknown_id) for piece in pieces], np.int32)

    def split(self, code_points: tf.Tensor) -> Pieces:
        is_boundary = code_points >= unicode.END
        stands_alone = characters.kinds()(code_points) >= characters.PUNCTUATION
        words = characters.find_words(
            characters.kinds("bert", (characters.PUNCTUATION, characters.IDEOGRAPH))(code_points)
        )
        code_points = tf.where(is_boundary, ord("a"), code_points)
        ids, byte_starts, byte_ends = self._kernel.tokenize_with_offsets(unicode.encode_spans(code_points, *words))
        owners = tf.cast(ids.value_rowids(), tf.int32)
        origins = tf.gather(words.starts, owners)
        firsts = unicode.index_at_byte(code_points, origins, byte_starts.values)
        lasts = tf.maximum(unicode.index_at_byte(code_points, origins, byte_ends.values - 1), firsts)

        # For tagging, words also part at punctuation and ideographs, as BERT's do.
        after_space = tf.not_equal(owners, flat.previous(owners, -1))
        at_mark = tf.gather(stands_alone | flat.previous(stands_alone, False), firsts)
        begins_word = after_space | (at_mark & (firsts > flat.previous(firsts, -1)))
        kept = flat.indices(after_space | ~tf.gather(is_boundary, origins))
        return Pieces(*(tf.gather(v, kept) for v in (tf.gather(self._ids, ids.values), firsts, lasts, begins_word)))
