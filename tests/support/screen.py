"""The real screen, driven by Textual's pilot."""

import contextlib
import dataclasses
import re

from rich.cells import cell_len
from textual import events
from textual.geometry import Size

from llmtop.figures.measuring import reported_servers
from llmtop.monitor import Monitor
from llmtop.playback.demo import DemoPlayback
from llmtop.playback.live import LivePlayback
from llmtop.reports.report import summarise
from llmtop.snapshot import snapshot_of
from llmtop.sources.attachment import Options
from llmtop.sources.spec import give_keys, parse_targets
from llmtop.ui import keys
from llmtop.ui.app import MonitorApp
from llmtop.ui.input_decoder import InputDecoder
from tests.support.logs import new_run
from tests.support.mouse import drag, taken_in
from tests.support.tools import until

_ACTIONS = " ".join(binding.action for section in keys.SECTIONS.values() for binding in section)
# The dashboard, each page that a key opens, and those that a chosen row leads to.
PAGES = (None, *re.findall(r"page\('(\w+)'\)", _ACTIONS), "detail", "comparison")
HISTORY_PAGES = ("history", "comparison")
RUN_PAGES = tuple(page for page in PAGES if page not in HISTORY_PAGES)


class Still:
    """A feed of a run that only the test changes."""

    badge = ""

    def __init__(self, run):
        self.run = run
        self.notices = []

    async def play(self):
        pass


class StillDemo(DemoPlayback):
    """The demo at a fixed moment. It moves only when a test advances it."""

    def __init__(self, seconds=0, **options):
        super().__init__(new_run(), epoch=1_800_000_000, **options)
        self.advance(seconds)

    async def play(self):
        pass


class Screen:
    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await taken_in(self.app)

    async def send(self, *parts):
        """Delivers a terminal's bytes and new sizes all at once, and then waits for the screen to take them in."""
        decoder = InputDecoder()
        for part in parts:
            for event in [events.Resize(part, part)] if isinstance(part, Size) else decoder.feed(part):
                self.app._driver.process_message(event)
        await taken_in(self.app)

    def panel(self, name):
        return self.app.panels[name].text

    @property
    def text(self):
        """What Textual puts on the terminal."""
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    @property
    def summary(self):
        return summarise(self.app.feed.run)

    @property
    def totals(self):
        """Of the first server's whole life, where a report covers only the time watched."""
        servers = reported_servers(self.app.feed.run.session)
        return dataclasses.asdict(servers[0].totals()) if servers else {}

    async def pages(self, names=PAGES):
        """Opens each in turn. Returns each page's panels, as text by name."""
        await self.until(lambda: len(self.app.snapshot.servers) == len(snapshot_of(self.app.feed.run).servers))
        drawn = {}
        for name in names:
            await self.app.open_page(name)
            await self.pilot.pause(0)
            await self.until(self._is_drawn)
            drawn[name] = {key: panel.text for key, panel in self.app.panels.items() if panel.place is not None}
        return drawn

    def _is_drawn(self):
        assert self.app.return_code is None, "the screen has ended"
        is_read = self.app.state.page not in HISTORY_PAGES or "Reading…" not in self.panel(self.app.state.page)
        return is_read and all(panel.text for panel in self.app.panels.values() if panel.place is not None)

    def where(self, text):
        """The first cell on the screen at which `text` stands."""
        rows = self.text.split("\n")
        y = next(y for y, row in enumerate(rows) if text in row)
        return cell_len(rows[y][: rows[y].index(text)]), y

    async def select(self, text):
        """Drags the mouse over it."""
        x, y = self.where(text)
        await drag(self.pilot, (x, y), (x + cell_len(text) - 1, y))

    async def shows(self, text, panel=None, seconds=20.0):
        await self.until(lambda: text in (self.panel(panel) if panel else self.text), seconds)

    async def until(self, condition, seconds=20.0):
        return await until(condition, seconds, lambda: f"not met in time; the screen shows\n{self.text}")


@contextlib.asynccontextmanager
async def showing(feed, size=(140, 44), **options):
    app = MonitorApp(feed, StillDemo, **{"refresh_s": 0.1} | options)
    async with app.run_test(size=size, notifications=True) as pilot:
        await pilot.pause()
        yield Screen(app, pilot)


def text_of(pages):
    """All that `Screen.pages` drew."""
    return "\n".join(text for panels in pages.values() for text in panels.values())


def watching(*sources, key=None, recorder=None, size=(140, 44), **options):
    """The screen on live sources, as the command sets it up."""
    targets = give_keys(parse_targets(list(map(str, sources))), [key] if key else [], None)
    options = Options(**{"interval": 0.2, "on_screen": True} | options)
    return showing(LivePlayback(Monitor(new_run(), targets, options, recorder and recorder.keep), recorder), size)
