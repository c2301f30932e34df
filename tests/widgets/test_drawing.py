"""Lines and tables, as plain data."""

import pytest
from rich.cells import cell_len

from llmtop_widgets.lines import Bar, Gap, Part, big_text, first_that_fits, fit, wrapped
from llmtop_widgets.table import Column, column_at, draw_table, first_in_view

COLUMNS = (Column("name", 6, text=True, grows=True), Column("low", 4, drop=2), Column("high", 4, drop=1))
ROWS = [[("a", "text"), ("1", "text"), ("22", "text")], [("b", "text"), ("3", "text"), ("44", "text")]]


def text(line):
    return "".join(piece for piece, _ in line)


@pytest.mark.parametrize("width", range(20))
def test_a_line_fills_its_width_exactly_even_with_wide_characters(width):
    line = [("模型 x", "text"), Gap(), Bar((Part(0.5, "rate"),)), ("end", "dim")]
    assert cell_len(text(fit(line, width))) == width


def test_a_gap_pushes_right_and_a_long_line_is_cut():
    assert text(fit([("a", "text"), Gap(), ("b", "text")], 5)) == "a   b"
    assert text(fit([("abc", "text"), ("def", "dim")], 5)) == "abcd…"


@pytest.mark.parametrize(("share", "drawn"), [(0, "────"), (0.001, "━───"), (0.5, "━━──"), (7, "━━━━"), (-1, "────")])
def test_a_bar_shows_its_share(share, drawn):
    assert text(fit([Bar((Part(share, "rate"),))], 4)) == drawn


def test_a_bar_stacks_its_parts_under_its_marker():
    assert text(fit([Bar((Part(0.25, "rate", "="), Part(0.25, "draft", "+")), marker=0.75)], 8)) == "==++──┃─"


def test_the_first_wording_that_fits_is_taken_or_else_the_last():
    wordings = [[("long one", "text")], [("short", "text")], [("no", "text")]]
    assert [text(first_that_fits(width, *wordings)) for width in (8, 7, 1)] == ["long one", "short", "no"]


def test_wrapping_keeps_flags_whole_and_stops_at_the_last_row():
    lines = wrapped("add --spec-type to the command line", "dim", 13, rows=2)
    assert list(map(text, lines)) == ["add", "--spec-type…"]


def test_large_digits_keep_the_point_and_the_mark_of_an_estimate():
    assert big_text("~1.0") == [" ╺┓  ┏━┓", "~ ┃  ┃ ┃", " ╺┻╸.┗━┛"]


def test_a_table_aligns_numbers_right_and_drops_columns_in_order():
    assert list(map(text, draw_table(COLUMNS, ROWS, 16))) == [
        "name    low high",
        "a         1   22",
        "b         3   44",
    ]
    assert text(draw_table(COLUMNS, ROWS, 12)[0]) == "name    high"


def test_a_table_shows_its_selection_and_its_order():
    header, first, second = draw_table(COLUMNS, ROWS, 16, selected=1, sorted_by=(1, True))
    assert "↓low" in text(header)
    assert all("on selected" in role for _, role in second)
    assert not any("on selected" in role for _, role in first)


def test_a_click_finds_the_column_that_is_drawn_there():
    assert [column_at(COLUMNS, 16, x) for x in (0, 9, 15, 40)] == [0, 1, 2, None]
    assert column_at(COLUMNS, 12, 9) == 2


@pytest.mark.parametrize(("top", "cursor", "first"), [(3, 5, 3), (3, 9, 5), (3, 1, 1), (99, None, 15)])
def test_a_table_scrolls_only_as_far_as_its_cursor_needs(top, cursor, first):
    assert first_in_view(top, cursor, rows=5, count=20) == first
