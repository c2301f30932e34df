"""Keeps the next steps of several findings from pulling one setting both ways."""

from collections.abc import Iterable, Iterator

from llmtop.findings.finding import Change, Finding, Verdict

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
