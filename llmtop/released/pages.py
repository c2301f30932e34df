"""The pages as frames that scroll by `state.scroll`."""

from llmtop.snapshot import ServerView, Snapshot
from llmtop.ui.listings import events as event_listing
from llmtop.ui.listings import findings as finding_listing
from llmtop.ui.listings.request import request
from llmtop.ui.listings.servers import servers
from llmtop.ui.listings.text import chosen
from llmtop.ui.panels.events import events as events_panel
from llmtop.ui.parts import scroll_top, scrolled, scrolling_page
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.listing import Listing
from llmtop_widgets.panel import Frame
from llmtop_widgets.table import first_in_view

_HELP = (
    ("1 … 7", "enlarge a panel, or go back; a double click does too"),
    ("tab  z", "move between panels; enlarge the one you are on"),
    ("f  e  r", "findings, events, requests"),
    ("+  -", "zoom the timeline, from a minute to the whole run; so does the wheel"),
    ("←  →", "read every series at one moment; shift moves faster, a click jumps"),
    ("↑  ↓  enter", "choose a request, and open its details and log lines"),
    ("s  S", "sort by the next column; reverse; or click a heading"),
    ("/  c", "search the events; change their filter"),
    ("space", "pause the screen; collection goes on"),
    ("m", "drop a named mark, which splits the report"),
    ("w", "save the run so far, with its report, in the current folder"),
    ("n  N  o", "next server, previous server, overview of all"),
    (",  .  <  >  j", "in a replay: back, forward, slower, faster, next finding"),
    ("t", "next theme"),
    ("esc  q", "go back; quit"),
    ("", ""),
    ("~  ≥  –", "an estimate; a lower bound; unknown"),
    ("steps/s", "passes of the model: hardware, depth and neighbours move it"),
    ("tok/step", "tokens from each pass: the drafter and the text move it"),
    ("pp", "prefill, or prompt processing, in tokens/s"),
    ("TTFT", "time to first token; felt adds the queue, as vLLM and SGLang do"),
)


def _framed(listing: Listing, room: Room, state: ViewState) -> Frame:
    shown, footer = scrolled(listing.lines, room, state)
    return Frame(shown, listing.title, listing.corner, footer, top=scroll_top(len(listing.lines), room, state))


def events(view: ServerView, room: Room, state: ViewState) -> Frame:
    if state.page == "events":
        return _framed(event_listing.events(view, room.width, state), room, state)
    return events_panel(view, room, state)


def findings(view: ServerView, room: Room, state: ViewState) -> Frame:
    return _framed(finding_listing.findings(view, room.width, state), room, state)


def help_page(room: Room, state: ViewState) -> Frame:
    lines = [[(keys.ljust(15), "bold rate"), (text, "text")] for keys, text in _HELP]
    return scrolling_page("Help", lines, room, state)


def overview_top(snapshot: Snapshot, room: Room, state: ViewState) -> int:
    return first_in_view(0, state.server, room.height - 1, len(snapshot.servers))


def overview(snapshot: Snapshot, room: Room, state: ViewState) -> Frame:
    top = overview_top(snapshot, room, state)
    listing = servers(snapshot, room.width, state)
    lines = [chosen(line, room.width) if y == state.server else line for y, line in enumerate(listing.lines)]
    return Frame([*listing.header, *lines[top:][: room.height - 1]], listing.title)


def detail(view: ServerView, room: Room, state: ViewState) -> Frame:
    return _framed(request(view, room.width, state), room, state)
