"""Blocking GETs to one endpoint. It knows no proxy and follows no redirect, so a key goes to its server alone.

Loading httpx for this would cost a tenth of the screen's start, and each poll twice the CPU time.
"""

import contextlib
import selectors
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection, InvalidURL

from llmtop.sources.spec import Endpoint

CONNECT_S = 5.0
# A router on the way may drop a connection that is idle for longer, and tell neither side.
_KEEP_OPEN_S = 5.0
_PROBE_S = 10


class ConnectError(Exception):
    """The connection failed, so no request was sent."""


def _has_hung_up(connection: HTTPConnection) -> bool:
    """Whether the server has closed a kept connection. Between requests, it has nothing else to say."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _probe_while_silent(sock: socket.socket) -> None:
    """Has the kernel end a wait with no timeout if the server's machine has gone, as after a reboot."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS has its own name for the first.
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBE_S)


class Transport:
    """Makes the requests, over connections that it keeps open. Several threads may use it at once."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.tls = ssl.create_default_context() if endpoint.scheme == "https" else None
        self._endpoint = endpoint
        # Open connections, each with the time of its last reply.
        self._idle: deque[tuple[HTTPConnection, float]] = deque()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    @contextlib.contextmanager
    def get(self, target: str, headers: dict[str, str], timeout: float | None) -> Iterator[HTTPResponse]:
        # An idle connection would hold one of the server's few HTTP threads. Only TLS is worth keeping open.
        closing = {} if self.tls else {"Connection": "close"}
        connection = self._take_idle() or self._connect()
        is_reusable = False
        try:
            connection.sock.settimeout(timeout)
            if timeout is None and not self._endpoint.socket:
                _probe_while_silent(connection.sock)
            connection.request("GET", target, headers=headers | closing)
            with connection.getresponse() as reply:
                yield reply
                was_read_whole = reply.length == 0 or reply.isclosed()
            is_reusable = was_read_whole and not closing and not reply.will_close
        finally:
            if is_reusable:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    def _take_idle(self) -> HTTPConnection | None:
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.popleft()
                if time.monotonic() - since < _KEEP_OPEN_S and not _has_hung_up(connection):
                    return connection
                connection.close()
        return None

    def _connect(self) -> HTTPConnection:
        endpoint = self._endpoint
        try:
            if endpoint.socket:
                return _over_unix_socket(endpoint.socket)
            if self.tls:
                connection: HTTPConnection = HTTPSConnection(
                    endpoint.host, endpoint.port, timeout=CONNECT_S, context=self.tls
                )
            else:
                connection = HTTPConnection(endpoint.host, endpoint.port, CONNECT_S)
            connection.connect()
        except (OSError, InvalidURL, UnicodeError) as error:
            raise ConnectError(str(error)) from error
        return connection


def _over_unix_socket(path: str) -> HTTPConnection:
    connection = HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        connection.sock.settimeout(CONNECT_S)
        connection.sock.connect(path)
    except OSError:
        connection.close()
        raise
    return connection
