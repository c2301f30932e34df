"""The life of one finding: it opens, closes and opens again, and keeps its worst reading and its cost."""

from llmtop.findings.cost import CostThreshold, LossTally
from llmtop.findings.finding import Finding, Verdict

# A finding outlasts its evidence by this much, so that a pause between requests does not close it.
HOLD_S = 10.0
_MAX_SPANS = 200

Span = tuple[float, float | None]


def _worse(earlier: Verdict | None, later: Verdict) -> Verdict:
    """Returns the worse of two episodes: the graver, then the costlier, then the one with the worse reading."""

    def rank(verdict: Verdict) -> tuple[int, float, tuple[float, ...]]:
        return verdict.gravity, verdict.cost_s or 0.0, verdict.reading

    return earlier if earlier and rank(earlier) > rank(later) else later


def _thinned(spans: list[Span]) -> list[Span]:
    """Keeps the first span and the latest ones."""
    return spans if len(spans) <= _MAX_SPANS else [spans[0], *spans[1 - _MAX_SPANS :]]


def joined(earlier: Finding, later: Finding) -> Finding:
    """Returns one finding for several launches, in the words of the worst."""
    costs = [cost for cost in (earlier.cost_s, later.cost_s) if cost is not None]
    worst = _worse(earlier.worst, later.worst)
    return later._replace(
        verdict=worst,
        worst=worst,
        spans=tuple(_thinned([*earlier.spans, *later.spans])),
        times=earlier.times + later.times,
        cost_s=sum(costs) if costs else None,
        launches=earlier.launches + later.launches,
    )


class TrackedFinding:
    """One kind of finding on one launch or GPU, built up from its rule's verdicts."""

    def __init__(self, verdict: Verdict, threshold: CostThreshold) -> None:
        self.verdict = verdict
        self.is_open = False
        # When it last had a verdict, and when its evidence was last new.
        self.supported_at = 0.0
        self.evidence_at = 0.0
        self._worst_of_episode: Verdict | None = None
        self._worst_of_earlier: Verdict | None = None
        self._spans: list[Span] = []
        self._times = 0
        self._follows_gap = False
        self._as_grave_at = 0.0
        self._losses = LossTally(threshold)
        self._has_warned = False
        self._mattered_anyway = False
        # The costs that the rule stated outright: of the latest episode, and of those before it.
        self._stated_cost_s: float | None = None
        self._earlier_cost_s = 0.0

    @property
    def worst(self) -> Verdict:
        return _worse(self._worst_of_earlier, self._worst_of_episode or self.verdict)

    def support(self, verdict: Verdict, now: float, busy_s: float) -> bool:
        """Takes a verdict, and returns whether the finding has just become a warning, or a graver one."""
        if verdict.revises and self._times:
            self._revise(verdict, now)
            return False
        is_news = not verdict.losses or self._losses.is_news(verdict.losses)
        if not is_news and not self.is_open:
            return False
        if self.is_open and verdict.series not in (None, self.verdict.series) and self.verdict.series is not None:
            self.close()
        was = self.verdict.gravity if self.is_open else 0
        if not self.is_open:
            self._open(verdict, now)
        if is_news:
            self.evidence_at = now if verdict.latest_at is None else verdict.latest_at
        self.supported_at = now
        weighed = self._weighed(verdict, busy_s)
        if weighed.gravity >= was or now - self._as_grave_at >= HOLD_S:
            self._as_grave_at = now
            self.verdict = weighed
        self._has_warned = self._has_warned or weighed.gravity > 0
        # A cost that weighed on a younger launch still counts at the rule's own severity.
        self._keep_if_worst(weighed._replace(severity=verdict.severity) if self._has_warned else weighed)
        return weighed.gravity > was

    def _open(self, verdict: Verdict, now: float) -> None:
        self.is_open = True
        if self._spans and verdict.series is not None and verdict.series == self.verdict.series:
            # The same incidents carry on, as when a model is loaded again on demand.
            self._spans[-1] = self._spans[-1][0], None
            return
        start = now if verdict.since is None or self._follows_gap else min(now, verdict.since)
        self._follows_gap = False
        if self._spans:
            start = max(start, self._spans[-1][1] or start)
            self._set_episode_aside()
        self._spans = _thinned([*self._spans, (start, None)])
        self._times += 1

    def _set_episode_aside(self) -> None:
        self._worst_of_earlier = self.worst
        self._worst_of_episode = None
        self._earlier_cost_s += self._stated_cost_s or 0.0
        self._stated_cost_s = None
        self._losses.episode_s = 0.0

    def close(self) -> None:
        self._spans[-1] = self._spans[-1][0], max(self._spans[-1][0], self.supported_at)
        self.is_open = False

    def lose_sight(self) -> None:
        """Ends the episode where a watch ends. The next does not reach back across the gap."""
        if self.is_open:
            self.close()
        self._follows_gap = True

    def _weighed(self, verdict: Verdict, busy_s: float) -> Verdict:
        """Returns the verdict with its episode's cost, and as a note while its losses do not matter."""
        if not verdict.losses:
            if verdict.cost_s is not None:
                self._stated_cost_s = verdict.cost_s
            return verdict
        self._losses.add(verdict.losses, busy_s)
        self._mattered_anyway = self._mattered_anyway or verdict.matters_anyway
        matters = verdict.costs_more or verdict.matters_anyway or self._losses.matters_now(busy_s)
        severity = verdict.severity if matters else "info"
        return verdict._replace(severity=severity, cost_s=self._losses.episode_s)

    def _keep_if_worst(self, verdict: Verdict) -> None:
        """Keeps the episode's gravest verdict, at its worst reading. Of equals, the latest knows most."""
        worst = self._worst_of_episode
        if worst is None or (verdict.gravity, verdict.reading) >= (worst.gravity, worst.reading):
            self._worst_of_episode = verdict
        elif verdict.losses and not verdict.reading:
            # Its figures are sums, which must keep up with the cost though they no longer weigh as they did.
            self._worst_of_episode = verdict._replace(severity=worst.severity)
        elif verdict.cost_s is not None and verdict.cost_s != worst.cost_s:
            self._worst_of_episode = worst._replace(cost_s=verdict.cost_s)

    def _revise(self, verdict: Verdict, now: float) -> None:
        self._worst_of_episode = verdict
        self._stated_cost_s = verdict.cost_s
        self.verdict = verdict
        if self.is_open:
            self.supported_at = now

    def carry_on_with(self, later: "TrackedFinding") -> None:
        """Takes over the episodes of a launch that turned out to be this one, loaded again."""
        if self.is_open:
            self.close()
        self._set_episode_aside()
        if later._worst_of_earlier:
            self._worst_of_earlier = _worse(self._worst_of_earlier, later._worst_of_earlier)
        self._worst_of_episode = later._worst_of_episode
        self._stated_cost_s = later._stated_cost_s
        self._earlier_cost_s += later._earlier_cost_s
        self._spans = _thinned([*self._spans, *later._spans])
        self._times += later._times
        self.verdict = later.verdict
        self.is_open = later.is_open
        self.supported_at = later.supported_at
        self.evidence_at = later.evidence_at

    def finding(self, subject: str, *, about_gpu: bool, busy_s: float) -> Finding:
        verdict = self.verdict
        worst = self.worst
        cost_s = None
        if worst.losses or verdict.losses:
            cost_s = self._losses.total_s
        elif self._stated_cost_s is not None or self._earlier_cost_s:
            cost_s = self._earlier_cost_s + (self._stated_cost_s or 0.0)
        if worst.losses and not (worst.costs_more or self._mattered_anyway or self._losses.has_mattered(busy_s)):
            worst = worst._replace(severity="info")
            verdict = verdict._replace(severity="info") if verdict.losses else verdict
        return Finding(subject, about_gpu, verdict, worst, tuple(self._spans), self._times, cost_s)
