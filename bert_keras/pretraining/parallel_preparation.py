"""`bert-keras prepare`: workers tokenize the parts of a corpus, and this process joins their streams in order.

The workers are processes on this machine, or those of an Apache Beam runner. Only they import TensorFlow.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import multiprocessing
import os
import re
import signal
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.data import corpus, corpus_parts
from bert_keras.data.corpus_parts import Part, Reading
from bert_keras.errors import InputError
from bert_keras.pretraining import corpus_writer, shards
from bert_keras.pretraining.whole_words import WholeWords, word_options
from bert_keras.system import optional, remote, storage
from bert_keras.system.reporting import log, progress


class Tokenized(NamedTuple):
    stream: np.ndarray
    layout: str


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that a worker needs to tokenize a part of the corpus."""

    vocabulary: Vocabulary
    reading: Reading
    words: WholeWords | None

    @functools.cached_property
    def _tokenizer(self) -> Any:
        from bert_keras.text.tokenizer import Tokenizer

        return Tokenizer(self.vocabulary)

    def tokenized(self, part: Part) -> Tokenized:
        from bert_keras.pretraining import token_streams

        with corpus_parts.documents_of(part, self.reading) as (form, documents):
            sentences = ((one, index == 0) for document in documents for index, one in enumerate(document))
            streams = list(token_streams.of_sentences(sentences, self._tokenizer, self.words))
        return Tokenized(np.concatenate([np.zeros(0, shards.TOKEN), *streams]), form.layout)


def prepare(files: Sequence[str], recipe: Recipe, output: str, workers: int, beam_options: Sequence[str]) -> None:
    with contextlib.ExitStack() as stack:
        mirror = stack.enter_context(remote.mirrored(output)) if remote.is_url(output) else None
        folder = mirror.path if mirror else storage.local(output)
        _check_output(folder, is_remote=mirror is not None)
        parts = [part for file in files for part in corpus_parts.parts_of(file, recipe.reading)]
        if beam_options:
            results = _on_beam(parts, recipe, output if mirror else str(folder.absolute()), beam_options)
        else:
            results = (
                _in_processes(parts, recipe, workers) if min(workers, len(parts)) > 1 else map(recipe.tokenized, parts)
            )
        layouts: set[str] = set()
        aside = folder if mirror else stack.enter_context(storage.staged(folder))
        aside.mkdir(exist_ok=True)

        def streams() -> Iterator[np.ndarray]:
            for result in progress("Preparing", results, total=len(parts), unit=" parts"):
                layouts.add(result.layout)
                yield result.stream
                if mirror:
                    _move_full_shards(mirror)

        corpus_writer.write(streams(), recipe.vocabulary, word_options(recipe.words), aside)
        corpus.say_what_a_document_is(layouts)
        shards.describe(storage.read_json(aside / shards.MANIFEST), recipe.vocabulary.unknown)
        if mirror:
            mirror.upload()
    log.info("The prepared corpus is in %s. Pass that to `bert-keras pretrain` as its --corpus.", output)


def _check_output(folder: Path, is_remote: bool) -> None:
    if shards.MARKER.is_in(folder):
        raise InputError(f"{folder} holds a prepared corpus, which a run may be reading. Delete it, or choose another.")
    left_by_a_kill = is_remote and all(
        re.fullmatch(r"tokens-\d+\.bin|documents\.bin", one.name) for one in folder.glob("*")
    )
    if left_by_a_kill:
        storage.remove(folder)
    storage.check_ours(folder)


def _move_full_shards(mirror: remote.Mirror) -> None:
    """Moves the full shards to the object store, so that a corpus may be larger than this machine's disk."""
    for path in sorted(mirror.path.glob("tokens-*.bin"))[:-1]:
        mirror.move(path.name)


_recipe_of_this_worker: list[Recipe] = []


def _start_worker(recipe: Recipe) -> None:
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", CUDA_VISIBLE_DEVICES="-1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process ends the work.
    _recipe_of_this_worker.append(recipe)


def _tokenized_here(part: Part) -> Tokenized:
    return _recipe_of_this_worker[0].tokenized(part)


def _in_processes(parts: Sequence[Part], recipe: Recipe, workers: int) -> Iterator[Tokenized]:
    """Tokenizes the parts in worker processes and yields them in order, with only a few waiting in memory."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(workers, len(parts)), context, _start_worker, (recipe,)) as pool:
        waiting: collections.deque[Any] = collections.deque()
        for part in parts:
            waiting.append(pool.submit(_tokenized_here, part))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _on_beam(parts: Sequence[Part], recipe: Recipe, output: str, options: Sequence[str]) -> Iterator[Tokenized]:
    """Tokenizes the parts on Apache Beam, and yields them in order.

    Each worker leaves its stream in a folder beside the output, so all workers must be able to reach that folder.
    """
    beam = optional.imported("apache_beam", "beam", "Preparing on Beam")
    chosen = beam.options.pipeline_options.PipelineOptions(list(options))
    scratch = f"{output.rstrip('/')}.parts-{uuid.uuid4().hex[:12]}"
    system, root = remote.opened(scratch)
    system.makedirs(root, exist_ok=True)
    try:
        with beam.Pipeline(options=chosen) as pipeline:
            numbered = pipeline | beam.Create(list(enumerate(parts))) | beam.Reshuffle()
            numbered | beam.Map(_leave_stream, recipe, scratch)
        for number in range(len(parts)):
            stored = np.load(io.BytesIO(system.cat_file(f"{root}/{number}.npz")))
            if "error" in stored:
                raise InputError(str(stored["error"]))
            yield Tokenized(stored["stream"], str(stored["layout"]))
    finally:
        system.rm(root, recursive=True)


def _leave_stream(numbered: tuple[int, Part], recipe: Recipe, scratch: str) -> None:
    """Tokenizes one part, and writes its stream to the scratch folder.

    A mistake in the corpus is written there too. If it were raised, a runner would retry and then bury it in a
    traceback.
    """
    (number, part), content = numbered, io.BytesIO()
    try:
        np.savez(content, **recipe.tokenized(part)._asdict())
    except remote.StoreError:
        raise
    except InputError as error:
        np.savez(content, error=str(error))
    system, root = remote.opened(scratch)
    system.pipe_file(f"{root}/{number}.npz", content.getvalue())
