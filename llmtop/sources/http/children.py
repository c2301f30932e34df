"""The models behind a router are asked side by side, so that one that hangs holds up no other."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from llmtop.sources.http.asker import Unreachable


class ChildTasks:
    """The running polls of a router's models, at most one for each name."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        async def until_unreachable() -> None:
            with contextlib.suppress(Unreachable):
                await work()

        if name not in self._tasks or self._tasks[name].done():
            self._replace(name, until_unreachable())

    def _replace(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        earlier = self._tasks.get(name)
        self._tasks[name] = asyncio.create_task(work)
        # An error in the earlier task is raised here, so that it is not lost.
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
