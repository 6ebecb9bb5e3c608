"""Text to token ids, with offsets into the caller's own string."""

import contextvars
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

import keras
import numpy as np
import tensorflow as tf

from bert_keras.checkpoints import formats, hub_names
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.errors import InputError, check_instance, check_range
from bert_keras.settings.options import KerasOptions
from bert_keras.system.storage import PathLike, check_format_version
from bert_keras.text import characters, flat, list_inputs, packing, sentencepiece, unicode
from bert_keras.text.byte_bpe import ByteBpe
from bert_keras.text.normalization import LITERAL, Normalization
from bert_keras.text.packing import Tokens
from bert_keras.text.splitter import Splitter
from bert_keras.text.unicode import END, Text
from bert_keras.text.wordpiece import BuiltinWordPiece, WordPiece

_SPLITTERS: dict[str, Callable[[Vocabulary], Splitter]] = {
    "wordpiece": WordPiece,
    "byte_bpe": ByteBpe,
    "sentencepiece": sentencepiece.splitter_for,
}
Texts = str | bytes | Iterable[str | bytes]  # Or a string tensor.
_SURROGATE = re.compile("[\ud800-\udfff]")
FORMAT_VERSION = 1  # Of the tokenizer's entry in a .keras file.


# An export sets this while it traces a model, to decode the strings in its own way and to learn what was cut.
row_maker: contextvars.ContextVar[Callable[["Tokenizer", list[tf.Tensor], int, bool], packing.Features]]
row_maker = contextvars.ContextVar("row_maker")


@keras.saving.register_keras_serializable("bert_keras")
class Tokenizer(keras.Layer):
    """A model's tokenizer, as a Keras layer of TensorFlow ops. It runs eagerly, in `tf.data` and in a model.

    A model that holds it takes lists of strings in `fit` and `predict`, and saves the vocabulary in its .keras file.

    Args:
        vocabulary: The tokens and the rules for splitting. `from_pretrained` reads them.
        splitter: Replaces the algorithm that the vocabulary names.
        **options: Keras's `name`, `trainable` and `dtype`.

    Example:
        print(bk.Tokenizer.from_pretrained(TINY).vocab_size)
    """

    def __init__(
        self, vocabulary: Vocabulary, splitter: Splitter | None = None, **options: Unpack[KerasOptions]
    ) -> None:
        check_instance("The vocabulary", vocabulary, Vocabulary, "For a name or a path, use Tokenizer.from_pretrained.")
        super().__init__(**options)
        self.vocabulary, self.supports_jit, self.built = vocabulary, False, True
        self.splitter: Splitter = splitter or _SPLITTERS[vocabulary.algorithm](vocabulary)
        self._normalize = Normalization(vocabulary)
        list_inputs.enable(Tokenizer, to_strings)

    @classmethod
    def from_pretrained(
        cls,
        model: PathLike,
        lowercase: bool | None = None,
        *,
        add_tokens: Sequence[str] = (),
        revision: str | None = None,
        subfolder: str | None = None,
        **options: Unpack[KerasOptions],
    ) -> "Tokenizer":
        """A model's own tokenizer. Its weights are not downloaded.

        Args:
            model: A hub name, a model folder or a vocab.txt.
            lowercase: Overrules the model's casing.
            add_tokens: Words that become one token each, wherever they occur. Give the encoder the same list.
            revision: A branch, tag or commit of a hub model.
            subfolder: Where the model lies inside its repository or folder.
            **options: As for the constructor.

        Returns:
            The tokenizer.

        Example:
            tokenizer = bk.Tokenizer.from_pretrained(TINY)
        """
        model = hub_names.located(model, {"revision": revision, "subfolder": subfolder})
        return cls(formats.read_vocabulary(model, lowercase).with_added(add_tokens), **options)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("start_token_id", "cls_token_id"):  # KerasHub's preprocessors ask for this first.
                raise InputError(
                    "This tokenizer cannot stand inside a KerasHub preprocessor, since it makes the whole rows "
                    "itself. Give the KerasHub model preprocessor=None, and call it on tokenizer(texts)."
                )
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def in_builtin_ops(self) -> "Tokenizer":
        """The same tokenizer for TFLite, which has none of tensorflow-text's kernels."""
        if isinstance(self.splitter, sentencepiece.KernelSentencePiece):
            raise InputError(
                "This SentencePiece model is not a plain unigram model, and TFLite cannot run it. Export a SavedModel, "
                "or a file that takes token ids with --inputs ids."
            )
        is_wordpiece = self.vocabulary.algorithm == "wordpiece"
        return Tokenizer(self.vocabulary, BuiltinWordPiece(self.vocabulary)) if is_wordpiece else self

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary.tokens)

    @property
    def compute_dtype(self) -> str:
        """A `Sequential` model that has no `Input` makes one of its first layer's type."""
        return "string"

    @property
    def variable_dtype(self) -> str:
        """Keras takes two different types for mixed precision."""
        return "string"

    def __call__(
        self,
        text: Texts,
        text_pair: Texts | None = None,
        max_length: int = 128,
        pad: bool = False,
        *,
        offsets: bool = False,
        training: bool | None = None,
    ) -> dict[str, tf.Tensor]:
        """Makes the encoder's inputs.

        Args:
            text: A text, or a batch of them as a list, an array, a string tensor or a `keras.Input`.
            text_pair: A second text for each.
            max_length: What does not fit is cut by BERT's rule. `tokenize` tells how long a text is.
            pad: Make every row `max_length` wide, and not as wide as the longest.
            offsets: Also give `token_start` and `token_end`: the characters of each token in the last text.
            training: Keras passes it to every layer. It changes nothing.

        Returns:
            `token_ids`, `segment_ids` and `padding_mask`, each int32[batch, length]. One string inside a graph, as in
            `dataset.map`, gives [max_length], which `batch` can stack.

        Example:
            inputs = bk.Tokenizer.from_pretrained(TINY)(["Who left?"], ["Ada left."], max_length=16, pad=True)
        """
        check_range("max_length", max_length, 5)
        sides: list[Any] = [
            side if keras.backend.is_keras_tensor(side) or tf.is_tensor(side) else to_strings(side)
            for side in ((text,) if text_pair is None else (text, text_pair))
        ]
        for side in sides:
            is_known = keras.backend.is_keras_tensor(side) or side.shape.rank is not None
            if side.dtype != "string" or (is_known and tuple(side.shape)[1:] not in ((), (1,))):
                raise InputError(
                    f"The tokenizer got {keras.backend.standardize_dtype(side.dtype)} of the shape {side.shape}. "
                    'Give it one string for each example, as from keras.Input((), dtype="string").'
                )
        if all(map(tf.is_tensor, sides)) and len({side.shape.num_elements() for side in sides} - {None}) > 1:
            raise InputError(
                f"There are {sides[0].shape.num_elements()} texts and {sides[-1].shape.num_elements()} second "
                f"texts. Give each text one."
            )
        return super().__call__(*sides, max_length=max_length, pad=pad, offsets=offsets)

    def call(
        self, text: tf.Tensor, text_pair: tf.Tensor | None = None, *, max_length: int, pad: bool, offsets: bool
    ) -> packing.Features:
        sides = [text] if text_pair is None else [text, text_pair]
        is_one_example = text.shape.rank == 0 and not tf.executing_eagerly()
        rows = row_maker.get(_rows)(self, sides, max_length, pad or is_one_example)
        names = (*packing.ENCODER_INPUTS, *(("token_start", "token_end") if offsets else ()))
        return {name: rows[name][0] if is_one_example else rows[name] for name in names}

    def rows(self, texts: Sequence[Text], max_length: int, pad: bool, read_masks: bool = False) -> packing.Features:
        """The encoder's inputs, each token's offsets in the last text, and whether each example was `truncated`."""
        tokens = [self.split(text, read_masks, self.vocabulary.trims_offsets) for text in texts]
        features = packing.truncate(self.vocabulary, tokens, max_length)
        rows = packing.encoder_inputs(features, max_length if pad else None, self.vocabulary)
        for name, offsets in (("token_start", tokens[-1].starts), ("token_end", tokens[-1].ends)):
            by_column = tf.where(features["sources"] >= 0, flat.take(offsets, features["sources"]), 0)
            rows[name] = packing.to_width(by_column, max_length) if pad else by_column
        return rows | {"truncated": features["truncated"]}

    def compute_output_spec(
        self, text: Any, text_pair: Any = None, *, max_length: int, pad: bool, offsets: bool
    ) -> Any:
        names = (*packing.ENCODER_INPUTS, *(("token_start", "token_end") if offsets else ()))
        return {name: keras.KerasTensor((text.shape[0], max_length if pad else None), "int32") for name in names}

    def get_config(self) -> dict[str, Any]:
        own = {"format_version": FORMAT_VERSION, "vocabulary": self.vocabulary.to_json()}
        return own | {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Tokenizer":
        check_format_version("The tokenizer in this .keras file", config, FORMAT_VERSION)
        return cls(
            Vocabulary.from_json(config["vocabulary"]),
            name=config["name"],
            trainable=config["trainable"],
            dtype=config["dtype"],
        )

    @overload
    def tokenize(self, texts: str | bytes) -> dict[str, list[Any]]: ...  # type: ignore[overload-overlap]
    @overload
    def tokenize(self, texts: Sequence[str | bytes]) -> list[dict[str, list[Any]]]: ...
    def tokenize(self, texts: str | bytes | Sequence[str | bytes]) -> dict[str, list[Any]] | list[dict[str, list[Any]]]:
        """Shows how whole texts are split, without [CLS] and [SEP].

        Args:
            texts: One text, or a list.

        Returns:
            For each text, a dict of `tokens`, `ids` and `offsets`. Offsets count the characters of your string.

        Example:
            print(bk.Tokenizer.from_pretrained(TINY).tokenize("Hello, 世界")["tokens"])
        """
        if isinstance(texts, str | bytes):
            return self.tokenize([texts])[0]
        if not len(texts):
            return []
        tokens = self.split_strings(texts)
        ids, offsets = tokens.ids.tolist(), np.stack([tokens.starts, tokens.ends], 1).tolist()
        spans = (slice(first, first + count) for first, count in zip(tokens.firsts, tokens.counts, strict=True))
        names = self.vocabulary.tokens
        return [{"tokens": [names[i] for i in ids[s]], "ids": ids[s], "offsets": offsets[s]} for s in spans]

    def split_strings(self, texts: Texts) -> Tokens:
        """`split` from Python strings to NumPy arrays."""
        return Tokens(*(values.numpy() for values in self._split_strings(to_strings(texts))))

    @functools.cached_property
    def _split_strings(self) -> Any:
        signature = [tf.TensorSpec([None], tf.string)]
        split = functools.partial(self.split, trims=self.vocabulary.trims_offsets)
        function = tf.function(lambda texts: split(unicode.decode_strings(texts)), signature, autograph=False)
        return function.get_concrete_function()  # Otherwise TensorFlow warns of retracing after a few tokenizers.

    def split(self, text: Text, read_masks: bool = False, trims: bool = True) -> Tokens:
        """The tokens of a batch. Special tokens in the text stay text, but for the mask if `read_masks`."""
        traced = self._normalize(text.code_points, read_masks)
        pieces = self.splitter.split(traced.code_points)
        leads = tf.gather(traced.code_points, pieces.firsts)
        ids = tf.where(leads >= LITERAL, leads - LITERAL, pieces.ids)
        firsts, lasts = pieces.firsts, pieces.lasts
        if trims:  # The span of a token that has only spaces is then empty.
            firsts, lasts = firsts + pieces.leading_spaces, lasts - pieces.trailing_spaces
        is_empty, firsts, lasts = firsts > lasts, tf.gather(traced.firsts, firsts), tf.gather(traced.lasts, lasts)
        starts = tf.gather(text.positions, firsts)
        return Tokens(
            tf.where(tf.equal(leads, END), -1, ids),
            starts,
            tf.where(is_empty, starts, tf.gather(text.positions, lasts) + 1),
            pieces.begins_word,
            *_row_spans(tf.gather(text.rows, firsts), text),
            text.clipped,
        )

    def with_trailing_marks(self, tokens: Tokens, text: Text) -> Tokens:
        """Each token's span takes in the combining marks and variation selectors after it.

        Normalization may drop them, and the offsets of `tokenizers` then leave them out. An answer must not.
        """
        is_mark = tf.equal(characters.kinds("combining")(text.code_points), 1) & (text.positions > 0)
        clusters = tf.cumsum(flat.integers(~is_mark))
        cluster_ends = tf.math.unsorted_segment_max(text.positions + 1, clusters, tf.size(clusters) + 1)
        texts_begun = tf.math.unsorted_segment_sum(
            tf.fill(tf.shape(tokens.firsts), 1), tokens.firsts, tf.size(tokens.ids)
        )
        origins = tf.gather(flat.indices(tf.equal(text.positions, 0)), tf.cumsum(texts_begun) - 1)
        ends = tf.gather(cluster_ends, flat.take(clusters, origins + tokens.ends - 1))
        return tokens._replace(ends=tf.where(tokens.ends > tokens.starts, ends, tokens.ends))

    def split_words(self, text: Text) -> Tokens:
        """As `split`, where the caller chose the words, and END closes each. A token's span is its word's.

        A word with nothing to read in it, such as U+200B, gets an [UNK], so that it still has a tag.
        """
        closes = tf.equal(text.code_points, END)
        word_starts = tf.gather(text.positions, flat.indices(flat.previous(closes, True)))
        word_ends = tf.gather(text.positions, flat.indices(closes))
        tokens = self.split(_with_space_before_words(text) if self.vocabulary.algorithm == "byte_bpe" else text)

        closes_word = tokens.ids < 0
        begins_word = flat.previous(closes_word, True)
        words = tf.cumsum(flat.integers(closes_word), exclusive=True)
        rows = tf.gather(tf.gather(text.rows, flat.indices(closes)), words)
        # Only a text's last END stays a closing token. That of an empty word becomes [UNK], and the rest go.
        is_last = tf.not_equal(rows, flat.following(rows, -1))
        owners, ranks = flat.expand(flat.integers(~closes_word | begins_word) + flat.integers(is_last))
        is_closing = tf.gather(is_last, owners) & tf.not_equal(owners, flat.following(owners, -1))
        ids = tf.where(closes_word, self.vocabulary.ids[self.vocabulary.unknown], tokens.ids)
        words = tf.gather(words, owners)
        return Tokens(
            tf.where(is_closing, -1, tf.gather(ids, owners)),
            tf.gather(word_starts, words),
            tf.gather(word_ends, words),
            tf.gather(begins_word, owners) & tf.equal(ranks, 0),
            *_row_spans(tf.gather(rows, owners), text),
            text.clipped,
        )

    def split_characters(self, text: Text) -> Tokens:
        """`split_words` with each character but white space as a word, as in Chinese tagging data."""
        is_end = tf.equal(text.code_points, END)
        is_visible = ~is_end & tf.not_equal(characters.kinds()(text.code_points), characters.SPACE)
        is_blank = tf.math.unsorted_segment_max(flat.integers(is_visible), text.rows, tf.size(text.clipped)) < 1
        counts = 2 * flat.integers(is_visible) + flat.integers(is_end & tf.gather(is_blank, text.rows))
        sources, ranks = flat.expand(counts)
        spread = text.take(sources)
        tokens = self.split_words(
            spread._replace(
                code_points=tf.where(ranks > 0, END, spread.code_points), positions=spread.positions + ranks
            )
        )
        return tokens._replace(counts=tf.where(is_blank, 0, tokens.counts))


def _rows(tokenizer: Tokenizer, sides: list[tf.Tensor], max_length: int, pad: bool) -> packing.Features:
    return tokenizer.rows([unicode.decode_strings(to_strings(side)) for side in sides], max_length, pad)


def to_strings(texts: Any) -> tf.Tensor:
    """string[batch]. A lone surrogate, which UTF-8 cannot hold, becomes one U+FFFD, so offsets still hold."""
    if tf.is_tensor(texts):
        return tf.reshape(texts, [-1])
    texts = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str | bytes) else [texts]
    for index, text in enumerate(texts):
        if not isinstance(text, str | bytes):
            raise InputError(f"Text {index + 1} is a {type(text).__name__}, not a string. Convert it or leave it out.")
    return tf.constant(
        [t if isinstance(t, bytes) or t.isascii() else _SURROGATE.sub("\ufffd", t) for t in texts], tf.string
    )


def _with_space_before_words(text: Text) -> Text:
    """Byte-level BPE knows the start of a word by the space before it. A text's first word has none."""
    needs_space = flat.previous(tf.equal(text.code_points, END), False) & (text.positions > 0)
    sources, _ = flat.expand(1 + flat.integers(needs_space))
    spread = text.take(sources)
    return spread._replace(code_points=tf.where(tf.equal(sources, flat.following(sources, -1)), 32, spread.code_points))


def _row_spans(rows: tf.Tensor, text: Text) -> tuple[tf.Tensor, tf.Tensor]:
    """Where each text's tokens start, and how many there are without the closing one."""
    sizes = tf.math.unsorted_segment_sum(tf.fill(tf.shape(rows), 1), rows, tf.size(text.clipped))
    return tf.cumsum(sizes, exclusive=True), sizes - 1
