"""The web application: its routes, and the one way in which every request for the model is handled."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import pydantic
import pydantic_core
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bert_keras_runtime.batching import Arrays
from bert_keras_runtime.errors import InputError
from bert_keras_runtime.server import openai_embeddings, tf_serving
from bert_keras_runtime.server.access import Access
from bert_keras_runtime.server.endpoint import Endpoint, TooLarge
from bert_keras_runtime.server.metrics import Metrics
from bert_keras_runtime.server.scheduler import ModelFailed, QueueFull
from bert_keras_runtime.server.uploads import Stalled, Uploads
from bert_keras_runtime.server.versions import ENDPOINTS, Version, Versions

_ID_HEADER = "X-Model-Id"
_PAGES = Path(__file__).with_name("pages")
# The pages load nothing from elsewhere, and no text in them can become a script.
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}
_STATUSES: dict[type[Exception], int] = {
    TooLarge: 413,
    InputError: 400,
    QueueFull: 503,
    ModelFailed: 500,
    ClientDisconnect: 499,
    Stalled: 408,
}
_HEADERS_BY_STATUS = {503: {"Retry-After": "1"}, 408: {"Connection": "close"}}


def create(versions: Versions, key: str | None = None, is_loopback: bool = True) -> Starlette:
    metrics, uploads = Metrics(versions), Uploads()

    def of_version(describe: Callable[[Version], Any]) -> Callable[[Request], Awaitable[Response]]:
        async def respond(_: Request) -> Response:
            version = versions.current
            return JSONResponse(describe(version), headers={_ID_HEADER: version.id})

        return respond

    async def show_metrics(_: Request) -> Response:
        content, media_type = metrics.page()
        return Response(content, media_type=media_type)

    async def not_found(_: Request) -> Response:
        raise HTTPException(404)

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with versions.watching():
            yield

    routes = [
        *(Route(kind.path, _Handler(kind, versions, uploads, metrics).handle, methods=["POST"]) for kind in ENDPOINTS),
        Route("/health", JSONResponse({"status": "ok"}), methods=["GET"]),
        Route("/info", of_version(_info)),
        Route("/openapi.json", of_version(lambda version: version.description | {"x-needs-key": bool(key)})),
        Route("/v1/models", of_version(lambda version: openai_embeddings.model_list(version.id))),
        Route("/v1/models/{name:path}/metadata", not_found),
        Route("/v1/models/{name:path}", of_version(lambda version: tf_serving.status(version.id, version.number))),
        Route("/metrics", show_metrics),
        Route("/", lambda _: FileResponse(_PAGES / "try.html", headers=_PAGE_HEADERS)),
        Route("/docs", lambda _: FileResponse(_PAGES / "docs.html", headers=_PAGE_HEADERS)),
        Mount("/static", StaticFiles(directory=_PAGES)),
    ]
    middleware = [Middleware(Access, key=key, is_loopback=is_loopback)]
    return Starlette(
        routes=routes, middleware=middleware, exception_handlers={HTTPException: _as_json}, lifespan=lifespan
    )


def _info(version: Version) -> dict[str, Any]:
    interface, inputs = version.model.interface, getattr(version.model, "inputs", {})
    return {
        "model_id": version.id,
        "version": version.number,
        "task": interface.task,
        "forms": interface.forms,
        "lists": interface.lists,
        "numbers": [name for name, one in inputs.items() if one.dtype != "string"],
        "mask_token": interface.mask_token,
    }


async def _as_json(request: Request, error: Any) -> Response:
    return JSONResponse({"error": f"{error.detail}. /docs lists the endpoints."}, error.status_code, error.headers)


class _Handler:
    def __init__(self, kind: type[Endpoint], versions: Versions, uploads: Uploads, metrics: Metrics) -> None:
        self._kind, self._versions, self._uploads, self._metrics = kind, versions, uploads, metrics
        self._name = kind.path.replace(":path", "")

    async def handle(self, request: Request) -> Response:
        started, model_id = time.perf_counter(), self._versions.current.id
        try:
            async with self._uploads.body_of(request) as raw:
                with self._versions.using_current() as version:
                    model_id = version.id
                    status, content = 200, await self._answer(version, request, raw)
        except tuple(_STATUSES) as error:
            status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
            content = self._kind.error(str(error).encode(errors="backslashreplace").decode())
        self._metrics.requests.labels(self._name, status).inc()
        self._metrics.seconds.labels(self._name).observe(time.perf_counter() - started)
        headers = {_ID_HEADER: model_id} | _HEADERS_BY_STATUS.get(status, {})
        return Response(pydantic_core.to_json(content, inf_nan_mode="null"), status, headers, "application/json")

    async def _answer(self, version: Version, request: Request, raw: bytes) -> Any:
        endpoint = version.endpoints[self._kind]
        if not endpoint.suits_model():
            raise InputError(f"This model is for {endpoint.interface.task}, which {self._name} is not. Use /predict.")
        try:
            # Whatever the content type says: `curl -d` calls its JSON a form.
            body = endpoint.body_class.model_validate_json(raw.removeprefix(b"\xef\xbb\xbf"), strict=True)
        except pydantic.ValidationError as error:
            raise _explained(error, endpoint) from None
        examples = endpoint.examples(body)
        answers = await _while_connected(request, version.scheduler.answer(examples))
        version.traffic.count(examples, answers)
        self._metrics.inputs.inc(len(answers))
        self._metrics.truncated.inc(sum(bool(answer.get("truncated")) for answer in answers))
        return endpoint.respond(body, examples, answers)


async def _while_connected(request: Request, work: Awaitable[list[Arrays]]) -> list[Arrays]:
    """Cancels the work if the client hangs up, which is the only message that can follow a request's body."""
    working, hanging_up = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        hanging_up.cancel()


def _explained(error: pydantic.ValidationError, endpoint: Endpoint) -> InputError:
    causes = [f"{'.'.join(map(str, one['loc'])) or 'The body'}: {one['msg']}." for one in error.errors()[:3]]
    return InputError(f"{' '.join(causes)} Send JSON such as {pydantic_core.to_json(endpoint.sample()).decode()}.")
