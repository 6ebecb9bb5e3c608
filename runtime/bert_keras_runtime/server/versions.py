"""Which model answers. When its path changes, the new one is loaded and warmed up beside it, and then takes over."""

import collections
import contextlib
import ctypes
import gc
import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bert_keras_runtime.server import openapi
from bert_keras_runtime.server.endpoint import Endpoint
from bert_keras_runtime.server.metrics import Traffic
from bert_keras_runtime.server.openai_embeddings import Embeddings
from bert_keras_runtime.server.predict import Predict
from bert_keras_runtime.server.rerank import Rerank
from bert_keras_runtime.server.scheduler import Scheduler, Servable
from bert_keras_runtime.server.tf_serving import TfServingPredict

ENDPOINTS: tuple[type[Endpoint], ...] = (Predict, TfServingPredict, Embeddings, Rerank)
_SECONDS_BETWEEN_LOOKS = 0.5
_log = logging.getLogger("bert_keras")


class Version:
    """A loaded model with its own workers, so that no batch and no request is shared with another model."""

    def __init__(self, model: Servable, number: int, path: Path | None = None) -> None:
        self.model, self.id, self.number, self.path = model, model.content_id, number, path
        self.endpoints = {kind: kind(model) for kind in ENDPOINTS}
        # Answering each endpoint's example also warms the model up, and shows that it works.
        self.description = openapi.describe([one for one in self.endpoints.values() if one.suits_model()])
        self.scheduler, self.traffic = Scheduler(model), Traffic(self.id, model.interface.outputs)
        self.requests_in_hand = 0


class Versions:
    def __init__(self, name: str, load: Callable[[str], Servable]) -> None:
        """`name` is watched if it is a path. Any other, such as a hub's or a URL, is loaded once."""
        self._path, self._load = Path(name).expanduser().absolute(), load
        self._is_watched = self._path.exists()
        self._tried = self._seen = _state_of(self._path)
        self._changed = threading.Condition()
        self.loads = collections.Counter(loaded=0, failed=0)  # Of new versions.
        self.current = self._opened() if self._is_watched else Version(load(name), 1)

    def _opened(self) -> Version:
        path, number = _newest(self._path)
        return Version(self._load(str(path)), number, path)

    @contextlib.contextmanager
    def using_current(self) -> Iterator[Version]:
        with self._changed:
            version = self.current
            version.requests_in_hand += 1
        try:
            yield version
        finally:
            with self._changed:
                version.requests_in_hand -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        has_ended = threading.Event()

        def watch() -> None:
            while self._is_watched and not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
                self.look()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
            self.current.scheduler.close()

    def look(self) -> None:
        """Tries the path if it has changed, and has then stayed the same since the last look, as a copy does not."""
        before, self._seen = self._seen, _state_of(self._path)
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            self._switch_to(self._opened())
        except Exception as error:  # Whatever a damaged file raises, the old model must go on.
            self.loads["failed"] += 1
            cause = " ".join(str(error).split())
            _log.warning("The model %s goes on serving, since the new one cannot be used: %s", self.current.id, cause)
        _give_memory_back()

    def _switch_to(self, new: Version) -> None:
        old = self.current
        if _state_of(self._path) != self._tried or (new.id, new.path) == (old.id, old.path):
            new.scheduler.close()  # It may be a mix of two models, or it is the one that serves already.
            return
        with self._changed:
            self.current = new
            self.loads["loaded"] += 1
            _log.warning("Serving the model %s in place of %s.", new.id, old.id)
            self._changed.wait_for(lambda: not old.requests_in_hand)
        old.scheduler.close()


def _newest(path: Path) -> tuple[Path, int]:
    """Returns the model at a path, and its version number. In a folder of numbered ones, it is the highest."""
    path = path.resolve()
    numbered = [child for child in path.glob("*") if child.name.isdecimal() and child.is_dir()]
    if not numbered or any(path.glob("*.json")):  # A model folder may have a folder named by a number.
        return path, 1
    newest = max(numbered, key=lambda child: int(child.name))
    files = list(newest.glob("*.tflite"))
    return files[0] if len(files) == 1 else newest, int(newest.name)


def _state_of(path: Path) -> Any:
    """Returns something that differs whenever the model's files do. An index follows its own documents."""
    try:
        model, _ = _newest(path)
        patterns = ("*", "variables/*", "assets*/*", "[0-9]_*/*")
        files = [file for pattern in patterns for file in model.glob(pattern)] if model.is_dir() else [model]
        found = {file: file.stat() for file in files if file.is_file() and ".sqlite" not in file.name}
    except OSError:
        return None
    return model, {file: (one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for file, one in found.items()}


def _give_memory_back() -> None:
    gc.collect()
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Only glibc has this, and keeps what is freed.
        ctypes.CDLL(None).malloc_trim(0)
