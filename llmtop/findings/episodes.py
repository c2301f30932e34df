"""The life of one kind of finding on one subject: it opens, closes, and opens again."""

from llmtop.findings.cost import Cost
from llmtop.findings.finding import SEVERITIES, Finding, Verdict
from llmtop.findings.wording import in_the_past

# A finding outlasts its evidence by this much, so that a pause between requests does not close it.
HOLD_S = 10.0
_MAX_SPANS = 200


def gravity(verdict: Verdict) -> int:
    return SEVERITIES.index(verdict.severity)


class Episodes:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.is_open = False
        # When it last had a verdict, and when its evidence was last new.
        self.supported_at = 0.0
        self.evidence_at = 0.0
        self._worst = verdict
        self._worst_episode = 1
        self._worst_of_earlier: Verdict | None = None
        self._spans: list[tuple[float, float | None]] = []
        self._times = 0
        self._as_grave_at = 0.0
        self._cost = Cost(verdict.kind)
        # The costs that rules stated outright, of the episodes before this one.
        self._earlier_cost_s = 0.0

    def support(self, verdict: Verdict, now: float, busy_s: float) -> bool:
        """Returns whether it has just become a warning, or a graver one."""
        if verdict.revises:
            self._revise(verdict, now)
            if self._times:
                return False
        is_news = not verdict.losses or self._cost.is_news(verdict.losses)
        if not is_news and not self.is_open:
            return False
        was = gravity(self.verdict) if self.is_open else 0
        if not self.is_open:
            self._open(now if verdict.since is None else min(now, verdict.since))
        if is_news:
            self.evidence_at = now if verdict.latest_at is None else verdict.latest_at
        self.supported_at = now
        verdict = self._costed(verdict, busy_s)
        if gravity(verdict) >= was or now - self._as_grave_at >= HOLD_S:
            self._as_grave_at = now
            self.verdict = verdict
        self._keep_if_worst(verdict)
        return gravity(verdict) > was

    def _open(self, start: float) -> None:
        if self._spans:
            start = max(start, self._spans[-1][1] or start)
            self._worst_of_earlier = self._worst
            self._earlier_cost_s += self.verdict.cost_s or 0.0
        if len(self._spans) >= _MAX_SPANS:
            del self._spans[1]
        self._spans.append((start, None))
        self._times += 1
        self._cost.episode_s = 0.0
        self.is_open = True

    def close(self) -> None:
        self._spans[-1] = self._spans[-1][0], max(self._spans[-1][0], self.supported_at)
        self.is_open = False

    def _costed(self, verdict: Verdict, busy_s: float) -> Verdict:
        if not verdict.losses:
            return verdict
        self._cost.add(verdict.losses, busy_s)
        severity = verdict.severity if self._cost.matters_now(busy_s) else "info"
        return verdict._replace(severity=severity, cost_s=self._cost.episode_s)

    def _keep_if_worst(self, verdict: Verdict) -> None:
        """Within an episode the latest verdict knows most. Between episodes, the costlier is the worse."""
        rank = gravity(verdict), verdict.cost_s or 0.0
        worst_rank = gravity(self._worst), self._worst.cost_s or 0.0
        is_first = self._times == 1 and self._worst.losses and self._worst.cost_s is None
        same_episode = self._worst_episode == self._times
        if is_first or rank >= worst_rank or (same_episode and rank[0] == worst_rank[0]):
            self._worst = verdict
            self._worst_episode = self._times
        elif verdict.losses and rank[1] > worst_rank[1]:
            # It no longer weighs as it did on a younger run, yet it has cost more.
            self._worst = verdict._replace(severity=self._worst.severity)
            self._worst_episode = self._times

    def _revise(self, verdict: Verdict, now: float) -> None:
        earlier = self._worst_of_earlier
        if self._worst_episode == self._times:
            self._worst = earlier if earlier and gravity(earlier) > gravity(verdict) else verdict
        self.verdict = verdict
        if self.is_open:
            self.supported_at = now

    def finding(self, subject: str, *, about_gpu: bool, busy_s: float) -> Finding:
        verdict = self.verdict
        worst = self._worst
        cost_s = None
        if worst.losses or verdict.losses:
            cost_s = self._cost.total_s
        elif verdict.cost_s is not None or self._earlier_cost_s:
            cost_s = self._earlier_cost_s + (verdict.cost_s or 0.0)
        if worst.losses and not self._cost.has_mattered(busy_s):
            worst = worst._replace(severity="info")
            verdict = verdict._replace(severity="info") if verdict.losses else verdict
        if not self.is_open:
            worst = in_the_past(worst)
        return Finding(subject, about_gpu, verdict, worst, tuple(self._spans), self._times, cost_s)
