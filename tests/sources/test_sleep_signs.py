"""What the sleep guard is told, and that no waking route gets past it."""

import time

import pytest

from llmtop.records import LogEntries, Status
from llmtop.sources.activity import Activity
from llmtop.sources.http.asker import Asker
from llmtop.sources.http.client import Client
from llmtop.sources.hub import Hub
from llmtop.sources.spec import parse_endpoint
from llmtop_parsers import events as ev
from llmtop_parsers.log import LogParser
from llmtop_parsers.routes import json_route
from tests.support.logs import capture_text, request_lines


def tracking():
    activity = Activity()
    activity.track("rig")
    return activity


@pytest.mark.parametrize("capture", ["b5649-draft-mixed", "b8646-draft-mixed", "b9222-mtp-mixed", "2026-12-ladder-32"])
def test_a_log_shows_work_from_each_start_and_none_at_its_end(capture):
    activity = tracking()
    starts = 0
    for entry in LogParser().feed(capture_text(capture).splitlines()):
        # A log may be too quiet to say that all slots are idle.
        if not isinstance(entry.event, ev.Idle):
            activity.read(LogEntries(0.0, "rig", (entry,)))
        if isinstance(entry.event, ev.Started):
            starts += 1
            assert entry.event.slot in activity.of("rig", "").tasks
    assert starts and activity.of("rig", "").tasks == {}


def test_a_server_that_goes_down_in_mid_request_shows_no_work():
    activity = tracking()
    entries = LogParser().feed(request_lines(1, 10))
    start = next(entry for entry in entries if isinstance(entry.event, ev.Started))
    activity.read(LogEntries(0.0, "rig", (start,)))
    assert activity.of("rig", "").tasks
    activity.read(Status(1.0, "rig", "", "http", "down"))
    assert not activity.of("rig", "").tasks


def test_a_request_whose_end_the_log_lost_is_over_once_the_slots_stay_idle():
    logged = tracking().of("rig", "")
    logged.read(ev.Started(0, 7))
    idle = ev.Slots((ev.SlotState(0, 7, busy=False, decoding=False, generated=None),))
    logged.read_slots(100.0, idle)
    assert logged.tasks
    logged.read_slots(160.0, idle)
    assert not logged.tasks


@pytest.mark.parametrize(
    ("wakes", "guard", "asked"),
    [(True, None, False), (True, lambda _: False, False), (True, lambda _: True, True), (False, lambda _: False, True)],
)
async def test_a_route_that_wakes_is_asked_only_if_a_guard_allows_it(stand_in, wakes, guard, asked):
    server = stand_in({"/new": {}})
    route = json_route("/new", {}, lambda _: [ev.Idle()])._replace(wakes=wakes)
    asker = Asker(Hub(lambda _: None), "rig", Client(parse_endpoint(server.url), 5), time.time)
    await asker.ask("vllm", route, guard=guard)
    assert server.paths == ({"/new"} if asked else set())
    assert asker.state("new") == ("ok" if asked else "resting")
