"""How a finding is put: in the present and in the past, in a headline, and with its cost."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

from llmtop.findings.finding import Evidence, Finding, Kind, Severity, Verdict
from llmtop.units import duration

# Of 80 columns, the sign before it and the count of other findings after it take the rest.
HEADLINE_WIDTH = 72
_LEAST_SHOWN_S = 0.05

# Picks one of a verb's two forms, as in tense("is", "was").
Tense = Callable[[str, str], str]


class Words(NamedTuple):
    message: str
    headline: str = ""


def _present(present: str, past: str) -> str:
    return present


def _past(present: str, past: str) -> str:
    return past


def tensed(kind: Kind, severity: Severity, words: Callable[[Tense], Words], step: str, evidence: Evidence) -> Verdict:
    """Returns a verdict on a state, worded both for while it lasts and for when it has cleared.

    One on something that has happened reads the same in both, and is a plain `Verdict`.
    """
    now = words(_present)
    then = words(_past)
    return Verdict(
        kind,
        severity,
        now.message,
        step,
        evidence,
        headline=now.headline,
        past_message=then.message,
        past_headline=then.headline,
    )


def with_sentence(verdict: Verdict, sentence: str) -> Verdict:
    """Adds a sentence that reads the same in both tenses."""
    past = verdict.past_message and f"{verdict.past_message} {sentence}"
    return verdict._replace(message=f"{verdict.message} {sentence}", past_message=past)


def finding_with_sentence(finding: Finding, sentence: str) -> Finding:
    """Adds a sentence to both its present reading and its worst."""
    verdict = with_sentence(finding.verdict, sentence)
    return finding._replace(verdict=verdict, worst=with_sentence(finding.worst, sentence))


def busiest_sentence(evidence: Evidence) -> str:
    """Returns the only words of a message that name other programs, so that what is published can leave them out."""
    busiest = evidence.get("busiest")
    return f" The busiest: {busiest}." if busiest else ""


def clipped(text: str) -> str:
    """Cuts a headline to fit. One that quotes a server may be of any length."""
    return textwrap.shorten(text, HEADLINE_WIDTH, placeholder="…")


def cost_words(cost_s: float | None, worst_episode_s: float | None, times: int, *, is_least: bool = False) -> str:
    """Returns a finding's cost as the screen and the report give it, or nothing where it is unknown or tiny."""
    if (cost_s or 0.0) < _LEAST_SHOWN_S:
        return ""
    total = ("at least " if is_least else "") + duration(cost_s, True)
    if times > 1 and worst_episode_s:
        return f"{total} in all, {duration(worst_episode_s, True)} in the worst episode"
    return total
