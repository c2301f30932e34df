"""The timeline's lanes, from logs and from the simulator."""

from dataclasses import replace

import pytest

from llmtop import units
from llmtop.playback.demo import DEMO
from llmtop.records import Reply, Status, Tick
from llmtop.simulation import Conditions
from llmtop.snapshot import Clock, snapshot_of
from llmtop.ui.panels.timeline import timeline, window_of
from llmtop.ui.panels.timeline.columns import server_columns
from llmtop.ui.state import Room, ViewState
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_widgets.chart import LABEL_WIDTH, SCALE_WIDTH
from tests.model.test_reread_causes import real_log
from tests.support.logs import log_of, new_run, run_of
from tests.support.screen import StillDemo
from tests.support.tools import REPOSITORY

CLOCK_IN_PROMPT = (REPOSITORY / "tests/data/cases/clock-in-the-system-prompt.log").read_text()
LABELS = ("tok/s", "prefill", "prefills", "context", "accepted", "queued", "power", "temp")


def view_of(run):
    return snapshot_of(run).servers[0]


def with_stamps(log):
    return replace(view_of(run_of(log)), clock=Clock("uptime"))


def without_stamps(log):
    bare = "".join(line.split(" ", 2)[2] for line in log.splitlines(keepends=True))
    return replace(view_of(run_of(bare)), clock=Clock("requests"))


def lanes(view, width=136, height=16, page="timeline"):
    """The rows of each lane, by its label. The axis, and the rows between lanes, are left out."""
    found = {}
    for line in timeline(view, Room(width, height), ViewState(page=page)).lines:
        row = "".join(text for text, _ in line)
        if (label := row[:LABEL_WIDTH].strip()) in LABELS:
            rows = found.setdefault(label, [])
        if line and line[-1][1].startswith("bold") and line[-1][1] != "bold dim":
            rows.append(row)
    return found


def reading(rows):
    return rows[0][-SCALE_WIDTH:].strip()


def whole(view, width):
    """The columns of the whole run, and the seconds that one stands for."""
    window = window_of(view, ViewState(), width)
    seconds = view.time.busy_s / window.columns if view.clock.axis == "requests" else window.step
    return server_columns(view, window), seconds


@pytest.mark.parametrize("width", [20, 76, 400])
@pytest.mark.parametrize("form", [with_stamps, without_stamps])
def test_the_columns_add_up_to_the_time_account_at_any_width(form, width):
    view = form(log_of(*({"prompt": 950 if n % 7 == 3 else 50} for n in range(200))))
    columns, seconds = whole(view, width)
    assert sum(columns.prefill) * seconds == pytest.approx(view.time.prefill_s, rel=0.01)


def test_a_turn_that_is_recognised_later_is_drawn_as_read_again():
    turns = ({"prompt": 3000 + 260 * n} for n in range(6))
    view = with_stamps(log_of(*turns))
    columns, seconds = whole(view, 136)
    assert any(request.corrections for request in view.requests)
    assert sum(columns.repeated) * seconds == pytest.approx(view.time.prefill_repeated_s, rel=0.001)
    assert all(part <= total + 1e-6 for part, total in zip(columns.repeated, columns.prefill, strict=True))


def test_a_re_read_that_is_taken_back_is_no_longer_drawn():
    view = with_stamps(real_log("three-healthy-chats"))
    assert any(counted for request in view.requests for counted, _ in request.corrections)
    assert not {"▒", "░"} & set("".join(lanes(view)["prefill"]))


def test_prompts_read_again_differ_from_new_ones_without_colour():
    prefill = "".join(lanes(with_stamps(CLOCK_IN_PROMPT))["prefill"])
    assert "▒" in prefill
    assert not {"▒", "░"} & set("".join(lanes(view_of(run_of(log_of({"prompt": 9000}, {}))))["prefill"]))


def test_without_stamps_a_request_is_as_wide_as_it_took():
    view = without_stamps(log_of({"seconds": 1}, {"prompt": 9000, "seconds": 1}, {"seconds": 1}))
    top_row = lanes(view, LABEL_WIDTH + 100 + SCALE_WIDTH)["prefill"][0]
    assert top_row.count("▅") == pytest.approx(75, abs=2)


def test_a_prefill_shows_while_it_runs_and_stays_where_it_was():
    demo = StillDemo(8)
    view = view_of(demo.run)
    window = window_of(view, ViewState(), 136)
    assert reading(lanes(view)["prefill"]) == "3 s"
    assert server_columns(view, window).prefill[-4:] == pytest.approx([1] * 4, abs=0.1)
    for _ in range(20):
        demo.advance(1)
        assert server_columns(view_of(demo.run), window).prefill[-4:] == pytest.approx([1] * 4, abs=0.1)


def test_the_rate_now_is_the_decode_panels():
    demo = StillDemo(20)
    for _ in range(5):
        demo.advance(1)
        view = view_of(demo.run)
        assert reading(lanes(view)["tok/s"]) == units.rate(view.rate_now)


def test_steady_lanes_get_one_row_and_an_empty_queue_none():
    steady = replace(DEMO, conditions=lambda time: Conditions(clients=2))
    shown = lanes(view_of(StillDemo(100, scenario=steady).run), height=40)
    assert [len(shown[label]) for label in ("power", "temp")] == [1, 1]
    assert reading(shown["temp"]) == "77 °C"
    assert "queued" not in shown
    assert "temp" not in lanes(view_of(StillDemo(100, scenario=steady).run), height=40, page=None)


def test_the_dashboard_has_a_lesser_lane_only_where_it_crowds_no_other():
    view = view_of(StillDemo(56).run)
    assert ["context" in lanes(view, height=height, page=None) for height in (15, 24)] == [False, True]


def test_in_little_room_the_telling_lanes_win():
    view = view_of(StillDemo(56).run)
    assert list(lanes(view, 76, 7)) == ["tok/s", "prefill", "accepted", "power"]
    assert list(lanes(view, 76, 5)) == ["tok/s", "power"]
    assert list(lanes(view, 76, 2)) == ["tok/s"]


def test_a_queue_gets_a_lane():
    run = new_run()
    run.apply(Status(0, "s", "", "http", "ok"))
    for second in range(1, 40):
        body = f"llamacpp:requests_processing 1\nllamacpp:requests_deferred {3 if second > 20 else 0}\n"
        run.apply(Reply(second, "s", "", LLAMA_CPP, "/metrics", body))
        run.apply(Tick(second))
    view = view_of(run)
    assert reading(lanes(view)["queued"]) == "3"
    assert view.workload.queue.columns(10, 30, 2, 40) == [0, 3]
    assert "prefill" not in lanes(view)


def test_context_follows_each_requests_depth():
    view = view_of(run_of(log_of({"cached": 1000}, {"cached": 20_000})))
    depths = [depth for depth in whole(view, 136)[0].depth if depth]
    assert [depths[0], depths[-1]] == pytest.approx([1239, 20_239])


@pytest.mark.parametrize("form", [with_stamps, without_stamps])
def test_a_restart_divides_every_lane(form):
    launch = "0.00.000.100 I srv    load_model: loading model 'a.gguf'\n" + log_of({}, {})
    rows = [row for rows in lanes(form(launch * 2)).values() for row in rows]
    places = [row.index("┊") for row in rows if "┊" in row]
    assert len(set(places)) == 1 and len(places) > len(rows) / 2


def test_the_demos_only_loss_is_its_agents_trim_and_it_opens_with_no_warning():
    view = view_of(StillDemo().run)
    assert [request.miss_cause for request in view.requests if request.missed_tokens] == ["history_trimmed"]
    assert [finding.worst.severity for finding in view.findings] == ["info"]


@pytest.mark.parametrize("width", [76, 136, 196])
def test_the_context_reading_is_the_last_requests_at_any_width(width):
    view = without_stamps(log_of(*[{"prompt": 9000}] * 199, {"prompt": 500}))
    assert reading(lanes(view, width)["context"]) == units.count(view.requests[-1].fill)
