"""The same model, under a like load, is slower than in an earlier launch."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.finding import Evidence, Loss, Severity, Verdict
from llmtop.findings.settings import Settings
from llmtop.findings.speed.factors import factor_evidence, factor_text, is_outdated, launch_origin
from llmtop.findings.speed.usual_day import PastLaunch, usual_day
from llmtop.model.gpu.card import Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.setup import differences
from llmtop.model.server import Server
from llmtop.model.speed.drafting import per_token_acceptance
from llmtop.model.speed.load_rates import GROWTH, Comparison, compare

_EARLIER_LAUNCHES = 16
_MIN_SIGMAS = 3.0
# The first request of a launch is often slow, so one alone counts only if it is long.
_MIN_SAMPLES = 2
_MIN_SECONDS = 2.0
_LONG_S = 15.0
# Where a setting changed, this share of the threshold is enough for a note.
_NOTE_SHARE = 0.5
# Drafts within this factor of each other's length are the same setting.
_SAME_LENGTH = 1.15
# Per token, no ordinary text is accepted less often than this.
_BELOW_PROSE = 0.45
_NAMED_CHANGES = 4


def _is_the_text(found: Comparison) -> bool:
    """With the same drafts, tokens/step follows the text, so only steps/s can show that a launch is slower."""
    if found.steps >= found.tokens or found.reference_steps >= found.tokens:
        return False
    length = found.drafted / found.steps
    earlier_length = found.reference_drafted / found.reference_steps
    if max(length, earlier_length) > _SAME_LENGTH * min(length, earlier_length):
        return False
    return per_token_acceptance(found.tokens / found.steps - 1, length or 2) > _BELOW_PROSE


def _sure_fall(found: Comparison) -> float:
    """The fall in speed that neither chance nor the kind of text explains."""
    is_enough = found.seconds >= (_MIN_SECONDS if found.samples >= _MIN_SAMPLES else _LONG_S)
    if not is_enough or found.sigmas < _MIN_SIGMAS:
        return 0.0
    if _is_the_text(found):
        return min(found.fall, 1 - (found.steps / found.seconds) / (found.reference_steps / found.reference_seconds))
    return found.fall


def slower_than_before(
    server: Server, settings: Settings, earlier: Iterable[tuple[str, SpeedProfile]]
) -> Verdict | None:
    """Each earlier launch comes with its name in a sentence, oldest first. The fastest one is the one to tell of."""
    now = SpeedProfile.of(server.launch)
    fixed_cost_depth = server.launch.speed.step_rates.least_fixed_cost_depth
    verdict = None
    largest = 0.0
    for name, before in earlier:
        if now.facts.model is None or before.facts.model != now.facts.model:
            continue
        found = compare(now.bands.items(), before.bands.items(), fixed_cost_depth)
        # Of launches that were about as fast, the latest has the fewest changes since.
        if not found or (fall := _sure_fall(found)) <= 0.9 * largest:
            continue
        changes = differences(before.setup, now.setup)
        if severity := _severity(fall, changes, settings):
            largest = max(largest, fall)
            wording = _Wording(name, f"in {name}", "under a like load", "Changed")
            verdict = _verdict(server, wording, found, changes, severity)
    return verdict


def slower_than_earlier_days(
    server: Server, settings: Settings, gpus: Iterable[Gpu], past: Sequence[PastLaunch]
) -> Verdict | None:
    now = SpeedProfile.of(server.launch, gpus, server.placement)
    usual = usual_day(now, past, server.launch.speed.step_rates.least_fixed_cost_depth)
    if usual is None:
        return None
    fall = _sure_fall(usual.comparison)
    if -math.log1p(-fall) < _MIN_SIGMAS * math.hypot(usual.drift, usual.comparison.error):
        return None
    before = usual.launch
    changes = differences(before.summary.setup, now.setup)
    if not (severity := _severity(fall, changes, settings)):
        return None
    wording = _Wording(f"{before.name} (see llmtop history)", before.when, "at this depth", "Since then")
    verdict = _verdict(server, wording, usual.comparison, changes, severity)
    return verdict._replace(evidence=verdict.evidence | {"earlier": before.name, "earlier_days": usual.days})


def _severity(fall: float, changes: list[str], settings: Settings) -> Severity | None:
    if fall >= settings.slower_than_before:
        return "warning"
    return "info" if changes and fall >= _NOTE_SHARE * settings.slower_than_before else None


def _listed(changes: list[str]) -> str:
    named = ", ".join(changes[:_NAMED_CHANGES])
    if len(changes) > _NAMED_CHANGES:
        named += f", and {len(changes) - _NAMED_CHANGES} more"
    return named


class _Wording(NamedTuple):
    """`than` and `load` complete "slower than", and `changed` comes before the list of changes."""

    name: str
    than: str
    load: str
    changed: str


def _verdict(server: Server, wording: _Wording, found: Comparison, changes: list[str], severity: Severity) -> Verdict:
    name = wording.name
    rate = found.tokens / found.seconds
    earlier_rate = found.tokens / found.reference_seconds
    rates = f"~{earlier_rate:.1f} → {rate:.1f} tok/s"
    headline = f"Decode is {found.fall:.0%} slower than {wording.than}: {rates}."
    message = f"Decode is {found.fall:.0%} slower than {wording.than} {wording.load}: {rates}"
    per_step = found.tokens / found.reference_steps, found.tokens / found.steps
    step_rate = found.reference_steps / found.reference_seconds, found.steps / found.seconds
    if max(per_step) > 1.01:
        message += f" ({factor_text('steps/s', step_rate, '')}, {factor_text('tokens/step', per_step, '')})"
    message += f". {wording.changed}: {_listed(changes)}." if changes else ". No change of build or settings is known."
    step = "Compare the two command lines, and look for other work on the machine."
    if changes:
        step = f"Go back to the settings of {name}, one at a time, to find what costs the speed."
    evidence: Evidence = {"decode_tps": rate, "earlier_decode_tps": earlier_rate, "earlier": name}
    evidence |= factor_evidence(per_step, step_rate) | {"changed": "; ".join(changes) or None}
    origin = launch_origin(server)
    losses = (Loss(origin, origin + found.seconds, found.lost_s),)
    return Verdict("slower_than_before", severity, message, step, evidence, losses=losses, headline=headline)


class EarlierLaunches:
    """Holds one server's current launch against those before it, no more often than the answer can change."""

    def __init__(self) -> None:
        self._launch: Launch | None = None
        self._summaries: dict[int, SpeedProfile] = {}
        self._samples = 0
        self._verdict: Verdict | None = None
        self._past: Sequence[PastLaunch] = ()
        self._past_is_for: Launch | None = None

    def remember(self, launch: Launch, past: Sequence[PastLaunch]) -> None:
        self._past = past
        self._past_is_for = launch
        self._samples = 0

    def judge(self, server: Server, settings: Settings, gpus: Iterable[Gpu] = ()) -> Verdict | None:
        by_load = server.launch.speed.by_load
        if server.launch is not self._launch:
            self._launch = server.launch
            self._samples = 0
            self._verdict = None
        if not self._samples <= by_load.samples <= GROWTH * self._samples:
            self._samples = by_load.samples
            self._verdict = self._gravest(server, settings, gpus)
        return None if self._verdict is None or is_outdated(server, by_load.latest_at) else self._verdict

    def _gravest(self, server: Server, settings: Settings, gpus: Iterable[Gpu]) -> Verdict | None:
        """Of two that are as grave, the launch of this run is the better evidence."""
        verdict = slower_than_before(server, settings, self._earlier(server))
        if server.launch is not self._past_is_for or (verdict and verdict.severity == "warning"):
            return verdict
        older = slower_than_earlier_days(server, settings, gpus, self._past)
        return older if older and (verdict is None or older.severity == "warning") else verdict

    def _earlier(self, server: Server) -> list[tuple[str, SpeedProfile]]:
        launches = server.launches
        last = server.launch.number
        numbers = range(max(launches[0].number, last - _EARLIER_LAUNCHES), last)
        known = self._summaries
        self._summaries = {}
        for number in numbers:
            if launch := launches.numbered(number):
                self._summaries[number] = known.get(number) or SpeedProfile.of(launch)
        first = launches[0].number - launches.left_out
        return [(f"launch {number - first + 1}", summary) for number, summary in self._summaries.items()]
