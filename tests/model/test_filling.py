"""The note on a conversation that is about to fill its context."""

import pytest

from llmtop.findings.finding import Wish
from tests.model.test_conversations import appending, ask, log_of, summary
from tests.model.test_reread_causes import real_log
from tests.support.logs import run_of, summary_of

SLOT = ["slot load_model: id  0 | task -1 | new slot, n_ctx = 8192"]
# It ends at 7,300 tokens.
CHAT = appending(3000, 15)


def note_of(found):
    return next((finding for finding in found["findings"] if finding["kind"] == "context_filling"), None)


def test_a_real_chat_is_told_four_turns_ahead_until_it_overflows():
    turns = real_log("chat-overflows").split("processing task")
    notes = [note_of(summary_of("processing task".join(turns[:end]))) for end in range(2, len(turns) + 1)]
    assert [note and note["evidence"]["turns_left"] for note in notes] == [None] * 4 + [4, 4, 2, 1, 0, None]
    assert [finding["kind"] for finding in summary_of(real_log("chat-overflows"))["findings"]] == ["context_overflow"]


def test_it_is_a_note_that_wishes_for_more_context():
    (finding,) = run_of(log_of(CHAT, SLOT)).tracker.findings()
    assert finding.verdict.severity == "info"
    assert "room for ~2 more turns" in finding.verdict.message
    assert finding.verdict.wishes == (Wish("more context", need=7300, growth=300),)


def test_other_requests_in_between_do_not_end_it():
    others = [request | {"slot": 1} for request in appending(500, 3)]
    assert note_of(summary([*CHAT, *others], SLOT))["open"]


@pytest.mark.parametrize(
    "after",
    [
        [ask(6900, 1000), *appending(6900, 3)[1:]],
        [ask(4000, 1000), *appending(4000, 13)[1:]],
        appending(3000, 10, step=150),
        appending(600, 2),
        [request | {"slot": 1} for request in (ask(3100, 2800), *appending(3100, 2)[1:])],
    ],
    ids=[
        "trims a little",
        "compacts, and fills up again",
        "a new chat",
        "starts small in its slot",
        "starts anew elsewhere",
    ],
)
def test_it_is_withdrawn_when_the_client_makes_room(after):
    assert note_of(summary([*CHAT, *after], SLOT)) is None


def test_it_comes_back_with_the_conversation():
    back = ask(7500, 7299, shared=0)
    assert note_of(summary([*CHAT, *appending(600, 2), back], SLOT))["open"]


def test_a_new_chat_that_fills_up_has_it_again():
    assert note_of(summary(CHAT + CHAT, SLOT))["times"] == 2


def test_it_does_not_come_back_after_the_overflow_has_cleared():
    refusal = "\n".join(
        [
            "1.00.000.000 I slot launch_slot_: id  0 | task 90 | processing task, is_child = 0",
            "1.00.000.001 E srv send_error: task id = 90, error: request (8300 tokens) exceeds the available context "
            "size (8192 tokens), try increasing it",
            "1.00.000.002 I slot release: id  0 | task 90 | stop processing: n_tokens = 7299, truncated = 0",
            "9.00.000.000 I srv update_slots: all slots are idle\n",
        ]
    )
    findings = summary_of(log_of(CHAT, SLOT) + refusal)["findings"]
    assert [(finding["kind"], finding["open"]) for finding in findings] == [("context_overflow", False)]


def test_one_pasted_file_is_not_taken_for_the_growth():
    assert note_of(summary([*appending(1000, 4), ask(6000, 1999)], SLOT)) is None
