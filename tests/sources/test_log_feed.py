"""Live lines are set on our clock, whatever their own stamps say."""

import pytest

from llmtop.records import LogEntries
from llmtop.sources.hub import Hub
from llmtop.sources.logs.feed import LogFeed
from llmtop_parsers.events import Started
from tests.support.logs import request_lines


def starts(*batches):
    """Each batch is when it arrived, and its lines. Returns each request's service and start."""
    records = []
    feed = LogFeed(Hub(records.append), "rig")
    for arrived, lines in batches:
        feed.read_live(lines, arrived)
    entries = [entry for record in records if isinstance(record, LogEntries) for entry in record.entries]
    return [(entry.service, entry.time) for entry in entries if isinstance(entry.event, Started)]


def test_interleaved_servers_each_end_at_the_arrival():
    young = [f"young | {line}" for line in request_lines(1, 10, prompt=0, seconds=4)]
    old = [f"old | {line}" for line in request_lines(1, 500, prompt=0, seconds=9)]
    lines = [line for pair in zip(young, old, strict=True) for line in pair]
    assert starts((1000, lines)) == [("young", 996), ("old", 991)]


@pytest.mark.parametrize(
    ("arrived", "start"),
    [(1011, 1006), (1060, 1056), (1001, 1000)],
    ids=["a short delay moves nothing", "parted clocks are set again", "time never runs back"],
)
def test_a_later_batch(arrived, start):
    first, second = request_lines(1, 10, prompt=0), request_lines(2, 20, prompt=0)
    assert starts((1000, first), (arrived, second)) == [("", 996), ("", start)]
