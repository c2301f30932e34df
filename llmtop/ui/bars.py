"""The rows above the panels: what is watched, and the worst news."""

from collections.abc import Sequence

from llmtop import input_problems, units
from llmtop.findings.finding import Finding, Verdict
from llmtop.findings.registry import ROWS
from llmtop.missing_flags import MissingFlags
from llmtop.records import State, Status
from llmtop.snapshot import ServerView
from llmtop.ui.headline import flags_worth_a_restart, is_saved, launch_words, warnings_in
from llmtop.ui.launches import place_of
from llmtop.ui.parts import SIGNS
from llmtop.ui.state import Room
from llmtop_compat import keep_old_names
from llmtop_widgets.lines import Gap, Line, Span, first_that_fits, fit, width_of
from llmtop_widgets.panel import Frame

_COPY_HINT: Line = [("  y", "bold rate"), (" copies it ", "dim")]
_STATE_OF_FINDING: dict[str, State] = {"server_hung": "slow", "server_down": "down"}
_STATES: dict[State, Span] = {
    "ok": ("●", "good"),
    "waiting": ("waiting", "dim"),
    "saved": ("saved", "dim"),
    "ended": ("ended", "warn"),
    "loading": ("loading", "warn"),
    "unauthorized": ("401", "bad"),
    "disabled": ("off", "warn"),
    "slow": ("slow", "warn"),
    "down": ("down", "bad"),
    "garbled": ("bad", "bad"),
    "asleep": ("asleep", "dim"),
    "resting": ("○", "dim"),
    "absent": ("none", "dim"),
}


def _shown_sources(view: ServerView) -> list[Status]:
    http = view.sources.get("http")
    routes = [view.sources[name] for name in ("metrics", "slots") if name in view.sources]
    if http and (http.state != "ok" or not routes):
        routes = [http._replace(source="server")]
    return [status for status in (view.sources.get("log"), *routes, view.gpu_status) if status]


def _draft_words(view: ServerView) -> str:
    facts = view.facts
    if not (facts.drafter or facts.speculative or view.totals.draft_generated):
        return ""
    kind = (facts.drafter or "").replace("draft-mtp", "MTP").replace("draft-", "")
    length = f"of {facts.draft_length}" if facts.draft_length else ""
    return " ".join(filter(None, [kind, "drafts", length]))


def _context_words(view: ServerView) -> str:
    facts = view.facts
    if not (facts.slots and facts.slot_context):
        return ""
    context = f"{units.count(facts.slot_context)} context"
    return (
        context
        if facts.slots == 1
        else f"{facts.slots} slots, {context}{' each' if facts.shared_context is False else ''}"
    )


def _details(view: ServerView) -> list[str]:
    facts = view.facts
    words = [
        _draft_words(view),
        _context_words(view),
        f"{view.engine} router" if view.is_router else view.engine or "",
        view.name if facts.model and view.name != facts.model else "",
    ]
    return list(filter(None, words))


def header(view: ServerView | None, place: str, badges: Sequence[str], room: Room) -> Frame:
    left: list[Span] = [(" llmtop ", "bold rate")]
    left += [span for badge in badges if badge for span in ((f" {badge} ", "bold ground on draft"), (" ", "text"))]
    if view is None:
        return Frame([left])
    left += [(place, "dim"), (view.facts.model or view.name, "bold text")]
    if launch := place_of(view, view.launch):
        left += [(" · ", "dim"), (f"launch {launch} of {len(view.launches)}", "text")]
    sources = _shown_sources(view)
    words = _details(view)

    def lamps(statuses: Sequence[Status]) -> Line:
        return [span for s in statuses for span in ((f" {s.source} ", "dim"), _STATES[s.state], (" ", "dim"))]

    right = first_that_fits(
        room.width - width_of(left), lamps(sources), lamps([s for s in sources if s.state != "ok"]), []
    )
    details = ([*left, ("".join(f" · {word}" for word in words[:count]), "dim")] for count in range(len(words), -1, -1))
    return Frame([[*first_that_fits(room.width - width_of(right) - 1, *details), Gap(), *right]])


def _calm(view: ServerView | None, findings: Sequence[Finding]) -> Line:
    cleared = sum(not finding.is_open and finding.worst.severity != "info" for finding in findings)
    notes = sum(finding.is_open for finding in findings)
    extras = []
    if cleared:
        extras.append(f"{cleared} cleared")
    if notes:
        extras.append(units.plural(notes, "note"))
    more = f" · {' · '.join(extras)} (f)" if extras else ""
    if view is None:
        return [(" ✓ ", "good"), ("No open findings", "text"), (more, "dim")]
    news = next((one for one in findings if one.is_open and ROWS[one.verdict.kind].is_news), None)
    if news and not is_saved(view):
        sign = (" ✓ ", "good") if news.verdict.kind == "improved" else (f" {SIGNS['info'][0]} ", "rate")
        return [sign, (news.verdict.short, "text"), (" (f)", "dim")]
    if is_saved(view):
        more = f" · {units.plural(len(findings), 'note')} (f)" if findings else ""
        return [(" ✓ ", "good"), ("No warnings in this log", "text"), (more, "dim")]
    if "log" in view.sources and view.sources["log"].state == "waiting" and "http" not in view.sources:
        return [(" ○ Waiting for the server to write to its log.", "dim")]
    if view.has_no_model:
        return [(" ○ No model is loaded, and llmtop will not load one.", "dim")]
    if "http" in view.sources and view.sources["http"].state == "asleep":
        more = " · asleep, and left asleep" + more
    return [(" ✓ ", "good"), ("No open findings", "text"), (more, "dim")]


def _worst_news(warnings: Sequence[Finding], width: int, view: ServerView | None) -> Line:
    worst = warnings[0]
    others = ""
    if len(warnings) > 1:
        others = f" +{len(warnings) - 1} " + ("more " if width >= 100 else "")
    sign, role = SIGNS[worst.verdict.severity]
    subject = ""
    if view is None and not worst.about_gpu:
        subject = f"{worst.subject}: "
    elif view and (launch := launch_words(worst, view)):
        subject = f"{launch.capitalize()}: "
    room = width - len(others)
    wordings = ([(f" {sign} {subject}{text}", f"bold {role}")] for text in (worst.verdict.message, worst.verdict.short))
    return [*fit(first_that_fits(room, *wordings), room), (others, "dim")]


def _with_copy_hint(step: Line, verdict: Verdict, width: int) -> Line:
    """Adds the key that copies a fix. The step's reasons give way to it, but not the flags, which come before them."""
    room = width - width_of(_COPY_HINT)
    flags = verdict.next_step.partition(": ")[0]
    if width_of(step) <= room:
        return [*step, *_COPY_HINT]
    return [*fit(step, room), *_COPY_HINT] if len(f"   → {flags}: …") <= room else step


def _next_step(verdict: Verdict, width: int) -> Line:
    """Returns the line of advice. For want of room the words before a command give way, as a cut one would mislead."""
    whole = [(f"   → {verdict.next_step}", "dim")]
    if verdict.fix:
        return _with_copy_hint(whole, verdict, width)
    command = verdict.command
    if width_of(whole) <= width or not command or not verdict.next_step.endswith(command):
        return whole
    words = [(f"   → {verdict.next_step.removesuffix(command)}", "dim")]
    return [*fit(words, max(0, width - len(command) - 1)), (f" {command}", "dim")]


def _restart_hint(missing: MissingFlags, lead: str, width: int) -> Line:
    key: Line = [("y", "bold rate"), (" copies the command", "dim")]
    wordings = (f"{missing.sentence}  ", f"Restart it for {missing.figures}: ", "Restart it to see more: ")
    return first_that_fits(width, *([(lead + words, "dim"), *key] for words in wordings))


def headline(
    view: ServerView | None,
    findings: Sequence[Finding],
    extra: Sequence[str],
    room: Room,
    *,
    watching: bool,
    whole_run: bool = False,
    with_step: bool = True,
) -> Frame:
    """Draws the worst news: a warning, any trouble with the input, or that all is calm.

    `whole_run` is for the overview, which has no `view` to tell that its logs are saved ones.
    """
    warnings = warnings_in(
        findings, whole_run=is_saved(view) if view else whole_run, shown=view.launch if view else None
    )
    statuses = [*input_problems.main_sources(view.sources), *filter(None, [view.gpu_status])] if view else []
    # These findings say it better, and their next step needs the row.
    told = {_STATE_OF_FINDING.get(finding.verdict.kind) for finding in warnings}
    statuses = [status for status in statuses if status.source != "http" or status.state not in told]
    failing = [input_problems.describe(s) for s in statuses if s.state in input_problems.TROUBLED]
    troubles = [*extra, *failing, *(view.notices if view else ())]
    missing = flags_worth_a_restart(view) if view else None
    hinted = ("ended", "ok") if missing else ("disabled", "ended", "ok")
    hints = [input_problems.describe(s) for s in statuses if s.state in hinted and s.detail]
    lines: list[Line] = []
    if warnings:
        lines.append(_worst_news(warnings, room.width, view))
        if with_step and not troubles:
            lines.append(_next_step(warnings[0].verdict, room.width))
    lines += [[(f" ! {trouble}", "warn")] for trouble in troubles]
    calm = _calm(view, findings) if watching else []
    if not lines and missing and room.height == 1:
        return Frame([[*calm, *_restart_hint(missing, " · ", room.width - width_of(calm))]])
    if not lines and missing:
        return Frame([calm, _restart_hint(missing, "   ", room.width), *([(f"   {hint}", "dim")] for hint in hints)])
    if not lines and hints and room.height == 1:
        return Frame([[*calm, (f" · {hints[0]}", "dim")]])
    return Frame(lines or [calm, *([(f"   {hint}", "dim")] for hint in hints)])


keep_old_names(__name__)
