"""The Events, Findings, Help and Servers pages, and the one shown while no server is found."""

from collections.abc import Sequence
from itertools import islice

from llmtop import units
from llmtop.snapshot import ServerView, Snapshot
from llmtop.ui.listings import events as event_listing
from llmtop.ui.listings import findings as finding_listing
from llmtop.ui.listings.servers import servers
from llmtop.ui.listings.text import chosen, framed
from llmtop.ui.panels.gpu import gpu_table
from llmtop.ui.parts import explanation, scrolling_page, title
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Line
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


def events(view: ServerView, room: Room, state: ViewState) -> Frame:
    if state.page == "events":
        return framed(event_listing.events(view, room.width, state), room, state)
    notes = event_listing.chosen_notes(view, "notable")
    wrapped = (line for note in notes for line in event_listing.note_lines(note, view, room.width))
    lines = list(islice(wrapped, room.height)) or explanation("Nothing notable has happened.", room)
    return Frame(lines, title("", "Events"), [(f"notable · {len(notes):,}", "dim")])


def findings(view: ServerView, room: Room, state: ViewState) -> Frame:
    return framed(finding_listing.findings(view, room.width, state), room, state)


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


def all_gpus(snapshot: Snapshot, room: Room) -> Frame:
    hidden = len(snapshot.gpus) - room.height
    corner = [(f"{hidden} more", "dim")] if hidden > 0 else []
    return Frame(gpu_table(snapshot.gpus, room), title("", units.plural(len(snapshot.gpus), "GPU")), corner)


def waiting(room: Room, *, searching: bool) -> Frame:
    if not searching:
        return Frame(explanation("Reading…", room), title("", "llmtop"))
    ways: Sequence[tuple[str, str]] = (
        ("llama-server -m MODEL --metrics --log-file server.log", "is found by itself"),
        ("llmtop http://HOST:8080 server.log", "a URL, a log, or both"),
        ("llmtop docker:NAME", "a container's log"),
        ("llmtop journal:UNIT", "a systemd unit's log"),
        ("llama-server … 2>&1 | llmtop -", "a pipe"),
    )
    lines: list[Line] = [[], [("No LLM server is running here. llmtop will attach to the next one.", "bold text")], []]
    lines += [
        [(f"  {command}".ljust(min(56, room.width - 21)), "rate"), (f" {meaning}", "dim")] for command, meaning in ways
    ]
    lines += [[], [("Press ", "text"), ("d", "bold rate"), (" for a simulated run.", "text")]]
    return Frame(lines, title("", "Waiting for a server"))
