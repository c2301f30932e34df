"""The pages that were frames still draw, from their old paths."""

import importlib

import pytest

from llmtop.snapshot import snapshot_of
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import fit
from tests.support.logs import log_of, run_of

ROOM = Room(76, 20)
SNAPSHOT = snapshot_of(run_of(log_of(*[{}] * 24, *[{"accepted": 20, "drafted": 360, "seconds": 8.0}] * 6)))
VIEW = SNAPSHOT.servers[0]
STATE = ViewState(page="events", request=VIEW.requests[0].number)


@pytest.mark.parametrize(
    ("module", "draw", "words"),
    [
        ("pages", lambda old: old.events(VIEW, ROOM, STATE), "Decode fell"),
        ("pages", lambda old: old.findings(VIEW, ROOM, STATE), "acceptance_drop"),
        ("pages", lambda old: old.help_page(ROOM, STATE), "next theme"),
        ("pages", lambda old: old.overview(SNAPSHOT, ROOM, STATE), "Acceptance drop"),
        ("requests_panel", lambda old: old.detail(VIEW, ROOM, STATE), "200 tokens in 4.0 s"),
        ("bars", lambda old: old.keys(STATE, ROOM, replay=False, servers=1), "search"),
    ],
)
def test_an_old_page_draws(module, draw, words):
    frame = draw(importlib.import_module(f"llmtop.ui.{module}"))
    assert words in "".join(text for line in frame.lines for text, _ in fit(line, ROOM.width))
