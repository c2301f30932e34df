"""A next step with the command that it names, as most findings on a GPU have."""

from typing import NamedTuple

from llmtop.findings.finding import Evidence, Kind, Verdict


class Step(NamedTuple):
    text: str
    command: str | None = None


def ending_in(lead: str, command: str) -> Step:
    return Step(f"{lead}: {command}", command)


def warning(kind: Kind, message: str, step: Step, evidence: Evidence, headline: str = "") -> Verdict:
    return Verdict(kind, "warning", message, step.text, evidence, headline=headline, command=step.command)
