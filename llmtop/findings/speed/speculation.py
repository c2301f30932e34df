"""Speculation that does nothing, or that costs more than it gains."""

from itertools import takewhile

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Loss, Severity, Verdict
from llmtop.findings.settings import Settings
from llmtop.findings.speed.factors import RUN, is_outdated, launch_origin
from llmtop.model.server import Server
from llmtop.model.speed.baselines import DraftLevel, pool

_MIN_DRAFTED = 100
# A long draft has a low acceptance even when it pays. It does not when its tokens are also accepted less often than
# those of any prose, which is a gain of about this much, and well under `ineffective_acceptance` of it is kept.
_POOR_GAIN = 0.8
_WELL_UNDER = 0.75
# Drafted requests must be this much slower than undrafted ones, by this many standard errors.
_MIN_FALL = 0.15
_MIN_SIGMAS = 3.0
# A position accepted less often than this does not pay for its place in the batch.
_IDLE_POSITION = 0.05
_MIN_DRAFTS = 300
_MIN_STEPS_OF_FULL_DRAFTS = 50
# The drafters count a little more than is verified, such as a draft that was cut at the end of a reply.
_DISAGREEMENT = 1.25


def speculation_ineffective(server: Server, settings: Settings) -> Verdict | None:
    if server.facts.speculation_unsupported:
        return _unsupported(server)
    speed = server.launch.speed
    if is_outdated(server, speed.latest_at):
        return None
    found = _slower_with_drafts(server) or _stopped(server) or _never_accepted(server, settings)
    found = found or _counts_disagree(server) or _idle_positions(server)
    return found._replace(latest_at=speed.latest_at) if found and server.now is not None else found


def _unsupported(server: Server) -> Verdict | None:
    """Some builds say so of every hybrid model, whether or not speculation was asked for."""
    facts = server.launch.facts
    if not (facts.speculative or facts.drafter or facts.draft_length):
        return None
    message = "Speculation is off: the server said at load that this model does not support it."
    step = "Drop the draft flags, and the memory that they take; or try a newer build."
    headline = "Speculation is off: this model does not support it."
    return Verdict("speculation_ineffective", "info", message, step, {"supported": "no"}, headline=headline)


def _slower_with_drafts(server: Server) -> Verdict | None:
    speed = server.launch.speed
    found = speed.finished.by_load.drafted_against_undrafted(speed.step_rates.least_fixed_cost_depth)
    if not found or min(found.samples, found.reference_samples) < 2:
        return None
    if found.fall < _MIN_FALL or found.sigmas < _MIN_SIGMAS:
        return None
    rate = found.tokens / found.seconds
    undrafted_rate = found.tokens / found.reference_seconds
    message = (
        f"Speculation costs more than it gains: {found.samples} requests with drafts ran at {rate:.1f} tok/s, "
        f"and those without at ~{undrafted_rate:.1f} under a like load."
    )
    step = "Measure a run with speculation off: here a draft takes longer to verify than it saves."
    evidence: Evidence = {"drafted_tps": rate, "undrafted_tps": undrafted_rate, "requests": found.samples}
    origin = launch_origin(server)
    losses = (Loss(origin, origin + found.seconds, found.lost_s),)
    headline = f"Speculation costs more than it gains: {rate:.1f} tok/s, ~{undrafted_rate:.1f} without."
    return Verdict("speculation_ineffective", "warning", message, step, evidence, losses=losses, headline=headline)


def _always_drafts(server: Server) -> bool:
    """An n-gram drafter rightly stays silent on text that does not repeat, and a log may not name its drafter."""
    if drafter := server.launch.facts.drafter:
        return not all(name.startswith("ngram") for name in drafter.split("+"))
    drafts = server.launch.speed.finished.drafts
    if sum(sample.steps for sample in drafts) < _MIN_STEPS_OF_FULL_DRAFTS:
        return False
    lengths = [(sample.drafted or 0.0) / sample.steps for sample in drafts]
    length = max(1, round(lengths[0]))
    return all(0.93 <= one / length <= 1.03 for one in lengths)


def _stopped(server: Server) -> Verdict | None:
    speed = server.launch.speed
    count = speed.undrafted
    if count < RUN:
        return None
    has_drafted = bool(speed.finished.drafts or server.launch.log_totals.drafted)
    if not (has_drafted or server.facts.speculative):
        return None
    lead = "Drafting has stopped" if has_drafted else "Speculation is on, but nothing is drafted"
    severity: Severity = "warning"
    step = "Check that requests do not switch speculation off, and read the server's log at -lv 4."
    if not _always_drafts(server):
        severity = "info"
        lead = "The drafter is silent"
        step = "Nothing, with an n-gram drafter: it drafts only where text repeats. Else read the log at -lv 4."
    message = f"{lead}: the last {count} requests drafted no token."
    headline = f"{lead}, for {count:,} requests in a row."
    evidence: Evidence = {"requests_without_drafts": count}
    return Verdict("speculation_ineffective", severity, message, step, evidence, headline=headline)


def _is_wasted(level: DraftLevel, limit: float) -> bool:
    if (level.drafted or level.steps) < _MIN_DRAFTED or (level.acceptance or level.gain) >= limit:
        return False
    if level.gain < 2.5 * limit:
        return True
    return level.samples >= RUN and level.gain < _POOR_GAIN and (level.acceptance or 0.0) < _WELL_UNDER * limit


def _never_accepted(server: Server, settings: Settings) -> Verdict | None:
    speed = server.launch.speed
    limit = settings.ineffective_acceptance
    track = speed.finished if speed.finished.drafts else speed.live
    if not track.drafts or (speed.usual and (speed.usual.acceptance or speed.usual.gain) >= limit):
        return None
    level = pool(track.drafts)
    mark = "" if track is speed.finished else "~"
    if not _is_wasted(level, limit) or (mark and level.samples < RUN):
        return None
    share = "" if level.acceptance is None else f"{mark}{level.acceptance:.0%} of drafts are accepted, for "
    message = f"Speculation is not paying: {share}{mark}{1 + level.gain:.2f} tokens/step."
    step = "Check that the drafter matches the model, and measure a run with speculation off."
    evidence: Evidence = {"acceptance": level.acceptance, "tokens_per_step": 1 + level.gain}
    length = level.drafted / level.steps if level.drafted else None
    if length and level.gain >= 2.5 * limit:
        message += f" Each step verifies {length:.0f} draft tokens to gain {level.gain:.1f}."
        step = f"Measure a run with speculation off, and one with {advice_for(server.engine).draft_length} 2."
    # A drafter that seldom speaks wastes little, however wrong it is.
    severity: Severity = "info" if length and length < 0.5 else "warning"
    verdict = Verdict("speculation_ineffective", severity, message, step, evidence, track.drafts[0].time)
    verdict = verdict._replace(is_estimate=bool(mark))
    if level.acceptance is None:
        return verdict
    return verdict._replace(headline=f"Speculation is not paying: {mark}{level.acceptance:.0%} of drafts are accepted.")


def _counts_disagree(server: Server) -> Verdict | None:
    """Only while both count the same accepted tokens is it sure that they cover the same work."""
    totals = server.launch.log_totals
    accepted, drafted = server.launch.drafting.stated_totals
    if not accepted or accepted != totals.accepted or drafted < max(_MIN_DRAFTED, _DISAGREEMENT * totals.drafted):
        return None
    message = (
        f"The log's draft counts disagree: its requests accept {accepted:,} of {totals.drafted:,}, "
        f"and its statistics {accepted:,} of {drafted:,} ({accepted / drafted:.0%}). llmtop shows the first."
    )
    step = "Judge speculation by tokens/step and tok/s, which do not depend on that count."
    evidence: Evidence = {"accepted": accepted, "drafted": totals.drafted, "drafted_by_statistics": drafted}
    headline = "The log's draft counts disagree, so acceptance may read too high."
    return Verdict("speculation_ineffective", "info", message, step, evidence, headline=headline)


def _idle_positions(server: Server) -> Verdict | None:
    drafting = server.launch.drafting
    if not drafting.has_position_under(_IDLE_POSITION):
        return None
    drafts, shares = drafting.overall()
    if drafts < _MIN_DRAFTS or shares[0] < _IDLE_POSITION:
        return None
    useful = len(list(takewhile(lambda share: share >= _IDLE_POSITION, shares)))
    message = f"Draft positions after {useful} of {len(shares)} are accepted in {shares[useful]:.0%} of steps or fewer."
    step = f"Try a draft of {useful} ({advice_for(server.engine).draft_length} {useful}), and compare the runs."
    evidence: Evidence = {"useful_positions": useful, "positions": len(shares), "drafts": round(drafts)}
    headline = f"Draft positions after {useful} of {len(shares)} are seldom accepted."
    verdict = Verdict("speculation_ineffective", "info", message, step, evidence, headline=headline)
    return verdict._replace(changes=("shorter drafts",))
