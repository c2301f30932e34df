"""The chart, as plain data."""

import pytest

from llmtop_widgets.chart import LABEL_WIDTH, SCALE_WIDTH, Lane, draw_axis, draw_lanes, round_top


def text(line):
    return "".join(piece for piece, _ in line)


def lane(values, **options):
    return Lane("tok/s", "7.5", values, 8, "8", "rate")._replace(**options)


def plot(values, rows=1, cursor=None, dividers=(), **options):
    lines = draw_lanes([lane(values, **options)], rows, (), cursor, dividers)
    return [text(line)[LABEL_WIDTH:-SCALE_WIDTH] for line in lines]


def roles(line):
    return [role for piece, role in line[1:-1] for _ in piece]


def test_a_line_tells_unknown_from_zero_and_stays_in_its_lane():
    assert plot([None, 0, 4, 8, 99]) == [" ▁▃▅▅"]
    assert plot([None, 0, 4, 4.5], steady=True) == [" ▁──"]
    assert plot([None, 0, 99], rows=2) == ["  ━", " ▁ "]
    assert plot([-99, 8], rows=2) == [" ━", "▁ "]
    assert plot([2, 4, 6, 8], rows=2) == ["  ▂━", "━▔  "]


def test_a_lane_may_begin_above_zero():
    assert plot([71, 85, 100], rows=2, bottom=70, top=100) == ["  ━", "▁▔ "]
    assert text(draw_lanes([lane([71], bottom=70, top=100, scale="100")], 2, (), None)[1]).startswith("70–100")


@pytest.mark.parametrize(("rows", "blank"), [(4, 0), (8, 1)])
def test_a_full_lane_is_level_with_its_label_and_clear_of_the_one_above(rows, blank):
    lines = [text(line) for line in draw_lanes([lane([0]), lane([8], label="power")], rows, (), None)]
    y = next(y for y, line in enumerate(lines) if line.startswith("power"))
    assert lines[y][LABEL_WIDTH] == "━" and lines[y - 1 - blank][LABEL_WIDTH] == "▁"


def test_a_body_is_only_a_background_so_that_no_lane_is_a_slab():
    _, foot = draw_lanes([lane([8, None])], 2, (), None)
    assert text(foot)[LABEL_WIDTH:].strip() == ""
    assert [" on rate/" in role for role in roles(foot)] == [True, False]


def test_a_chart_draws_its_limit_its_cursor_and_its_dividers():
    assert plot([2, 2, 2], rows=2, cursor=1, limits=[6, 6, 6]) == ["┄│┄", "━━━"]
    assert plot([2, None, 6], rows=2, dividers=[1, 2]) == [" ┊▂", "━┊┊"]


def test_the_hatched_part_of_a_bar_differs_without_colour():
    assert plot([0, 8, 8, 8, 1], rows=2, bars=True, hatched=[0, 0, 4, 8, 1]) == [" ▅▅▒ ", " █▒▒░"]


@pytest.mark.parametrize("rows", [2, 3, 9])
def test_every_lane_keeps_its_label_and_reading(rows):
    lines = draw_lanes([lane([1]), lane([1], label="temp", reading="67 °C", steady=True)], rows, (), None)
    assert len(lines) == rows
    assert text(lines[0]).endswith("7.5") and text(lines[0]).startswith("tok/s")
    assert text(lines[-1]).startswith("temp") and text(lines[-1]).endswith("67 °C")


def test_noted_and_alarming_columns_have_colours_of_their_own():
    (line,) = draw_lanes(
        [lane([4] * 3, steady=True, alarms=[False, False, True], noted=[False, True, True])], 1, (), None
    )
    assert roles(line) == ["rate", "text", "warn"]


def test_a_scale_ends_on_a_round_number_above_the_values():
    assert [round_top(value) for value in (0, 58.0, 100, 338)] == [1, 60, 120, 400]


def test_an_axis_leaves_out_a_label_that_would_touch_a_mark():
    line = draw_axis([(2, "one"), (8, "two")], {10: ("✖", "bad")}, 12)
    assert text(line)[LABEL_WIDTH:].rstrip() == " one      ✖"
