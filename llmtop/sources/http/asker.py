"""Asks one model's routes, and passes on each reply or the reason why there is none."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from llmtop.records import BUSY_WITH_BATCH, NO_QUICK_REPLY, SLOW_S, Reply, State
from llmtop.sources.http.client import Answer, Client
from llmtop.sources.hub import Hub
from llmtop_parsers import events as ev
from llmtop_parsers.routes import Route
from llmtop_parsers.text import printable

# What is static, or switched off, is asked for once in this many rounds.
_SELDOM = 15
_RESTING = "not asked while idle, so that the server can sleep"
_WHOLE_SERVER: tuple[State, ...] = ("down", "loading", "unauthorized", "slow")


class Unreachable(Exception):
    """Ends a round of polls, because the rest of it would fail too."""


@dataclass
class Asker:
    hub: Hub
    group: str
    client: Client
    clock: Callable[[], float]
    child: str = ""
    query: dict[str, str] = field(default_factory=dict)
    rounds: int = 0
    _last_bodies: dict[str, str] = field(default_factory=dict)

    def anew(self, child: str, query: dict[str, str] | None = None, client: Client | None = None) -> "Asker":
        return replace(self, child=child, query=query or {}, client=client or self.client, rounds=0, _last_bodies={})

    @property
    def is_full_round(self) -> bool:
        return not self.rounds % _SELDOM

    def state(self, source: str) -> State | None:
        return self.hub.state(self.group, source, self.child)

    def set(self, source: str, state: State, detail: str = "") -> None:
        self.hub.status(self.group, source, state, detail, self.child)

    def _set_slow(self) -> None:
        self.hub.behind_batch.discard(self.group)
        # What was said of a reply that never came stands until one does.
        if self.state("http") != "slow":
            self.set("http", "slow", NO_QUICK_REPLY)

    async def _check_alive(self, path: str) -> None:
        """Asks a quick route while a reply is late, to tell a server in a long prefill from one that has stopped."""
        while self.state("http") != "slow":
            answer = await self.client.get(path, self.query, self._set_slow)
            if answer.state != "ok":
                self._set_slow()
            elif self.state("http") != "slow":
                self.set("http", "ok", BUSY_WITH_BATCH)
                self.hub.behind_batch.add(self.group)
                await asyncio.sleep(SLOW_S)

    async def _get_between_batches(self, path: str, alive: Route) -> Answer:
        checks: list[asyncio.Task[None]] = []
        try:
            return await self.client.get(
                path, self.query, lambda: checks.append(asyncio.create_task(self._check_alive(alive.path))), stays=True
            )
        finally:
            for check in checks:
                check.cancel()

    async def get(self, path: str, *, may_be_refused: bool = False, alive: Route | None = None) -> Answer:
        """Gets one path, and raises `Unreachable` if the whole server fails.

        `alive` is a route that answers at once, for a `path` that is served only between two batches.
        """
        if alive:
            answer = await self._get_between_batches(path, alive)
        else:
            answer = await self.client.get(path, self.query, self._set_slow)
        if answer.state in _WHOLE_SERVER and not (may_be_refused and answer.state == "unauthorized"):
            self.set("http", answer.state, answer.detail)
            raise Unreachable
        return answer

    async def ask(
        self,
        engine: ev.EngineName,
        route: Route,
        *,
        tell: bool = True,
        guard: Callable[[str], bool] | None = None,
        alive: Route | None = None,
    ) -> list[ev.Event]:
        """Asks a route, and returns the events of its reply.

        Without `tell`, no record is made of the reply. A route that wakes is asked only if `guard` allows it.
        """
        source = route.path[1:]
        asked = self.hub.now()
        if route.wakes and not (guard and guard(route.path)):
            if self.state(source) != "disabled":
                self.set(source, "resting", _RESTING)
            return []
        if (route.static or self.state(source) == "disabled") and not self.is_full_round:
            return []
        answer = await self.get(route.path, may_be_refused=route.optional, alive=alive)
        if answer.state != "ok":
            self.set(source, answer.state, (answer.state == "disabled" and route.fix) or answer.detail)
            return []
        try:
            body = route.scrub(answer.body)
            events = route.parse(body)
        except ValueError as error:
            self.set(source, "garbled", f"its reply cannot be read: {printable(str(error)[:60])}")
            return []
        self.set(source, "ok")
        # Unchanged counters and slots show an idle server. Other unchanged replies are passed on only now and then.
        counts = any(isinstance(event, ev.Counters | ev.Slots) for event in events)
        if tell and (counts or self._last_bodies.get(route.path) != body or self.is_full_round):
            self._last_bodies[route.path] = "" if counts else body
            took = round(self.hub.now() - asked, 4)
            self.hub.emit(Reply(self.clock(), self.group, self.child, engine, route.path, body, took, answer.boot))
        return events
