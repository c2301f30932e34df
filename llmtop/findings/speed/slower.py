"""The same model, under a like load, decodes or reads prompts more slowly than in an earlier launch."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from llmtop.figures.catalogue import PREFILL
from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Finding, Loss, Severity, Verdict
from llmtop.findings.settings import Settings
from llmtop.findings.speed.factors import factor_evidence, factor_text, has_drafts, is_outdated
from llmtop.findings.speed.other_causes import Cause, HostPart, gpu_cause, host_in_launch, most_while_disturbed
from llmtop.findings.speed.usual_day import Against, AnyComparison, PastLaunch, usual_day
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.setup import differences
from llmtop.model.server import Server
from llmtop.model.speed.drafting import is_synthetic, per_token_acceptance
from llmtop.model.speed.load_rates import GROWTH, Comparison, LoadRates, compare
from llmtop.model.speed.prefill_rates import PrefillRates, compare_prefill

_Phase = Literal["Decode", "Prefill"]

# A launch is held against the fastest of this many before it.
_EARLIER_LAUNCHES = 16
_MIN_SIGMAS = 3.0
# The first request of a launch is often slow, so one alone counts only if it is long.
_MIN_SAMPLES = 2
_MIN_SECONDS = 2.0
_LONG_S = 15.0
# Taking the host's part out magnifies the noise of a few seconds, so what it leaves is judged on this much work.
_MIN_DISTURBED_S = 15.0
# Where a setting changed, this share of the threshold is enough for a note.
_NOTE_SHARE = 0.5
# Drafts within this factor of each other's length are the same setting.
_SAME_LENGTH = 1.15
# Per token, no ordinary text is accepted less often than this.
_BELOW_PROSE = 0.45
_NAMED_CHANGES = 4
_NAMED_HOST_SHARE = 0.05
# The launch is judged again when the most that the host explains has moved by this much.
_HOST_SHARE_STEP = 0.02
_LIKE_PROMPTS = "on like prompts"


def _is_the_text(found: Comparison) -> bool:
    """Whether a fall in tokens/step may be the text's: the drafts are the same, and do no worse than on prose."""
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


def _rates(launch: Launch, phase: _Phase) -> LoadRates | PrefillRates:
    return launch.speed.by_load if phase == "Decode" else launch.speed.prefill


def _against(launch: Launch, phase: _Phase, *, same_drafts: bool = False, least_fall: float = -math.inf) -> Against:
    fixed_cost_depth = launch.speed.step_rates.least_fixed_cost_depth
    if phase == "Prefill":
        return lambda before: compare_prefill(launch.speed.prefill.bands, before.prefill_bands, fixed_cost_depth)
    bands = launch.speed.by_load.bands
    return lambda before: compare(bands, before.bands, fixed_cost_depth, same_drafts=same_drafts, least_fall=least_fall)


class _Slowdown(NamedTuple):
    """The launch against an earlier one, with all that may have caused the difference."""

    phase: _Phase
    found: AnyComparison
    # The fall that neither chance, nor the text, nor the host explains.
    fall: float
    host: HostPart
    on_gpu: Cause | None
    changes: list[str]


def _slowdown(
    context: ServerContext, phase: _Phase, now: SpeedProfile, before: SpeedProfile, found: AnyComparison
) -> _Slowdown | None:
    # A speed that comes of a made-up acceptance is held against no other.
    if is_synthetic(now.facts.drafter) or is_synthetic(before.facts.drafter):
        return None
    launch = context.server.launch
    rates = _rates(launch, phase)
    host = host_in_launch(context.server, rates, before.limited_share)
    fall = _sure_fall(found) if isinstance(found, Comparison) else found.sure_fall
    if fall <= host.most_share or (found.seconds < _MIN_DISTURBED_S and most_while_disturbed(launch, rates)):
        return None
    unexplained = 1 - (1 - fall) / (1 - host.most_share)
    return _Slowdown(phase, found, unexplained, host, gpu_cause(context, before), differences(before.setup, now.setup))


def _slower_than_earlier_launches(
    context: ServerContext, phase: _Phase, earlier: Mapping[int, SpeedProfile]
) -> Verdict | None:
    """Holds the launch against the fastest of the `earlier` ones, which come by their numbers, oldest first."""
    launch = context.server.launch
    model = launch.loaded.facts.model
    # A smaller fall gives no verdict. Most are smaller, and need not be worked out in full.
    least_fall = _NOTE_SHARE * context.settings.slower_than_before
    against = _against(launch, phase, least_fall=least_fall)
    faster = []
    for number, before in earlier.items():
        # A launch that the host or heat held back is never the measure.
        is_comparable = model is not None and before.facts.model == model and not before.is_disturbed
        if is_comparable and (found := against(before)) and found.fall >= least_fall:
            faster.append((number, before, found))
    if not faster:
        return None
    now = SpeedProfile.of(launch)
    load = "under a like load" if phase == "Decode" else _LIKE_PROMPTS
    verdict = None
    largest = 0.0
    for number, before, found in faster:
        slowdown = _slowdown(context, phase, now, before, found)
        # Of launches that were about as fast, the latest has the fewest changes since.
        if slowdown is None or slowdown.fall <= 0.9 * largest:
            continue
        if severity := _severity(slowdown, context.settings):
            largest = max(largest, slowdown.fall)
            name = context.server.launches.name_of(number)
            verdict = _verdict(_Wording(name, f"in {name}", load), slowdown, severity)
    return verdict


def slower_than_earlier_days(context: ServerContext, phase: _Phase = "Decode") -> Verdict | None:
    server = context.server
    now = SpeedProfile.of(server.launch, context.gpus, server.placement)
    usual = usual_day(now, context.past, _against(server.launch, phase, same_drafts=True))
    if usual is None:
        return None
    before = usual.launch
    slowdown = _slowdown(context, phase, now, before.summary, usual.comparison)
    # Days differ by themselves, so the fall must be several times their drift.
    if slowdown is None or -math.log1p(-slowdown.fall) < _MIN_SIGMAS * math.hypot(usual.drift, usual.comparison.error):
        return None
    if not (severity := _severity(slowdown, context.settings)):
        return None
    load = "at this depth" if phase == "Decode" else _LIKE_PROMPTS
    verdict = _verdict(_Wording(f"{before.name} (see llmtop history)", before.when, load), slowdown, severity)
    days: Evidence = {"earlier": before.name, "earlier_days": usual.days}
    return verdict._replace(evidence=verdict.evidence | days)


def _severity(slowdown: _Slowdown, settings: Settings) -> Severity | None:
    if slowdown.fall >= settings.slower_than_before:
        return "warning"
    has_suspect = slowdown.changes and slowdown.on_gpu is None
    return "info" if has_suspect and slowdown.fall >= _NOTE_SHARE * settings.slower_than_before else None


def _listed(changes: list[str]) -> str:
    named = ", ".join(changes[:_NAMED_CHANGES])
    if len(changes) > _NAMED_CHANGES:
        named += f", and {len(changes) - _NAMED_CHANGES} more"
    return named


class _Wording(NamedTuple):
    """The words for an earlier launch: `than` and `load` complete "slower than"."""

    name: str
    than: str
    load: str


def _causes(slowdown: _Slowdown, tense: Tense) -> str:
    """Words what is known to have slowed it, and then what has merely changed."""
    changes = _listed(slowdown.changes)
    sentences = []
    if slowdown.host.share >= _NAMED_HOST_SHARE:
        sentences.append(f"The host took ~{slowdown.host.share:.0%} of the time, too little to explain it.")
    if slowdown.on_gpu:
        sentences.append(f"At the same time: {slowdown.on_gpu.message}")
        sentences += [f"Also changed: {changes}."] if changes else []
    elif changes:
        sentences.append(f"Changed since, and so suspect: {changes}.")
    else:
        sentences.append(f"No change of build or settings {tense('is', 'was')} known.")
    return " ".join(sentences)


def _next_step(name: str, slowdown: _Slowdown) -> str:
    if slowdown.on_gpu:
        return slowdown.on_gpu.next_step
    if slowdown.changes:
        step = f"To test the suspects, run again with the settings of {name}, one at a time."
        return step if slowdown.host.is_seen else f"{step} Other work on the machine was not ruled out."
    if slowdown.host.is_seen:
        return "Compare the two command lines. Other programs on the CPU, and paging, do not explain it."
    return "Compare the two command lines, and look for other work on the machine."


def _factors(found: Comparison) -> tuple[str, Evidence]:
    """Returns the two factors of a decode rate: in words, where there were drafts, and as evidence."""
    per_step = found.tokens / found.reference_steps, found.tokens / found.steps
    step_rate = found.reference_steps / found.reference_seconds, found.steps / found.seconds
    text = f" ({factor_text('steps/s', step_rate, '')}, {factor_text('tokens/step', per_step, '')})"
    return text if has_drafts(per_step) else "", factor_evidence(per_step, step_rate)


def _verdict(wording: _Wording, slowdown: _Slowdown, severity: Severity) -> Verdict:
    found = slowdown.found
    name = wording.name
    rate = found.tokens / found.seconds
    earlier_rate = found.tokens / found.reference_seconds
    evidence: Evidence
    if isinstance(found, Comparison):
        rates = f"~{earlier_rate:.1f} → {rate:.1f} tok/s"
        factors, of_factors = _factors(found)
        evidence = {"decode_tps": rate, "earlier_decode_tps": earlier_rate, "earlier": name}
        evidence |= of_factors
    else:
        rates = _prefill_change(earlier_rate, rate)
        factors = ""
        evidence = {"prefill_tps": rate, "earlier_prefill_tps": earlier_rate, "earlier": name}

    def words(tense: Tense) -> Words:
        point = f"{slowdown.phase} {tense('is', 'was')} {found.fall:.0%} slower than {wording.than}"
        message = f"{point} {wording.load}: {rates}{factors}. {_causes(slowdown, tense)}"
        return Words(message, f"{point}: {rates}.")

    evidence["changed"] = "; ".join(slowdown.changes) or None
    evidence["host_seen"] = slowdown.host.is_seen
    verdict = tensed("slower_than_before", severity, words, _next_step(name, slowdown), evidence)
    if cause := slowdown.on_gpu:
        verdict = verdict._replace(evidence=evidence | {"cause": cause.kind}, command=cause.command)
    # The host's part is counted under its own finding.
    lost_s = max(0.0, found.lost_s - slowdown.host.share * found.seconds)
    # The rate is the whole launch's, so the warning with the most work behind it is the one to keep.
    return verdict._replace(losses=(Loss(0.0, found.seconds, lost_s),), reading=(found.seconds,))


def _prefill_change(earlier_rate: float, rate: float) -> str:
    return f"{PREFILL.text(earlier_rate, True)} → {PREFILL.text(rate)} tok/s"


def _joined(decode: Verdict, prefill: Verdict) -> Verdict:
    """Returns one verdict for a launch that is slower in both: the graver or costlier one, with the cost of both."""
    main = max(decode, prefill, key=lambda verdict: (verdict.gravity, verdict.losses[0].seconds))
    other = prefill if main is decode else decode
    seconds = decode.reading[0] + prefill.reading[0]
    lost_s = decode.losses[0].seconds + prefill.losses[0].seconds
    return main._replace(
        message=f"{main.message} {other.headline}",
        past_message=f"{main.past_message} {other.past_headline}",
        evidence=other.evidence | main.evidence,
        losses=(Loss(0.0, seconds, lost_s),),
        reading=(seconds,),
    )


def unless_the_host_explains(finding: Finding, context: ServerContext, launch: Launch) -> Finding | None:
    """Withdraws a finding that was made before the host had been read, if the readings since then may explain it."""
    evidence = finding.worst.evidence
    (compared_s,) = finding.worst.reading

    def stands(phase: _Phase, rate: float | None, earlier_rate: float | None) -> bool:
        if rate is None or earlier_rate is None:
            return False
        explained = 0.0 if evidence["host_seen"] else most_while_disturbed(launch, _rates(launch, phase))
        least_rate = earlier_rate * (1 - explained) * (1 - context.settings.slower_than_before)
        return not explained or (compared_s >= _MIN_DISTURBED_S and rate <= least_rate)

    in_decode = stands("Decode", evidence.get("decode_tps"), evidence.get("earlier_decode_tps"))
    in_prefill = stands("Prefill", evidence.get("prefill_tps"), evidence.get("earlier_prefill_tps"))
    return finding if in_decode or in_prefill else None


def slower_than_before(context: ServerContext) -> Verdict | None:
    if not context.server.launch.number and not context.past:
        return None
    return context.state(_EarlierLaunches).judge(context)


class _Judged(NamedTuple):
    """The verdict on one phase, and what it rested on."""

    samples: int = 0
    other_causes: object = None
    verdict: Verdict | None = None


class _EarlierLaunches:
    """Holds one server's current launch against those before it, no more often than the answer can change."""

    def __init__(self) -> None:
        self._launch: Launch | None = None
        self._past: Sequence[PastLaunch] = ()
        self._summaries: dict[int, SpeedProfile] = {}
        self._judged: dict[_Phase, _Judged] = {}

    def judge(self, context: ServerContext) -> Verdict | None:
        server = context.server
        if server.launch is not self._launch or context.past is not self._past:
            self._launch = server.launch
            self._past = context.past
            self._judged = {"Decode": _Judged(), "Prefill": _Judged()}
        decode = self._verdict_on(context, "Decode")
        prefill = self._verdict_on(context, "Prefill")
        verdict = _joined(decode, prefill) if decode and prefill else decode or prefill
        if verdict is None:
            return None
        speed = server.launch.speed
        return None if is_outdated(server, max(speed.by_load.latest_at, speed.prefill.latest_at)) else verdict

    def _verdict_on(self, context: ServerContext, phase: _Phase) -> Verdict | None:
        server = context.server
        rates = _rates(server.launch, phase)
        if not rates.samples:
            return None
        host_share = host_in_launch(server, rates, 0.0).most_share if server.host.latest else 0.0
        other_causes = round(host_share / _HOST_SHARE_STEP), len(context.gpu_causes)
        last = self._judged[phase]
        if not last.samples <= rates.samples <= GROWTH * last.samples or other_causes != last.other_causes:
            self._judged[phase] = _Judged(rates.samples, other_causes, self._gravest(context, phase))
        return self._judged[phase].verdict

    def _gravest(self, context: ServerContext, phase: _Phase) -> Verdict | None:
        """Returns the graver of the verdicts on this run and on the history. Of equals, this run's is the surer."""
        server = context.server
        verdict = _slower_than_earlier_launches(context, phase, self._earlier(server))
        if server.launch is not context.past_is_for or (verdict and verdict.severity == "warning"):
            return verdict
        older = slower_than_earlier_days(context, phase)
        return older if older and (verdict is None or older.severity == "warning") else verdict

    def _earlier(self, server: Server) -> dict[int, SpeedProfile]:
        launches = server.launches
        last = server.launch.number
        numbers = range(max(launches[0].number, last - _EARLIER_LAUNCHES), last)
        known = self._summaries
        self._summaries = {}
        for number in numbers:
            if number in known:
                self._summaries[number] = known[number]
            elif launch := launches.numbered(number):
                self._summaries[number] = SpeedProfile.of(launch)
        return self._summaries
