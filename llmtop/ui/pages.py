"""The Events, Findings, Help and Servers pages, and the one shown while no server is found."""

from collections.abc import Sequence

from llmtop import units
from llmtop.findings.finding import Finding
from llmtop.model.notes import Note
from llmtop.snapshot import ServerView, Snapshot
from llmtop.ui.launches import notes_with_launches
from llmtop.ui.panels.gpu import gpu_table
from llmtop.ui.parts import SIGNS, explanation, scroll_top, scrolling_page, title
from llmtop.ui.state import EVENT_FILTERS, Room, ViewState
from llmtop_widgets.lines import Gap, Line, Span, wrapped
from llmtop_widgets.panel import Frame
from llmtop_widgets.table import Cell, Column, draw_table, first_in_view

_TOPIC_ROLES = {"error": "bad", "finding": "warn", "cache": "draft", "mark": "bold text"}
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
_SERVER_COLUMNS = (
    Column("server", 15, text=True),
    Column("engine", 9, drop=3, text=True),
    Column("model", 14, drop=1, text=True, grows=True),
    Column("tok/s", 6),
    Column("accept", 6, drop=2),
    Column("run", 3),
    Column("wait", 4, drop=4),
    Column("state", 16, text=True, grows=True),
)


def _all_notes(view: ServerView) -> list[Note]:
    raised = [
        Note(start, "finding", finding.worst.message, finding.worst.severity == "info")
        for finding in view.findings
        for start, _ in finding.spans
    ]
    return sorted([*notes_with_launches(view), *raised], key=lambda note: note.time or 0.0)[::-1]


def events(view: ServerView, room: Room, state: ViewState) -> Frame:
    on_page = state.page == "events"
    chosen = EVENT_FILTERS[state.event_filter] if on_page else "notable"
    search = state.search.casefold() if on_page else ""
    notes = [
        note
        for note in _all_notes(view)
        if chosen in ("all", note.topic) or (chosen == "notable" and (search or not note.routine))
        if search in note.text.casefold()
    ]
    top = scroll_top(len(notes), room, state) if on_page else 0
    lines: list[Line] = [
        [
            (f"{view.clock.text(note.time):>8}  ", "dim"),
            (note.topic.ljust(9), "dim" if note.routine else _TOPIC_ROLES.get(note.topic, "dim")),
            (note.text, "text"),
        ]
        for note in notes[top : top + room.height]
    ]
    corner = [(f"{chosen} · {len(notes):,}", "dim")]
    if search:
        corner.append((f" matching “{state.search}”", "text"))
    return Frame(
        lines or explanation("Nothing to show." if on_page else "Nothing notable has happened.", room),
        title("", "Events"),
        corner,
        top=top,
    )


def _when(view: ServerView, start: float, end: float | None) -> str:
    if view.clock.axis == "requests":
        return "open" if end is None else "cleared"
    if end is None:
        return f"since {view.clock.text(start)}"
    return f"{view.clock.text(start)} to {view.clock.text(end)}, cleared"


def _finding_lines(finding: Finding, view: ServerView, width: int) -> list[Line]:
    verdict = finding.shown
    start, end = finding.spans[-1]
    sign, role = SIGNS[verdict.severity]
    when = _when(view, start, end)
    head: Line = [
        (f"{sign} {verdict.kind}", f"bold {role if finding.is_open else 'dim'}"),
        (f"  {verdict.severity}", "dim"),
        Gap(),
        (when + (f" · {finding.times} times" if finding.times > 1 else ""), "dim"),
    ]
    numbers = (
        f"{key}={f'{value:.4g}' if isinstance(value, float) else value}"
        for key, value in verdict.evidence.items()
        if value is not None
    )
    return [
        head,
        *wrapped(verdict.message, "text", width, "  "),
        *wrapped(f"→ {verdict.next_step}", "rate", width, "  "),
        *wrapped("  ".join(numbers), "dim", width, "  "),
        [],
    ]


def findings(view: ServerView, room: Room, state: ViewState) -> Frame:
    lines = [line for finding in view.findings for line in _finding_lines(finding, view, room.width)]
    open_count = sum(finding.is_open for finding in view.findings)
    corner = [(f"{open_count} open · {len(view.findings) - open_count} cleared", "dim")]
    return scrolling_page("Findings", lines[:-1] or explanation("Nothing has been found.", room), room, state, corner)


def help_page(room: Room, state: ViewState) -> Frame:
    lines = [[(keys.ljust(15), "bold rate"), (text, "text")] for keys, text in _HELP]
    return scrolling_page("Help", lines, room, state)


def _condition(view: ServerView) -> Span:
    worst = next((finding for finding in view.findings if finding.is_open), None)
    if worst and worst.verdict.severity != "info":
        sign, role = SIGNS[worst.verdict.severity]
        return f"{sign} {worst.verdict.kind}", role
    http = view.sources.get("http")
    if http and http.state == "absent":
        return "unloaded", "dim"
    if http and http.state != "ok":
        return http.state, "dim" if http.state == "asleep" else "warn"
    return ("stopped", "dim") if view.phase == "stopping" else ("✓", "good")


def _server_row(view: ServerView) -> list[Cell]:
    rates = view.rates
    live = view.basis != "last request"
    rate = (rates.total or rates.per_stream) if rates else None
    idle = not live and view.running == 0
    return [
        (view.name, "text"),
        (view.engine or units.UNKNOWN, "dim"),
        (view.facts.model or units.UNKNOWN, "text"),
        ("idle" if idle else units.rate(rate), "rate" if live else "dim"),
        (units.percent(rates.acceptance, rates.estimated) if rates else units.UNKNOWN, "draft" if live else "dim"),
        (units.count(view.running), "text"),
        (units.count(view.queued), "text"),
        _condition(view),
    ]


def overview_top(snapshot: Snapshot, room: Room, state: ViewState) -> int:
    return first_in_view(0, state.server, room.height - 1, len(snapshot.servers))


def overview(snapshot: Snapshot, room: Room, state: ViewState) -> Frame:
    top = overview_top(snapshot, room, state)
    rows = [_server_row(view) for view in snapshot.servers[top:][: room.height - 1]]
    lines = draw_table(_SERVER_COLUMNS, rows, room.width, selected=state.server - top)
    return Frame(lines, title("", units.plural(len(snapshot.servers), "server")))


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
