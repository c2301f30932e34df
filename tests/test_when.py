"""What --since takes."""

from datetime import UTC, datetime

import pytest

from llmtop.errors import UserError
from llmtop.when import parse_when

NOW = datetime(2026, 12, 26, 9, 15).timestamp()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2h", datetime(2026, 12, 26, 7, 15)),
        ("1h30m", datetime(2026, 12, 26, 7, 45)),
        ("1.5 Hours ago", datetime(2026, 12, 26, 7, 45)),
        ("3d", datetime(2026, 12, 23, 9, 15)),
        ("1w", datetime(2026, 12, 19, 9, 15)),
        ("8:30", datetime(2026, 12, 26, 8, 30)),
        ("14:30", datetime(2026, 12, 25, 14, 30)),
        ("yesterday 08:30:05", datetime(2026, 12, 25, 8, 30, 5)),
        ("today", datetime(2026, 12, 26)),
        (" Yesterday ", datetime(2026, 12, 25)),
        ("2026-12-01", datetime(2026, 12, 1)),
        ("2026-12-01 14:30", datetime(2026, 12, 1, 14, 30)),
        ("2026-12-01T14:30:00Z", datetime(2026, 12, 1, 14, 30, tzinfo=UTC)),
        ("2026-12-01T14:30:00.000+02:00", datetime(2026, 12, 1, 12, 30, tzinfo=UTC)),
    ],
)
def test_times(text, expected):
    assert parse_when(text, NOW) == expected.timestamp()


@pytest.mark.parametrize(
    "text", ["", "5", "-2h", "2 months", "25:00", "2026-13-01", "12/01/2026", "9" * 30 + "d", "0001-01-01", "1h" * 9999]
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(UserError, match=r"--since: .* is no time; .*14:30"):
        parse_when(text, NOW)
