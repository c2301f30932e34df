"""Asks a llama-server, or each loaded model of its router, without waking or loading anything."""

from collections.abc import Callable

from llmtop.sources.http.asker import Asker
from llmtop.sources.http.children import ChildTasks
from llmtop.sources.http.identify import NOT_A_SERVER
from llmtop.sources.http.sleep_guard import Signs, SleepGuard
from llmtop_parsers import events as ev
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.engines.llama_cpp import http as llama_http
from llmtop_parsers.routes import Route

SignsOf = Callable[[str, int | None], Signs]
# An idle server whose log will tell of new work is asked once in this many rounds. Each poll adds to that log.
_IDLE_ROUNDS = 3


class LlamaPoller:
    """Polls one llama-server. `listed` is what a router says of this model."""

    def __init__(self, asker: Asker, signs: SignsOf, listed: ev.Child | None = None) -> None:
        self.tasks = ChildTasks()
        self._asker = asker
        self._signs = signs
        self._listed = listed
        self._guard = SleepGuard()
        self._children: dict[str, LlamaPoller] = {}
        self._pid: int | None = None
        self._counters: ev.Counters | None = None
        self._slots_were_idle = False
        self._is_still = False

    async def ask_all(self) -> None:
        asker = self._asker
        guard = self._guard
        listed = self._listed
        signs = self._signs(asker.child, listed.port if listed else None)
        if listed and signs.set_to_sleep is None:
            signs = signs._replace(set_to_sleep=listed.sleeps)
        if signs.pid != self._pid:
            self._pid = signs.pid
            asker.rounds = 0
        # A process that we know, and that never sleeps, has the same properties all its life.
        has_answered = self._counters is not None or self._slots_were_idle
        known = signs.pid and signs.set_to_sleep is False and has_answered and not asker.is_full_round
        is_idle = self._slots_were_idle if self._counters is None else self._is_still
        if known and is_idle and signs.log_shows_work is False and asker.rounds % _IDLE_ROUNDS:
            asker.rounds += 1
            return
        events = [] if known else await asker.ask(LLAMA_CPP, llama_http.PROPS)
        properties = next((event for event in events if isinstance(event, ev.Properties)), None)
        if properties and properties.router and not asker.query:
            asker.set("http", "ok")
            await self._ask_children()
            return
        if properties:
            guard.saw_state(properties.sleeping)
        elif guard.sleeping is not None and not known:
            return  # It can sleep, and we cannot tell if it does.
        if not asker.query:
            await asker.ask(LLAMA_CPP, llama_http.MODELS)
        answered = await self._ask_load(signs)
        asker.rounds += 1
        if answered or properties:
            asker.set("http", "asleep" if guard.sleeping else "ok")
        elif not known:
            asker.set("http", "garbled", NOT_A_SERVER)

    async def _ask_load(self, signs: Signs) -> bool:
        before = self._counters
        self._counters = None
        answered = await self._ask_if_harmless(llama_http.METRICS, signs)
        # While the slots were idle and no counter moves, /slots has nothing new.
        self._is_still = self._slots_were_idle and before is not None and before == self._counters
        if not self._is_still or signs.log_shows_work or self._asker.is_full_round:
            answered |= await self._ask_if_harmless(llama_http.SLOTS, signs)
        return answered

    async def _ask_if_harmless(self, route: Route, signs: Signs) -> bool:
        events = await self._asker.ask(
            LLAMA_CPP, route, guard=lambda path: self._guard.allows(path, signs), alive=llama_http.PROPS
        )
        for event in events:
            if isinstance(event, ev.Counters):
                self._counters = event
                self._guard.saw_counters(event)
            elif isinstance(event, ev.Slots):
                self._saw_slots(event)
        return bool(events)

    def _saw_slots(self, slots: ev.Slots) -> None:
        asker = self._asker
        port = self._listed.port if self._listed else None
        self._slots_were_idle = not any(slot.busy for slot in slots.slots)
        self._guard.saw_slots(not self._slots_were_idle)
        for logged in asker.hub.activity.of_model(asker.group, asker.child, port):
            logged.read_slots(asker.hub.now(), slots)

    async def _ask_children(self) -> None:
        events = await self._asker.ask(LLAMA_CPP, llama_http.CHILDREN)
        for child in (child for event in events if isinstance(event, ev.Children) for child in event.models):
            # Without autoload=false, a router loads the model that it is asked about.
            asker = self._asker.anew(child.name, {"model": child.name, "autoload": "false"})
            poller = self._children.get(child.name)
            if child.state == "sleeping":
                asker.hub.activity.of(asker.group, child.name).has_slept = True
            if child.state == "loaded" or (poller and child.state == "sleeping"):
                if poller is None or (poller._listed and poller._listed.port != child.port):
                    poller = self._children[child.name] = LlamaPoller(asker, self._signs, child)
                self.tasks.start(child.name, poller.ask_all)
                continue
            self.tasks.stop(child.name)
            if child.state in ("loading", "sleeping"):
                asker.set("http", "loading" if child.state == "loading" else "asleep")
            elif self._children.pop(child.name, None) or asker.state("http"):
                asker.set("http", "absent", "the router has unloaded this model")
