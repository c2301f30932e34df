"""What is kept of a launch's faults, so that a later launch can tell whether they were mended."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.finding import Kind, RemedyName


class Fault(NamedTuple):
    kind: Kind
    cause: str | None
    # Those that its rule wished for.
    remedies: tuple[RemedyName, ...]
    # How bad it was, and how much of the work that provokes it there was. `gauges.py` says in which units.
    level: float = 0.0
    load: float = 0.0
    # `level` counts only its worst episode.
    is_least: bool = False
    is_note: bool = False
    # What its first wish needed, such as the tokens of a refused prompt.
    need: int = 0

    def is_as_bad_as(self, other: "Fault") -> bool:
        return self.kind == other.kind and (other.is_note or not self.is_note)


class Outcome(NamedTuple):
    faults: tuple[Fault, ...] = ()
    # The kinds of fault that it was seen to be rid of.
    mended: tuple[Kind, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"faults": [fault._asdict() for fault in self.faults], "mended": list(self.mended)}

    @classmethod
    def from_json(cls, data: Any) -> "Outcome":
        """Reads what `to_json` wrote. An earlier release wrote nothing, and a damaged one tells nothing."""
        try:
            mended: Any = tuple(map(str, data["mended"]))
            return cls(tuple(map(_fault_from, data["faults"])), mended)
        except (KeyError, TypeError, ValueError, OverflowError):
            return cls()


def _fault_from(data: dict[str, Any]) -> Fault:
    level = float(data["level"])
    load = float(data["load"])
    if not (math.isfinite(level) and math.isfinite(load) and isinstance(data["kind"], str)):
        raise ValueError("a damaged fault")
    remedies = tuple(name for name in data["remedies"] if name in get_args(RemedyName))
    kind: Any = data["kind"]
    cause = data["cause"] and str(data["cause"])
    return Fault(kind, cause, remedies, level, load, bool(data["is_least"]), bool(data["is_note"]), int(data["need"]))


class EarlierLaunch(NamedTuple):
    # As in "launch 2" or "@12".
    name: str
    profile: SpeedProfile
    outcome: Outcome


class Precedent(NamedTuple):
    """An earlier launch's fault that no launch since has been seen to be rid of."""

    name: str
    profile: SpeedProfile
    fault: Fault


Precedents = dict[Kind, list[Precedent]]


def precedents_among(earlier: Iterable[EarlierLaunch]) -> Precedents:
    """Returns the faults that still stand, by kind. Both the launches and the result are newest first."""
    found: Precedents = {}
    mended: set[Kind] = set()
    for name, profile, outcome in earlier:
        mended.update(outcome.mended)
        for fault in outcome.faults:
            if fault.kind not in mended:
                found.setdefault(fault.kind, []).append(Precedent(name, profile, fault))
    return found
