"""The time account, as one row."""

from dataclasses import replace

import pytest

from llmtop.figures.time_account import TimeAccount
from llmtop.ui.panels.time_bar import time_bar
from llmtop.ui.state import Room
from llmtop_widgets.lines import fit, width_of
from tests.support.logs import log_of, run_of
from tests.support.panels import text_of, view_in

SPLIT = TimeAccount(100, 60, 10, 30, queued_s=12, prefill_s=40, queue_source="polls")


def bar(account, width=140):
    return time_bar(replace(view_in(run_of(log_of({}))), time=account), Room(width, 1))


def test_a_log_gives_its_shares():
    view = view_in(run_of(log_of({"prompt": 1000, "seconds": 3.0})))
    text = text_of(time_bar(view, Room(140, 1)), 140)
    assert "busy 4.0 s" in text and "75% decode" in text and "25% prefill" in text


def test_the_parts_differ_without_colour_and_none_is_warm_without_a_finding():
    frame = bar(SPLIT)
    text = text_of(frame, 140)
    assert "━ 60% decode  ╍ ~10% new prompt  ▒ ~30% prompt read again  + ~12.0 s queued" in text
    assert text.count("━") > text.count("▒") > text.count("╍") > 1
    assert not any("warn" in role for _, role in fit(frame.lines[0], 140))


@pytest.mark.parametrize("width", [70, 80, 100, 200])
def test_every_share_and_the_wait_fit(width):
    frame = bar(SPLIT, width)
    assert width_of(frame.lines[0]) <= width
    assert all(words in text_of(frame, width) for words in ("60%", "~10%", "~30%", "queued"))


def test_what_is_unknown_is_not_drawn():
    assert not text_of(bar(TimeAccount()), 140).strip()
    assert text_of(bar(TimeAccount(busy_s=9, is_estimate=True)), 140).strip() == "busy ~9.0 s"
    unsplit = text_of(bar(TimeAccount(10, 8, prefill_s=2)), 140)
    assert "20% prefill" in unsplit and "again" not in unsplit and "queued" not in unsplit
