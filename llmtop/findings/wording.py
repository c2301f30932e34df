"""How a finding is put: short enough for a headline, and in the past once it has cleared."""

import functools
import re
import textwrap

from llmtop.findings.finding import Verdict

# Of 80 columns, the sign before it and the count of other findings after it take the rest.
HEADLINE_WIDTH = 72

# The verbs with which rules tell of a state. What is always true, such as "a drafter needs", keeps its tense.
_PAST = {
    "is": "was",
    "are": "were",
    "has": "had",
    "allows": "allowed",
    "answers": "answered",
    "costs": "cost",
    "decodes": "decoded",
    "disagree": "disagreed",
    "does": "did",
    "draws": "drew",
    "gains": "gained",
    "may be": "may have been",
    "pay": "paid",
    "reach": "reached",
    "reaches": "reached",
    "runs": "ran",
    "says": "said",
    "stays": "stayed",
    "verifies": "verified",
    "waits": "waited",
}
_VERB = re.compile(rf"(?<= )(?:{'|'.join(_PAST)})(?=[ ,.:])")


def clipped(text: str) -> str:
    """For a headline that quotes a server, whose words may be of any length."""
    return textwrap.shorten(text, HEADLINE_WIDTH, placeholder="…")


@functools.lru_cache(maxsize=256)
def _past(text: str) -> str:
    return _VERB.sub(lambda verb: _PAST[verb[0]], text)


def in_the_past(verdict: Verdict) -> Verdict:
    """An error is told in the past already, and quotes the server."""
    if verdict.kind in ("server_error", "gpu_error"):
        return verdict
    return verdict._replace(message=_past(verdict.message), headline=_past(verdict.headline))
