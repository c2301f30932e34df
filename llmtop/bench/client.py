"""Sends requests to the OpenAI-style chat route, and times them. No prompt or reply gets past this file."""

import contextlib
import json
import re
import ssl
from collections.abc import Callable, Mapping
from typing import Any

import httpx

from llmtop.records import Exchange
from llmtop.sources.http.client import headers_for
from llmtop.sources.http.transport import CONNECT_S
from llmtop.sources.spec import Endpoint
from llmtop_parsers.routes import MAX_NUMBER, MAX_REPLY_BYTES, MIN_NUMBER

_LISTING_S = 5.0
_TEXT_KEYS = ("content", "reasoning_content", "reasoning", "tool_calls")
# A server's error may quote the prompt or the reply, so we give our own words for it.
_CAUSES = {
    r"context size has been exceeded|kv cache": "the KV cache was full",
    r"context (?:size|length|window)|too (?:long|large)": "the prompt did not fit the context",
    r"out of memory|more (?:system )?memory|failed to allocate": "it ran out of memory",
    r"model.{0,200}(?:not found|does not exist)": "it has no such model",
    r"api.key|unauthorized|authenticat": "it wants another key; see --api-key",
    r"template": "the chat template failed",
}


class RequestError(Exception):
    """A request that gave no figures. `status` is its HTTP status, if it got that far."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


def _refusal(status: int, body: str) -> RequestError:
    cause = next((words for pattern, words in _CAUSES.items() if re.search(pattern, body[:2000], re.IGNORECASE)), "")
    refused = "a request failed in mid-reply" if status == httpx.codes.OK else f"a request was refused (HTTP {status})"
    return RequestError(f"{refused}: {cause}" if cause else refused, status)


def _member(data: Any, *path: str | int) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        for key in path:
            data = data[key]
        return data
    return None


def _count(data: Any, *path: str) -> int | None:
    value = _member(data, *path)
    return value if type(value) is int and 0 <= value < MAX_NUMBER else None


def _amount(data: Any, key: str, scale: float = 1.0) -> float | None:
    value = _member(data, key)
    return value * scale if type(value) in (int, float) and MIN_NUMBER < value * scale < MAX_NUMBER else None


class _Reply:
    """Follows the events of one streamed reply."""

    def __init__(self, sent: float) -> None:
        self._sent = sent
        self._first_token: float | None = None
        self._last_token = sent
        self._pieces = 0
        self._is_whole = False
        self._usage: Any = None
        self._timings: Any = None

    def take(self, line: str, now: float) -> None:
        field, _, text = line.partition(":")
        if field == "error":
            raise _refusal(httpx.codes.OK, text)
        if field != "data":
            return
        if text.strip() == "[DONE]":
            self._is_whole = True
            return
        event = json.loads(text)
        if _member(event, "error"):
            raise _refusal(httpx.codes.OK, text)
        choice = _member(event, "choices", 0)
        if any(_member(choice, "delta", key) for key in _TEXT_KEYS):
            self._first_token = self._first_token or now
            self._last_token = now
            self._pieces += 1
        self._is_whole = self._is_whole or bool(_member(choice, "finish_reason"))
        self._usage = _member(event, "usage") or self._usage
        self._timings = _member(event, "timings") or self._timings

    def exchange(self, now: float) -> Exchange:
        if not self._is_whole:
            raise RequestError("a reply was cut short")
        timings = self._timings
        counted = _count(self._usage, "completion_tokens") or _count(timings, "predicted_n")
        if not (counted or self._pieces):
            raise RequestError("a reply was empty", httpx.codes.OK)
        cached = _count(timings, "cache_n")
        generated = counted or self._pieces
        return Exchange(
            sent=self._sent,
            first_token=self._first_token or now,
            ended=self._last_token if self._first_token else now,
            generated=generated,
            prompt_tokens=_count(self._usage, "prompt_tokens") or _count(timings, "prompt_n"),
            cached=_count(self._usage, "prompt_tokens_details", "cached_tokens") if cached is None else cached,
            prompt_seconds=_amount(timings, "prompt_ms", 0.001),
            # The prefill gives the first token, so a reply of one has no decode rate.
            decode_tps=_amount(timings, "predicted_per_second") if generated > 1 else None,
            drafted=_count(timings, "draft_n"),
            accepted=_count(timings, "draft_n_accepted"),
            is_estimate=not counted,
        )


class ChatClient:
    """Speaks to one address. It follows no redirect and uses no proxy, so work goes nowhere else."""

    def __init__(self, endpoint: Endpoint, api_key: str | None, clock: Callable[[], float]) -> None:
        self._clock = clock
        # Without kept connections, none is reused just as the server closes it.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        verify = ssl.create_default_context() if endpoint.scheme == "https" else False
        self._http = httpx.AsyncClient(
            base_url=endpoint.url,
            headers=headers_for(endpoint, api_key),
            # A deep prompt may take many minutes to give its first byte.
            timeout=httpx.Timeout(None, connect=CONNECT_S),
            transport=httpx.AsyncHTTPTransport(uds=endpoint.socket, verify=verify, limits=limits),
            trust_env=False,
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def models(self) -> list[str]:
        """Returns the names of its models. It is empty if the server lists none."""
        try:
            reply = await self._http.get("/v1/models", timeout=_LISTING_S)
        except httpx.HTTPError:
            raise RequestError("nothing answers at its address") from None
        if reply.status_code not in (httpx.codes.OK, httpx.codes.NOT_FOUND):
            raise _refusal(reply.status_code, reply.text)
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            return [name for model in _member(reply.json(), "data") if isinstance(name := _member(model, "id"), str)]
        return []

    async def ask(self, body: Mapping[str, object]) -> Exchange:
        streamed = {**body, "stream": True, "stream_options": {"include_usage": True}}
        content = json.dumps(streamed).encode()
        headers = {"Content-Type": "application/json"}
        reply = _Reply(self._clock())
        try:
            async with self._http.stream("POST", "/v1/chat/completions", content=content, headers=headers) as answer:
                if answer.status_code != httpx.codes.OK:
                    raise _refusal(answer.status_code, await anext(answer.aiter_text(), ""))
                rest = b""
                # httpx's own lines also end at characters that JSON may hold.
                async for chunk in answer.aiter_bytes():
                    now = self._clock()
                    *lines, rest = (rest + chunk).split(b"\n")
                    if len(rest) > MAX_REPLY_BYTES:
                        raise ValueError("no line end")
                    for line in lines:
                        reply.take(line.decode(errors="replace"), now)
        except httpx.HTTPError:
            raise RequestError("the connection was lost") from None
        except (ValueError, RecursionError):
            raise RequestError("a reply was no stream of JSON", httpx.codes.OK) from None
        return reply.exchange(self._clock())
