"""Follows the backends that llama-swap has ready. Nothing is ever sent through llama-swap to one of them."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from llmtop.sources.http.asker import Asker
from llmtop.sources.http.children import ChildTasks
from llmtop.sources.http.client import Client
from llmtop.sources.http.swap_history import lines_after, unloaded_histories
from llmtop.sources.logs.feed import Batches, LogFeed
from llmtop.sources.logs.stream import follow_stream
from llmtop.sources.spec import parse_endpoint
from llmtop_parsers import events as ev
from llmtop_parsers.engines import llama_swap as swap_http
from llmtop_parsers.text import LineSplitter

_REATTACH_S = 2.0
_MAX_STREAMS = 64
_OUT_OF_REACH = "the backend cannot be reached from here; run llmtop on llama-swap's own machine"


class Backend(Protocol):
    async def ask_all(self) -> None: ...
    async def aclose(self) -> None: ...


class Surroundings(NamedTuple):
    # A loopback address means the same to llama-swap as to us.
    shares_loopback: bool
    has_log: bool
    # Off where only what happens from now on should count.
    past_requests: bool


class SwapPoller:
    def __init__(self, asker: Asker, connect: Callable[[Asker, ev.Child], Backend], around: Surroundings) -> None:
        self.tasks = ChildTasks()
        self._streams = ChildTasks()
        self._asker = asker
        self._connect = connect
        self._around = around
        self._skips_earlier_work = not around.past_requests
        # What each unloaded model's log held when counting began.
        self._histories: dict[str, list[str]] = {}
        self._backends: dict[str, tuple[Asker, Backend | None]] = {}
        self._feeds: dict[str, LogFeed] = {}

    async def ask_all(self) -> None:
        # A log of llama-swap's does not say which backend wrote a line. Then all are one server.
        as_one = self._around.has_log
        events = await self._asker.ask(swap_http.ENGINE.name, swap_http.RUNNING, tell=not as_one)
        if not events:
            return
        listed = [child for event in events if isinstance(event, ev.Children) for child in event.models]
        ready = {child.name: child for child in listed if child.state == "loaded"}
        ready = dict(list(ready.items())[:1]) if as_one else ready
        if not (self._around.past_requests or as_one):
            running = {child.name for child in listed if child.state != "unloaded"}
            self._histories = await unloaded_histories(self._asker, running, _MAX_STREAMS)
        for name in self._backends.keys() - ready.keys():
            await self._let_go(name)
        if not (as_one and ready):
            self._asker.set("http", "ok")
        for child in listed:
            if child.name in ready:
                self._ask_backend(child, "" if as_one else child.name)
            elif child.state == "loading" and not as_one:
                self._asker.anew(child.name).set("http", "loading", "llama-swap is starting it; wait")
            if not as_one and child.state != "unloaded":
                self._follow_log(child.name)
        self._around = self._around._replace(past_requests=True)

    def _ask_backend(self, child: ev.Child, name: str) -> None:
        if child.name not in self._backends:
            if child.loopback and self._around.shares_loopback:
                # A client of its own, which has none of llama-swap's keys.
                asker = self._asker.anew(
                    name, client=Client(parse_endpoint(child.loopback), self._asker.client.timeout)
                )
                self._backends[child.name] = asker, self._connect(asker, child)
            else:
                asker = self._asker.anew(name)
                self._backends[child.name] = asker, None
                asker.set("http", "ok")
                asker.set("metrics", "disabled", _OUT_OF_REACH)
        if backend := self._backends[child.name][1]:
            self.tasks.start(child.name, backend.ask_all)

    async def _let_go(self, name: str) -> None:
        asker, backend = self._backends.pop(name)
        self.tasks.stop(name)
        asker.set("http", "absent", "llama-swap has unloaded this model")
        if backend:
            await backend.aclose()
            asker.client.close()

    def _follow_log(self, name: str) -> None:
        """Opens a model's log stream. It stays open through unloads, so that a reload's first request is seen."""
        path = swap_http.log_path(name)
        if not path or name in self._feeds or len(self._feeds) >= _MAX_STREAMS:
            return
        history = self._histories.pop(name, None)
        feed = LogFeed(
            self._asker.hub,
            self._asker.group,
            name,
            past_requests=self._around.past_requests,
            # Where the earlier history is not known, all before the latest load is taken to be it.
            last_process_only=self._skips_earlier_work and history is None,
        )
        self._feeds[name] = feed
        trim = partial(lines_after, history) if history else None
        self._streams.start(name, partial(follow_stream, feed, self._lines(path, feed), ends=False, trim_past=trim))
        self.tasks.start(f"{name}\nhistory", partial(_caught_up, feed))

    async def _lines(self, path: str, feed: LogFeed) -> Batches:
        query = ""
        while True:
            splitter = LineSplitter()
            async with contextlib.aclosing(self._asker.client.stream(path + query)) as chunks:
                async for chunk in chunks:
                    if chunk:
                        query = "?no-history"
                        yield splitter.feed(chunk)
            await feed.caught_up.wait()
            feed.status("ended", "llama-swap gives no log for this model")
            await asyncio.sleep(_REATTACH_S if query else 15 * _REATTACH_S)

    async def aclose(self) -> None:
        for name in list(self._backends):
            await self._let_go(name)
        await self._streams.aclose()


async def _caught_up(feed: LogFeed) -> None:
    await feed.caught_up.wait()
