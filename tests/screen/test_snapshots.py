"""The whole screen, against stored text. UPDATE_SNAPSHOTS=1 writes it anew."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from rich.cells import cell_len

from llmtop.playback.demo import DEMO
from llmtop.simulation import Conditions
from tests.support.screen import StillDemo, showing

SNAPSHOTS = Path(__file__).parent / "snapshots"
CROWDED = replace(DEMO, slots=32, gpus=8, conditions=lambda time: Conditions(clients=32))
MOMENTS = {"healthy": {}, "prefill": {"seconds": 8}, "capped": {"seconds": 55}, "crowded": {"scenario": CROWDED}}


@pytest.mark.parametrize("size", [(80, 24), (140, 44)], ids=lambda size: f"{size[0]}x{size[1]}")
@pytest.mark.parametrize("moment", MOMENTS)
async def test_snapshot(moment, size):
    async with showing(StillDemo(**MOMENTS[moment]), size) as screen:
        path, text = SNAPSHOTS / f"{moment}-{size[0]}x{size[1]}.txt", screen.text + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert text == path.read_text()


async def test_every_page_fits_every_size():
    async with showing(StillDemo(55)) as screen:
        for width, height in [(200, 60), (100, 30), (60, 15), (30, 9), (20, 5), (5, 2)]:
            await screen.pilot.resize_terminal(width, height)
            for key in "1234567fevh?":
                await screen.press(key)
                for panel in screen.app.panels.values():
                    if panel.place and panel.text:
                        assert panel.place.right <= width and panel.place.bottom <= height
                        assert {cell_len(row) for row in panel.text.split("\n")} == {panel.place.width}
            await screen.press("escape")


async def test_the_demo_shows_health_a_drop_and_a_cap_within_a_minute():
    feed, headlines = StillDemo(), []
    async with showing(feed) as screen:
        assert "DEMO" in screen.panel("header")
        for _ in range(55):
            screen.app.pull()
            headlines.append(screen.panel("headline"))
            feed.advance(1)
    firsts = [
        next(n for n, text in enumerate(headlines) if words in text) for words in ("No open", "tokens/step 2", "230 W")
    ]
    assert firsts == sorted(firsts)
