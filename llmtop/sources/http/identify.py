"""Learns which engine answers at an address, by routes that do no work on any of them."""

import contextlib

from llmtop.sources.http.asker import Asker, Unreachable
from llmtop_parsers.engines import LLAMA_CPP, OWNER, engine_of_metrics
from llmtop_parsers.engines import ollama as ollama_http
from llmtop_parsers.engines.llama_cpp import http as llama_http
from llmtop_parsers.events import EngineName, Event, Facts
from llmtop_parsers.routes import Route

NOT_A_SERVER = "this is no LLM server that llmtop knows; check the port, and any --api-prefix"
_METRICS = llama_http.METRICS
_PROPS = llama_http.PROPS
_LOADED = ollama_http.LOADED


def _read(route: Route, body: str) -> list[Event]:
    with contextlib.suppress(ValueError):
        return route.parse(body)
    return []


def _engine_in(route: Route, body: str) -> EngineName | None:
    if route is _METRICS:
        return engine_of_metrics(body)
    if not _read(route, body) or route.scrub(body) == "{}":
        return None
    return LLAMA_CPP if route is _PROPS else ollama_http.ENGINE.name


async def identify(asker: Asker) -> EngineName:
    listing = await asker.get(OWNER.path, may_be_refused=True)
    owner = next((event for event in _read(OWNER, listing.body) if isinstance(event, Facts)), None)
    if owner and owner.engine:
        return owner.engine
    # /metrics wakes some llama-servers. All of those list their models, and are known before it is reached.
    routes = (_LOADED, _PROPS, _METRICS) if owner else (_PROPS, _METRICS, _LOADED)
    for route in routes if listing.state == "ok" else (_METRICS, _PROPS, _LOADED):
        if engine := _engine_in(route, (await asker.get(route.path)).body):
            return engine
        if listing.state == "unauthorized":
            asker.set("http", listing.state, listing.detail)
            raise Unreachable
    asker.set("http", "garbled", NOT_A_SERVER)
    raise Unreachable
