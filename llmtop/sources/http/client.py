"""GETs from one endpoint, with every way that they can fail turned into a state that names its fix."""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import closing, suppress
from functools import lru_cache, partial
from typing import NamedTuple

import httpx

from llmtop.records import SLOW_S as SLOW_S
from llmtop.records import State
from llmtop.sources.hub import off_loop
from llmtop.sources.spec import Endpoint
from llmtop_parsers.routes import MAX_REPLY_BYTES
from llmtop_parsers.text import printable

_CONNECT_S = 5.0
_HEADERS = {"Accept": "*/*", "Accept-Encoding": "identity", "User-Agent": "llmtop"}


class Answer(NamedTuple):
    state: State
    detail: str = ""
    body: str = ""
    boot: str = ""


@lru_cache(maxsize=1024)
def _url(address: str, *query: tuple[str, str]) -> httpx.URL:
    return httpx.URL(address, params=query) if query else httpx.URL(address)


class Client:
    """`patience` is the timeout of a reply, in seconds. A server in prefill has been seen to need over a minute.

    A bare transport knows no proxy and follows no redirect, so a key goes to its server and nowhere else.
    """

    def __init__(self, endpoint: Endpoint, patience: float) -> None:
        self.api_key: str | None = None
        self.timeout = patience
        self._endpoint = endpoint
        secure = endpoint.scheme == "https"
        # An idle connection would hold one of the server's few HTTP threads. Only TLS is worth keeping open.
        self._headers = _HEADERS | ({} if secure else {"Connection": "close"})
        # Loading the certificates takes time, so plain HTTP gets a context that trusts nobody.
        self._tls = ssl.create_default_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # On a thread, the blocking transport takes under half the CPU time of the async one.
        self._transport = httpx.HTTPTransport(uds=endpoint.socket, verify=self._tls)

    @property
    def patience(self) -> float:
        """The released name of `timeout`."""
        return self.timeout

    @patience.setter
    def patience(self, seconds: float) -> None:
        self.timeout = seconds

    def close(self) -> None:
        self._transport.close()

    async def get(self, path: str, query: dict[str, str], on_slow: Callable[[], None]) -> Answer:
        timer = asyncio.get_running_loop().call_later(SLOW_S, on_slow)
        try:
            async with asyncio.timeout(self.timeout):
                return await off_loop(partial(self._get, path, query))
        except (TimeoutError, httpx.ReadTimeout, httpx.WriteTimeout):
            return Answer("slow", f"no reply in {self.timeout:.0f} s; it may be hung")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL, UnicodeError) as error:
            if "ssl" in str(error).lower():
                fix = "SSL_CERT_FILE names a CA to trust" if "CERTIFICATE" in str(error) else "try http://"
                return Answer("down", f"TLS failed ({printable(str(error)[:120])}); {fix}")
            return Answer("down", "nothing answers there; check the address, or start the server")
        except httpx.HTTPError:
            return Answer("garbled", "the reply was cut short; if the server uses TLS, give an https:// address")
        finally:
            timer.cancel()

    def _request(self, path: str, query: dict[str, str], timeout: float | None) -> httpx.Request:
        headers = self._headers | ({"Authorization": f"Bearer {self.api_key}"} if self.api_key else {})
        limits = {"timeout": {"connect": _CONNECT_S, "read": timeout, "write": timeout}}
        url = _url(self._endpoint.url + path, *query.items())
        request = httpx.Request("GET", url, headers=headers, extensions=limits)
        credentials = self._endpoint.credentials
        return next(httpx.BasicAuth(*credentials).auth_flow(request)) if credentials else request

    async def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        """A reply that has no end. A failure ends it."""
        with suppress(httpx.HTTPError, httpx.InvalidURL):
            async with httpx.AsyncHTTPTransport(uds=self._endpoint.socket, verify=self._tls) as transport:
                reply = await transport.handle_async_request(self._request(path, {}, None))
                if reply.status_code == 200:
                    async for chunk in reply.aiter_raw():
                        yield chunk

    def _get(self, path: str, query: dict[str, str]) -> Answer:
        deadline = time.monotonic() + self.timeout
        with closing(self._transport.handle_request(self._request(path, query, self.timeout))) as reply:
            if reply.status_code != 200:
                return self._refusal(reply.status_code)
            body = bytearray()
            for chunk in reply.iter_raw():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    return Answer("garbled", f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError
            boot = printable(reply.headers.get("process-start-time-unix", "")[:40])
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
