"""What Decode, Draft, GPU and Cache say, on the dashboard and enlarged."""

import re
from dataclasses import replace

import pytest

from llmtop import input_problems, units
from llmtop.model.cache.turn import CAUSE_WORDS, CauseTotals
from llmtop.playback.demo import DEMO
from llmtop.records import Status
from llmtop.simulation import Conditions
from llmtop.ui.panels.cache import cache
from llmtop.ui.panels.decode import decode
from llmtop.ui.panels.draft import draft
from llmtop.ui.panels.gpu import gpu
from llmtop.ui.panels.slots import slots
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import width_of
from tests.support.logs import log_of, run_of
from tests.support.panels import drawn, enlarged, row_with, view_in
from tests.support.screen import StillDemo

GIB = 1 << 30


@pytest.fixture(scope="module")
def demo():
    feed = StillDemo()
    while view_in(feed.run).streams < 2:
        feed.advance(1)
    return view_in(feed.run)


def test_a_lone_slot_has_the_rate_that_decode_shows():
    feed = StillDemo(scenario=replace(DEMO, conditions=lambda time: Conditions(clients=1)))
    compared = 0
    for _ in range(20):
        feed.advance(1)
        view = view_in(feed.run)
        if view.rate_now and view.streams == 1:
            figure = units.rate(view.rate_now)
            assert f"{figure} tok/s" in drawn(decode, view, 22, 4)
            assert figure in row_with(drawn(slots, view, 56), "decode").split()
            compared += 1
    assert compared >= 5


def test_only_its_own_label_stands_beside_the_big_figure(demo):
    _, top, middle, bottom, below, *_ = drawn(decode, demo).splitlines()
    assert middle.endswith("tok/s") and bottom.endswith("all 2 streams")
    assert not re.search(r"\d", top + middle)
    assert below.startswith(f"{units.rate(demo.rates.per_stream)} each")


def test_an_unloaded_model_has_no_rate():
    run = StillDemo().run
    server = run.session.servers[0]
    assert view_in(run).rates
    server.set_status(Status(server.now, server.group, "", "http", "absent", "the router has unloaded this model"))
    view = view_in(run)
    assert view.rates is None and view.last_finished is None and view.rate_now is None


def test_one_of_a_thing_is_singular_and_a_sentence_has_one_full_stop():
    text = enlarged(decode, view_in(run_of(log_of({}))))
    assert "1 request " in text and not re.search(r"\b1 (requests|streams)", text)
    assert input_problems.describe(Status(0, "", "", "log", "down", "no permissions.")).endswith(" permissions.")


def test_draft_says_why_only_the_first_position_shows(demo):
    view = replace(demo, by_position=(0.8,), facts=demo.facts._replace(draft_length=4))
    assert "token 1" not in drawn(draft, view) and "This build" in enlarged(draft, view)
    assert "build" not in enlarged(draft, replace(view, facts=demo.facts._replace(draft_length=1)))


@pytest.mark.parametrize("per_request", [True, False])
def test_draft_keeps_the_totals_when_the_latest_work_drafted_nothing(per_request):
    view = view_in(run_of(log_of({"accepted": 90, "drafted": 180})))
    undrafted = view.rates._replace(acceptance=None, tokens_per_step=1)
    view = replace(view, basis="last request", rates=undrafted, last_finished=undrafted, per_request=per_request)
    text = drawn(draft, view, 24, 4)
    assert "whole run" in text and "50% accepted" in text and "90 of 180" in text


def test_the_rate_and_acceptance_by_prompt_size():
    shallow = {"prompt": 500, "seconds": 4.0, "accepted": 135}
    deep = {"prompt": 8000, "seconds": 8.0, "accepted": 45, "slot": 1}
    view = view_in(run_of(log_of(shallow, shallow, deep)))
    rates = enlarged(decode, view)
    assert re.search(r"≤1k ━+ 50.0  2 requests", rates) and re.search(r"~8k ━+─+ 25.0  1 request", rates)
    shares = enlarged(draft, view)
    assert re.search(r"≤1k \S+ 75%", shares) and re.search(r"~8k \S+ 25%", shares)


def test_earlier_launches_stand_under_the_shown_one():
    view = view_in(run_of(log_of({"seconds": 4.0}, {"seconds": 8.0})))
    view.requests[1].launch = 1
    (first,) = view.launches
    first = first._replace(setup=first.setup._replace(settings={"--ubatch-size": "512"}))
    second = first._replace(number=1, setup=first.setup._replace(settings={"--ubatch-size": "64"}))
    text = enlarged(decode, replace(view, launches=(first, second), launch=1))
    assert re.search(r"launch 2 \S+ 25.0 .*64.*\nlaunch 1 \S+ 50.0", text)


def test_the_costliest_cause_of_re_reads_comes_first():
    causes = {"evicted": CauseTotals(1, 2000, 2.0), "slot_taken": CauseTotals(1, 9000, 9.0)}
    text = enlarged(cache, replace(view_in(run_of(log_of({}))), missed_requests=2, miss_causes=causes))
    worst, other = (row for row in text.splitlines() if row.startswith("1 request"))
    assert "~9.0 s" in worst and CAUSE_WORDS["slot_taken"] in worst and "~2.0 s" in other


def test_the_parts_of_the_vram_count_once(demo):
    (card,) = demo.gpus
    sample = card.sample._replace(memory_used=20 * GIB, memory_free=4 * GIB)
    memory = {"CUDA0": {"weights": 12 * GIB, "kv": 4 * GIB}, "CPU_Mapped": {"weights": 3 * GIB}}
    view = replace(demo, gpus=[card._replace(sample=sample, server_bytes=18 * GIB)], memory=memory)
    text = enlarged(gpu, view)
    parts = dict(re.findall(r"(weights|KV cache|rest of server|other programs|free) +[━─]+ +(\S+) GiB", text))
    assert parts == {
        "weights": "12.0",
        "KV cache": "4.0",
        "rest of server": "2.0",
        "other programs": "2.0",
        "free": "4.0",
    }
    assert "Power and clock" in text and "What else fits?" in text


@pytest.mark.parametrize("panel", [decode, draft, gpu, cache])
@pytest.mark.parametrize("room", [Room(6, 1), Room(136, 1), Room(36, 8), Room(76, 18), Room(196, 54)])
def test_an_enlarged_panel_stays_in_its_room(demo, panel, room):
    for view in (demo, replace(demo, gpus=demo.gpus * 8)):
        lines = panel(view, room, ViewState(page=panel.__name__)).lines
        assert 0 < len(lines) <= room.height
        assert room.width < 76 or max(map(width_of, lines)) <= room.width


def test_a_whole_log_has_the_whole_logs_ttft():
    view = view_in(run_of(log_of(*[{"prompt": 9000}] * 10, *[{"prompt": 200}] * 10)))
    assert "prefill 1,000 tok/s   mean TTFT 4.6 s" in drawn(decode, view)


def test_a_table_of_cards_that_is_cut_keeps_its_units(demo):
    text = drawn(gpu, replace(demo, gpus=demo.gpus * 8), 32, 7)
    assert "power W" in text and "6 of 8 cards" in text
