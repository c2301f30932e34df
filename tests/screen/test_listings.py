"""The pages that are long lists, and the headline, as plain lines."""

import re
from dataclasses import replace

import pytest

from llmtop.commands.launch_comparison import compare_launches
from llmtop.model.cache.turn import Turn
from llmtop.model.notes import Note
from llmtop.model.requests.request import Request
from llmtop.snapshot import snapshot_of
from llmtop.ui import bars
from llmtop.ui.copying import copy_of
from llmtop.ui.listings.comparison import comparison
from llmtop.ui.listings.conversations import conversations
from llmtop.ui.listings.events import events
from llmtop.ui.listings.findings import findings
from llmtop.ui.listings.history import history, load_rows
from llmtop.ui.listings.request import request
from llmtop.ui.listings.requests import requests
from llmtop.ui.listings.servers import servers
from llmtop.ui.panels import requests as table
from llmtop.ui.panels.events import events as events_panel
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import fit
from llmtop_widgets.listing import ByIndex
from tests.history.support import Watch, launch_lines
from tests.model.test_gpu_rules import HOT, run_on
from tests.model.test_speed_rules import launch
from tests.support.field import FIELD
from tests.support.logs import log_of, run_of, stamp
from tests.support.screen import watching
from tests.support.tools import REPOSITORY

WIDTH = 76
BAD_DRAFTS = {"accepted": 20, "drafted": 360, "seconds": 8.0}
CAPPED = {"limit_w": 230, "power_w": 229, "throttles": ("power",)}


def view_of(log):
    return snapshot_of(run_of(log)).servers[0]


def case(name):
    return view_of((REPOSITORY / "tests/data/cases" / f"{name}.log").read_bytes())


def on_gpus(cards, seconds=20):
    return snapshot_of(run_on(cards, seconds=seconds)).servers[0]


def texts(lines, width=WIDTH):
    return ["".join(text for text, _ in fit(line, width)).rstrip() for line in lines]


def words(listing, width=WIDTH):
    """All that it shows, with its wrapping undone. Nothing may be cut."""
    text = " ".join(" ".join(texts([*listing.header, *listing.lines], width)).split())
    assert "…" not in text
    return text


def headline(view):
    return texts(bars.headline(view, view.findings, [], Room(80, 2), watching=True).lines, 80)


def test_lines_are_built_only_when_asked_for():
    built = []
    lines = ByIndex(5000, lambda index: built.append(index) or index)
    assert (len(lines), lines[-1], lines[10:12], built) == (5000, 4999, [10, 11], [4999, 10, 11])
    with pytest.raises(IndexError):
        lines[5000]


def test_a_saved_logs_headline_is_its_gravest_finding_though_that_has_cleared():
    view = view_of(log_of(*[{}] * 24, *[BAD_DRAFTS] * 6, *[{}] * 40))
    assert not any(finding.is_open for finding in view.findings)
    assert re.fullmatch(r" ▲ Decode fell \d+%: draft acceptance 61% → 6%\.", headline(view)[0])
    assert headline(view_of(log_of({}))) == [" ✓ No warnings in this log"]


def test_a_live_headline_lets_go_of_a_cleared_finding():
    assert "No open findings · 1 cleared" in headline(on_gpus(lambda second: [HOT if second < 15 else {}], 45))[0]


def test_the_headlines_command_is_never_cut():
    point, step = headline(on_gpus([CAPPED | {"on_battery": True}]))
    assert point == " ▲ On battery, GPU 0 is held back by its 230 W limit (default 350 W)."
    assert step.endswith(" sudo nvidia-smi -i 0 -pl 350")


@pytest.mark.skipif(not FIELD.is_dir(), reason="users' runs are not beside this checkout")
async def test_the_first_screen_of_an_agents_log_tells_of_the_time_read_again():
    async with watching(FIELD / "45b18307.log.gz", size=(80, 24)) as screen:
        await screen.shows("~28% of the busy time went on reading prompts again: ~10.4 min.")


def test_a_finding_is_told_in_words_with_its_cost_and_episodes():
    view = view_of(log_of(*[{}] * 24, *[BAD_DRAFTS] * 6, *[{}] * 40, *[BAD_DRAFTS] * 9))
    text = words(findings(view, WIDTH, ViewState()))
    assert "61%" in text and "=" not in text
    assert re.search(r"Cost ~[\d.]+ s in all, ~[\d.]+ s in the worst episode When 2 times: .* to the log's end", text)


def test_a_finding_of_one_moment_has_one_time():
    view = view_of(log_of(*[{}] * 24, *[BAD_DRAFTS] * 6))
    view = replace(view, findings=[view.findings[0]._replace(spans=((339.0, 339.2),))])
    assert words(findings(view, WIDTH, ViewState())).endswith(f"When at {view.clock.text(339)}")


def test_each_finding_is_one_row_with_a_command_to_copy():
    view = on_gpus([CAPPED, HOT])
    keys = list(dict.fromkeys(filter(None, findings(view, WIDTH, ViewState()).keys)))
    commands = [copy_of(view, key).text for key in keys]
    assert commands == ["nvidia-smi -i 1 -q -d TEMPERATURE", "sudo nvidia-smi -i 0 -pl 350"]
    assert copy_of(view).text == commands[0]
    assert copy_of(view_of(log_of({}))) is None


@pytest.mark.parametrize("width", [36, 76, 196])
def test_events_wrap_on_the_page_and_in_the_panel(width):
    text = " ".join(f"word{number}" for number in range(30))
    view = replace(view_of(log_of({})), notes=(Note(1.0, "error", "old"), Note(2.0, "error", text)))
    listing = events(view, width, ViewState())
    assert text in words(listing, width) and words(listing, width).endswith("old")
    assert events_panel(view, Room(width, 30), ViewState()).lines == list(listing.lines)


def test_the_narrowest_requests_panel_keeps_the_rate_and_the_acceptance():
    header, row = texts(table.requests(view_of(log_of({"cached": 900})), Room(42, 5), ViewState()).lines, 42)
    assert header.split()[:4] == ["prompt", "tok/s", "accept", "TTFT"]
    assert row.split() == ["~940", "50.0", "61%", "40", "ms"]


def test_requests_have_a_time_and_restarts_a_divider():
    view = view_of(launch({}, {}, model="a") + launch({}, model="b"))
    listing = requests(view, WIDTH, ViewState())
    newest, divider, *older = texts(listing.lines)
    assert "── restarted as launch 2: model a → b ──" in divider and len(older) == 2
    assert newest.split()[0] == view.clock.text(view.requests[-1].started) != "–"
    assert [key is None for key in listing.keys] == [False, True, False, False]
    assert [table.request_at(view, ViewState(), y) for y in (1, 2, 4)] == [None, view.requests[1], None]
    assert None not in requests(view, WIDTH, ViewState(sort=2)).keys


def test_a_cancelled_request_says_what_is_known_and_is_an_event():
    view = view_of(
        f"{stamp(1)} I slot launch_slot_: id  0 | task 7 | processing task, is_child = 0\n"
        f"{stamp(4)} I slot print_timing: id  0 | task 7 | n_decoded =    120, tg =  40.00 t/s\n"
        f"{stamp(5)} W srv          stop: cancel task, id_task = 7\n"
        f"{stamp(5)} I slot      release: id  0 | task 7 | stop processing: n_tokens = 200, truncated = 0\n"
    )
    told = "cancelled by its client after ~4.0 s, with ≥120 tokens generated"
    assert told in words(events(view, WIDTH, ViewState()))
    assert told in words(request(view, WIDTH, ViewState(request=view.requests[0].number)))
    assert re.search(r"≥120 .* cancelled after ~4.0 s", words(requests(view, 136, ViewState()), 136))


def test_conversations_list_turns_under_their_cause_and_its_fix():
    view = case("clock-in-the-system-prompt")
    listing = conversations(view, WIDTH, ViewState())
    text = words(listing)
    missed = [one for one in view.requests if one.miss_cause]
    assert f"lost in {len(missed)} turns: likely the client changed the start of its prompt → Move what changes" in text
    assert "── Conversation 1 ·" in text and text.count("prompt changed") == len(missed)
    assert {one.number for one in missed} <= set(listing.keys)
    assert "Next Move what changes" in words(request(view, WIDTH, ViewState(request=missed[0].number)))


def test_the_costliest_conversation_is_first_and_the_others_keep_their_places():
    costly = Request(1, 0, 1, 1.0, processed=900, prompt_seconds=9, missed_tokens=800, miss_cause="evicted")
    costly.turn = Turn(1, 1)
    chats = [Request(number, 0, number, 2.0, turn=Turn(chat, 1)) for number, chat in ((2, 2), (3, 3), (4, 2))]
    for listed in (chats[:2], chats):
        view = replace(view_of(log_of({})), requests=[costly, *listed])
        assert re.findall(r"Conversation (\d)", words(conversations(view, WIDTH, ViewState()))) == ["1", "3", "2"]


def test_no_conversation_is_explained():
    view = replace(view_of(log_of({})), requests=[])
    assert "No conversation yet" in words(conversations(view, WIDTH, ViewState()))
    assert "llmtop URL server.log" in words(conversations(replace(view, sources={}), WIDTH, ViewState()))


@pytest.mark.parametrize("page", [requests, conversations])
def test_a_long_list_builds_only_the_rows_in_view(page, monkeypatch):
    many = [Request(number, 0, number, number, "completed", turn=Turn(1, number)) for number in range(1, 5001)]
    view = replace(view_of(log_of({})), requests=many)
    timed = []
    monkeypatch.setattr(type(view.clock), "text", lambda clock, time: timed.append(time) or "0:00")
    listing = page(view, WIDTH, ViewState())
    assert len(listing.lines) == len(listing.keys) >= 5000
    assert len(listing.lines[100:120]) == len(timed) == 20


def test_the_overview_names_a_servers_trouble():
    listing = servers(snapshot_of(run_on([CAPPED])), WIDTH, ViewState())
    assert texts(listing.lines)[0].endswith("▲ Power cap") and list(listing.keys) == [0]


def test_an_empty_history_says_how_it_fills():
    assert "It fills as llmtop" in words(history(load_rows(), WIDTH))


def test_two_launches_of_the_history_are_listed_and_compared():
    for start, tokens, context in ((1.79e9, 400, 8192), (1.7901e9, 200, 4096)):
        first, *rest = launch_lines("qwen", tokens, requests=8)
        sized = f"{stamp(0.2)} I srv    load_model: initializing, n_slots = 1, n_ctx_slot = {context}"
        Watch(start=start).log([first, sized, *rest]).tick(3).close()
    rows = load_rows()
    listing = history(rows, 136, [1, 2])
    newer, older = texts(listing.lines, 136)
    assert list(listing.keys) == [2, 1]
    assert re.match(r"B +@2 .* qwen .* 50.0 .* 8,?192 → 4,?096", newer) and re.match(r"A +@1 .* 99.9 ", older)
    data = compare_launches([1, 2])
    for width in (WIDTH, 136):
        text = words(comparison(data, width), width)
        assert data.verdicts[0] in text and "decode, tok/s 99.9 50.0 0.50×" in text
