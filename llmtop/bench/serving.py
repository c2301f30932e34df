"""Gets a trial its server: starts one and stops it again, or waits for the one at the user's URL."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx

from llmtop.bench import address
from llmtop.bench.address import Address
from llmtop.bench.client import ChatClient, RequestError
from llmtop.bench.filling import fill_command
from llmtop.bench.plan import Plan, Setup
from llmtop.bench.processes import Supervised, ending_words, telling_line
from llmtop.bench.watching import Watch
from llmtop.sources.hub import off_loop
from llmtop.sources.spec import Endpoint
from llmtop.units import duration
from llmtop_parsers.command import engine_of_command, parse_command
from llmtop_parsers.engines import ENGINES

_LOOK_S = 0.05
_SLOWEST_LOOK_S = 0.5
# However many setups share the time, a load may take this long, or half of the time if that is less.
_LEAST_PATIENCE_S = 180.0
# A server answers so while it loads, and a proxy while nothing is behind it.
_NOT_YET = (None, httpx.codes.BAD_GATEWAY, httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.GATEWAY_TIMEOUT)
_RELEASE_S = 15.0


class TrialError(Exception):
    """Why a setup cannot be measured, in words that are fit to store and to post."""


class Served(NamedTuple):
    endpoint: Endpoint
    client: ChatClient
    models: Sequence[str]
    # None for a server that was running already.
    process: Supervised | None


def is_loading(error: RequestError) -> bool:
    return error.status in _NOT_YET


class Servers:
    def __init__(
        self, plan: Plan, watch: Watch, clock: Callable[[], float], on_output: Callable[[bytes], None]
    ) -> None:
        self._plan = plan
        self._watch = watch
        self._clock = clock
        self._on_output = on_output
        self._has_started_one = False
        # The Unix socket that our running server was seen to hold.
        self._socket: str | None = None
        self.patience_s = max(plan.max_time_s / len(plan.setups), min(plan.max_time_s / 2, _LEAST_PATIENCE_S))

    def _environment(self) -> dict[str, str]:
        """Returns the variables of every engine, since a script does not show which it starts. Flags beat them."""
        plan = self._plan
        known = [engine.benchmarking for engine in ENGINES.values()]
        variables = {one.metrics_variable: "1" for one in known if one.metrics_variable}
        # On a port of its own it meets neither the user's everyday server nor its clients.
        if not plan.endpoint and (not plan.load_script or "{url}" in plan.load_script):
            port = str(address.free_port())
            variables |= {one.port_variable: port for one in known if one.port_variable}
        return variables | {name: os.environ[name] for name in variables.keys() & os.environ.keys()}

    async def _start(self, words: Sequence[str]) -> Supervised:
        if not words:
            raise TrialError("its command is empty")
        engine = engine_of_command(Path(words[0]).name, words)
        flag = ENGINES[engine].benchmarking.metrics_flag if engine else None
        if self._plan.endpoint:
            await self._wait_until_free(self._plan.endpoint)
        self._has_started_one = True
        return Supervised([*words, flag] if flag and flag not in words else words, self._environment(), self._on_output)

    async def _wait_until_free(self, endpoint: Endpoint) -> None:
        """A container's port may stay open for a moment after it has stopped."""
        deadline = self._clock() + (_RELEASE_S if self._has_started_one else 0)
        while await off_loop(lambda: address.answers(endpoint)):
            if self._clock() > deadline:
                raise TrialError("another server answers at the URL already")
            await asyncio.sleep(_SLOWEST_LOOK_S)

    def _remove_socket(self) -> None:
        """llama-server leaves its socket's file behind, and the next launch could not bind it."""
        with contextlib.suppress(OSError):
            if self._socket and Path(self._socket).is_socket():
                Path(self._socket).unlink()
        self._socket = None

    def _key(self, found: Address, words: Sequence[str]) -> str | None:
        """Returns the server's own key or, where its process is hidden in a container, the one in its command."""
        own_key = found.process.api_key if found.process else parse_command(words, {}).api_key
        return own_key or self._plan.api_key or self._watch.api_key

    def _client(self, found: Address, words: Sequence[str]) -> ChatClient:
        return ChatClient(found.endpoint, self._key(found, words), self._clock)

    async def _addresses(self, process: Supervised | None) -> list[Address]:
        if self._plan.endpoint:
            return [Address(self._plan.endpoint)]
        return await off_loop(lambda: address.addresses_of(process.family() if process else []))

    async def _why_it_ended(self, process: Supervised, words: Sequence[str]) -> str:
        status = await process.wait()
        line = self._plan.censor.text(telling_line(process.last_lines))
        # llama-server may exit before it has written the line that says so.
        if (port := parse_command(words, {}).port) and await off_loop(partial(address.is_taken, port)):
            line = f"another program listens on port {port}"
        elif status == 0:
            line = "it must stay in the foreground while it serves"
        return ending_words("before it served, the command", status, line)

    async def _wait_until_up(self, process: Supervised | None, words: Sequence[str]) -> tuple[Address, list[str]]:
        started = self._clock()
        while True:
            if process and process.status is not None:
                raise TrialError(await self._why_it_ended(process, words))
            addresses = await self._addresses(process)
            for found in addresses:
                async with contextlib.aclosing(self._client(found, words)) as client:
                    try:
                        models = await client.models()
                    except RequestError as error:
                        may_come_up = process or self._plan.setup_script or error.status
                        if not (is_loading(error) and may_come_up) and len(addresses) == 1:
                            raise TrialError(str(error)) from None
                    else:
                        if models or len(addresses) == 1:
                            return found, models
            waited_s = self._clock() - started
            if waited_s > self.patience_s:
                hint = "" if addresses else ", and opened no port; for a container, give its URL too"
                raise TrialError(f"it did not serve within {duration(self.patience_s)}{hint}")
            await asyncio.sleep(min(_SLOWEST_LOOK_S, _LOOK_S + waited_s / 20))

    @contextlib.asynccontextmanager
    async def serving(self, setup: Setup) -> AsyncIterator[Served]:
        async with contextlib.AsyncExitStack() as stack:
            words = fill_command(self._plan.command, setup.values)
            process = await self._start(words) if self._plan.command else None
            if process:
                stack.callback(self._remove_socket)
                stack.push_async_callback(process.stop)
            found, models = await self._wait_until_up(process, words)
            if process is None:
                await self._watch.catch_up()
            elif not self._plan.endpoint and await off_loop(
                lambda: address.is_shared(found.endpoint, process.family())
            ):
                raise TrialError(f"another program listens on port {found.endpoint.port} too")
            else:
                self._socket = None if self._plan.endpoint else found.endpoint.socket
                stack.callback(self._watch.let_go)
                await self._watch.follow(found, self._key(found, words))
            client = await stack.enter_async_context(contextlib.aclosing(self._client(found, words)))
            yield Served(found.endpoint, client, models, process)
