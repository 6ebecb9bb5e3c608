"""SentencePiece, for ALBERT, XLM-RoBERTa and XLNet: normalize, mark each word's start with "▁", and cut into pieces."""

import re
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text
from sentencepiece import sentencepiece_model_pb2

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.text import characters, flat, unicode
from bert_keras.text.character_map import CharacterMap
from bert_keras.text.splitter import Pieces, Splitter
from bert_keras.text.traced import Traced
from bert_keras.text.unigram import Unigram

WORD_MARK = "▁"


def model_of(vocabulary: Vocabulary) -> Any:
    return sentencepiece_model_pb2.ModelProto.FromString(vocabulary.sentencepiece_model)  # type: ignore[attr-defined]


def splitter_for(vocabulary: Vocabulary) -> Splitter:
    model = model_of(vocabulary)
    if not (vocabulary.double_separator or vocabulary.is_plain_unigram):
        # ALBERT splits a number from the comma after it, so pieces such as "1948," are made too costly to choose.
        for piece in model.pieces:
            if re.search(r"\d,$", piece.piece):
                piece.score -= 100
    trained = model.trainer_spec
    spells_bytes = trained.byte_fallback and not vocabulary.is_plain_unigram
    is_plain = model.normalizer_spec.add_dummy_prefix and not (spells_bytes or trained.treat_whitespace_as_suffix)
    kind = SentencePiece if trained.model_type == trained.UNIGRAM and is_plain else KernelSentencePiece
    return kind(vocabulary, model)


class SentencePiece:
    """The kind that the published models have, in TFLite's builtin ops."""

    def __init__(self, vocabulary: Vocabulary, model: Any) -> None:
        self.resources: list[Any] = []
        precompiled = model.normalizer_spec.precompiled_charsmap
        self._normalize = CharacterMap(precompiled) if precompiled else Traced.of
        self._unknown_id = vocabulary.ids[vocabulary.unknown]
        readable = (model.SentencePiece.NORMAL, model.SentencePiece.USER_DEFINED)
        scores = {one.piece: one.score for one in model.pieces if one.type in readable}
        within_words = {piece: score for piece, score in scores.items() if WORD_MARK not in piece[1:]}
        self._cut = Unigram(within_words, vocabulary.ids, self._unknown_id)

    def split(self, code_points: tf.Tensor) -> Pieces:
        normalized = self._normalize(code_points)  # First, since it deletes some spaces, such as the vertical tab.
        is_space = tf.equal(characters.kinds()(normalized.code_points), characters.SPACE)
        marked = _with_word_marks(normalized._replace(code_points=tf.where(is_space, ord(" "), normalized.code_points)))
        ids, firsts, lasts = self._cut(marked.code_points)

        # A run of unknown characters is one piece.
        leads = tf.gather(marked.code_points, firsts)
        after_space = tf.equal(leads, ord(WORD_MARK)) | (leads >= unicode.END)
        is_unknown = tf.equal(ids, self._unknown_id) & ~after_space
        kept = flat.indices(~(is_unknown & flat.previous(is_unknown, False)))
        firsts = tf.gather(marked.firsts, tf.gather(firsts, kept))
        lasts = tf.gather(marked.lasts, tf.gather(lasts, flat.following(kept, tf.size(ids)) - 1))
        begins_word = tf.gather(after_space, kept) | _at_punctuation(code_points, firsts)
        return Pieces(tf.gather(ids, kept), firsts, lasts, begins_word)


class KernelSentencePiece:
    """Any other kind, such as SentencePiece's BPE, on tensorflow-text's kernel. TFLite lacks that."""

    def __init__(self, vocabulary: Vocabulary, model: Any) -> None:
        with tf.init_scope():
            self._kernel = tensorflow_text.SentencepieceTokenizer(model.SerializeToString())
        self.resources: list[Any] = [self._kernel]
        unknown_id = vocabulary.ids[vocabulary.unknown]
        self._ids = np.array([vocabulary.ids.get(one.piece, unknown_id) for one in model.pieces], np.int32)

    def split(self, code_points: tf.Tensor) -> Pieces:
        is_boundary = code_points >= unicode.END
        kinds = characters.kinds("bert", (characters.PUNCTUATION, characters.IDEOGRAPH))
        words, readable = characters.find_words(kinds(code_points)), tf.where(is_boundary, ord("a"), code_points)
        ids, byte_starts, byte_ends = self._kernel.tokenize_with_offsets(unicode.encode_spans(readable, *words))
        owners = flat.rows_of(ids)
        origins = tf.gather(words.starts, owners)
        firsts = unicode.index_at_byte(readable, origins, byte_starts.values)
        lasts = tf.maximum(unicode.index_at_byte(readable, origins, byte_ends.values - 1), firsts)

        after_space = tf.not_equal(owners, flat.previous(owners, -1))
        begins_word = after_space | _at_punctuation(code_points, firsts)
        kept = flat.indices(after_space | ~tf.gather(is_boundary, origins))
        return Pieces(*(tf.gather(v, kept) for v in (tf.gather(self._ids, ids.values), firsts, lasts, begins_word)))


def _with_word_marks(traced: Traced) -> Traced:
    """Without its spaces, and with a mark before each word."""
    is_space = tf.equal(traced.code_points, ord(" "))
    in_word = ~is_space & (traced.code_points < unicode.END)
    marked = traced.with_inserted(ord(WORD_MARK), in_word & ~flat.previous(in_word, False))
    return marked.take(flat.indices(tf.not_equal(marked.code_points, ord(" "))))


def _at_punctuation(code_points: tf.Tensor, firsts: tf.Tensor) -> tf.Tensor:
    """For tagging, words are also split at punctuation and ideographs, as BERT's are."""
    stands_alone = characters.kinds()(code_points) >= characters.PUNCTUATION
    return tf.gather(stands_alone | flat.previous(stands_alone, False), firsts) & (firsts > flat.previous(firsts, -1))
