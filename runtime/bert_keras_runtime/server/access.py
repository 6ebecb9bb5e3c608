"""Who may ask: anyone with the key if there is one, and otherwise anyone who can reach the address."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")  # These tell nothing of the model's answers.


class Access:
    def __init__(self, app: ASGIApp, key: str | None, is_loopback: bool) -> None:
        self._app, self._key, self._is_loopback = app, key, is_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] != "http" or scope["path"] in _OPEN_PATHS or scope["path"].startswith("/static/")
        refusal = None if is_open else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        if self._key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), self._key.encode()):
                return None
            cause = "That key is wrong." if given else "This server needs its key."
            message = f'{cause} Send the header "Authorization: Bearer KEY".'
            return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
        # A web page can point a name of its own at 127.0.0.1, and so read a local server's answers.
        if self._is_loopback and not _names_loopback(headers.get("host", "localhost")):
            message = "This server answers only as localhost. Behind a proxy, give it a key in BERT_KERAS_API_KEY."
            return JSONResponse({"error": message}, 403)
        return None


def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
