"""The models behind a router are asked side by side, so that one that hangs holds up no other."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from llmtop.sources.http.asker import Unreachable


class ChildTasks:
    """At most one task for each name."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        async def patiently() -> None:
            with contextlib.suppress(Unreachable):
                await work()

        if name not in self._tasks or self._tasks[name].done():
            self._replace(name, patiently())

    def _replace(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        earlier, self._tasks[name] = self._tasks.get(name), asyncio.create_task(work)
        if earlier and not earlier.cancelled():
            earlier.result()

    def stop(self, name: str) -> None:
        if task := self._tasks.pop(name, None):
            task.cancel()

    async def finish(self) -> None:
        await asyncio.gather(*self._tasks.values())

    async def aclose(self) -> None:
        tasks = list(self._tasks.values())
        for name in list(self._tasks):
            self.stop(name)
        await asyncio.gather(*tasks, return_exceptions=True)
