"""Everything that defines a tokenizer, as plain data."""

import dataclasses
import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_keras import families
from bert_keras.errors import InputError, check_choice, listing, quote
from bert_keras.settings.validation import check_types

_SPECIAL_PATTERN = re.compile(r"\[\w+\]|</?\w+>")
_LATER_FIELDS = ("row_layout", "composes", "add_prefix_space", "trims_offsets", "is_plain_unigram")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Vocabulary:
    tokens: tuple[str, ...] = dataclasses.field(repr=False)
    algorithm: str = "wordpiece"
    lowercase: bool = False
    strip_accents: bool | None = None  # None: only when lower-casing, as in BERT.
    split_ideographs: bool = True
    pad: str = "[PAD]"
    unknown: str = "[UNK]"
    start: str = "[CLS]"
    separator: str = "[SEP]"
    mask: str = "[MASK]"
    double_separator: bool = False  # RoBERTa puts two separators between a pair of texts.
    # "start_first" is [CLS] a [SEP] b [SEP]. "start_last" moves [CLS] to the end, and "bare" has neither.
    row_layout: str = "start_first"
    composes: bool = False  # Whether text is first brought to Unicode's form NFC.
    add_prefix_space: bool = False  # Byte-level BPE: a text's first word is spelled as if a space came before it.
    trims_offsets: bool = True  # Whether `tokenize` leaves the space before a word out of its offsets. Tasks always do.
    is_plain_unigram: bool = False  # SentencePiece as DeBERTa has it: no rule for numbers, and no pieces for bytes.
    added: tuple[str, ...] = ()  # Tokens that match anywhere in a text, before it is split into words.
    merges: tuple[str, ...] = dataclasses.field(default=(), repr=False)  # Byte-level BPE: "left right".
    sentencepiece_model: bytes = dataclasses.field(default=b"", repr=False)

    def __post_init__(self) -> None:
        check_types(self)
        check_choice("tokenizer algorithm", self.algorithm, ("wordpiece", "byte_bpe", "sentencepiece"))
        check_choice("row_layout", self.row_layout, ("start_first", "start_last", "bare"))
        if missing := [token for token in (*self.special_tokens, *self.added) if token not in self.ids]:
            raise InputError(
                f"The vocabulary of {len(self.tokens):,} tokens lacks {listing(missing)}. "
                "Use the whole file that came with the model, or learn one with `bert-keras vocab`."
            )

    @property
    def special_tokens(self) -> tuple[str, ...]:
        return self.pad, self.unknown, self.start, self.separator, self.mask

    @property
    def family(self) -> families.Bert:
        rules = {name: getattr(self, name) for name in ("row_layout", "double_separator", "is_plain_unigram")}
        return families.of_tokenizer(self.algorithm, **rules)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @functools.cached_property
    def readable_tokens(self) -> tuple[str, ...]:
        """The tokens without the marks by which BPE and SentencePiece show a space, as "Paris" for "ĠParis"."""
        if self.algorithm != "byte_bpe":
            return tuple(t.removeprefix("▁") or t for t in self.tokens) if self.sentencepiece_model else self.tokens
        texts = (spelling.decode(errors="replace") for spelling in self.spellings)
        return tuple(text.removeprefix(" ") or text for text in texts)

    @functools.cached_property
    def spellings(self) -> tuple[bytes, ...]:
        """The UTF-8 that each token adds to a text. One that begins a word begins with a space."""
        added = set(self.added)
        if self.algorithm == "byte_bpe":
            to_bytes = {ord(character): byte for byte, character in enumerate(byte_characters())}
            return tuple(
                t.encode() if t in added else t.translate(to_bytes).encode("latin-1", "replace") for t in self.tokens
            )
        if self.algorithm == "sentencepiece":
            return tuple((f" {t}" if t in added else t.replace("▁", " ")).encode() for t in self.tokens)
        return tuple((t[2:] if t.startswith("##") and t[2:] else f" {t}").encode() for t in self.tokens)

    def with_added(self, tokens: Sequence[str]) -> "Vocabulary":
        """As in transformers' `add_tokens`: new tokens get the next ids, and one that is known keeps its own."""
        if isinstance(tokens, str) or not all(
            isinstance(t, str) and t.strip() and t == " ".join(t.split()) for t in tokens
        ):
            raise InputError(
                f"add_tokens is {quote(tokens)}. Give a list of words, with no line breaks or outer spaces."
            )
        added = [token for token in dict.fromkeys(tokens) if token not in (*self.added, *self.special_tokens)]
        new = tuple(token for token in added if token not in self.ids)
        return dataclasses.replace(self, tokens=self.tokens + new, added=(*self.added, *added))

    def to_json(self) -> str:
        # `dataclasses.asdict` would copy each token.
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return json.dumps(fields | {"sentencepiece_model": self.sentencepiece_model.hex()})

    @classmethod
    def from_json(cls, text: str) -> "Vocabulary":
        fields = json.loads(text)
        return cls(**fields | {"sentencepiece_model": bytes.fromhex(fields["sentencepiece_model"])})

    def settings(self) -> dict[str, Any]:
        """The small fields, for JSON. They name a prepared corpus, so the later ones count only when they are set."""
        left_out = ["tokens", "merges", "sentencepiece_model"]
        left_out += [name for name in _LATER_FIELDS if getattr(self, name) == getattr(Vocabulary, name)]
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name not in left_out}

    @classmethod
    def placeholder(cls, size: int) -> "Vocabulary":
        """A vocabulary of only the special tokens, for weights that come without one."""
        special = (cls.pad, cls.unknown, cls.start, cls.separator, cls.mask)
        return cls(tokens=special + ("",) * (size - len(special)))

    @property
    def is_placeholder(self) -> bool:
        return not any(self.tokens[len(self.special_tokens) :])

    @classmethod
    def from_file(cls, path: Path, lowercase: bool | None = None) -> "Vocabulary":
        tokens = read_lines(path)
        return cls(tokens=tokens, lowercase=not has_capitals(tokens) if lowercase is None else lowercase)


def byte_characters() -> list[str]:
    """How the vocabulary spells each byte: as itself if that is printable, else as one from U+0100 on."""
    stand_ins = iter(range(256, 512))
    return [chr(b if chr(b).isprintable() and b != 32 else next(stand_ins)) for b in range(256)]


def has_capitals(tokens: Sequence[str]) -> bool:
    return any(re.search("[A-Z]", token) and not _SPECIAL_PATTERN.fullmatch(token) for token in tokens)


def read_lines(path: Path) -> tuple[str, ...]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Expected a vocabulary file; check the path.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None
    # Not splitlines(): the Chinese vocabulary holds U+2028, which would shift every later id.
    return tuple(line.rstrip(" \t\r") for line in text.rstrip(" \t\r\n").split("\n"))


def write_lines(path: Path, lines: Sequence[str]) -> None:
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
