"""What a trial needs to know from the monitor, which watches the server as it would any other."""

import asyncio
import contextlib

from llmtop.bench.address import Address
from llmtop.figures.context_room import whole_context
from llmtop.figures.pool import measured
from llmtop.figures.trials import Point, served_in, server_of
from llmtop.model.host.usage import WorkSums, summed
from llmtop.model.server import Server
from llmtop.monitor import Monitor
from llmtop.records import BENCH_GROUP, CellRun
from llmtop.sources.logs.file import POLL_S
from llmtop.units import plural, tokens_in_k
from llmtop_parsers.engine import Benchmarking
from llmtop_parsers.engines import ENGINES

# The longest that a trial waits for the monitor, which may itself be waiting for a busy server.
_CATCH_UP_S = 5.0
_LOOK_S = 1.0


class Watch:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._session = monitor.run.session
        (self._attachment,) = monitor.attachments

    async def catch_up(self) -> None:
        """Returns once the server's routes and its host have been read as they are now."""
        hub = self._monitor.hub
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_S):
                await self._attachment.poll_is_due.wait_for_round()
                if self._attachment.log and self._attachment.log.kind != "pipe":
                    await asyncio.sleep(POLL_S)
                if hub.local.is_set():
                    await hub.host_is_due.wait_for_round()

    async def follow(self, address: Address, api_key: str | None) -> None:
        """Points the monitor at a server that we have started."""
        self._attachment.move_to(address.endpoint, api_key)
        if address.process:
            self._attachment.adopt(address.process)
        await self.catch_up()

    def let_go(self) -> None:
        """Ends the polls of a server that we are about to stop, which would only find it gone."""
        self._attachment.move_to(None)

    @property
    def api_key(self) -> str | None:
        process = self._attachment.process
        return process.api_key if process else None

    @property
    def _servers(self) -> dict[str, Server]:
        return {key[2]: server for key, server in self._session.by_key.items() if key[:2] == (BENCH_GROUP, "")}

    def child(self, model: str) -> str:
        """Returns the name under which a router's model is watched. It is empty where there is no router."""
        return model if model in self._servers else ""

    def _server(self, model: str) -> Server:
        return server_of(self._session, self.child(model))

    @property
    def benchmarking(self) -> Benchmarking:
        engine = self._server("").engine
        return ENGINES[engine].benchmarking if engine else Benchmarking()

    @property
    def loaded_models(self) -> list[str]:
        answering = [
            name for name, one in self._servers.items() if (http := one.sources.get("http")) and http.state == "ok"
        ]
        return [*filter(None, answering), *(one.name for one in self._server("").residents or ())]

    def tokenizer_of(self, model: str) -> tuple[str, str | None]:
        return model, self._server(model).facts.model

    def why_it_does_not_fit(self, point: Point, tokens: int, model: str) -> str:
        """It is empty if the point fits, or if the context is not known."""
        server = self._server(model)
        facts = server.facts
        context = facts.slot_context
        if server.residents is not None:
            context = next((one.context for one in server.residents if one.name in (model, f"{model}:latest")), None)
        needed = point.depth + tokens
        parts = [
            f"a prompt of {tokens_in_k(point.depth)}" if point.depth else "",
            f"a reply of {tokens:,}" if tokens else "",
        ]
        request = " and ".join(filter(None, parts))
        if context and needed >= context:
            return f"a slot's context of {context:,} tokens has no room for {request}"
        at_once = min(point.streams, facts.slots or 1)
        whole = whole_context(server.launch, server.engine)
        if context and whole and at_once * needed > whole:
            return f"the shared context of {whole:,} tokens has no room for {plural(at_once, 'stream')} with {request}"
        return ""

    def work(self) -> WorkSums:
        """Returns the host's sums so far. The difference of two is what happened between them."""
        return summed(launch.host.work for server in self._servers.values() for launch in server.launches)

    def failed_requests(self) -> int:
        return sum(server.totals().failed or 0 for server in self._servers.values())

    def launch(self, model: str) -> int:
        return self._server(model).launch.number

    def last_request(self, model: str) -> int:
        return max((request.number for request in self._server(model).requests), default=0)

    def has_rate(self, model: str, cell: CellRun) -> bool:
        return served_in(measured(self._server(model), 0), cell).decode is not None

    async def until_hung(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_S)
            findings = self._monitor.run.tracker.findings(self._servers.values())
            if any(one.is_open and one.verdict.kind == "server_hung" for one in findings):
                return
