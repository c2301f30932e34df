"""The next steps that depend on the engine, because they name its flags."""

from collections.abc import Iterable, Iterator

from llmtop.findings.finding import Change, Finding, Verdict
from llmtop_parsers.engine import Advice
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.events import EngineName


def advice_for(engine: EngineName | None) -> Advice:
    return ENGINES[engine].advice if engine else Advice()


_PAIRS: tuple[tuple[Change, Change], ...] = (
    ("more context", "less context"),
    ("more streams", "fewer streams"),
    ("more on the GPU", "less on the GPU"),
    ("longer drafts", "shorter drafts"),
)
_OPPOSITE = dict(_PAIRS) | {second: first for first, second in _PAIRS}


def _yielding(verdict: Verdict, advised: dict[Change, str]) -> Verdict:
    rival = next((advised[_OPPOSITE[change]] for change in verdict.changes if _OPPOSITE[change] in advised), None)
    if rival is None:
        return verdict
    return verdict._replace(next_step=verdict.other_step or f"Mend the {rival} first.", changes=(), command=None)


def reconciled(ranked: Iterable[Finding]) -> Iterator[Finding]:
    """Of two findings that disagree, the one that ranks lower falls back on its other step."""
    advised: dict[Change, str] = {}
    for finding in ranked:
        finding = finding._replace(verdict=_yielding(finding.verdict, advised), worst=_yielding(finding.worst, advised))
        for change in (*finding.verdict.changes, *finding.worst.changes):
            advised.setdefault(change, finding.worst.kind.replace("_", " "))
        yield finding
