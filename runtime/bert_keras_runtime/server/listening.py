"""Starts the server, and says where it is."""

import asyncio
import collections
import ipaddress
import json
import logging
import os
import shlex
import socket
import sys
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from bert_keras_runtime.errors import InputError, check_range
from bert_keras_runtime.server import app
from bert_keras_runtime.server.predict import Predict
from bert_keras_runtime.server.scheduler import Servable
from bert_keras_runtime.server.versions import Versions

HOST, PORT = "127.0.0.1", 8501
KEY_VARIABLE = "BERT_KERAS_API_KEY"
_SECONDS_OF_SILENCE = 10
_SECONDS_TO_FINISH = 60  # After SIGTERM, for the requests in hand.


class _Connection(H11Protocol):
    """uvicorn closes a connection that is idle after an answer. This also closes one that never finishes asking.

    It is built on h11, since with httptools uvicorn drops the body of a request that offers HTTP/2, as Java's do.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_idle_since(None)

    def _close_if_idle_since(self, before: object) -> None:
        is_idle = self.cycle is None or self.cycle.response_complete
        now = (self.cycle, is_idle, self.transport.get_write_buffer_size())
        if is_idle and now == before:
            self.transport.abort()
        else:
            self._watch = self.loop.call_later(_SECONDS_OF_SILENCE, self._close_if_idle_since, now)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)


def _once_a_minute() -> Callable[[logging.LogRecord], bool]:
    """Returns a filter for the event loop's log, which has a line for each connection that it cannot accept."""
    minutes = collections.deque([-1.0], maxlen=1)

    def is_first(record: logging.LogRecord) -> bool:
        is_new = record.created // 60 not in minutes
        minutes.append(record.created // 60)
        return is_new

    return is_first


def serve(name: str, load: Callable[[str], Servable], host: str = HOST, port: int = PORT) -> None:
    """Answers with the model that `load` opens under this name, until the process gets SIGTERM or Ctrl-C."""
    check_range("The port", port, 0, 65535)
    key, versions = os.environ.get(KEY_VARIABLE), Versions(name, load)
    logging.getLogger("asyncio").addFilter(_once_a_minute())
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)  # It warns of each offer of HTTP/2.

    listener = _listen(host, port)
    address, port = listener.getsockname()[:2]
    is_loopback = ipaddress.ip_address(address).is_loopback
    config = uvicorn.Config(
        app.create(versions, key, is_loopback),
        http=_Connection,
        ws="none",
        log_config=None,
        access_log=False,  # A path or a query string may hold a text.
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    task, sample = versions.current.model.interface.task, versions.current.endpoints[Predict].sample()
    _announce(address, port, task, json.dumps(sample), has_key=bool(key))
    uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"The server cannot listen on {host}, port {port}: {error.strerror}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a small answer may wait 40 ms for an ACK.
    return listener


def _announce(address: str, port: int, task: str, sample: str, has_key: bool) -> None:
    bound = ipaddress.ip_address(address)
    name = "localhost" if bound.is_unspecified else address
    url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
    header = f' -H "Authorization: Bearer ${KEY_VARIABLE}"' if has_key else ""
    lines = [
        f"Serving a model for {task}. Try it at {url}/ or with:",
        f"  curl{header} -d {shlex.quote(sample)} {url}/predict",
    ]
    if not bound.is_loopback and not has_key:
        lines.append(f"Anyone who can reach this machine can call it. To require a key, set {KEY_VARIABLE}.")
    print("\n".join(lines), file=sys.stderr, flush=True)
