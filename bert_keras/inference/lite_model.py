"""A TFLite file behind `predict` and `evaluate`. One that takes text never imports TensorFlow."""

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_keras.checkpoints import native
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.errors import reading
from bert_keras.inference.exported import Exported
from bert_keras.tasks.base import registry
from bert_keras.tasks.base.features import Arrays
from bert_keras_runtime.interface import FORMAT_VERSION, Interface
from bert_keras_runtime.lite_file import LiteFile


class LiteModel(Exported):
    def __init__(self, path: Path, task: registry.TaskLike | None = None, expected_id: str | None = None) -> None:
        self.file = LiteFile(path, expected_id=expected_id)
        super().__init__(path, self.file.manifest, task)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, type(self.task), self.file.content_id)

    def fingerprint(self) -> str:
        return self.file.content_id

    @property
    def interface(self) -> Interface:
        return self.file.interface if self.file.inputs == "text" else super().interface

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:  # type: ignore[override]
        with tempfile.TemporaryDirectory() as folder, reading(self.path):
            for name in (native.MANIFEST, *native.VOCABULARY_FILES):
                with contextlib.suppress(KeyError):  # Each kind of tokenizer has only some of these.
                    Path(folder, name).write_bytes(self.file.read(name))
            return native.read_vocabulary(Path(folder), FORMAT_VERSION)

    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[Arrays]:
        if self.file.inputs == "text":
            return self.file.answer(fields, inputs)
        from bert_keras.inference import lite_token_ids  # It tokenizes and decodes in TensorFlow.

        return lite_token_ids.answer(self.file, self.task, self.tokenizer, fields, inputs)
