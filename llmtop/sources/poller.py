"""Asks one endpoint's safe routes, one request at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field

from llmtop.records import Reply, State
from llmtop.sources.http import Answer, Client
from llmtop.sources.hub import Hub
from llmtop.sources.sleep_guard import Signs, SleepGuard
from llmtop_parsers import events as ev
from llmtop_parsers import llama_http
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.routes import Route

# What is static, or switched off, is asked for once in this many rounds.
_SELDOM = 15
_WHOLE_SERVER: tuple[State, ...] = ("down", "loading", "unauthorized", "slow")
_RESTING = "not asked while idle, so that the server can sleep"
_NOT_A_SERVER = "this is no LLM server that llmtop knows; check the port, and any --api-prefix"


class _Unreachable(Exception):
    """The rest of this round would fail too."""


@dataclass
class _Model:
    """The server itself, or one model behind its router."""

    name: str = ""
    port: int | None = None
    set_to_sleep: bool | None = None
    rounds: int = 0
    guard: SleepGuard = field(default_factory=SleepGuard)
    last_bodies: dict[str, str] = field(default_factory=dict)


class Poller:
    def __init__(
        self,
        hub: Hub,
        group: str,
        client: Client,
        signs: Callable[[str, int | None], Signs],
        clock: Callable[[], float],
    ) -> None:
        self._hub, self._group, self._client, self._signs, self._clock = hub, group, client, signs, clock
        self._models = {"": _Model()}

    async def ask_all(self) -> None:
        try:
            await self._ask_server(self._models[""])
        except _Unreachable:
            # Whatever answers next may be another server, set up another way.
            if self._hub.state(self._group, "http") == "down":
                self._models = {"": _Model()}
                self._hub.forget_children(self._group)

    async def _ask_server(self, model: _Model) -> None:
        events = await self._ask(model, llama_http.PROPS)
        properties = next((event for event in events if isinstance(event, ev.Properties)), None)
        if properties and properties.router:
            self._set(model, "http", "ok")
            await self._ask_children(model)
            return
        if properties:
            model.guard.saw_state(properties.sleeping)
        elif model.guard.sleeping is not None:
            return  # It can sleep, and we cannot tell if it does.
        signs = self._signs(model.name, model.port)
        if model.set_to_sleep is not None and signs.set_to_sleep is None:
            signs = signs._replace(set_to_sleep=model.set_to_sleep)
        answered = bool(properties)
        if not model.name:
            await self._ask(model, llama_http.MODELS)
        for route in (llama_http.METRICS, llama_http.SLOTS):
            answered |= await self._ask_if_harmless(model, route, signs)
        model.rounds += 1
        if not answered:
            self._set(model, "http", "garbled", _NOT_A_SERVER)
        else:
            self._set(model, "http", "asleep" if model.guard.sleeping else "ok")

    async def _ask_if_harmless(self, model: _Model, route: Route, signs: Signs) -> bool:
        if not model.guard.allows(route.path, signs):
            if self._hub.state(self._group, route.path[1:], model.name) != "disabled":
                self._set(model, route.path[1:], "resting", _RESTING)
            return False
        events = await self._ask(model, route)
        for event in events:
            if isinstance(event, ev.Counters):
                model.guard.saw_counters(event)
            elif isinstance(event, ev.Slots):
                model.guard.saw_slots(any(slot.busy for slot in event.slots))
        return bool(events)

    async def _ask_children(self, router: _Model) -> None:
        events = await self._ask(router, llama_http.CHILDREN)
        for child in (child for event in events if isinstance(event, ev.Children) for child in event.models):
            model = self._models.get(child.name)
            if child.state == "loaded" or (model and child.state == "sleeping"):
                if model is None or model.port != child.port:
                    model = self._models[child.name] = _Model(child.name, child.port, child.sleeps)
                try:
                    await self._ask_server(model)
                except _Unreachable:
                    continue
            elif child.state in ("loading", "sleeping"):
                self._set(_Model(child.name), "http", "loading" if child.state == "loading" else "asleep")
            elif self._models.pop(child.name, None):
                self._set(_Model(child.name), "http", "absent", "the router has unloaded this model")

    async def _ask(self, model: _Model, route: Route) -> list[ev.Event]:
        source = route.path[1:]
        seldom = route.static or self._hub.state(self._group, source, model.name) == "disabled"
        if seldom and model.rounds % _SELDOM:
            return []
        # Without autoload=false, a router loads the model that it is asked about.
        query = {"model": model.name, "autoload": "false"} if model.name else {}
        asked = self._hub.now()
        answer = await self._client.get(
            route.path, query, lambda: self._set(model, "http", "slow", "it is busy, most likely in prefill; wait")
        )
        if answer.state in _WHOLE_SERVER:
            self._set(model, "http", answer.state, answer.detail)
            raise _Unreachable
        return self._pass_on(model, route, answer, round(self._hub.now() - asked, 4))

    def _pass_on(self, model: _Model, route: Route, answer: Answer, took: float) -> list[ev.Event]:
        source = route.path[1:]
        if answer.state != "ok":
            fix = route.fix if answer.state == "disabled" else ""
            self._set(model, source, answer.state, fix or answer.detail)
            return []
        try:
            body = route.scrub(answer.body)
            events = route.parse(body)
        except ValueError as error:
            self._set(model, source, "garbled", f"its reply cannot be read: {str(error)[:60]}")
            return []
        self._set(model, source, "ok")
        # Counters and slots say something by not changing. The rest are repeated only now and then.
        if route.wakes or model.last_bodies.get(route.path) != body or not model.rounds % _SELDOM:
            model.last_bodies[route.path] = "" if route.wakes else body
            reply = Reply(self._clock(), self._group, model.name, LLAMA_CPP, route.path, body, took, answer.boot)
            self._hub.emit(reply)
        return events

    def _set(self, model: _Model, source: str, state: State, detail: str = "") -> None:
        self._hub.status(self._group, source, state, detail, model.name)
