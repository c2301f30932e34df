"""GETs from one endpoint, with every way that they can fail turned into a state that names its fix."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple

import httpx

from llmtop.records import State
from llmtop.sources.spec import Endpoint
from llmtop_parsers.routes import MAX_REPLY_BYTES
from llmtop_parsers.text import printable

SLOW_S = 3.0
_CONNECT_S = 5.0


class Answer(NamedTuple):
    state: State
    detail: str = ""
    body: str = ""
    boot: str = ""


class Client:
    """`patience` is how long a reply may take. A server in prefill has been seen to need over a minute."""

    def __init__(self, endpoint: Endpoint, patience: float) -> None:
        self.api_key: str | None = None
        self._endpoint, self.patience = endpoint, patience
        secure = endpoint.scheme == "https"
        # An idle connection would hold one of the server's few HTTP threads. TLS is too dear to redo.
        headers = {"Accept-Encoding": "identity", "User-Agent": "llmtop"} | ({} if secure else {"Connection": "close"})
        # Loading the certificates takes time, so plain HTTP gets a context that trusts nobody.
        verify = ssl.create_default_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # No proxy from the environment and no redirect: a key goes to its server and nowhere else.
        self._http = httpx.AsyncClient(
            transport=httpx.AsyncHTTPTransport(uds=endpoint.socket, verify=verify),
            auth=endpoint.credentials,
            headers=headers,
            timeout=httpx.Timeout(None, connect=_CONNECT_S),
            follow_redirects=False,
            trust_env=False,
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def get(self, path: str, query: dict[str, str], on_slow: Callable[[], None]) -> Answer:
        timer = asyncio.get_running_loop().call_later(SLOW_S, on_slow)
        try:
            async with asyncio.timeout(self.patience):
                return await self._get(path, query)
        except TimeoutError:
            return Answer("slow", f"no reply in {self.patience:.0f} s; it may be hung")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL, UnicodeError) as error:
            if "SSL" in str(error):
                return Answer("down", f"TLS failed ({printable(str(error)[:120])}); SSL_CERT_FILE names a CA to trust")
            return Answer("down", "nothing answers there; check the address, or start the server")
        except httpx.HTTPError:
            return Answer("garbled", "the reply was cut short; if the server uses TLS, give an https:// address")
        finally:
            timer.cancel()

    def _open(self, path: str, query: dict[str, str]) -> AbstractAsyncContextManager[httpx.Response]:
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return self._http.stream("GET", self._endpoint.url + path, params=query or None, headers=headers)

    async def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        """A reply that has no end. A failure ends it."""
        with suppress(httpx.HTTPError, httpx.InvalidURL):
            async with self._open(path, {}) as reply:
                if reply.status_code == 200:
                    async for chunk in reply.aiter_raw():
                        yield chunk

    async def _get(self, path: str, query: dict[str, str]) -> Answer:
        async with self._open(path, query) as reply:
            if reply.status_code != 200:
                return self._refusal(reply.status_code)
            body = bytearray()
            async for chunk in reply.aiter_raw():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    return Answer("garbled", f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
            boot = printable(reply.headers.get("process-start-time-unix", "")[:40])
            return Answer("ok", body=body.decode(errors="replace"), boot=boot)

    def _refusal(self, code: int) -> Answer:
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
