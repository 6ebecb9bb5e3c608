"""Runs the examples of concurrent requests together, on threads of its own.

Nothing waits for a batch to fill. A request that finds a worker idle runs at once, and those that arrive while all are
busy make up the next batch.
"""

import asyncio
import collections
import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from bert_keras_runtime import batching
from bert_keras_runtime.batching import Arrays
from bert_keras_runtime.errors import InputError
from bert_keras_runtime.interface import Fields, Interface
from bert_keras_runtime.outputs import Prediction

MOST_WAITING_EXAMPLES = 4096
_TOKENS_A_TURN = 512  # Larger batches are hardly faster, and keep other requests waiting.
_log = logging.getLogger("bert_keras")


class Servable(Protocol):
    """What the server needs of a model."""

    @property
    def interface(self) -> Interface: ...

    @property
    def content_id(self) -> str: ...

    @property
    def parallel_calls(self) -> int: ...

    def checked(self, inputs: Iterable[Any]) -> Iterator[Any]: ...

    def measure(self, example: Mapping[str, Any]) -> tuple[Fields, int]: ...

    def answer(self, fields: Fields, inputs: Sequence[Any]) -> Sequence[Arrays]: ...

    def present(self, example: Mapping[str, Any], answer: Arrays) -> Prediction: ...


class QueueFull(Exception):
    def __init__(self) -> None:
        super().__init__("The server has as much work as it can hold. Try again shortly.")


class ModelFailed(Exception):
    pass


class _Request:
    def __init__(self, model: Servable, examples: Sequence[Any]) -> None:
        self.examples = examples
        self.measures = list(map(model.measure, examples))
        # The shortest first, so that each turn takes examples of like length.
        self.unstarted = collections.deque(sorted(range(len(examples)), key=self.measures.__getitem__))
        self.answers: dict[int, Arrays] = {}
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def finish(self, error: Exception | None = None) -> None:
        """From any thread."""

        def settle() -> None:
            if self.done.done():
                return
            if error is None:
                self.done.set_result(None)
            else:
                self.done.set_exception(error)

        self.done.get_loop().call_soon_threadsafe(settle)


class _Item(NamedTuple):
    request: _Request
    place: int


class Scheduler:
    def __init__(self, model: Servable) -> None:
        self._model = model
        self._requests: collections.deque[_Request] = collections.deque()  # Those with unstarted examples.
        self._changed = threading.Condition()
        self._is_closed = False
        self.waiting_examples = 0  # Only the event loop changes this.
        self._workers = [threading.Thread(target=self._work, daemon=True) for _ in range(model.parallel_calls)]
        for worker in self._workers:
            worker.start()

    async def answer(self, examples: Sequence[Any]) -> list[Arrays]:
        """If this is cancelled, as it is for a client that has hung up, the examples that have not begun never do."""
        if not examples:
            return []
        if self.waiting_examples + len(examples) > MOST_WAITING_EXAMPLES:
            raise QueueFull
        request = _Request(self._model, examples)
        self.waiting_examples += len(examples)
        try:
            with self._changed:
                self._requests.append(request)
                self._changed.notify_all()
            await request.done
        finally:
            self.waiting_examples -= len(examples)
            with self._changed:
                if request.unstarted:
                    self._requests.remove(request)
        return [request.answers[place] for place in range(len(examples))]

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def _work(self) -> None:
        while items := self._next_turn():
            measures = [request.measures[place] for request, place in items]
            for fields, indexes in batching.batches(measures, None, batching.TOKENS_A_BATCH):
                self._run(fields, [items[index] for index in indexes])
            del items  # An idle worker holds no request.

    def _next_turn(self) -> list[_Item]:
        """An example of each request in turn, so that a large request does not hold up the small ones behind it."""
        with self._changed:
            self._changed.wait_for(lambda: self._requests or self._is_closed)
            # Workers share what is waiting, so that none of them idles while another has a long batch.
            most = max(self.waiting_examples // len(self._workers), 1)
            items: list[_Item] = []
            tokens = 0
            while self._requests and tokens < _TOKENS_A_TURN and len(items) < most:
                request = self._requests.popleft()
                place = request.unstarted.popleft()
                items.append(_Item(request, place))
                tokens += request.measures[place][1]
                if request.unstarted:
                    self._requests.append(request)
            return items

    def _run(self, fields: Fields, items: list[_Item]) -> None:
        try:
            answers = self._model.answer(fields, [request.examples[place] for request, place in items])
        except Exception as error:
            self._isolate(fields, items, error)
            return
        for (request, place), answer in zip(items, answers, strict=True):
            request.answers[place] = answer
            if len(request.answers) == len(request.examples):
                request.finish()

    def _isolate(self, fields: Fields, items: list[_Item], error: Exception) -> None:
        """Runs each example of a failed batch alone, so that only the request with the bad one fails."""
        if len(items) > 1:
            for item in items:
                self._run(fields, [item])
            return
        if isinstance(error, InputError):  # Such as a filter on a column that an index lacks.
            items[0].request.finish(error)
            return
        _log.error("The model failed on an input, with a %s.", type(error).__name__)  # Its message may quote the text.
        request, place = items[0]
        request.finish(ModelFailed(f"The model failed on input {place + 1}, with a {type(error).__name__}."))
