"""A snapshot stays as it was taken, and drawing it changes nothing."""

import dataclasses
import pickle
import random
import tracemalloc

import pytest

from llmtop.model.series import FINE_SECONDS, Series
from tests.support.screen import PAGES, StillDemo, showing


async def test_a_snapshot_and_its_pages_stay_as_they_were_while_the_run_goes_on():
    feed = StillDemo(20)
    async with showing(feed) as screen:
        await screen.shows("running")
        await screen.press("p")
        snapshot = screen.app.snapshot
        running = next(request for request in snapshot.servers[0].requests if request.status == "running")
        screen.app.state.request = running.number
        pages = await screen.pages()
        contents = pickle.dumps(snapshot)
        feed.advance(300)
        assert await screen.pages() == pages
        assert pickle.dumps(snapshot) == contents
        await screen.press("p")
        assert (await screen.pages([None]))[None]["requests"] != pages[None]["requests"]


async def test_drawing_leaves_the_run_and_the_users_choices_alone():
    async with showing(StillDemo(20)) as screen:
        state = screen.app.state
        state.request, state.sort, state.zoom, state.event_filter, state.search = 3, 2, 1, 1, "a"
        choices = dataclasses.replace(state)
        summary = screen.summary
        for page in PAGES:
            await screen.pages([page])
            # The dashboard's table keeps its place in the state.
            assert state == dataclasses.replace(choices, page=page, request_top=state.request_top)
            assert screen.summary == summary, page


async def test_scrolling_back_from_the_end_moves_at_once():
    async with showing(StillDemo(), (80, 14)) as screen:
        await screen.press("?", "end", "down", "down")
        at_end = screen.panel("help").split("\n")
        await screen.press("up")
        assert "TTFT" in "".join(at_end) and screen.panel("help").split("\n")[2] == at_end[1]


async def test_the_request_table_holds_still_while_the_selection_moves_within_it():
    async with showing(StillDemo(60), (80, 12)) as screen:
        await screen.press("r")
        at_top = screen.panel("requests")
        await screen.press("end")
        at_end = screen.panel("requests")
        await screen.press("up", "up")
        assert screen.panel("requests") == at_end != at_top


def test_copies_of_a_series_are_independent_through_dropping_and_merging():
    rng = random.Random(1)
    series = Series()
    copies = []
    for end in range(0, 2 * FINE_SECONDS, 60):
        series.add(end - rng.uniform(1, 600), end, rng.random(), 1.0)
        if end % 1200 == 0:
            copies.append((series.copy(), series.columns(-600, 15000, 500, 15000)))
    for twin, columns in copies:
        assert twin.columns(-600, 15000, 500, 15000) == columns
    before = series.columns(-600, 15000, 500, 15000)
    series.copy().add(0, 14000, 1e6, 1.0)
    assert series.columns(-600, 15000, 500, 15000) == before


def test_a_copy_of_a_long_series_takes_little_memory():
    series = Series()
    series.add_level(0, FINE_SECONDS, 1.0)
    tracemalloc.start()
    twin = series.copy()
    series.add_level(FINE_SECONDS, FINE_SECONDS + 1, 5.0)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert twin.columns(0, FINE_SECONDS + 1, 1, FINE_SECONDS + 1) == [pytest.approx(1.0)]
    assert used < 16 * FINE_SECONDS / 8  # An eighth of what its seconds take.
