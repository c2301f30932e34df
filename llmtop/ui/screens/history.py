"""The launches of the history, and the comparison of two. Both are read off the event loop."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from textual.binding import BindingType

from llmtop.errors import UserError
from llmtop.history.launch_recording import resolve
from llmtop.recording import Recording
from llmtop.sources.hub import off_loop
from llmtop.ui import keys
from llmtop.ui.listings import comparison, history
from llmtop.ui.screens.list_page import ListPage, saying
from llmtop_parsers.text import printable
from llmtop_widgets.listing import Listing

if TYPE_CHECKING:
    from llmtop.ui.app import MonitorApp

_COMPARED = 2


def _prepared(launch: int) -> Recording:
    recording = resolve(f"@{launch}")
    recording.prepare()
    return recording


class _ReadPage(ListPage, inherit_bindings=False):
    """A page that is read off the event loop. It says that it is reading, until it has its listing or why not."""

    def __init__(self, monitor: "MonitorApp", page_name: str) -> None:
        super().__init__(monitor, page_name)
        self._heading = page_name.capitalize()
        self._build: Callable[[int], Listing] = lambda width: saying(self._heading, "Reading…", width)

    def read(self) -> Callable[[int], Listing]:
        """Blocks, and returns what builds the listing for a width."""
        raise NotImplementedError

    def on_mount(self) -> None:
        self.run_worker(self._load())

    async def _load(self) -> None:
        try:
            self._build = await off_loop(self.read)
        except (UserError, OSError) as error:
            reason = printable(str(error))
            self._build = lambda width: saying(self._heading, reason, width)
        self.draw()
        self.chosen()

    def listing(self, width: int) -> Listing:
        return self._build(width)


class History(_ReadPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page(*keys.HISTORY)]

    def read(self) -> Callable[[int], Listing]:
        listing = functools.lru_cache(maxsize=1)(functools.partial(history.history, history.load_rows()))
        return lambda width: listing(width, self.state.marked)

    def action_mark_launch(self) -> None:
        launch = self.chosen()
        marked = self.state.marked
        if launch in marked:
            self.state.marked = tuple(one for one in marked if one != launch)
        elif isinstance(launch, int):
            self.state.marked = (*marked, launch)[-_COMPARED:]
        self.draw()

    async def action_compare(self) -> None:
        if len(self.state.marked) == _COMPARED:
            await self.monitor.open_page("comparison")
        else:
            self.monitor.tell("Mark two launches with x first.")

    async def action_open(self) -> None:
        if isinstance(launch := self.chosen(), int):
            self.monitor.tell(f"Opening @{launch}…")
            self.run_worker(self._open_replay(launch), group="open", exclusive=True)

    async def _open_replay(self, launch: int) -> None:
        try:
            recording = await off_loop(lambda: _prepared(launch))
        except (UserError, OSError) as error:
            self.monitor.tell(str(error))
        else:
            self.monitor.clear_notifications()
            self.monitor.call_later(self.monitor.start_replay, recording)


class Comparison(_ReadPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page()]

    def read(self) -> Callable[[int], Listing]:
        if self.monitor.compare is None:
            raise UserError("This screen was opened with no way to compare; use llmtop compare.")
        data = self.monitor.compare(self.state.marked)
        return functools.lru_cache(maxsize=1)(lambda width: comparison.comparison(data, width))

    async def go_back(self) -> None:
        await self.monitor.open_page("history")
