"""Every key. The footer, the help and the command palette are all read from these bindings."""

from collections.abc import Iterable
from dataclasses import replace

from textual.binding import Binding
from textual.keys import format_key

from llmtop.ui.parts import PANEL_KEYS


def _key(keys: str, action: str, meaning: str, hint: str = "", shown_as: str | None = None) -> Binding:
    """Returns a binding. `meaning` is for the help and the palette. With a `hint`, the key is in the footer too."""
    # With priority, each key has taken effect before the next is read, however fast they come.
    return Binding(keys, action, hint, show=bool(hint), key_display=shown_as, priority=True, tooltip=meaning)


def unlisted(bindings: Iterable[Binding]) -> list[Binding]:
    """The same keys, left out of the footer."""
    return [replace(binding, show=False) for binding in bindings]


def names_of(binding: Binding) -> str:
    return " ".join(map(_name, binding.key.split(",")))


def _name(key: str) -> str:
    *modifiers, last = key.split("+")
    return "+".join([*modifiers, last if last == "enter" else format_key(last)])


ALWAYS = [
    _key("colon,ctrl+p", "app.command_palette", "Search all commands, servers and themes", "commands", ":"),
    _key("question_mark", "page('help')", "Help", "help"),
    _key("q", "app.quit", "Quit", "quit"),
]
BACK = _key("escape", "back", "Go back", "back")
TO_LIVE = _key("escape", "leave_replay", "Leave a replay from the history", "leave replay")
DEMO = _key("d", "demo", "While no server is found, show a simulated run", "demo")
SERVERS = [
    _key("n", "server(1)", "Next server", "next server"),
    _key("N", "server(-1)", "Previous server"),
]
OVERVIEW = _key("o", "page('overview')", "Overview of all servers")
# The same, for the footer, which offers it only where there are several.
_OVERVIEW_HINT = _key("o", "overview", OVERVIEW.tooltip, "overview")
PAGES = [
    _key("f", "page('findings')", "Findings: what is wrong, and what to do", "findings"),
    _key("v", "page('conversations')", "Conversations: what each turn reused and lost", "conversations"),
    _key("h", "page('history')", "History: replay or compare earlier launches", "history"),
    _key("e", "page('events')", "Events", "events"),
    _key(f"r,{PANEL_KEYS['requests']}", "page('requests')", "Requests"),
]
PANELS = [
    _key(PANEL_KEYS["decode"], "page('decode')", "Enlarge Decode", "enlarge", "1-8"),
    _key(PANEL_KEYS["draft"], "page('draft')", "Enlarge Draft"),
    _key(PANEL_KEYS["gpu"], "page('gpu')", "Enlarge GPU"),
    _key(PANEL_KEYS["timeline"], "page('timeline')", "Enlarge Timeline"),
    _key(PANEL_KEYS["slots"], "page('slots')", "Enlarge Slots"),
    _key(PANEL_KEYS["cache"], "page('cache')", "Enlarge Cache"),
    _key(PANEL_KEYS["host"], "page('host')", "Enlarge Host"),
    _key("z", "enlarge", "Enlarge the panel that you are on, or go back"),
]
FOCUS = [
    _key("tab", "focus_panel(1)", "Move to the next panel"),
    _key("shift+tab", "focus_panel(-1)", "Move to the previous panel"),
]
COPY = _key("y", "copy", "Copy the selected text, or else the finding's fix or command", "copy")
# The same, for the dashboard's footer, which offers it only while it would copy a fix.
_FIX_HINT = _key("y", "copy_fix", COPY.tooltip, "copy fix")
RUN = [
    _key("space,p", "pause", "Resume or pause the screen; collection goes on", "pause"),
    _key("m", "mark", "Drop a named mark, which splits the report", "mark"),
    _key("w", "save", "Save the run and its report in this folder"),
    _key("Y", "copy_report", "Copy the report as Markdown"),
    _key("t", "next_theme", "Next theme"),
]
ZOOM = [
    _key("plus,equals_sign", "zoom(-1)", "Zoom in, down to a minute", "zoom", "+-"),
    _key("minus", "zoom(1)", "Zoom out, up to the whole run"),
]
CURSOR = [
    _key("left", "cursor(-1)", "Read every series at an earlier moment", "cursor", "←→"),
    _key("right", "cursor(1)", "Read every series at a later moment"),
    _key("shift+left", "cursor(-10)", "Move the cursor ten columns back"),
    _key("shift+right", "cursor(10)", "Move the cursor ten columns on"),
]
CHOOSE = [
    _key("up", "choose(-1)", "Choose the row above, or scroll"),
    _key("down", "choose(1)", "Choose the row below, or scroll"),
    _key("pageup", "choose(-10)", "A page up"),
    _key("pagedown", "choose(10)", "A page down"),
    _key("home", "choose(-1_000_000)", "To the first row"),
    _key("end", "choose(1_000_000)", "To the last row"),
]
OPEN = _key("enter", "open", "Open the chosen row", "open", "↑↓ enter")
SORT = [
    _key("s", "sort_by_next", "Sort the requests by the next column", "sort"),
    _key("S", "reverse", "Reverse the order of the requests", "reverse"),
]
SEARCH = _key("slash", "search", "Search the events", "search")
FILTER = _key("c", "filter", "On the Events page, change the filter", "filter")
HISTORY = [
    _key("enter", "open", "Replay the chosen launch", "replay", "↑↓ enter"),
    _key("x", "mark_launch", "Mark the chosen launch, or unmark it", "mark"),
    _key("c", "compare", "Compare the two marked launches", "compare"),
]
REPLAY = [
    _key("space,p", "play", "Play or pause the replay", "play"),
    _key("comma", "seek(-1)", "Back 10 s, times the speed", "seek", ",."),
    _key("full_stop", "seek(1)", "Forward 10 s, times the speed"),
    _key("less_than_sign", "speed(-1)", "Play slower", "speed", "<>"),
    _key("greater_than_sign", "speed(1)", "Play faster"),
    _key("j", "next_finding", "Jump to the next finding", "next finding"),
]

# The help's sections.
SECTIONS = {
    "Pages": [*PAGES, *SERVERS, OVERVIEW, BACK, *ALWAYS],
    "The run": [COPY, *RUN, DEMO],
    "Panels": [*PANELS, *FOCUS],
    "Timeline": [*ZOOM, *CURSOR],
    "Lists": [*CHOOSE, OPEN, *SORT, SEARCH, FILTER],
    "History": [*HISTORY, TO_LIVE],
    "Replay": REPLAY,
}
_EVERYWHERE = [*PAGES, *SERVERS, OVERVIEW, *PANELS, COPY, *RUN, *ZOOM, *SORT, SEARCH, DEMO]

DASHBOARD = [
    *(TO_LIVE, DEMO, *REPLAY, *SERVERS, _OVERVIEW_HINT, _FIX_HINT, *PAGES, *PANELS, *ZOOM, *RUN, *CURSOR),
    *unlisted([BACK, OVERVIEW, COPY, OPEN, SEARCH, *SORT, *CHOOSE, *FOCUS]),
    *ALWAYS,
]


def of_page(*own: Binding) -> list[Binding]:
    """Returns a page's bindings: its own, which its footer lists, and those that work everywhere."""
    return [BACK, *own, *REPLAY, *unlisted(binding for binding in _EVERYWHERE if binding not in own), *ALWAYS]
