"""A prefill in progress shows as one, and a server that has stopped does not."""

import asyncio
import threading

import pytest

from llmtop.monitor import Monitor
from llmtop.playback.live import LivePlayback
from llmtop.records import BUSY_WITH_BATCH, SLOW_S, LogEntries, Status, Tick
from llmtop.sources.attachment import Options
from llmtop.sources.spec import parse_targets
from llmtop.ui.panels.decode import decode
from llmtop.ui.panels.slots import slots
from llmtop.ui.panels.timeline import window_of
from llmtop.ui.panels.timeline.columns import server_columns
from llmtop.ui.state import ViewState
from llmtop_parsers.log import LogParser
from tests.support.logs import new_run, request_lines
from tests.support.panels import drawn, view_in
from tests.support.stand_in import llama_routes
from tests.support.tools import until

HEAD = "id  0 | task 7 |"
START = f"slot launch_slot_: {HEAD} processing task, is_child = 0"
PROGRESS = (
    f"slot print_timing: {HEAD} prompt processing, n_tokens = 2000, progress = 0.40, "
    "t = 10.00 s / 200.00 tokens per second"
)
DECODING = f"slot print_timing: {HEAD} n_decoded = 100, tg = 25.00 t/s"


def live(lines, now, *statuses):
    """`lines` are by the time at which they come."""
    run = new_run()
    parser = LogParser()
    run.apply(Status(0, "s", "", "log", "ok"))
    for time, group in lines.items():
        run.apply(LogEntries(time, "s", tuple(entry._replace(time=time) for entry in parser.feed(group))))
    for status in statuses:
        run.apply(status)
    run.apply(Tick(now))
    return view_in(run)


def busy(time):
    return Status(time, "s", "", "http", "ok", BUSY_WITH_BATCH)


def test_the_log_gives_progress_and_the_least_time_left():
    view = live({100: [START], 110: [PROGRESS]}, 112)
    text = drawn(decode, view)
    assert "s of prefill" in text and "40%  ≥13 s left" in text and "2000 tokens read at 200 tok/s" in text
    assert "prefill 12 s" in drawn(decode, view, 22, 4)
    assert "12 s, ≥13 s left" in drawn(slots, view, 56)
    assert "12 s" in drawn(slots, view, 30) and "…" not in drawn(slots, view, 30)


def test_a_known_size_and_earlier_prompts_give_an_estimate_until_it_runs_out():
    size = f"slot update_slots: {HEAD} new prompt, n_ctx_slot = 32768, n_keep = 0, task.n_tokens = 22000"
    cached = f"slot update_slots: {HEAD} n_tokens = 2000, memory_seq_rm [2000, end)"
    lines = {50: request_lines(1, 0, prompt=1000), 100: [START, size, cached]}
    assert "~55%  ~10 s left" in drawn(decode, live(lines, 110, busy(103)))
    late = live(lines, 125, busy(103)).prefill
    assert (late.elapsed_s, late.share, late.left_s) == (25, None, None)


def test_a_silent_request_is_a_prefill_only_if_the_routes_wait_behind_it():
    assert live({100: [START]}, 108).prefill is None
    view = live({100: [START]}, 108, busy(104))
    assert view.prefill.elapsed_s == 8 and view.sources["http"][-2:] == ("ok", "")


def test_a_lone_prefill_does_not_pass_for_the_last_requests_decode():
    view = live({95: request_lines(1, 0, prompt=1000), 95.5: [START]}, 99, busy(98.5))
    assert view.rate_now is None and view.streams == 0
    text = drawn(decode, view)
    assert "s of prefill" in text and "sharing" not in text


def test_a_prefill_that_only_the_waiting_routes_show_is_on_the_timeline():
    view = live({100: [START]}, 108, busy(104))
    window = window_of(view, ViewState(), 80)
    assert sum(server_columns(view, window).prefill) * window.step == pytest.approx(8, abs=1)


def test_a_log_that_falls_silent_no_longer_shows_a_prefill():
    assert live({100: [START], 110: [PROGRESS]}, 135).prefill
    assert live({100: [START], 110: [PROGRESS]}, 145).slots[0].phase == "busy"


def test_routes_that_wait_behind_a_decode_are_a_stall():
    view = live({100: [START], 105: [DECODING]}, 112, busy(109))
    assert view.prefill is None and view.sources["http"].state == "slow"


async def test_late_slots_are_a_prefill_until_the_server_stops_answering(stand_in):
    server = stand_in(llama_routes())
    run = new_run()
    feed = LivePlayback(Monitor(run, parse_targets([server.url]), Options(interval=0.2, on_screen=True)), None)
    playing = asyncio.create_task(feed.play())

    def hang(handler):
        server.closing.wait(60)

    try:
        await until(lambda: run.session.servers and view_in(run).slots, 20)
        server.routes["/slots"] = hang
        await until(lambda: view_in(run).prefill, 20)
        assert view_in(run).sources["http"].state == "ok" and "prefill ~" in drawn(decode, view_in(run), 22, 4)
        server.routes["/props"] = hang
        await until(lambda: view_in(run).sources["http"].state == "slow", 20)
        assert view_in(run).prefill is None
    finally:
        playing.cancel()
        await asyncio.wait([playing])


async def test_polls_go_on_at_once_after_a_prefill(stand_in):
    server = stand_in(llama_routes())
    answer = server.routes["/slots"]
    run = new_run()
    feed = LivePlayback(Monitor(run, parse_targets([server.url]), Options(interval=0.2, on_screen=True)), None)
    playing = asyncio.create_task(feed.play())
    batch_ended = threading.Event()

    def after_the_batch(handler):
        batch_ended.wait(60)
        return answer(handler) if callable(answer) else answer

    try:
        await until(lambda: run.session.servers and view_in(run).slots, 20)
        server.routes["/slots"] = after_the_batch
        await until(lambda: view_in(run).prefill, 20)
        asked = len(server.seen)
        batch_ended.set()
        # A rest would be as long as the wait was.
        await until(lambda: len(server.seen) > asked + 3, SLOW_S - 0.2)
    finally:
        batch_ended.set()
        playing.cancel()
        await asyncio.wait([playing])
