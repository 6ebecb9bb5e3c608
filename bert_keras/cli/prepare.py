"""Tokenize a corpus for pretraining, on all cores. Options after -- run it on Apache Beam."""

from typing import Any

from bert_keras.errors import InputError, check_range, quote

EXAMPLE = "bert-keras prepare --corpus texts/ --model google-bert/bert-base-uncased --output prepared"
REQUIRED = ("corpus", "model", "output")
OPTIONAL = (
    "workers",
    "layout",
    "encoding",
    "lowercase",
    "whole_words",
    "dictionary",
    "add_tokens",
    "revision",
    "subfolder",
)
TAKES_TEXTS = True


def run(
    corpus: list[str], model: str, output: str, texts: list[str], workers: int | None = None, **options: Any
) -> None:
    import loky

    from bert_keras.checkpoints import formats, hub_names
    from bert_keras.data import corpus_parts
    from bert_keras.pretraining import parallel_preparation
    from bert_keras.pretraining.whole_words import WholeWords

    if texts and not texts[0].startswith("--"):
        raise InputError(f"{quote(texts[0])} follows no flag. Put it after its flag, and quote a glob.")
    if texts and workers is not None:
        raise InputError("--workers is for this machine, and Beam has options of its own for that. Leave it out.")
    check_range("workers", 1 if workers is None else workers, 1)
    vocabulary = formats.read_vocabulary(hub_names.located(model, options), options.get("lowercase"), for_training=True)
    vocabulary = vocabulary.with_added(options.get("add_tokens", ()))
    files, dictionary = corpus_parts.files_of(corpus), options.get("dictionary")
    recipe = parallel_preparation.Recipe(
        vocabulary,
        corpus_parts.Reading(options.get("layout", "auto"), options.get("encoding"), len(files)),
        WholeWords(dictionary, vocabulary) if dictionary or options.get("whole_words") else None,
    )
    parallel_preparation.prepare(files, recipe, output, workers or loky.cpu_count(), beam_options=texts)
