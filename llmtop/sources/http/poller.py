"""Asks one address, in the way that its engine allows."""

from llmtop.sources.http.asker import Asker, Unreachable
from llmtop.sources.http.children import ChildTasks
from llmtop.sources.http.identify import NOT_A_SERVER, identify
from llmtop.sources.http.llama_poller import LlamaPoller, SignsOf
from llmtop.sources.http.swap_poller import Surroundings, SwapPoller
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ENGINES, LLAMA_CPP, llama_swap


class _PlainPoller:
    """Polls an engine that has no sleep guard. A route that wakes is never asked."""

    def __init__(self, asker: Asker, engine: ev.EngineName) -> None:
        self.tasks = ChildTasks()
        self._asker = asker
        self._engine = engine

    async def ask_all(self) -> None:
        asker = self._asker
        routes = ENGINES[self._engine].routes
        events = [event for route in routes for event in await asker.ask(self._engine, route)]
        # With its metrics switched off, something must still tell us that it lives.
        events = events or await asker.ask(self._engine, routes[0]._replace(static=False, optional=False))
        asker.rounds += 1
        if not events:
            asker.set("http", "garbled", NOT_A_SERVER)
        else:
            asleep = any(isinstance(event, ev.Properties) and event.sleeping for event in events)
            asker.set("http", "asleep" if asleep else "ok")


class Poller:
    """Polls one address with its engine's poller. `listed` is what llama-swap says of this backend."""

    def __init__(self, asker: Asker, signs: SignsOf, around: Surroundings, listed: ev.Child | None = None) -> None:
        self.around = around
        # Set where the server's process has told us.
        self.engine: ev.EngineName | None = None
        self._asker = asker
        self._signs = signs
        self._listed = listed
        self._inner: LlamaPoller | SwapPoller | _PlainPoller | None = None

    async def ask_all(self) -> None:
        try:
            self._inner = self._inner or self._for(self.engine or await identify(self._asker))
            await self._inner.ask_all()
        except Unreachable:
            pass
        # Whatever answers next may be another server, set up another way.
        if self._inner and self._asker.state("http") in ("down", "garbled"):
            await self.aclose()
            if not self._listed:
                self._asker.hub.forget_children(self._asker.group)

    def _for(self, engine: ev.EngineName) -> LlamaPoller | SwapPoller | _PlainPoller:
        asker = self._asker.anew(self._asker.child)
        if engine == LLAMA_CPP:
            return LlamaPoller(asker, self._signs, self._listed)
        if engine == llama_swap.ENGINE.name and not self._listed:
            return SwapPoller(asker, lambda inner, child: Poller(inner, self._signs, self.around, child), self.around)
        return _PlainPoller(asker, engine)

    async def finish(self) -> None:
        """Waits for the models behind a router to answer."""
        if self._inner:
            await self._inner.tasks.finish()

    async def aclose(self) -> None:
        inner = self._inner
        self._inner = None
        if inner:
            await inner.tasks.aclose()
        if isinstance(inner, SwapPoller):
            await inner.aclose()
