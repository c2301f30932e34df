"""A live log's uptime stamps, set on our clock."""

from unittest.mock import Mock

from llmtop.sources.logs.feed import LogFeed

START = [
    "0.00.010.000 I srv          main: loading model",
    "0.00.030.000 I srv          main: model loaded",
    "0.00.900.000 I srv  update_slots: all slots are idle",
]


def test_a_quick_restarts_lines_are_not_dated_before_it():
    feed = LogFeed(Mock(), "server")
    feed.read_live(START, arrived=100.0)
    feed.read_live(START[:2], arrived=101.5)
    (record,) = feed.sink.call_args.args
    assert min(entry.time for entry in record.entries) > 101.4
