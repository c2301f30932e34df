"""How sure a cause of re-reading is, and that a chat is not taken for another."""

import gzip
import io
import random
import re
from itertools import permutations

import pytest

from llmtop.reports.output import write_report
from llmtop.reports.report import summarise
from tests.model.test_conversations import (
    EVICTION,
    NO_CHECKPOINT,
    appending,
    ask,
    column,
    finding_of,
    log_of,
    lost,
    summary,
)
from tests.support.logs import run_of, summary_of
from tests.support.tools import REPOSITORY, warnings_of

CACHE_ON = "srv load_model: prompt cache is enabled, size limit: 8192 MiB"
OLD_BUILD = "llama_context: n_ctx_per_seq = 16384"
CACHE_OFF = "srv load_model: prompt cache is disabled - use `--cache-ram N` to enable it"


def real_log(name):
    """A real llama-server's log under a scripted client."""
    return gzip.decompress((REPOSITORY / f"tests/data/conversations/{name}.log.gz").read_bytes()).decode()


def causes_of(found):
    return found["servers"][0]["conversations"]["causes"]


def text_of(found):
    text = io.StringIO()
    write_report(found, "text", text)
    return " ".join(text.getvalue().split())


# The tokens are the client's own count: all that it had sent or received before, less what the server said it reused.
@pytest.mark.parametrize(
    ("name", "cause", "tokens", "conversations"),
    [
        ("clock-moved-default-slots", "prompt_changed", 5147, 3),
        ("clock-moved-short-messages", "prompt_changed", 2394, 3),
        ("clock-ends-system-prompt-b8646", "prompt_changed", 3305, 3),
        ("clock-in-chat-of-like-size", "prompt_changed", 5625, 2),
        ("sliding-window", "history_trimmed", 5547, 1),
        ("two-chats-one-slot", "slot_taken", 4402, 2),
        ("three-chats-small-cache", "evicted", 13_164, 3),
        ("three-chats-of-like-size-evicted", "evicted", 19_053, 3),
        ("three-chats-same-start", "slot_taken", 12_720, 3),
        ("cancelled-request-between", "slot_taken", 4012, 1),
        ("retry-after-full-cache", "cache_full", 1262, 1),
        ("hybrid-edited-tail", "no_checkpoint", 3619, 1),
    ],
)
def test_real_logs_give_the_cause_and_the_cost_that_the_client_knows(name, cause, tokens, conversations):
    found = summary_of(real_log(name))
    (only,) = causes_of(found)
    assert (only["cause"], only["is_stated"]) == (cause, cause == "no_checkpoint")
    assert only["reread_tokens"] == pytest.approx(tokens, rel=0.05)
    assert found["servers"][0]["conversations"]["count"] == conversations


def test_with_caching_off_a_clock_is_not_blamed():
    assert [cause["cause"] for cause in causes_of(summary_of(real_log("no-cache-prompt")))] == ["cache_off"]


def test_new_chats_with_the_same_instructions_are_each_their_own():
    found = summary_of(real_log("new-chats-same-instructions"))
    assert column(found, "conversation") == [1] * 4 + [2] * 5 + [3] * 2 + [4] * 4
    assert not causes_of(found)


@pytest.mark.parametrize("shared", [0, 4900])
@pytest.mark.parametrize("opening", [5400, 5850, 6100, 6500])
def test_a_new_chat_of_an_old_ones_size_is_not_its_turn(opening, shared):
    found = summary([*appending(5000, 4), ask(opening, shared), *appending(opening, 3)[1:]])
    assert column(found, "conversation") == [1] * 4 + [2] * 3
    assert not causes_of(found)


def test_a_join_is_taken_back_when_the_server_reuses_the_turn_that_it_superseded():
    log = real_log("three-healthy-chats")
    openings = "processing task".join(log.split("processing task")[:4])
    assert "prompt_reprocessing" in warnings_of(summary_of(openings))
    run = run_of(log)
    found = summarise(run)
    assert (found["findings"], causes_of(found), lost(found)) == ([], [], 0)
    assert column(found, "conversation") == [1, 2, 3] * 4
    assert column(found, "turn") == [turn for turn in (1, 2, 3, 4) for _ in range(3)]
    tracker = run.session.servers[0].launch.conversations
    assert (tracker.count, tracker.later_turns, tracker.resumed_turns, tracker.last_miss) == (3, 9, 9, None)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_joined_chats_come_apart_in_whatever_order_they_carry_on(order):
    chats = [[turn | {"slot": slot} for turn in appending(5000 + 200 * slot, 3)] for slot in range(3)]
    found = summary([chat[0] for chat in chats] + [turn for slot in order for turn in chats[slot][1:]])
    assert (found["findings"], lost(found)) == ([], 0)
    assert column(found, "turn") == [1, 1, 1] + [2, 3] * 3


def test_taking_back_one_join_keeps_what_was_read_again_before():
    clock = [ask(12_000 + 300 * turn) for turn in range(4)]
    mended = appending(12_900, 3)[1:]
    found = summary([*clock, *mended, ask(13_800, slot=1), ask(13_900, 13_599)])
    assert column(found, "reread_cause") == [None] + ["prompt_changed"] * 3 + [None] * 4
    assert column(found, "turn")[-2:] == [None, 7]


@pytest.mark.parametrize("start", [0, 3000])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_unrelated_long_chats_raise_no_warning(start, is_shuffled):
    for seed in range(20):
        rng = random.Random(seed)
        chats = [appending(rng.randint(13_500, 16_500), rng.randint(2, 6), rng.randint(150, 700)) for _ in range(4)]
        for chat in chats[1:]:
            chat[0] = ask(chat[0]["prompt"], start)
        slots = [slot for slot, chat in enumerate(chats) for _ in chat]
        if is_shuffled:
            rng.shuffle(slots)
        assert not warnings_of(summary([chats[slot].pop(0) | {"slot": slot} for slot in slots], [CACHE_ON])), seed


def test_side_requests_that_grow_are_no_chat():
    turns = enumerate(appending(2400, 8))
    found = summary([one for index, turn in turns for one in (turn, ask(300 + 20 * index, slot=1, reply=8))])
    assert (found["findings"], lost(found)) == ([], 0)


@pytest.mark.parametrize("chats", [2, 3, 5, 8])
@pytest.mark.parametrize(("start", "lines", "cause"), [(1500, (), "slot_taken"), (0, (EVICTION,), "evicted")])
def test_chats_that_take_turns_are_told_apart(chats, start, lines, cause):
    rng = random.Random(chats)
    sizes = rng.sample(range(1700, 2400, 80), chats)
    requests = []
    for _ in range(6):
        requests += [ask(size, start, reply=10, lines=lines) for size in sizes]
        sizes = [size + rng.randint(30, 90) for size in sizes]
    found = summary(requests, [CACHE_ON])
    assert column(found, "reread_cause") == [None] * chats + [cause] * 5 * chats
    assert column(found, "turn") == [turn for turn in range(1, 7) for _ in range(chats)]
    assert found["servers"][0]["conversations"]["count"] == chats


def test_a_chat_that_begins_to_change_its_prompt_stays_one_conversation():
    found = summary([*appending(5000, 3), *(ask(size) for size in (5900, 6200, 6500))])
    assert column(found, "turn") == [1, 2, 3, 4, 5, 6]
    assert column(found, "reread_cause")[3:] == ["prompt_changed"] * 3


def test_a_second_chat_with_a_clock_is_no_trim_of_a_first_with_one():
    chat = [ask(15_000 + 900 * turn, 10) for turn in range(6)]
    assert set(column(summary(chat + chat), "reread_cause")) == {None, "prompt_changed"}


@pytest.mark.parametrize("instructions", [500, 3000, 15_000])
def test_a_clock_after_long_instructions_is_found_and_jobs_after_them_are_not(instructions):
    chat = summary(ask(instructions + 150 + 270 * turn, instructions) for turn in range(8))
    assert column(chat, "reread_tokens")[1:] == [250 + 270 * turn for turn in range(7)]
    for seed in range(10):
        rng = random.Random(seed)
        sizes = [instructions + rng.randint(20, instructions // 3) for _ in range(40)]
        assert not warnings_of(summary(ask(size, instructions, reply=10) for size in sizes)), seed


def test_a_cause_that_rests_on_one_prompt_says_so():
    assert "opened a new chat" in finding_of(summary([*appending(12_000, 3), ask(12_900)]))["message"]


def test_a_stated_cause_is_a_fact_everywhere():
    found = summary([ask(9000), ask(9000, shared=8990, lines=[NO_CHECKPOINT])])
    assert "Cause: the model had no checkpoint" in finding_of(found)["message"]
    assert column(found, "reread_cause_is_stated") == [None, True]
    assert "likely" not in text_of(found).lower()


def test_an_inferred_cause_is_likely_everywhere():
    run = run_of(log_of([ask(5000 + 130 * turn) for turn in range(4)]))
    text = text_of(summarise(run))
    assert "Likely cause: the client changed" in text
    assert "likely prompt changed" in text
    (server,) = run.session.servers
    assert "lost: likely the client changed" in server.notes[-1].text


@pytest.mark.parametrize(
    ("opening", "lines", "cause", "other"),
    [
        ([CACHE_OFF], [], "slot_taken", None),
        ([CACHE_ON], [EVICTION], "evicted", None),
        ([CACHE_ON], [], "prompt_changed", None),
        ([], [], "slot_taken", "evicted"),
        ([OLD_BUILD], [], "slot_taken", None),
        ([OLD_BUILD, CACHE_ON], [], "prompt_changed", None),
    ],
)
def test_a_log_that_hides_its_prompt_cache_fits_two_causes(opening, lines, cause, other):
    found = summary([*appending(8000, 2), ask(60, lines=lines), ask(8600)], opening)
    assert [(one["cause"], one["other_cause"]) for one in causes_of(found)] == [(cause, other)]
    assert ("-lv 4" in finding_of(found)["message"]) == (other is not None)


def test_chats_that_were_never_reused_may_have_been_changed_by_their_client():
    found = summary([ask(start + 130 * turn) for turn in range(4) for start in (5000, 9000)], [CACHE_OFF])
    assert re.search("took the slot, or the client changed.* nothing between", finding_of(found)["message"])
    assert text_of(found).count("To tell which") == 1


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"--cache-ram": "0"}, ("slot_taken", False, None)),
        ({"--cache-ram": "512"}, ("evicted", False, "prompt_changed")),
        ({"--cache-prompt": "off"}, ("cache_off", True, None)),
    ],
)
def test_the_command_line_settles_what_the_log_hides(settings, reason):
    (server,) = run_of(log_of([*appending(8000, 2), ask(60)])).session.servers
    (later,) = run_of(log_of([ask(8600)])).session.servers
    (request,) = later.requests
    request.started = None
    server.launch.loaded.set_command(tuple(settings.items()))
    server.launch.conversations.add(request)
    assert request.reread.reason == reason


def test_a_log_that_hides_checkpoints_fits_two_causes():
    message = finding_of(summary([ask(9000), ask(9000, shared=8990)]))["message"]
    assert re.search("Likely cause: prompt caching is off, or the model.*-lv 4", message)
