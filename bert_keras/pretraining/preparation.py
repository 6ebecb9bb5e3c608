"""Tokenizes a corpus once into shards, which are reused while the corpus and the vocabulary stay the same."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_keras.data import corpus as corpus_files
from bert_keras.errors import InputError
from bert_keras.pretraining import corpus_writer, shards, token_streams
from bert_keras.pretraining.shards import PreparedCorpus
from bert_keras.pretraining.whole_words import WholeWords, word_options
from bert_keras.system import storage
from bert_keras.system.reporting import log
from bert_keras.text.tokenizer import Tokenizer


def prepare(
    corpus: Any,
    tokenizer: Tokenizer,
    whole_words: bool = False,
    layout: str = "auto",
    encoding: str | None = None,
    dictionary: str | None = None,
) -> PreparedCorpus:
    is_path = isinstance(corpus, str | os.PathLike)
    corpus = corpus if is_path else corpus_files.listed(corpus)
    if not is_path and corpus_files.are_texts(corpus):
        # Each document is one record, as in a user's file.
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in corpus)
            file.flush()
            return prepare(file.name, tokenizer, whole_words, dictionary=dictionary)
    files = corpus_files.find_files(corpus)
    words = WholeWords(dictionary, tokenizer.vocabulary) if whole_words else None
    terms = [sorted(words.terms)] if words and words.terms else []
    folder = storage.cache_folder() / "corpora" / fingerprint(files, tokenizer, [*terms, whole_words, layout, encoding])
    if (folder / shards.MANIFEST).exists():
        log.info("Reusing the prepared corpus in %s.", folder)
    else:
        sentences = corpus_files.read_sentences(files, layout, encoding)
        try:
            with storage.staged(folder) as aside:
                aside.mkdir()
                streams = token_streams.of_sentences(sentences, tokenizer, words)
                corpus_writer.write(streams, tokenizer.vocabulary, word_options(words), aside)
        except InputError:
            if not (folder / shards.MANIFEST).exists():  # If it exists, another worker has written it.
                raise
        log.info("The prepared corpus is in %s.", folder)
    return PreparedCorpus(folder)


def opened(folder: str, tokenizer: Tokenizer, whole_words: bool, dictionary: str | None) -> PreparedCorpus:
    """Opens a corpus that `bert-keras prepare` wrote, and refuses it unless it suits this run."""
    prepared = PreparedCorpus(folder)
    if prepared.manifest.get("vocabulary") != corpus_writer.digest_of(tokenizer.vocabulary):
        raise InputError(
            f"{folder} was prepared with another vocabulary or casing than this model has. Prepare it again, with this "
            "run's --model and --lowercase."
        )
    wanted = word_options(WholeWords(dictionary, tokenizer.vocabulary)) if whole_words else {}
    if any(prepared.manifest[name] != value for name, value in wanted.items()):
        raise InputError(
            f"{folder} was not prepared with this run's --whole_words and --dictionary. Prepare it with them."
        )
    return prepared


def fingerprint(files: Sequence[Path], tokenizer: Tokenizer, options: list[Any], is_text: bool = True) -> str:
    vocabulary = tokenizer.vocabulary
    described = [shards.FORMAT_VERSION, options, vocabulary.tokens, vocabulary.merges, vocabulary.settings()]
    digest = hashlib.sha256(ascii(described).encode() + vocabulary.sentencepiece_model)
    for path in files:
        # A file with markup gets another fingerprint, since a cache may hold it read as plain text.
        digest.update(((is_text and corpus_files.has_markup(path, options[-1])) or "").encode())
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest() + "".join(path.suffixes).encode())
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Fix or remove it.") from None
    return digest.hexdigest()[:24]
