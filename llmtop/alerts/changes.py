"""Which changes in a run's findings are worth telling, and when.

Trouble is told at once. What waits is the word that it is over: a finding that keeps coming back counts as open
until it has stayed away for longer than it usually does.
"""

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Sequence

from llmtop.findings.finding import SEVERITIES, Finding, Kind
from llmtop.findings.reported import state_of

# A subject and a kind. It spans launches, since a crash loop is one trouble and not one for each launch.
Topic = tuple[str, Kind]

_CRITICAL = SEVERITIES.index("critical")
# Anything may come back once. After this many returns, it flaps.
_FLAPPING_RETURNS = 2
_REMEMBERED_RETURNS = 20
_LEAST_HOLD_S = 30.0
# What stays away for longer than this was over, and its return is news.
_MOST_HOLD_S = 600.0


def topic_of(finding: Finding) -> Topic:
    return finding.subject, finding.worst.kind


def _gravity(finding: Finding) -> int:
    return 0 if state_of(finding) == "cleared" else finding.verdict.gravity


def _ending(finding: Finding, end: float | None) -> Finding:
    return finding._replace(spans=(*finding.spans[:-1], (finding.spans[-1][0], end)))


class _Course:
    """How one topic has gone, and how much of that was told."""

    def __init__(self) -> None:
        self.episodes = 0
        self._latest: Finding | None = None
        self._gravity = 0
        self._eased_at: float | None = None
        # How long it stayed away, each time that it came back.
        self._absences: deque[float] = deque(maxlen=_REMEMBERED_RETURNS)
        self._has_returned = False
        self._told_gravity = 0
        self._told_at = 0.0

    def see(self, finding: Finding, now: float, *, is_new_episode: bool = False) -> None:
        gravity = _gravity(finding)
        if gravity < self._gravity:
            self._eased_at = now
        elif gravity > self._gravity and self._eased_at is not None:
            self._note_return(now - self._eased_at)
        elif gravity == self._gravity and gravity and is_new_episode:
            self._note_return(0.0)
        self._gravity = gravity
        self._latest = finding

    def see_nothing(self, now: float) -> None:
        """A finding that its launch's figures no longer bear out is withdrawn, which clears it too."""
        if self._latest and self._latest.is_open:
            self.see(_ending(self._latest, now), now)

    def _note_return(self, absence_s: float) -> None:
        self._eased_at = None
        self._has_returned = True
        if absence_s > _MOST_HOLD_S:
            self._absences.clear()
        else:
            self._absences.append(absence_s)

    def _is_due(self, now: float, *, is_last: bool) -> bool:
        may_wait = len(self._absences) >= _FLAPPING_RETURNS and not is_last
        if self._gravity > self._told_gravity:
            return True
        if self._gravity < self._told_gravity:
            hold_s = min(max(_LEAST_HOLD_S, 2 * max(self._absences, default=0.0)), _MOST_HOLD_S)
            return not may_wait or now - (self._eased_at or 0.0) >= hold_s
        # A command may be there to start the server again, so it hears of further crashes now and then.
        is_critical_again = self._has_returned and self._gravity == _CRITICAL
        return is_critical_again and (not may_wait or now - self._told_at >= _MOST_HOLD_S)

    def take_due(self, now: float, *, is_last: bool) -> list[Finding]:
        if self._latest is None or not self._is_due(now, is_last=is_last):
            return []
        self._told_gravity = self._gravity
        self._told_at = now
        self._has_returned = False
        return [self._latest]


class Changes:
    """Takes a run's findings again and again, and returns those to tell. What ended before `since` is never told."""

    def __init__(self, since: float) -> None:
        self._since = since
        self._courses: dict[Topic, _Course] = defaultdict(_Course)

    def due(
        self, findings: Iterable[Finding], now: float, *, behind: Container[str] = (), is_last: bool = False
    ) -> list[Finding]:
        """The findings of the subjects in `behind` are not of the present yet. With `is_last`, nothing is held back."""
        by_topic: dict[Topic, list[Finding]] = {topic: [] for topic in self._courses}
        for finding in findings:
            by_topic.setdefault(topic_of(finding), []).append(finding)
        due = []
        for (subject, kind), found in by_topic.items():
            # A short run may end before its first tick.
            is_recent = is_last and any(one.spans[-1][0] > self._since for one in found)
            if is_recent or subject not in behind:
                due += self._follow(self._courses[subject, kind], found, now, is_last=is_last)
        return due

    def _follow(self, course: _Course, found: Sequence[Finding], now: float, *, is_last: bool) -> list[Finding]:
        if not found:
            course.see_nothing(now)
            return course.take_due(now, is_last=is_last)
        latest = max(found, key=lambda one: (_gravity(one), one.is_open, one.spans[-1][0]))
        episodes = sum(one.times for one in found)
        is_new_episode = episodes > course.episodes
        course.episodes = max(episodes, course.episodes)
        due = []
        end = latest.spans[-1][1]
        if is_new_episode and end is not None and end > self._since:
            # It came and went between two looks, as when a prompt is refused just before a restart.
            course.see(_ending(latest, None), now, is_new_episode=True)
            due += course.take_due(now, is_last=is_last)
        course.see(latest, now, is_new_episode=is_new_episode)
        return due + course.take_due(now, is_last=is_last)
