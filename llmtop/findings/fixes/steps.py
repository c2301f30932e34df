"""Gives each finding its next step, so that all the steps for one launch make one consistent change."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from llmtop.findings.advice import opposes, yielding
from llmtop.findings.finding import Change, Finding, Verdict, Wish
from llmtop.findings.fixes.configuration import Configuration
from llmtop.findings.fixes.outcomes import Precedent
from llmtop.findings.fixes.plan import Hint, Plan, Proposal, Refusal
from llmtop.findings.fixes.remedies import REMEDIES
from llmtop.findings.wording import with_sentence
from llmtop.units import listed


class Situation(NamedTuple):
    """The plan for a finding's launch, and the earlier launches that had the same fault."""

    plan: Plan
    precedents: Sequence[Precedent] = ()


class _Chosen(NamedTuple):
    """A verdict and the proposal that was accepted for it. Its flags are known once all have been."""

    verdict: Verdict
    plan: Plan | None = None
    proposal: Proposal | None = None


def _or_else(verdict: Verdict) -> str:
    other = verdict.other_step
    return f" Or {other[0].lower()}{other[1:]}" if other else ""


def _tried(wish: Wish, verdict: Verdict, situation: Situation) -> list[str]:
    """Returns the changes by which this remedy has been applied, since the fault was first seen."""
    remedy = REMEDIES[wish.remedy]
    # A warning that has become a note was mended well enough.
    standing = (one for one in situation.precedents if one.fault.is_note or verdict.severity != "info")
    now = situation.plan.now
    earlier = (
        Configuration(one.profile.setup, now.engine.name) for one in standing if wish.remedy in one.fault.remedies
    )
    return next(filter(None, (remedy.applied_since(one, now) for one in earlier)), [])


def _with_tried(verdict: Verdict, changes: str | None) -> Verdict:
    if not changes:
        return verdict
    verdict = with_sentence(verdict, f"A fix was tried, and was not enough: {changes}.")
    return verdict._replace(evidence=verdict.evidence | {"tried": changes}, headline=f"Not fixed: {verdict.short}")


def _choose(verdict: Verdict, situation: Situation, advised: Mapping[Change, str]) -> _Chosen:
    """Takes the first remedy that is safe for this launch. One that has been tried goes last."""
    plan = situation.plan
    tried = {wish: _tried(wish, verdict, situation) for wish in verdict.wishes}
    changes = listed(list(dict.fromkeys(change for changes in tried.values() for change in changes)))
    verdict = _with_tried(verdict, changes)
    in_words: list[Verdict] = []
    for wish in sorted(verdict.wishes, key=lambda wish: bool(tried[wish])):
        remedy = REMEDIES[wish.remedy]
        if opposes(remedy.changes, advised):
            continue
        answer = remedy.propose(plan, wish)
        asking = verdict._replace(changes=remedy.changes)
        if isinstance(answer, Proposal) and not answer.condition:
            plan.accept(answer)
            return _Chosen(asking, plan, answer)
        if isinstance(answer, Proposal):
            step = f"If {answer.condition}, restart {plan.fix_of(answer.changes).in_words}: {answer.effect}"
            in_words.append(asking._replace(next_step=step + _or_else(verdict)))
        elif isinstance(answer, Hint):
            in_words.append(asking._replace(next_step=answer.sentence + _or_else(verdict)))
        elif isinstance(answer, Refusal):
            step = f"{verdict.other_step or ''} {answer.sentence}".lstrip()
            in_words.append(verdict._replace(next_step=step, changes=()))
    if not in_words and changes and verdict.other_step:
        return _Chosen(verdict._replace(next_step=verdict.other_step, changes=()))
    return _Chosen(in_words[0] if in_words else yielding(verdict, advised))


def _worded(chosen: _Chosen) -> Verdict:
    verdict, plan, proposal = chosen
    if plan is None or proposal is None:
        return verdict
    fix = plan.fix_around(proposal)
    shared = " That includes another finding's fix, and its cost." if plan.is_joined(proposal) else ""
    step = f"Restart {fix.in_words}: {proposal.effect}{shared}{_or_else(verdict)}"
    return verdict._replace(next_step=step, fix=fix)


def with_steps(ranked: Iterable[Finding], situation_of: Callable[[Finding], Situation | None]) -> list[Finding]:
    """Plans the findings' steps in order. Of two that pull one setting both ways, the later gives another step.

    Two servers have settings of their own, so their steps never disagree.
    """
    planned: list[tuple[Finding, _Chosen, _Chosen]] = []
    advising: list[tuple[Finding, tuple[Change, ...]]] = []
    for finding in ranked:
        advised: dict[Change, str] = {}
        for other, changes in reversed(advising):
            if other.subject == finding.subject or other.about_gpu or finding.about_gpu:
                advised |= dict.fromkeys(changes, other.worst.kind.replace("_", " "))
        situation = situation_of(finding) if finding.verdict.wishes or finding.worst.wishes else None
        worst, present = _choose_both(finding, situation, advised)
        planned.append((finding, worst, present))
        if changes := (*worst.verdict.changes, *present.verdict.changes):
            advising.append((finding, changes))
    return [finding._replace(worst=_worded(worst), verdict=_worded(present)) for finding, worst, present in planned]


def _choose_both(
    finding: Finding, situation: Situation | None, advised: Mapping[Change, str]
) -> tuple[_Chosen, _Chosen]:
    """Chooses for a finding's worst reading, and for its present one. Where they wish alike, they get one fix."""
    if situation is None:
        return _Chosen(yielding(finding.worst, advised)), _Chosen(yielding(finding.verdict, advised))
    worst = _choose(finding.worst, situation, advised)
    present = finding.verdict
    if worst.proposal and [wish.remedy for wish in present.wishes] == [wish.remedy for wish in finding.worst.wishes]:
        present = _with_tried(present, worst.verdict.evidence.get("tried"))
        return worst, worst._replace(verdict=present._replace(changes=worst.verdict.changes))
    return worst, _choose(present, situation, advised)
