"""Next steps: those that name an engine's flags or a command, and what to say where two disagree."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from llmtop.findings.finding import Change, Finding, Verdict
from llmtop_parsers.engine import Advice
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.events import EngineName


class Step(NamedTuple):
    """A next step, with the shell command that it names."""

    text: str
    command: str | None = None


def ending_in(lead: str, command: str) -> Step:
    return Step(f"{lead}: {command}", command)


def with_step(verdict: Verdict, step: Step) -> Verdict:
    return verdict._replace(next_step=step.text, command=step.command)


def advice_for(engine: EngineName | None) -> Advice:
    return ENGINES[engine].advice if engine else Advice()


_PAIRS: tuple[tuple[Change, Change], ...] = (
    ("more context", "less context"),
    ("more streams", "fewer streams"),
    ("more on the GPU", "less on the GPU"),
    ("longer drafts", "shorter drafts"),
    ("more prompt cache", "less prompt cache"),
)
_OPPOSITE = dict(_PAIRS) | {second: first for first, second in _PAIRS}


def _yielding(verdict: Verdict, advised: dict[Change, str]) -> Verdict:
    rival = next((advised[_OPPOSITE[change]] for change in verdict.changes if _OPPOSITE[change] in advised), None)
    if rival is None:
        return verdict
    return verdict._replace(next_step=verdict.other_step or f"Mend the {rival} first.", changes=(), command=None)


def reconciled(ranked: Iterable[Finding]) -> Iterator[Finding]:
    """Makes the next steps agree: of two that pull one setting both ways, the lower in rank gives its other step.

    Two servers have settings of their own, so their steps never disagree.
    """
    advising: list[Finding] = []
    for finding in ranked:
        advised: dict[Change, str] = {}
        for other in advising:
            if other.subject == finding.subject or other.about_gpu or finding.about_gpu:
                for change in (*other.verdict.changes, *other.worst.changes):
                    advised.setdefault(change, other.worst.kind.replace("_", " "))
        finding = finding._replace(verdict=_yielding(finding.verdict, advised), worst=_yielding(finding.worst, advised))
        if finding.verdict.changes or finding.worst.changes:
            advising.append(finding)
        yield finding
