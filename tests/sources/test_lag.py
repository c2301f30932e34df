"""Under a flood of lines, the screen says how far behind it is."""

import contextlib
import os
import threading
import time
from datetime import UTC, datetime

import pytest

from llmtop.sources.logs import lag
from llmtop.sources.logs.feed import LogFeed
from tests.support.screen import watching

FLOOD_LINES = 30_000


def test_a_short_lag_and_one_that_is_over_go_untold():
    lags = lag.Lags()
    lags.note("a", 99.0, 100.0)
    assert lags.notices(100.0) == []
    lags.note("a", 88.0, 100.0)
    assert lags.notices(100.5)[0].startswith("≥12.0 s behind a")
    assert lags.notices(103.0) == []


def test_a_file_is_as_far_behind_as_its_oldest_unread_byte():
    growth = lag.FileGrowth()
    # It is written twice as fast as it is read.
    since = [growth.unread_since(100 * second, 200 * second, second) for second in range(11)]
    assert since[10] == 6
    assert growth.unread_since(50, 50, 11) is None


@pytest.mark.parametrize("kind", ["file", "pipe", "docker"])
async def test_the_screen_tells_of_a_flood_until_it_has_caught_up(kind, tmp_path, monkeypatch, fake_command):
    path = tmp_path / "server.log"
    if kind == "file":
        path.touch()
    else:
        os.mkfifo(path)
    fake_command("docker", f"exec cat {path}")
    is_slow = True
    read_live = LogFeed.read_live

    def slowly(feed, lines, **_):
        time.sleep(0.1 if is_slow else 0)
        read_live(feed, lines[:1])

    def write(text):
        with contextlib.suppress(BrokenPipeError):
            stamp = f"{datetime.now(UTC).isoformat()} "
            log.write("".join(f"{stamp}{line}\n" for line in text.splitlines()).encode())

    monkeypatch.setattr(LogFeed, "read_live", slowly)
    monkeypatch.setattr(lag, "_WORTH_TELLING_S", 0.3)
    with path.open("r+b", buffering=0) as log:
        async with watching("docker:llama" if kind == "docker" else path) as screen:
            await screen.until(screen.app.feed.monitor.caught_up.is_set)
            assert screen.app.feed.notices == []
            flood = "srv  update_slots: all slots are idle".ljust(250) + "\n"
            threading.Thread(target=write, args=[flood * FLOOD_LINES], daemon=True).start()
            await screen.shows("faster than they can be read")
            is_slow = False
            await screen.until(lambda: "faster than they can be read" not in screen.text)
