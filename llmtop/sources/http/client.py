"""GETs from one endpoint, with every way that they can fail turned into a state that names its fix."""

import asyncio
import base64
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial
from http.client import HTTPException, IncompleteRead
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import quote, urlencode

from llmtop.records import SLOW_S as SLOW_S
from llmtop.records import State
from llmtop.sources.http.transport import CONNECT_S, ConnectError, Transport
from llmtop.sources.hub import off_loop
from llmtop.sources.spec import Endpoint
from llmtop_parsers.routes import MAX_REPLY_BYTES
from llmtop_parsers.text import printable

_CHUNK_BYTES = 1 << 16
# What a path may hold as it is. With % among them, one that is quoted already stays the same.
_PATH_SIGNS = "/%:@!$&'()*+,;=[]"
_HEADERS = {"Accept": "*/*", "Accept-Encoding": "identity", "User-Agent": "llmtop"}


class Answer(NamedTuple):
    state: State
    detail: str = ""
    body: str = ""
    boot: str = ""


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def headers_for(endpoint: Endpoint, api_key: str | None) -> dict[str, str]:
    if credentials := endpoint.credentials:
        return _HEADERS | {"Authorization": f"Basic {base64.b64encode(':'.join(credentials).encode()).decode()}"}
    return _HEADERS | ({"Authorization": f"Bearer {api_key}"} if api_key else {})


class Client:
    """The HTTP client of one endpoint.

    `patience` is the timeout of a reply, in seconds. A server in prefill has been seen to need over a minute.
    """

    def __init__(self, endpoint: Endpoint, patience: float) -> None:
        self.api_key: str | None = None
        self.timeout = patience
        self._endpoint = endpoint
        self._transport = Transport(endpoint)
        # By target, the requests that stay open until they are answered.
        self._staying: dict[str, asyncio.Future[Answer]] = {}
        # The last request got through, and was never answered.
        self._has_timed_out = False

    @property
    def patience(self) -> float:
        """The released name of `timeout`."""
        return self.timeout

    @patience.setter
    def patience(self, seconds: float) -> None:
        self.timeout = seconds

    def close(self) -> None:
        self._transport.close()

    async def get(
        self, path: str, query: dict[str, str], on_slow: Callable[[], None], *, stays: bool = False
    ) -> Answer:
        """With `stays`, a request that times out stays open, and the next call waits for the same one.

        llama-server queues a task for some routes, and logs a hang-up as it would a client's cancelled request.
        """
        target = quote(self._endpoint.prefix + path, _PATH_SIGNS) + (f"?{urlencode(query)}" if query else "")
        timer = asyncio.get_running_loop().call_later(SLOW_S, on_slow)
        try:
            async with asyncio.timeout(self.timeout):
                if stays:
                    return await self._get_staying(target)
                return await off_loop(partial(self._get, target, self.timeout))
        except TimeoutError:
            self._has_timed_out = True
            return Answer("slow", f"no reply in {self.timeout:.0f} s; it may be hung")
        except (ConnectError, UnicodeError) as error:
            if self._has_full_backlog(error):
                return Answer("slow", "its port is open, and it takes no more connections; it may be hung")
            self._has_timed_out = False
            if "ssl" in str(error).lower():
                fix = "SSL_CERT_FILE names a CA to trust" if "CERTIFICATE" in str(error) else "try http://"
                return Answer("down", f"TLS failed ({printable(str(error)[:120])}); {fix}")
            return Answer("down", "nothing answers there; check the address, or start the server")
        except (HTTPException, OSError, ValueError):
            return Answer("garbled", "the reply was cut short; if the server uses TLS, give an https:// address")
        finally:
            timer.cancel()

    def _has_full_backlog(self, error: Exception) -> bool:
        """Whether a connection failed only because the server accepts none, as a stopped one does once many wait.

        From another machine that looks as if the machine had gone, unless the last request got through.
        """
        if not isinstance(error.__cause__, TimeoutError | BlockingIOError):
            return False
        return self._has_timed_out or self._endpoint.socket is not None or _is_loopback(self._endpoint.host)

    def _get_staying(self, target: str) -> "asyncio.Future[Answer]":
        def forget(request: "asyncio.Future[Answer]") -> None:
            del self._staying[target]
            # Or asyncio would print a failure that nobody waits for.
            request.exception()

        if target not in self._staying:
            self._staying[target] = off_loop(partial(self._get, target, None))
            self._staying[target].add_done_callback(forget)
        return asyncio.shield(self._staying[target])

    @staticmethod
    def load_streaming() -> None:
        """Loads the libraries that `stream` needs. On a busy machine that takes too long to do under a timeout."""
        import httpx

        httpx.AsyncHTTPTransport(verify=False)

    async def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        """Yields an empty chunk once the server answers, then those of its endless reply. A failure ends it."""
        # Unlike a thread, its read can be cancelled. It is loaded here since few servers have such a route.
        import httpx

        limits = {"timeout": {"connect": CONNECT_S}}
        with suppress(httpx.HTTPError, httpx.InvalidURL):
            request = httpx.Request(
                "GET", self._endpoint.url + path, headers=headers_for(self._endpoint, self.api_key), extensions=limits
            )
            # Plain HTTP has no certificate to verify, and need not wait for the trusted ones to load.
            tls = self._transport.tls or False
            async with httpx.AsyncHTTPTransport(uds=self._endpoint.socket, verify=tls) as transport:
                reply = await transport.handle_async_request(request)
                if reply.status_code == 200:
                    yield b""
                    async for chunk in reply.aiter_raw():
                        yield chunk

    def _get(self, target: str, timeout: float | None) -> Answer:
        with self._transport.get(target, headers_for(self._endpoint, self.api_key), timeout) as reply:
            self._has_timed_out = False
            deadline = time.monotonic() + self.timeout
            if reply.status != 200:
                return self._refusal(reply.status)
            body = bytearray()
            while chunk := reply.read1(_CHUNK_BYTES):
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    return Answer("garbled", f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError
            if reply.length:
                raise IncompleteRead(b"", reply.length)
            boot = printable(reply.getheader("process-start-time-unix", "")[:40])
            return Answer("ok", body=body.decode(errors="replace"), boot=boot)

    def _refusal(self, code: int) -> Answer:
        if code in (401, 403) and self._endpoint.credentials:
            # Both go in the Authorization header, and the URL's win.
            unsent = ", and the key cannot be sent beside them; give only one" if self.api_key else "; check them"
            return Answer("unauthorized", f"the URL's user and password were refused{unsent}")
        if code in (401, 403):
            wrong = "the key was refused; check" if self.api_key else "it wants a key; give"
            return Answer("unauthorized", f"{wrong} --api-key or LLAMA_API_KEY")
        if code == 503:
            return Answer("loading", "the server is loading its model; wait")
        if code in (404, 501):
            return Answer("disabled", f"HTTP {code}")
        if code in (502, 504):
            return Answer("down", f"a proxy answers, but not the server behind it (HTTP {code})")
        if 300 <= code < 400:
            return Answer("down", "it redirects, and llmtop never follows; give the final address")
        return Answer("garbled", f"HTTP {code}")
