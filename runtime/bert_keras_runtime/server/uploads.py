"""Reads requests' bodies within one budget of memory, which counts their bytes as they arrive."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from starlette.requests import Request

from bert_keras_runtime.server.endpoint import TooLarge
from bert_keras_runtime.server.scheduler import QueueFull

MOST_BYTES, MOST_HELD_BYTES = 4 * 2**20, 64 * 2**20
SECONDS_TO_UPLOAD = 30
_ALWAYS_TAKEN = 2**14  # So that large uploads which have stalled cannot keep ordinary requests out.
_BYTES_A_VALUE = 64  # What a list, an object or a string takes once it is parsed, however short its JSON is.


class Stalled(Exception):
    pass


class Uploads:
    def __init__(self) -> None:
        self._held = 0

    @contextlib.asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytes]:
        """The body counts against the budget until the block ends."""
        chunks: list[bytes] = []
        size, cost = 0, 0
        try:
            _check_size(int(request.headers.get("content-length", 0)), 0)
            try:
                async with asyncio.timeout(SECONDS_TO_UPLOAD):
                    async for chunk in request.stream():
                        own_cost = len(chunk) + _BYTES_A_VALUE * sum(map(chunk.count, b",[{"))
                        size, cost, self._held = size + len(chunk), cost + own_cost, self._held + own_cost
                        _check_size(size, cost)
                        if self._held > MOST_HELD_BYTES and cost > _ALWAYS_TAKEN:
                            raise QueueFull
                        chunks.append(chunk)
            except TimeoutError:
                raise Stalled(
                    f"The request's body did not arrive in {SECONDS_TO_UPLOAD} seconds. Send it again."
                ) from None
            chunks[:] = [b"".join(chunks)]
            yield chunks[0]
        finally:
            chunks.clear()
            self._held -= cost


def _check_size(size: int, cost: int) -> None:
    if size > MOST_BYTES:
        raise TooLarge(f"The request is larger than {MOST_BYTES // 2**20} MiB. Send it in parts.")
    if cost > MOST_HELD_BYTES // 2:
        raise TooLarge(f"The request has over {MOST_HELD_BYTES // 2 // _BYTES_A_VALUE:,} values. Send it in parts.")
