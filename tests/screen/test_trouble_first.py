"""A small screen shows what a warning is about and what to do, and no screen shows what says nothing."""

import re

import pytest

from llmtop.records import GpuReading, Reply
from llmtop.ui.listings.requests import requests
from llmtop.ui.panels import requests as table
from llmtop.ui.panels.decode import decode
from llmtop.ui.panels.slots import slots
from llmtop.ui.state import ViewState
from tests.screen.test_timeline import lanes
from tests.support.logs import log_of, new_run, run_of
from tests.support.panels import drawn, enlarged, view_in
from tests.support.recordings import scenario, simulated_records
from tests.support.screen import Still, StillDemo, showing

SMALL = (80, 24)


def run_through(records):
    run = new_run()
    for record in records:
        run.apply(record)
    return run


@pytest.fixture(scope="module")
def hot():
    """A card at 73 °C, and then throttling at 93 °C."""

    def heated(record):
        if not isinstance(record, GpuReading):
            return record
        change = {"temperature_c": 73}
        if record.time > 1.8e9 + 30:
            change = {"temperature_c": 93, "throttles": ("thermal",), "clock_mhz": 1200}
        return record._replace(gpus=tuple(one._replace(**change) for one in record.gpus))

    return run_through(map(heated, simulated_records(scenario(), 50)))


@pytest.fixture(scope="module")
def queue():
    """Three requests wait for the one slot."""

    def queued(record):
        if not isinstance(record, Reply):
            return record
        return record._replace(body=record.body.replace("requests_deferred 0", "requests_deferred 3"))

    return run_through(map(queued, simulated_records(scenario(), 60)))


async def test_heat_has_its_lane_and_its_next_step(hot):
    async with showing(Still(hot), SMALL) as screen:
        assert re.search(r"temp .* 93 °C", screen.panel("timeline"))
        assert "→ " in screen.panel("headline")


def test_the_scale_of_temperature_shows_a_rise(hot):
    rows = lanes(view_in(hot), page=None)["temp"]
    drawn_in = [y for y, row in enumerate(rows) if set(row) & set("▁▂━▔")]
    assert rows[1].startswith("70–100") and drawn_in[-1] - drawn_in[0] >= len(rows) / 2


async def test_a_queue_has_its_lane_and_its_count(queue):
    async with showing(Still(queue), SMALL) as screen:
        assert re.search(r"queued .* 3 ", screen.panel("timeline")) and "3 queued" in screen.panel("decode")


def test_the_enlarged_slots_show_the_queue(queue):
    view = view_in(queue)
    text = enlarged(slots, view, 76, 18)
    assert re.search("Waiting now +3 requests", text) and "with the wait" in text and "Over time" in text
    assert "No request was seen to wait" in enlarged(slots, view_in(StillDemo().run))
    assert "Unknown" in enlarged(slots, view_in(run_of(log_of({}))))


async def test_a_drop_in_acceptance_has_its_lane_and_its_column_until_other_trouble_comes():
    feed = StillDemo(21)
    async with showing(feed, SMALL) as screen:
        assert "accepted" in screen.panel("timeline") and "accept" in screen.panel("requests")
    feed.advance(35)
    shown = lanes(view_in(feed.run), 76, 7, page=None)
    assert len(shown["power"]) > len(shown.get("accepted", []))


async def test_the_headline_borrows_a_row_only_for_trouble_and_no_page_gives_a_step_twice():
    feed = StillDemo()
    async with showing(feed, SMALL) as screen:
        assert screen.app.panels["headline"].place.height == 1
        feed.advance(56)
        await screen.shows("-pl 350", "headline")
        await screen.pilot.resize_terminal(140, 44)
        await screen.press("f")
        assert "→" not in screen.panel("headline") and "-pl 350" in screen.panel("findings")


def test_columns_that_only_a_log_fills_are_left_out_without_one():
    view = view_in(run_through(simulated_records(scenario(logged=False), 20)))
    header = drawn(table.requests, view, 76).splitlines()[1].split()
    assert "reply" in header and "tok/s" in header and "TTFT" not in header


@pytest.mark.parametrize("drafted", [0, 180])
def test_figures_of_drafts_are_shown_only_with_a_drafter(drafted):
    view = view_in(run_of(log_of(*[{"drafted": drafted, "accepted": drafted // 2}] * 3)))
    (header,) = requests(view, 196, ViewState(page="requests")).header
    titles = {text for text, _ in header}
    assert [title in titles for title in ("steps/s", "tok/step", "accept")] == [bool(drafted)] * 3
    assert ("tok/step" in drawn(decode, view)) == bool(drafted)
