"""Screens, the footer, the help, the command palette, prompts, copying and the mouse."""

import pytest
from textual import events

from llmtop.ui import keys
from llmtop.ui.screens.help import help_listing
from llmtop_widgets.lines import width_of
from tests.support.logs import log_of
from tests.support.mouse import wheel
from tests.support.recordings import scenario
from tests.support.screen import StillDemo, showing, watching
from tests.support.stand_in import llama_routes
from tests.support.terminal import Terminal

PAGES = {
    "f": ("findings", "Power cap"),
    "e": ("events", "notable"),
    "r": ("requests", "TTFT"),
    "v": ("conversations", "history trimmed"),
    "h": ("history", "The history is empty"),
    "o": ("overview", "1 server"),
    "?": ("help", "pause the screen"),
    "3": ("gpu", "CAPPED"),
}


async def run_command(screen, query):
    await screen.press("colon", *query)
    await screen.until(lambda: screen.app.screen.query_one("CommandList").option_count in range(1, 4))
    await screen.pilot.pause(0.1)
    await screen.press("enter")


async def paste(screen, text):
    screen.app.post_message(events.Paste(text))
    await screen.pilot.pause()


async def test_each_page_is_one_screen_above_the_dashboard():
    async with showing(StillDemo(55)) as screen:
        for key, (name, words) in PAGES.items():
            await screen.press(key)
            await screen.shows(words, name)
            assert len(screen.app.screen_stack) == 2 and words in screen.text
        await screen.press("escape")
        assert len(screen.app.screen_stack) == 1 and "Timeline" in screen.text


async def test_a_turn_opens_its_request_and_escape_returns_to_it():
    async with showing(StillDemo(55)) as screen:
        await screen.press("v", "down", "down")
        chosen = screen.app.screen.rows.chosen
        await screen.press("enter")
        assert "Its log lines" in screen.panel("detail") and screen.app.state.request == chosen
        await screen.press("escape")
        assert screen.panel("conversations") and screen.app.screen.rows.chosen == chosen


async def test_the_footer_offers_what_works_here_and_can_be_clicked():
    async with showing(StillDemo(), (80, 24)) as screen:
        await screen.shows("f findings")
        footer = screen.text.split("\n")[-1]
        assert footer.endswith("? help  q quit") and "overview" not in footer and "seek" not in footer
        await screen.pilot.click(offset=screen.where("v conversations"))
        await screen.shows("esc back")
        assert screen.panel("conversations")


@pytest.mark.parametrize("width", [36, 76, 136])
def test_the_help_is_never_cut(width):
    assert max(map(width_of, help_listing(width).lines)) <= width


def test_the_help_names_every_binding():
    text = " ".join(" ".join(piece[0] for line in help_listing(76).lines for piece in line).split())
    for binding in (*keys.DASHBOARD, *keys.of_page(keys.FILTER, *keys.HISTORY)):
        assert f"{keys.names_of(binding)} {binding.tooltip}" in text


async def test_the_palette_opens_pages_and_sets_themes():
    async with showing(StillDemo()) as screen:
        await run_command(screen, "conversations")
        await screen.shows("turn", "conversations")
        await run_command(screen, "gruvbox")
        await screen.until(lambda: screen.app.theme == "gruvbox")
        await run_command(screen, "pause")
        await screen.shows("PAUSED", "header")


async def test_without_colour_the_palette_still_shows_its_choice(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with showing(StillDemo()) as screen:
        await screen.press("colon")
        await screen.shows("Findings: what")
        await screen.pilot.pause(0.2)
        pieces = [piece for strip in screen.app.screen._compositor.render_strips() for piece in strip]
        chosen = "".join(piece.text for piece in pieces if piece.style and piece.style.underline)
        assert "Findings: what" in chosen and "Events" not in chosen


async def test_the_palette_and_notices_keep_outside_text_as_text(stand_in):
    servers = [stand_in(llama_routes(model=model)) for model in ("plain", "zq[/bold][red]")]
    async with watching(*(server.url for server in servers)) as screen:
        await screen.shows("zq[/bold][red]", "overview")
        await screen.press("ctrl+p", *"zq")
        await screen.shows(" · zq[/bold][red]")
        await screen.press("escape")
        await run_command(screen, "zq")
        await screen.shows("2/2 zq[/bold][red]", "header")
        screen.app.tell("said [/i] \x1b[2J")
        await screen.shows("said [/i] \ufffd[2J")


async def test_a_mark_takes_a_paste_and_arrow_keys_and_no_key_acts_meanwhile():
    async with showing(StillDemo()) as screen:
        await screen.press("m")
        await paste(screen, "[/b]\x1b W")
        await screen.press("left", "left", *"q2f", "up", "tab", "enter")
        await screen.press("m")
        await paste(screen, "x" * 500)
        await screen.press("enter", "m", *"dropped", "escape")
        assert [mark.label for mark in screen.app.feed.run.session.marks] == ["[/b]\ufffdq2f W", "x" * 60]
        assert (screen.app.state.page, screen.app.state.cursor) == (None, None)
        await screen.shows("q quit")


async def test_a_pasted_search_filters_at_once_and_escape_undoes_it():
    async with showing(StillDemo(55)) as screen:
        await screen.press("/")
        await paste(screen, "230 W")
        await screen.shows("matching “230 W”", "events")
        await screen.press("escape")
        assert "matching" not in screen.panel("events") != ""


async def test_a_prompt_closes_with_its_page():
    async with showing(StillDemo()) as screen:
        await screen.send(b"/\x10Server:\r")
        assert screen.app.state.page is None
        await screen.press("f")
        assert screen.app.state.page == "findings"


def test_a_terminal_pastes_and_copies():
    with Terminal("demo") as terminal:
        terminal.shows("Timeline")
        terminal.press("/\x1b[200~needle\x1b[201~\r")
        terminal.shows("matching “needle”")
        terminal.shows("c filter")
        terminal.press("Y")
        terminal.shows("Copied the report")
        assert "\x1b]52;c;" in terminal.raw


async def test_one_key_copies_the_findings_command_or_its_next_step():
    async with showing(StillDemo(55)) as screen:
        await screen.press("y")
        assert screen.app.clipboard == "sudo nvidia-smi -i 0 -pl 350"
        await screen.press("f", "end", "y")
        assert "nvidia-smi" not in screen.app.clipboard and screen.app.clipboard[:30] in screen.panel("findings")


async def test_with_no_finding_only_the_report_is_copied(tmp_path):
    (tmp_path / "s.log").write_text(log_of({}, {}, {}))
    async with watching(tmp_path / "s.log") as screen:
        await screen.shows("3 done")
        await screen.press("y")
        await screen.shows("Nothing to copy")
        assert screen.app.clipboard == ""
        await screen.press("Y")
        assert "| --- |" in screen.app.clipboard and "600" in screen.app.clipboard


async def test_selected_text_is_copied_and_the_drag_is_no_click():
    async with showing(StillDemo(55)) as screen:
        await screen.select("nvidia-smi -i 0")
        await screen.press("y")
        assert screen.app.clipboard == "nvidia-smi -i 0" and screen.app.state.page is None


async def test_the_wheel_zooms_and_scrolls_and_a_heading_sorts():
    async with showing(StillDemo(55), (140, 24)) as screen:
        await wheel(screen.pilot, screen.where("Timeline"), -5)
        await screen.shows("1 min", "timeline")
        await screen.pilot.double_click(offset=screen.where("Requests"))
        await screen.until(lambda: screen.app.state.page == "requests")
        await screen.pilot.click(offset=screen.where("reply"))
        await screen.shows("↓reply")
        await wheel(screen.pilot, (20, 10), 2)
        assert screen.app.screen.rows.top > 0


async def test_tab_visits_each_shown_panel_in_reading_order():
    async with showing(StillDemo()) as screen:
        visited = []
        for _ in range(8):
            await screen.press("tab")
            visited.append(screen.app.state.focus)
        assert visited[:4] == ["decode", "draft", "gpu", "timeline"] and visited[7] == "decode"
        assert set(visited[4:7]) == {"slots", "cache", "requests"}


async def test_a_shrinking_terminal_drops_panels_in_a_fixed_order():
    kept = {
        (200, 60): "decode draft gpu timeline time_bar slots requests cache events",
        (140, 44): "decode draft gpu timeline time_bar slots requests cache",
        (80, 24): "decode draft gpu timeline time_bar requests",
        (60, 20): "decode draft timeline time_bar requests",
        (40, 15): "decode timeline time_bar",
        (40, 10): "decode",
    }
    async with showing(StillDemo()) as screen:
        for size, names in kept.items():
            await screen.pilot.resize_terminal(*size)
            await screen.pilot.pause()
            places = {name: panel.place for name, panel in screen.app.panels.items() if panel.place}
            assert set(places) == {"header", "headline", *names.split()}
            assert sum(place.area for place in places.values()) == size[0] * (size[1] - 1)


async def test_a_lone_slot_is_a_strip_above_the_requests_where_there_is_room():
    async with showing(StillDemo(scenario=scenario(draft_length=0))) as screen:
        await screen.until(lambda: screen.app.panels["slots"].place.size == (140, 4))
        assert screen.app.panels["requests"].place.width == 140
        await screen.pilot.resize_terminal(120, 24)
        await screen.until(lambda: screen.app.panels["slots"].place.y == screen.app.panels["requests"].place.y)
        assert screen.app.panels["slots"].place.height == screen.app.panels["requests"].place.height
