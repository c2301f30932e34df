import re

import pytest
from textual.geometry import Region

from llmtop.ui.themes import THEMES
from tests.support.logs import capture_log, log_of
from tests.support.screen import StillDemo, showing, watching
from tests.support.stand_in import llama_routes


def column(screen, title):
    header, *rows = screen.panel("requests").split("\n")[1:-1]
    end = header.index(title) + len(title)
    return [float(found[0]) for row in rows if (found := re.search(r"[\d.]+$", row[:end]))]


async def test_pause_holds_the_screen_while_collection_goes_on():
    feed = StillDemo()
    async with showing(feed) as screen:
        await screen.press("space")
        before = screen.text
        feed.advance(20)
        screen.app.pull()
        await screen.press("x")
        assert "PAUSED" in before and screen.text == before
        await screen.press("space")
        assert "Decode fell" in screen.panel("headline")


async def test_help_and_enlarging():
    async with showing(StillDemo()) as screen:
        await screen.press("?")
        assert "pause the screen" in screen.text
        await screen.press("escape", "4")
        assert screen.app.panels["timeline"].place.height == 40 and "Decode" not in screen.text
        await screen.press("4", "tab", "z")
        assert screen.app.panels["decode"].place.width == 140
        await screen.press("q")
    assert screen.app.return_code == 0


async def test_zoom_and_cursor():
    async with showing(StillDemo(55)) as screen:
        await screen.press(*"+++++")
        assert "1 min" in screen.panel("timeline").split("\n")[0]
        await screen.press(*"------")
        assert "whole run" in screen.panel("timeline")
        assert re.search(r" 2[23]\d W │", screen.panel("timeline"))
        await screen.press(*["shift+left"] * 7)
        assert " at 08:0" in screen.panel("timeline") and re.search(r" 3\d\d W │", screen.panel("timeline"))


async def test_sorting_and_a_requests_details():
    async with showing(StillDemo()) as screen:
        await screen.press("r", *"ssss")
        assert column(screen, "reply") == sorted(column(screen, "reply"), reverse=True) != []
        await screen.press("S")
        assert column(screen, "reply") == sorted(column(screen, "reply"))
        await screen.press("end", "enter")
        assert "eval time" in screen.panel("detail") and "steps/s ×" in screen.panel("detail")
        await screen.press("escape")
        assert screen.app.state.page == "requests"


async def test_events_filter_and_search():
    async with watching(capture_log("b9222-mtp-mixed")) as screen:
        await screen.shows("20 done")
        await screen.press("e")
        assert "context overflow" in screen.panel("events") and "checkpoint" not in screen.panel("events")
        await screen.press("c")
        assert "checkpoint" in screen.panel("events")
        await screen.press("c")
        assert "context overflow" in screen.panel("events") and "checkpoint" not in screen.panel("events")
        await screen.press("c", "c", "c", "c", "/", *"cancel", "enter")
        assert screen.panel("events").count("cancelled by its client") == 1 and "overflow" not in screen.panel("events")


async def test_findings_show_their_evidence_and_next_step():
    async with showing(StillDemo(55)) as screen:
        await screen.press("f")
        assert all(words in screen.text for words in ("Power cap", "-pl 350", "230 W", "Acceptance drop", "cleared"))


async def test_the_mouse():
    async with showing(StillDemo()) as screen:
        panels = screen.app.panels
        await screen.pilot.click(panels["timeline"], (60, 4))
        assert " at 08:0" in screen.panel("timeline")
        await screen.pilot.double_click(panels["requests"], (6, 5))
        assert "Its log lines" in screen.text


async def test_themes_change_the_colours():
    async with showing(StillDemo()) as screen:
        grounds = []
        for name in THEMES:
            (row,) = screen.app.panels["decode"].render_lines(Region(0, 1, 10, 1))
            (ground,) = {segment.style.bgcolor.triplet.hex for segment in row}
            assert ground == screen.app.available_themes[name].background.lower()
            grounds.append(ground)
            await screen.press("t")
        assert len(set(grounds)) == len(THEMES)


async def test_the_bell_rings_once_for_a_warning(monkeypatch):
    feed, rings = StillDemo(), []
    async with showing(feed, bell=True) as screen:
        monkeypatch.setattr(screen.app, "bell", lambda: rings.append(1))
        for _ in range(25):
            feed.advance(1)
            screen.app.pull()
    assert len(rings) == 1


async def test_the_waiting_screen_offers_the_demo():
    async with watching() as screen:
        await screen.shows("for a simulated run")
        await screen.press("d")
        await screen.shows("DEMO")


async def test_a_log_with_no_times_has_an_axis_of_requests(tmp_path):
    (tmp_path / "s.log").write_text(re.sub(r"(?m)^\S+ I ", "", log_of(*[{}] * 5)))
    async with watching(tmp_path / "s.log") as screen:
        await screen.shows("by request: this log has no times")
        await screen.press("left")
        assert "at #5" in screen.panel("timeline")


async def test_outside_text_stays_text(stand_in, tmp_path):
    (tmp_path / "s.log").write_text("srv send_error: task id = 1, error: [/bold] \x1b]0;title\x07 went wrong\n")
    server = stand_in(llama_routes(model="=1+1|[b][/i]\x1b[2J"))
    async with watching(server.url, tmp_path / "s.log") as screen:
        await screen.shows("=1+1|[b][/i]\ufffd[2J", "header")
        await screen.press("e")
        assert "[/bold] \ufffd]0;title" in screen.text and "\x1b" not in screen.text


@pytest.mark.parametrize("way", ["click", "key"])
async def test_the_overviews_warning_opens_the_findings_of_the_server_that_it_names(way, tmp_path):
    (tmp_path / "a.log").write_text(log_of(*[{}] * 30))
    (tmp_path / "b.log").write_text(log_of(*[{}] * 24, *[{"accepted": 20, "drafted": 360, "seconds": 8.0}] * 6))
    async with watching(tmp_path / "a.log", tmp_path / "b.log") as screen:
        await screen.shows("Acceptance drop", "overview")
        if way == "click":
            await screen.pilot.click(screen.app.panels["headline"], (10, 0))
        else:
            await screen.press("f")
        assert "2/2" in screen.panel("header") and "Acceptance drop" in screen.panel("findings")
