"""Speculation that does nothing, or that costs more than it gains."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Finding, Loss, Severity, Verdict, Wish
from llmtop.findings.settings import Settings
from llmtop.findings.speed.factors import RUN, is_outdated
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.model.speed.baselines import DraftLevel, pool
from llmtop.model.speed.drafting import per_token_acceptance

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
# A shorter draft keeps the positions that are accepted at least this often.
_WORTHWHILE_POSITION = 0.15
# Without counts by position, a draft is too long only if this many of its positions are likely to be idle.
_LIKELY_IDLE_POSITIONS = 4
_MIN_STEPS_OF_LONG_DRAFTS = 100
_MIN_STEPS_OF_FULL_DRAFTS = 50
# The drafters count a little more than is verified, such as a draft that was cut at the end of a reply.
_DISAGREEMENT = 1.25
# As readings, a loss that was measured is worse than drafts that fail, and those are worse than no drafts.
_SILENT = 1
_NEVER_ACCEPTED = 2
_SLOWER = 3


def speculation_ineffective(context: ServerContext) -> Verdict | None:
    server = context.server
    if server.facts.speculation_unsupported:
        return _unsupported(server)
    speed = server.launch.speed
    if is_outdated(server, speed.latest_at) or server.launch.loaded.has_synthetic_acceptance:
        return None
    found = _slower_with_drafts(server) or _stopped(server) or _never_accepted(server, context.settings)
    found = found or _counts_disagree(server) or _idle_positions(server.launch)
    return found._replace(latest_at=speed.latest_at) if found and server.now is not None else found


def with_final_positions(finding: Finding, context: ServerContext, launch: Launch) -> Finding | None:
    """Holds a note on idle positions to its launch's totals, and withdraws it once they no longer show any."""
    if "useful_positions" not in finding.worst.evidence:
        return finding
    final = _idle_positions(launch)
    return final and finding._replace(verdict=final, worst=final)


def _unsupported(server: Server) -> Verdict | None:
    """Notes a model that cannot speculate, if it was asked to: some builds say so of every hybrid model."""
    facts = server.launch.facts
    if not (facts.speculative or facts.drafter or facts.draft_length):
        return None

    def words(tense: Tense) -> Words:
        lead = f"Speculation {tense('is', 'was')} off"
        why = f"this model {tense('does', 'did')} not support it"
        return Words(f"{lead}: the server said at load that {why}.", f"{lead}: {why}.")

    step = "Drop the draft flags, and the memory that they take; or try a newer build."
    return tensed("speculation_ineffective", "info", words, step, {"supported": "no"})


def _slower_with_drafts(server: Server) -> Verdict | None:
    speed = server.launch.speed
    found = speed.finished.by_load.drafted_against_undrafted(speed.step_rates.least_fixed_cost_depth)
    if not found or min(found.samples, found.reference_samples) < 2:
        return None
    if found.fall < _MIN_FALL or found.sigmas < _MIN_SIGMAS:
        return None
    rate = found.tokens / found.seconds
    undrafted_rate = found.tokens / found.reference_seconds

    def words(tense: Tense) -> Words:
        lead = tense("Speculation costs more than it gains", "Speculation cost more than it gained")
        message = (
            f"{lead}: {found.samples} requests with drafts ran at {rate:.1f} tok/s, "
            f"and those without at ~{undrafted_rate:.1f} under a like load."
        )
        return Words(message, f"{lead}: {rate:.1f} tok/s, ~{undrafted_rate:.1f} without.")

    step = "Measure a run with speculation off: here a draft takes longer to verify than it saves."
    evidence: Evidence = {"drafted_tps": rate, "undrafted_tps": undrafted_rate, "requests": found.samples}
    verdict = tensed("speculation_ineffective", "warning", words, step, evidence)
    losses = (Loss(0.0, found.seconds, found.lost_s),)
    return verdict._replace(losses=losses, reading=(_SLOWER,), wishes=(Wish("no drafts"),))


def _always_drafts(launch: Launch) -> bool:
    """Whether the drafter drafts at every step. An n-gram one rightly does not, and a log may not name its own."""
    if drafter := launch.facts.drafter:
        return not all(name.startswith("ngram") for name in drafter.split("+"))
    drafts = launch.speed.finished.drafts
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
    lead = ("Speculation is on, but nothing is drafted", "Speculation was on, but nothing was drafted")
    if has_drafted:
        lead = ("Drafting has stopped", "Drafting had stopped")
    severity: Severity = "warning"
    step = "Check that requests do not switch speculation off, and read the server's log at -lv 4."
    if not _always_drafts(server.launch):
        severity = "info"
        lead = ("The drafter is silent", "The drafter was silent")
        step = "Nothing, with an n-gram drafter: it drafts only where text repeats. Else read the log at -lv 4."

    def words(tense: Tense) -> Words:
        message = f"{tense(*lead)}: the last {count} requests drafted no token."
        return Words(message, f"{tense(*lead)}, for {count:,} requests in a row.")

    verdict = tensed("speculation_ineffective", severity, words, step, {"requests_without_drafts": count})
    return verdict._replace(reading=(_SILENT, count))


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
    length = level.drafted / level.steps if level.drafted else None
    is_too_long = bool(length) and level.gain >= 2.5 * limit

    def words(tense: Tense) -> Words:
        lead = f"Speculation {tense('is', 'was')} not paying"
        per_step = f"{mark}{1 + level.gain:.2f} tokens/step"
        message = f"{lead}: {per_step}."
        headline = ""
        if level.acceptance is not None:
            accepted = f"{mark}{level.acceptance:.0%} of drafts {tense('are', 'were')} accepted"
            message = f"{lead}: {accepted}, for {per_step}."
            headline = f"{lead}: {accepted}."
        if is_too_long:
            message += f" Each step {tense('verifies', 'verified')} {length:.0f} draft tokens to gain {level.gain:.1f}."
        return Words(message, headline)

    step = "Check that the drafter matches the model, and measure a run with speculation off."
    other_step = "Check that the drafter matches the model."
    wishes = [Wish("no drafts")]
    if is_too_long and length:
        other_step = "Measure a run with speculation off."
        step = other_step
        wishes.insert(0, Wish("shorter drafts", _worthwhile(_likely_shares(level.gain, length))))
    evidence: Evidence = {"acceptance": level.acceptance, "tokens_per_step": 1 + level.gain}
    # A drafter that seldom speaks wastes little, however wrong it is.
    severity: Severity = "info" if length and length < 0.5 else "warning"
    # Until the track is full, its samples are all the launch's, and the more of them the better.
    reading = (_NEVER_ACCEPTED, not mark, level.samples, -level.gain)
    verdict = tensed("speculation_ineffective", severity, words, step, evidence)
    verdict = verdict._replace(wishes=tuple(wishes), other_step=other_step)
    return verdict._replace(since=track.drafts[0].time, reading=reading)


def _counts_disagree(server: Server) -> Verdict | None:
    """Notes a log whose two counts of drafts differ. They surely cover the same work only if they accept as many."""
    totals = server.launch.log_totals
    accepted, drafted = server.launch.drafting.stated_totals
    if not accepted or accepted != totals.accepted or drafted < max(_MIN_DRAFTED, _DISAGREEMENT * totals.drafted):
        return None

    def words(tense: Tense) -> Words:
        lead = f"The log's draft counts {tense('disagree', 'disagreed')}"
        message = (
            f"{lead}: its requests accept {accepted:,} of {totals.drafted:,}, "
            f"and its statistics {accepted:,} of {drafted:,} ({accepted / drafted:.0%}). llmtop shows the first."
        )
        return Words(message, f"{lead}, so acceptance may read too high.")

    step = "Judge speculation by tokens/step and tok/s, which do not depend on that count."
    evidence: Evidence = {"accepted": accepted, "drafted": totals.drafted, "drafted_by_statistics": drafted}
    return tensed("speculation_ineffective", "info", words, step, evidence)


def _likely_shares(gain: float, length: float) -> list[float]:
    """Returns how often each position is accepted, if every token has the same chance once those before it were."""
    chance = per_token_acceptance(gain, length)
    return [chance**position for position in range(1, round(length) + 1)]


def _positions_from(least_share: float, shares: Sequence[float]) -> int:
    return len(list(takewhile(lambda share: share >= least_share, shares)))


def _worthwhile(shares: Sequence[float]) -> int:
    return max(1, _positions_from(_WORTHWHILE_POSITION, shares))


def _idle_positions(launch: Launch) -> Verdict | None:
    drafting = launch.drafting
    if not drafting.has_position_under(_IDLE_POSITION):
        return _long_drafts(launch)
    drafts, shares = drafting.overall()
    if drafts < _MIN_DRAFTS or shares[0] < _IDLE_POSITION:
        return None
    useful = _positions_from(_IDLE_POSITION, shares)

    def words(tense: Tense) -> Words:
        lead = f"Draft positions after {useful} of {len(shares)} {tense('are', 'were')}"
        return Words(f"{lead} accepted in {shares[useful]:.0%} of steps or fewer.", f"{lead} seldom accepted.")

    return _to_shorten(words, shares, round(drafts))


def _long_drafts(launch: Launch) -> Verdict | None:
    """Notes drafts that are far longer than what is accepted of them, where the log counts no positions."""
    totals = launch.log_totals
    steps = totals.steps
    if steps < _MIN_STEPS_OF_LONG_DRAFTS or totals.drafted < steps * _LIKELY_IDLE_POSITIONS + totals.accepted:
        return None
    # An n-gram drafter is right for long stretches or not at all, so its positions cannot be worked out.
    if len(launch.drafting.overall()[1]) > 1 or not _always_drafts(launch):
        return None
    gain = totals.accepted / steps
    length = totals.drafted / steps
    shares = _likely_shares(gain, length)
    if not 0 < _positions_from(_IDLE_POSITION, shares) <= len(shares) - _LIKELY_IDLE_POSITIONS:
        return None

    def words(tense: Tense) -> Words:
        point = f"The drafts {tense('are', 'were')} likely too long"
        each = f"each step {tense('verifies', 'verified')} {length:.0f} draft tokens to gain {gain:.1f}"
        return Words(f"{point}: {each}.", f"{point}: {length:.0f} tokens, to gain {gain:.1f}.")

    return _to_shorten(words, shares, steps)


def _to_shorten(words: Callable[[Tense], Words], shares: Sequence[float], drafts: int) -> Verdict:
    length = _worthwhile(shares)
    useful = _positions_from(_IDLE_POSITION, shares)
    evidence: Evidence = {"useful_positions": useful, "positions": len(shares), "drafts": drafts}
    verdict = tensed(
        "speculation_ineffective", "info", words, f"Try drafts of {length}, and compare the runs.", evidence
    )
    return verdict._replace(changes=("shorter drafts",), wishes=(Wish("shorter drafts", length),))
