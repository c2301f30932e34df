"""The widget and its colours, in an application of their own."""

from textual.app import App
from textual.geometry import Region

from llmtop_widgets.palette import DARK, LIGHT, Palette
from llmtop_widgets.panel import Frame, Panel

PLACE = Region(3, 2, 20, 4)
PALETTE = Palette(DARK)


class OnePanel(App):
    def __init__(self):
        super().__init__()
        self.panel = Panel("one")
        self.clicks = []

    def compose(self):
        yield self.panel

    def on_panel_clicked(self, click):
        self.clicks.append((click.x, click.y, click.double))


def frame(*texts):
    return Frame([[(text, "text")] for text in texts], [("Title", "text")], [("top", "dim")], [("foot", "dim")])


async def test_a_panel_draws_its_border_and_never_reads_markup():
    app = OnePanel()
    async with app.run_test() as pilot:
        app.panel.show(frame("[/bold]", "a line that is too long", "out of view"), PLACE, PALETTE)
        await pilot.pause()
        assert app.panel.region == PLACE
        assert app.panel.text.split("\n") == [
            "╭─ Title ──── top ─╮",
            "│ [/bold]          │",
            "│ a line that is … │",
            "╰─ foot ───────────╯",
        ]
        await pilot.click(app.panel, (5, 1))
        assert app.clicks == [(5, 1, False)]
        app.panel.hide()
        assert not app.panel.display


async def test_only_the_rows_that_changed_are_repainted(monkeypatch):
    app = OnePanel()
    async with app.run_test():
        app.panel.show(frame("a", "b"), PLACE, PALETTE)
        repainted = []
        monkeypatch.setattr(app.panel, "refresh", lambda *regions, **_: repainted.extend(regions))
        app.panel.show(frame("a", "b"), PLACE, PALETTE)
        app.panel.show(frame("a", "c"), PLACE, PALETTE)
        assert repainted == [Region(0, 2, 20, 1)]


def test_a_role_gives_a_colour_a_weight_a_fade_and_a_ground():
    style = PALETTE.style("bold rate on warn")
    assert (style.bold, style.color.triplet.hex, style.bgcolor.triplet.hex) == (True, DARK.primary, DARK.warning)
    assert PALETTE.style("rate/0").color.triplet.hex == DARK.background
    assert Palette(LIGHT).style("text").bgcolor.triplet.hex == LIGHT.background


def test_without_colour_trouble_is_bold_and_a_selection_is_reversed():
    palette = Palette(DARK, colour=False)
    assert [str(palette.style(role)) for role in ("rate", "warn", "text on selected")] == ["none", "bold", "reverse"]
