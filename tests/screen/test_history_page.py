"""The history page: replaying a launch, and comparing two."""

import shutil
import threading

import pytest

from llmtop.commands.launch_comparison import compare_launches
from llmtop.history.store import HistoryError, Store
from llmtop.ui.listings import history
from tests.history.support import Watch, launch_lines
from tests.support.logs import log_of
from tests.support.screen import StillDemo, showing, watching


@pytest.fixture
def two_launches():
    for start, tokens in ((1.79e9, 400), (1.7901e9, 200)):
        Watch(start=start).log(launch_lines("qwen", tokens, requests=8)).tick(3).close()


async def test_enter_replays_a_launch_while_the_live_run_goes_on(two_launches, tmp_path):
    log = tmp_path / "s.log"
    lines = log_of({}, {}, {}).splitlines(keepends=True)
    log.write_text("".join(lines[:5]))
    async with watching(log) as screen:
        live = screen.app.feed
        await screen.shows("1 done")
        await screen.press("h")
        await screen.shows("@1", "history")
        await screen.press("down", "enter")
        await screen.shows("REPLAY", "header")
        await screen.shows("▶ 1×", "header")
        await screen.press(".")
        await screen.shows("8 done", "requests")
        assert "99.9" in screen.panel("requests")
        await screen.shows("esc leave replay")
        with log.open("a") as file:
            file.writelines(lines[5:])
        await screen.until(lambda: live.run.session.servers[0].totals().completed == 3)
        await screen.press("escape")
        assert screen.app.feed is live and "3 done" in screen.panel("requests") and "REPLAY" not in screen.text


async def test_two_marked_launches_are_compared(two_launches):
    async with showing(StillDemo(), compare=compare_launches) as screen:
        await screen.press("h")
        await screen.shows("@1", "history")
        await screen.press("x", "c")
        await screen.shows("Mark two launches")
        await screen.press("down", "x", "c")
        await screen.shows("2.00×", "comparison")
        await screen.press("escape")
        await screen.shows("@1", "history")


async def test_a_pruned_launch_says_so(two_launches):
    shutil.rmtree(Store().folder.recordings)
    async with showing(StillDemo()) as screen:
        await screen.press("h")
        await screen.shows("@2", "history")
        await screen.press("enter")
        await screen.shows("@2: its recording has been pruned")


async def test_a_history_that_hangs_and_then_fails_holds_up_nothing(monkeypatch):
    released = threading.Event()

    def fail():
        released.wait(20)
        raise HistoryError("cannot use the history in [/x]")

    monkeypatch.setattr(history, "load_rows", fail)
    async with showing(StillDemo()) as screen:
        await screen.press("h", "x", "enter", "space")
        assert "Reading…" in screen.panel("history") and "PAUSED" in screen.panel("header")
        released.set()
        await screen.shows("cannot use the history in [/x]")
