"""Tokens/step fell: whether that is the kind of text or a fault, and what it is confined to."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, islice, takewhile
from statistics import fmean
from typing import NamedTuple

from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Severity, Verdict
from llmtop.findings.speed.factors import (
    NEAR,
    RUN,
    Factor,
    factor_evidence,
    factor_text,
    fall_of,
    is_outdated,
    losses_of,
)
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.server import Server
from llmtop.model.speed.baselines import DraftLevel, DraftSample, Track, pool
from llmtop.model.speed.drafting import per_token_acceptance
from llmtop.units import count

# A few seconds of one reply vary more than whole replies do, and so does a young baseline.
_STRICTER = 1.25
_SETTLED_BASELINE = 4
# With a short draft, even a large fall in acceptance can leave the speed much as it was.
_MIN_SLOWDOWN = 0.15
# A drop must also be this many standard errors, so that a few short replies do not make one.
_MIN_SIGMAS = 4.0
# A drop on one slot or at one depth is over once this many requests in a row are well.
_WELL_AGAIN = 8
# Per token, healthy prose is accepted at about 0.6, and single replies down to 0.4. The mean of n replies stays above
# _PROSE - _PROSE_MARGIN / √n, which is 0.45 for three.
# Healthy code runs near 0.9. So a faulty drafter that still does as well as prose gets only a note.
_PROSE = 0.6
_PROSE_MARGIN = 0.26
_HARDEST_REPLY = 0.38
_HARDEST_WORKLOAD = 0.55
_STEPS_OF_A_REPLY = 200
# Gains within this factor are one level.
_SAME_LEVEL = 1.15
# Two passes over the same hard text differ by up to this factor, in acceptance per token.
_SAME_TEXT = 1.2
_USUAL_LENGTH = 2

_NEEDS_REPEATS = "An n-gram drafter needs text that repeats."
_BY_TEXT = "Compare the requests' temperature and kind of text with the earlier ones."
_BY_SLOT = "Run with --parallel 1. If acceptance returns, the drafter mishandles slots in this build."
_BY_DEPTH = "Check the drafter's own context size, and measure this depth with speculation off."
_BY_STREAMS = "Send such a request alone. If acceptance returns, the drafter mishandles concurrency in this build."
_BY_EITHER = "Send one such prompt alone. If acceptance returns, it is the concurrency; if not, it is the depth."


class _Drop(NamedTuple):
    samples: list[DraftSample]
    where: str = ""
    step: str = _BY_TEXT
    evidence: Evidence | None = None
    is_live: bool = False
    # `where`, for a headline.
    briefly: str = ""


def _ratio(level: DraftLevel, usual: DraftLevel) -> float:
    if level.acceptance is not None and usual.acceptance:
        return level.acceptance / usual.acceptance
    return level.gain / usual.gain


def _lows(samples: Iterable[DraftSample], usual: DraftLevel, drop: float) -> list[DraftSample]:
    kept = 1 - NEAR * drop
    share = kept * (usual.acceptance or 0.0)
    gain = kept * usual.gain
    return [s for s in samples if s.accepted <= (share * s.drafted if share and s.drafted else gain * s.steps)]


def _dropped(samples: Sequence[DraftSample], usual: DraftLevel, drop: float) -> list[DraftSample]:
    """The latest samples, if together they show a drop that is both large and beyond chance."""
    if len(samples) < RUN or len(_lows(islice(reversed(samples), RUN), usual, drop)) < RUN:
        return []
    run = list(takewhile(set(_lows(samples, usual, drop)).__contains__, reversed(samples)))[::-1]
    # A decline may pass through milder samples first, and those must not hide where it has got to.
    for low in (run, run[-RUN:]):
        now = pool(low)
        # Accepted tokens come in runs, so a step is the unit of evidence, and its spread is about its mean.
        sigmas = (usual.gain - now.gain) * math.sqrt(now.steps) / max(usual.gain, math.sqrt(usual.gain))
        slower = 1 - (1 + now.gain) / (1 + usual.gain)
        if _ratio(now, usual) <= 1 - drop and slower >= _MIN_SLOWDOWN and sigmas >= _MIN_SIGMAS:
            return low
    return []


def _by_load(lows: list[DraftSample], wells: list[DraftSample]) -> _Drop | None:
    """Finds the depth or the concurrency that the low requests share. Where they share both, it names both."""
    depth = min(sample.depth or 0.0 for sample in lows)
    streams = min(sample.peak_streams for sample in lows)
    is_deeper = depth > 1.5 * max(sample.depth or math.inf for sample in wells) + 256
    is_busier = streams > max(sample.peak_streams for sample in wells)
    by_depth = f" from a context depth of {depth:,.0f} tokens"
    by_streams = f" with {streams} or more concurrent requests"
    if is_deeper and is_busier:
        evidence: Evidence = {"from_depth": round(depth), "streams": streams}
        briefly = f" from depth {count(depth)} or {streams} streams"
        return _Drop(lows, f"{by_depth}, or{by_streams}", _BY_EITHER, evidence, briefly=briefly)
    if is_deeper:
        return _Drop(lows, by_depth, _BY_DEPTH, {"from_depth": round(depth)}, briefly=f" from depth {count(depth)}")
    if is_busier:
        return _Drop(lows, by_streams, _BY_STREAMS, {"streams": streams}, briefly=f" from {streams} streams")
    return None


def _confined(track: Track, usual: DraftLevel, drop: float) -> _Drop | None:
    """A drop on one slot, or under one kind of load, while the other requests are well."""
    lows = _lows(track.drafts, usual, drop)
    if not RUN <= len(lows) < len(track.drafts):
        return None
    samples = list(track.drafts)
    are_low = set(lows)
    if by_load := _by_load(lows, [sample for sample in samples if sample not in are_low]):
        low = _dropped(lows, usual, drop)
        return by_load._replace(samples=low) if low else None
    slot = lows[-1].slot
    low = _dropped([sample for sample in samples if sample.slot == slot], usual, drop)
    if low and slot is not None:
        others = [s for s in samples[samples.index(low[0]) :] if s.slot != slot]
        if len(others) >= 2 and are_low.isdisjoint(others):
            return _Drop(low, f" on slot {slot} alone", _BY_SLOT, {"slot": slot})
    return None


def _drops(server: Server, usual: DraftLevel, threshold: float) -> list[_Drop]:
    """What the finished requests show, and then what the polls do."""
    speed = server.launch.speed
    strict = min(0.95, threshold * _STRICTER)
    drop = threshold if usual.samples >= _SETTLED_BASELINE else strict
    drops = []
    if _lows(islice(reversed(speed.finished.drafts), _WELL_AGAIN), usual, drop):
        drops.append(_confined(speed.finished, usual, drop) or _Drop(_dropped(speed.finished.drafts, usual, drop)))
    if speed.live.drafts and not _is_ngram(server):
        drops.append(_Drop(_dropped(speed.live.drafts, usual, strict), is_live=True))
    return [found for found in drops if found.samples and not is_outdated(server, found.samples[-1].time)]


def _is_ngram(server: Server) -> bool:
    return "ngram" in (server.launch.facts.drafter or "")


def _per_token(level: DraftLevel, server: Server) -> float:
    """Returns the acceptance per token, by which drafts of any length compare.

    Where their length is unknown, the usual one will do: a low gain hardly depends on it.
    """
    if level.drafted:
        return per_token_acceptance(level.gain, level.drafted / level.steps)
    return per_token_acceptance(level.gain, server.launch.draft_length or max(_USUAL_LENGTH, 1 + level.gain))


def _is_below_prose(drop: _Drop, server: Server) -> bool:
    for samples in (drop.samples, drop.samples[-4 * RUN :], drop.samples[-RUN:]):
        level = pool(samples)
        replies = max(level.steps / _STEPS_OF_A_REPLY, 1 if drop.is_live else level.samples)
        least = min(_HARDEST_WORKLOAD, max(_HARDEST_REPLY, _PROSE - _PROSE_MARGIN / math.sqrt(replies)))
        if _per_token(level, server) <= least:
            return True
    return False


def _had_before(track: Track, drop: _Drop) -> bool:
    """Whether the run began at this level, or had single replies at it. An earlier drop does not excuse this one."""
    first = drop.samples[0]
    is_same_track = any(sample is first for sample in track.drafts)
    most = _SAME_LEVEL * pool(drop.samples[-RUN:]).gain
    earlier = [s for s in track.reference if (s.number < first.number if is_same_track else s.time < first.start)]
    runs = [(low, len(list(run))) for low, run in groupby(earlier, lambda s: s.accepted <= most * s.steps)]
    # The last run may be the start of this drop.
    return sum(size for index, (low, size) in enumerate(runs[:-1]) if low and (index == 0 or size < RUN)) >= RUN


def _began_as_low(track: Track, drop: _Drop, usual: DraftLevel, server: Server) -> bool:
    """Whether the run's opening dipped about as low, before it rose to the usual level.

    A benchmark that runs twice goes through its hardest text twice, and no two passes are quite alike.
    """
    opening = list(takewhile(lambda sample: sample.accepted < usual.gain * sample.steps, track.reference))
    rest = track.reference[len(opening) :]
    if len(opening) < RUN or not rest or rest[0].time > drop.samples[0].time:
        return False
    stretches = (opening[start : start + RUN] for start in range(len(opening) - RUN + 1))
    lowest = min(_per_token(pool(stretch), server) for stretch in stretches)
    return lowest <= _SAME_TEXT * _per_token(pool(drop.samples[-RUN:]), server)


def _explanation(drop: _Drop, usual: DraftLevel, server: Server) -> tuple[str, str] | None:
    """Says why this drop is no fault, if it is none: in the present, and in the past."""
    if not _is_below_prose(drop, server):
        return "That is ordinary for prose.", "That was ordinary for prose."
    if drop.where:
        return None
    if _is_ngram(server):
        return _NEEDS_REPEATS, _NEEDS_REPEATS
    speed = server.launch.speed
    track = speed.finished if speed.finished.reference else speed.live
    if _had_before(track, drop) or _began_as_low(track, drop, usual, server):
        return "This run has been at that level before.", "This run had been at that level before."
    return None


def _step_rates(server: Server, since: float) -> Factor:
    for track in (server.launch.speed.finished, server.launch.speed.live):
        if later := [sample for sample in track.steps if sample.time >= since]:
            return fmean(sample.usual for sample in later), fmean(sample.rate for sample in later)
    return None


def acceptance_drop(context: ServerContext) -> Verdict | None:
    server = context.server
    settings = context.settings
    usual = server.launch.speed.usual
    if usual is None or not usual.gain:
        return None
    drops = _drops(server, usual, settings.acceptance_drop)
    if not drops or _per_token(usual, server) < settings.ineffective_acceptance:
        return None
    # An acceptance that the server makes up says nothing of its drafter.
    if server.launch.loaded.has_synthetic_acceptance:
        return None
    for drop in drops:
        if _explanation(drop, usual, server) is None:
            return _verdict(server, usual, drop, None)
    return _verdict(server, usual, drops[0], _explanation(drops[0], usual, server))


def _verdict(server: Server, usual: DraftLevel, drop: _Drop, explanation: tuple[str, str] | None) -> Verdict:
    low = drop.samples
    now = pool(low)
    mark = "~" if drop.is_live else ""
    per_step = (1 + usual.gain, 1 + now.gain)
    step_rate = _step_rates(server, low[0].time)
    fall = fall_of(per_step, step_rate)
    lead = f"Decode fell {mark}{fall:.0%}" if fall > 0 else "Drafts pay less"
    factors = f"{factor_text('tokens/step', per_step, mark)}, {factor_text('steps/s', step_rate, mark)}"
    figure = factor_text("tokens/step", per_step, mark)
    if now.acceptance is not None and usual.acceptance is not None:
        what = "acceptance" if drop.briefly else "draft acceptance"
        figure = f"{what} {usual.acceptance:.0%} → {mark}{now.acceptance:.0%}"
    per_token = _per_token(now, server)
    evidence: Evidence = drop.evidence.copy() if drop.evidence else {}
    evidence |= factor_evidence(per_step, step_rate)
    evidence |= {"acceptance": now.acceptance, "usual_acceptance": usual.acceptance, "steps": round(now.steps)}
    evidence |= {"acceptance_per_token": per_token, "usual_acceptance_per_token": _per_token(usual, server)}

    def words(tense: Tense) -> Words:
        verb = tense("is", "was")
        message = f"{lead}{drop.where}: {factors}."
        if now.acceptance is not None and usual.acceptance is not None:
            message += f" Draft acceptance {verb} {mark}{now.acceptance:.0%}, usually {usual.acceptance:.0%}."
        if explanation:
            message += f" Per token it {verb} ~{per_token:.0%}. {tense(*explanation)}"
        return Words(message, f"{lead}{drop.briefly or drop.where}: {figure}.")

    severity: Severity = "info" if explanation else "warning"
    step = "Nothing, if the kind of text or the temperature changed." if explanation else drop.step
    shares = ((sample, 1 - (1 + sample.accepted / sample.steps) / (1 + usual.gain)) for sample in low)
    losses = losses_of(server, shares, is_one_stream="slot" in evidence)
    kept = now.gain if now.acceptance is None else now.acceptance
    # A reading that tells what the drop is confined to says more than a lower one that does not, and finished
    # requests say more than polls.
    reading = (drop.step not in (_BY_TEXT, _BY_EITHER), bool(drop.where), not drop.is_live, -kept)
    verdict = tensed("acceptance_drop", severity, words, step, evidence)
    return verdict._replace(since=low[0].time, losses=losses, reading=reading)
