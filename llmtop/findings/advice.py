"""Next steps: those that name an engine's flags or a command, and what to say where two disagree."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from llmtop.findings.finding import Change, Verdict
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


def opposes(changes: Iterable[Change], advised: Mapping[Change, str]) -> str | None:
    """Returns the name of a finding that has asked for the opposite of one of these changes."""
    return next((advised[_OPPOSITE[change]] for change in changes if _OPPOSITE[change] in advised), None)


def yielding(verdict: Verdict, advised: Mapping[Change, str]) -> Verdict:
    rival = opposes(verdict.changes, advised)
    if rival is None:
        return verdict
    return verdict._replace(next_step=verdict.other_step or f"Mend the {rival} first.", changes=(), command=None)
