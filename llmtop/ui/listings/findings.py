"""Every finding in full: what happened, what to do, what it cost and when."""

from collections.abc import Hashable

from llmtop.findings.finding import Finding, Kind
from llmtop.findings.registry import ROWS
from llmtop.findings.wording import cost_words
from llmtop.snapshot import ServerView
from llmtop.ui.headline import is_saved, launch_words, ranked
from llmtop.ui.listings.text import labelled, paragraph
from llmtop.ui.parts import SIGNS, title
from llmtop.ui.state import ViewState
from llmtop_widgets.lines import Gap, Line, Span
from llmtop_widgets.listing import Listing

_LISTED_EPISODES = 3
_LABEL_WIDTH = 8
_NOTHING = (
    "Nothing has been found. llmtop looks for falls in speed, prompts that are read again, queues, full contexts, "
    "errors, and GPUs that are capped, hot or full."
)


def key_of(finding: Finding) -> tuple[str, Kind, int | None]:
    return finding.subject, finding.worst.kind, finding.launch


def _episode(view: ServerView, start: float, end: float | None) -> str:
    began = view.clock.text(start)
    if end is None:
        return f"{began} to the log's end" if is_saved(view) else f"since {began}"
    ended = view.clock.text(end)
    return f"at {began}" if ended == began else f"{began} to {ended}"


def _episodes(finding: Finding, view: ServerView) -> str:
    times = f"{finding.times:,} times" if finding.times > 1 else ""
    if view.clock.axis == "requests":
        return times
    spans = finding.spans[-_LISTED_EPISODES:]
    listed = ", ".join(_episode(view, *span) for span in spans)
    if len(spans) < finding.times:
        return f"{times} since {view.clock.text(finding.spans[0][0])}; the latest: {listed}"
    return f"{times}: {listed}" if times else listed


def _heading(finding: Finding, view: ServerView) -> Line:
    verdict = finding.shown
    sign, role = SIGNS[verdict.severity]
    words: list[str] = ["note" if verdict.severity == "info" else verdict.severity]
    if not is_saved(view):
        words.append("open" if finding.is_open else "cleared")
        role = role if finding.is_open else "dim"
    if launch := launch_words(finding, view):
        words.append(launch)
    name_role = "text" if role == "dim" else role
    return [
        (f"{sign} ", role),
        (ROWS[verdict.kind].title, f"bold {name_role}"),
        # It is muted by this name.
        (f"  {verdict.kind}", "dim/60"),
        Gap(),
        (" · ".join(words), "dim"),
    ]


def _label(text: str) -> Span:
    return f"  {text}".ljust(_LABEL_WIDTH), "dim"


def _lines(finding: Finding, view: ServerView, width: int) -> list[Line]:
    verdict = finding.shown
    lines = [_heading(finding, view), *paragraph(verdict.message, "text", width, "  ")]
    step = verdict.next_step.removesuffix(f" {verdict.command}")
    for label, text, role in (
        ("Next", step, "rate"),
        ("", f"$ {verdict.command}" if verdict.command else "", "bold rate"),
        (
            "Cost",
            cost_words(finding.cost_s, finding.worst.cost_s, finding.times, is_least=finding.worst.costs_more),
            "text",
        ),
        ("When", _episodes(finding, view), "dim"),
    ):
        if text:
            lines += labelled(_label(label), text, role, width)
    return lines


def _corner(view: ServerView) -> Line:
    if not view.findings:
        return []
    if is_saved(view):
        return [(f"{len(view.findings)} in the whole log", "dim")]
    open_count = sum(finding.is_open for finding in view.findings)
    return [(f"{open_count} open · {len(view.findings) - open_count} cleared", "dim")]


def findings(view: ServerView, width: int, state: ViewState) -> Listing:
    heading = title("", "Findings")
    if not view.findings:
        return Listing(paragraph(_NOTHING, "dim", width), heading)
    lines: list[Line] = []
    keys: list[Hashable | None] = []
    for finding in ranked(view):
        own = _lines(finding, view, width)
        lines += [*own, []]
        keys += [*[key_of(finding)] * len(own), None]
    return Listing(lines[:-1], heading, _corner(view), keys=keys[:-1])
