"""A listing, a prompt and the footer, each in an application of its own."""

from typing import ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding
from textual.screen import Screen

from llmtop_widgets.footer import FittingFooter
from llmtop_widgets.listing import ByIndex, Listing
from llmtop_widgets.listing_view import ListingView
from llmtop_widgets.palette import DARK, Palette
from llmtop_widgets.panel import Frame, Panel
from llmtop_widgets.prompt import Prompt
from tests.support.mouse import drag, wheel

PALETTE = Palette(DARK)
SIZE = (30, 8)


class Holding(App):
    def __init__(self, widget):
        super().__init__()
        self.widget = widget
        self.heard = []

    def compose(self):
        yield self.widget

    def on_rows_clicked(self, click):
        self.heard.append((click.key, click.double))

    def on_listing_view_header_clicked(self, click):
        self.heard.append(click.x)

    @property
    def lines(self):
        return [strip.text for strip in self.screen._compositor.render_strips()]


def numbered(keys, header=("heading",)):
    lines = [[(f"row {key} [/b]", "text")] for key in keys]
    return Listing(lines, [("Title", "text")], header=[[(text, "dim")] for text in header], keys=keys)


async def show(pilot, listing):
    pilot.app.widget.draw(lambda _: listing, PALETTE)
    pilot.app.widget.rows.focus()
    await pilot.pause()
    await pilot.pause()
    return pilot.app.widget.rows


async def test_only_the_lines_in_view_are_built_and_the_header_stays():
    built = set()
    lines = ByIndex(100_000, lambda index: built.add(index) or [(f"row {index} [/b]", "text")])
    app = Holding(ListingView("list"))
    async with app.run_test(size=SIZE) as pilot:
        rows = await show(pilot, numbered([])._replace(lines=lines))
        await pilot.press("end")
        assert "heading" in app.lines[1] and "row 99999 [/b]" in app.lines[-2]
        assert rows.show_vertical_scrollbar and len(built) < 30


async def test_keys_move_the_choice_over_whole_rows_and_skip_dividers():
    app = Holding(ListingView("list"))
    async with app.run_test(size=SIZE) as pilot:
        rows = await show(pilot, numbered([None, 0, 0, None, *range(1, 20), None]))
        seen = []
        for key in ("down", "down", "up", "up", "pagedown", "end", "down", "home"):
            await pilot.press(key)
            seen.append(rows.chosen)
            assert f"row {rows.chosen} " in app.widget.text
        assert seen == [0, 1, 0, 0, 3, 19, 19, 0]


async def test_a_row_taller_than_the_view_is_scrolled_through():
    app = Holding(ListingView("list"))
    async with app.run_test(size=SIZE) as pilot:
        rows = await show(pilot, numbered([*"aaaaaaa", "b"]))
        await pilot.press("down", "down", "down")
        assert (rows.chosen, rows.top) == ("a", 2)
        await pilot.press("down")
        assert rows.chosen == "b"


async def test_the_choice_stays_on_its_row_and_in_view_as_rows_arrive():
    app = Holding(ListingView("list"))
    async with app.run_test(size=SIZE) as pilot:
        rows = await show(pilot, numbered([2, 1]))
        await pilot.press("down")
        await show(pilot, numbered(range(30, 0, -1)))
        assert rows.chosen == 2 and "row 2 " in app.widget.text


async def test_the_wheel_scrolls_and_clicks_name_their_row_or_column():
    app = Holding(ListingView("list"))
    async with app.run_test(size=SIZE) as pilot:
        rows = await show(pilot, numbered(range(50)))
        await wheel(pilot, (5, 3), 3)
        assert rows.top > 0
        await pilot.double_click(offset=(5, 3))
        await pilot.click(offset=(9, 1))
        assert app.heard == [(rows.top + 1, False), (rows.top + 1, True), 7]


async def test_a_tall_header_leaves_room_for_rows():
    app = Holding(ListingView("list"))
    async with app.run_test(size=SIZE) as pilot:
        await show(pilot, numbered(range(9), header="abcdefgh"))
        assert [line[2:7].strip() for line in app.lines[1:5]] == ["f", "g", "h", "row 0"]


async def test_scrolled_rows_can_be_selected():
    app = Holding(ListingView("list"))
    async with app.run_test(size=SIZE) as pilot:
        await show(pilot, numbered(range(50)))
        await pilot.press("end")
        await drag(pilot, (6, 5), (7, 6))
        assert app.screen.get_selected_text() == "48 [/b]\nrow 49"


async def test_a_panel_follows_its_size_and_its_selection_leaves_the_border_out():
    app = Holding(Panel("one"))
    async with app.run_test(size=SIZE) as pilot:
        app.widget.draw(
            lambda size: Frame([[("模型 one", "text")], [(f"{size.width} wide", "text")]], [("T", "text")]), PALETTE
        )
        await pilot.resize_terminal(20, 5)
        assert app.lines[2] == "│ 20 wide          │"
        await drag(pilot, (7, 1), (19, 2))
        assert app.screen.get_selected_text() == "one\n20 wide"
        strips = app.screen._compositor.render_strips()
        assert "".join(piece.text for piece in strips[1] if piece.style.reverse).strip() == "one"


async def test_a_prompt_takes_a_paste_and_arrow_keys():
    app = Holding(Prompt("[/b]:", "hint"))
    async with app.run_test(size=SIZE) as pilot:
        app.post_message(events.Paste("ac"))
        await pilot.pause()
        await pilot.press("left", "b")
        assert app.lines[0].split() == ["[/b]:", "abc", "hint"]


class ManyKeys(Screen):
    BINDINGS: ClassVar = [Binding(key, f"act('{key}')", f"word-{key}") for key in "abcdq"]

    def compose(self):
        yield FittingFooter(kept=1)


async def test_the_footer_drops_whole_keys_and_keeps_the_last():
    app = Holding(Panel("one"))
    async with app.run_test(size=(35, 3)) as pilot:
        await app.push_screen(ManyKeys())
        await pilot.pause(0.1)
        assert app.lines[-1] == " a word-a  b word-b       q word-q "
        await pilot.resize_terminal(50, 3)
        await pilot.pause(0.1)
        assert "d word-d" in app.lines[-1]
