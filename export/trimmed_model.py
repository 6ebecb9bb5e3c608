"""The model with only the tokens that a corpus needs, and how well it answers other texts."""

import dataclasses
import itertools
import os
import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.data import columns, corpus, examples
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError
from bert_keras.export import agreement, distance, own_copy, probes
from bert_keras.export.agreement import Examples
from bert_keras.inference.pipeline import Pipeline
from bert_keras.inference.predictor import Predictor
from bert_keras.modeling import resizing
from bert_keras.settings.options import Corpus, Data, ReadOptions
from bert_keras.system.reporting import log, progress
from bert_keras.tasks.base.abilities import reads_masks
from bert_keras.tasks.base.task import Task
from bert_keras.tasks.embedding.task import Embedding
from bert_keras.tasks.search import Search, keywords
from bert_keras.text import trimming

_TOKENS_OF_A_CORPUS = 30_000  # About so many are kept for one or two languages.
_MOST_LEFT_OUT, _LEFT_OUT_SHARE = 300, 0.1


def exportable(
    model: Predictor, trim_by: Corpus | None, data: Data | None = None, options: ReadOptions | None = None
) -> Pipeline:
    """Returns `own_copy.exportable(model)`, with its vocabulary trimmed if there is a corpus.

    The trimming is tried on `data` or, without that, on some texts that a trial leaves out of the corpus.
    """
    pipeline = own_copy.exportable(model)
    if trim_by is None:
        return pipeline
    task, vocabulary = pipeline.task, pipeline.vocabulary
    if task.generated_tokens or reads_masks(task):
        raise InputError(
            f"The task {task.name} answers with tokens, so its answers would change. Leave out --trim_vocabulary."
        )
    left_out: list[str] = []
    texts = progress("Reading the corpus", _texts_of(trim_by, task), unit=" texts", unit_scale=True)
    used = _used_ids(pipeline, _all_but_a_sample(texts, left_out))
    if not left_out:
        raise InputError(
            "The corpus of --trim_vocabulary holds no text. Pass texts like those that the model will get."
        )
    result = _trimmed(pipeline, used | _used_ids(pipeline, left_out))
    log.info(
        "The vocabulary keeps %s of its %s tokens.", f"{len(result.vocabulary.tokens):,}", f"{len(vocabulary.tokens):,}"
    )

    if data is not None:
        _report(pipeline, result, Examples.for_pipeline(pipeline, data, options or {}).given, "inputs of --data")
    else:
        inputs = probes.few(pipeline, task.schema.forms["serving_default"], left_out)
        _report(pipeline, _trimmed(pipeline, used), inputs, "texts that a trial left out of the corpus")
    return result


def say_what_trimming_would_save(pipeline: Pipeline, path: Path) -> None:
    """Logs how much trimming would save, if the token table is most of the model.

    That is so for a multilingual model, and one language needs a small part of its table.
    """
    config, task = pipeline.network.encoder.config, pipeline.task
    share = config.vocab_size * (config.embedding_size or config.hidden_size) / pipeline.network.count_params()
    if (
        share > 0.6
        and config.vocab_size > 1.5 * _TOKENS_OF_A_CORPUS
        and not (task.generated_tokens or reads_masks(task))
    ):
        megabytes = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()) / 1e6
        log.info(
            "The token table is %.0f%% of this model. --trim_vocabulary CORPUS keeps the tokens that your texts need, "
            "and would save about %.0f of these %.0f MB.",
            100 * share,
            megabytes * share * (1 - _TOKENS_OF_A_CORPUS / config.vocab_size),
            megabytes,
        )


def refuse_for_keras_model(trim_by: Corpus | None) -> None:
    if trim_by is not None:
        raise InputError(
            "trim_vocabulary is for a pipeline, and this is a Keras model. Trim the model folder that its encoder and "
            'tokenizer start from, with bk.export.checkpoint(model, folder, "bert_keras", trim_vocabulary=corpus).'
        )


def _texts_of(given: Corpus, task: Task) -> Iterator[str]:
    items = [given] if isinstance(given, str | os.PathLike) else corpus.listed(given)
    if not isinstance(given, str | os.PathLike) and corpus.are_texts(items):
        yield from filter(str.strip, map(str, items))
        return
    for path in corpus.find_files(items):
        texts = _fields_in(path, task) if corpus.has_records(path) else TextFile(path).lines()
        yield from filter(str.strip, texts)


def _fields_in(path: Path, task: Task) -> Iterator[str]:
    """Yields every text of a data file for the task, or else those of a table's one column of texts."""
    records = examples.read(path, task.columns, None, {}, remembered=task.trained_columns)
    try:
        records = itertools.chain(list(itertools.islice(records, 1)), records)
    except InputError:
        records = examples.read(path, [columns.TEXT], False, {})
    return (value for record in records for value in tf.nest.flatten(dict(record)) if isinstance(value, str))


def _all_but_a_sample(texts: Iterable[str], sample: list[str]) -> Iterator[str]:
    """Fills `sample` with texts drawn evenly from all (reservoir sampling), and yields the others."""
    draw = random.Random(0)
    for seen, text in enumerate(texts):
        if len(sample) < _MOST_LEFT_OUT and len(sample) <= _LEFT_OUT_SHARE * seen:
            sample.append(text)
        elif (place := draw.randrange(seen + 1)) < len(sample):
            yield sample[place]
            sample[place] = text
        else:
            yield text


def _used_ids(pipeline: Pipeline, texts: Iterable[str]) -> set[int]:
    """Returns the ids of the tokens that the texts need, with each prefix that they may get.

    A text's first word has other tokens after a prompt and, in byte-level BPE, after a space.
    """
    task, prefixes = pipeline.task, {"", " " if pipeline.vocabulary.algorithm == "byte_bpe" else ""}
    if isinstance(task, Embedding):
        prefixes |= {task.prompt or "", task.query_prompt or "", task.document_prompt or ""}
    return trimming.used_ids(pipeline.tokenizer, (prefix + text for text in texts for prefix in prefixes))


def _trimmed(pipeline: Pipeline, used: set[int]) -> Pipeline:
    task = pipeline.task
    if isinstance(task, Search) and task.keyword_tables:  # A query must still be able to spell the documents' tokens.
        tables = keywords.Tables.from_text(task.keyword_tables)
        kept_ids = trimming.ids_to_keep(pipeline.vocabulary, used | set(tables.token_ids()))
        task = dataclasses.replace(task, keyword_tables=tables.for_kept_tokens(kept_ids).to_text())
    else:
        kept_ids = trimming.ids_to_keep(pipeline.vocabulary, used)
    return Pipeline.from_checkpoint(resizing.with_kept_tokens(pipeline.checkpoint(), kept_ids), task)


def _report(whole: Pipeline, trimmed: Pipeline, inputs: Sequence[dict[str, Any]], what: str) -> None:
    expected, actual = (agreement.predictions(one, one.answer, inputs) for one in (whole, trimmed))
    distances = np.nan_to_num(distance.between(expected, actual).of_each)
    overall = (
        f"{np.mean(distances <= agreement.TOLERANCES['int8']):.1%} of the answers agree with the whole vocabulary's"
    )
    if "embedding" in expected[0]:
        ours, theirs = (np.array([row["embedding"] for row in rows]) for rows in (expected, actual))
        cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
        overall = f"the vectors have a mean cosine of {np.nanmean(cosines):.4f} with the whole vocabulary's"
    log.info("On %d %s, %s, and %.1f%% are unchanged.", len(inputs), what, overall, 100 * np.mean(distances < 1e-3))
