"""Keeps the answers of a batch job as they come, so that one that is interrupted goes on from where it was."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Self

from bert_keras.data.examples import Example
from bert_keras.data.writers import to_json
from bert_keras.system import remote, storage
from bert_keras.system.reporting import log
from bert_keras_runtime.outputs import Prediction

Answers = Iterator[tuple[Example, Prediction]]


class Journal:
    """A hidden file beside the output, which is removed when that is written.

    Each line has an answer and the digest of what it answers: the model and the input. So after a change to either,
    answers are kept only as far as they still hold.
    """

    def __init__(self, output: storage.PathLike, model: str) -> None:
        if remote.is_url(output):  # A store cannot be appended to, so the journal stays on this machine.
            self._path = storage.cache_folder() / "journals" / hashlib.sha256(str(output).encode()).hexdigest()[:24]
        else:
            self._path = storage.local(output).with_name(f".{Path(output).name}.journal")
        self._model = hashlib.sha256(model.encode(errors="replace"))

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._file.close()
        if error is None or not self._path.stat().st_size:
            self._path.unlink()
        else:
            log.info("The answers so far are kept in %s. The same command goes on from there.", self._path)

    def resumed(self, examples: Iterable[Example], predict: Callable[[Iterable[Example]], Answers]) -> Answers:
        examples, kept, end_of_kept = iter(examples), 0, 0
        for example in examples:
            digest, _, answer = self._file.readline().partition(b" ")
            if digest != self._digest(example) or not answer.endswith(b"\n"):
                examples = itertools.chain([example], examples)
                break
            kept, end_of_kept = kept + 1, self._file.tell()
            yield example, json.loads(answer)
        if kept:
            log.info("Resuming after the %s answers that an earlier run had made.", f"{kept:,}")
        self._file.seek(end_of_kept)
        self._file.truncate()
        for example, prediction in predict(examples):
            self._file.write(b"%s %s\n" % (self._digest(example), json.dumps(prediction).encode()))
            self._file.flush()
            yield example, prediction

    def _digest(self, example: Example) -> bytes:
        digest = self._model.copy()
        digest.update(to_json(example).encode(errors="backslashreplace"))
        return digest.hexdigest()[:16].encode()
