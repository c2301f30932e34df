"""A finding's evidence, in words."""

from collections.abc import Iterator, Mapping

from llmtop.findings.finding import Verdict
from llmtop.findings.registry import PHRASES


def _phrases(evidence: Mapping[str, object], is_estimate: bool) -> Iterator[str]:
    for key, value in evidence.items():
        if value and (phrase := PHRASES.get(key)):
            mark = "~" if is_estimate and phrase.is_polled else ""
            usual = evidence.get(f"usual_{key}")
            beside = "" if usual is None else f" (usually {phrase.show(usual)})"
            yield phrase.words.format(mark + phrase.show(value)) + beside


def in_words(verdict: Verdict) -> str:
    return " · ".join(_phrases(verdict.evidence, verdict.is_estimate))
