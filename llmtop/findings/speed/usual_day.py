"""Picks the stored launch that stands for how fast a model usually was, and says how much days differ."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.fixes.outcomes import Outcome
from llmtop.model.speed.load_rates import Comparison
from llmtop.model.speed.prefill_rates import PrefillComparison

# The measure is the median of this many days, so a slowdown that stays is no longer told once it covers half of them.
_DAYS = 10
_LAUNCHES_A_DAY = 8
# A launch with one request says little, as the first is often slow.
_MIN_SAMPLES = 2
# How much the rate is taken to vary from day to day: until days have been seen, and at the least.
_ASSUMED_DRIFT = 0.05
_LEAST_DRIFT = 0.035
# The assumption weighs as much as this many days that were seen.
_ASSUMED_DAYS = 2
# For a normal distribution: the deviation over the median absolute deviation, and a median's variance over a mean's.
_DEVIATION_PER_MAD = 1.4826
_MEDIAN_VARIANCE = math.pi / 2
# A log rounds the size of the weights, and a route gives it in full.
_SAME_SIZE = 0.01

AnyComparison = Comparison | PrefillComparison
# Holds the present launch against an earlier one, in decode or in prefill.
Against = Callable[[SpeedProfile], AnyComparison | None]


class PastLaunch(NamedTuple):
    """A launch from the history. `name` is as in "@12", `when` as in "on 12 December", and `day` numbers its day."""

    name: str
    when: str
    day: int
    summary: SpeedProfile
    outcome: Outcome = Outcome()


class _Compared(NamedTuple):
    launch: PastLaunch
    comparison: AnyComparison

    @property
    def lead(self) -> float:
        """The logarithm of how much faster it was than the present launch."""
        return math.log(self.comparison.seconds / self.comparison.reference_seconds)


class UsualDay(NamedTuple):
    launch: PastLaunch
    comparison: AnyComparison
    days: int
    # The deviation that drift alone gives the logarithm of the ratio of the two rates.
    drift: float


def _is_like(now: SpeedProfile, before: SpeedProfile) -> bool:
    """Whether both ran the same weights on the same hardware. Build and settings may differ: they are being judged."""
    size = now.facts.weights_bytes
    earlier_size = before.facts.weights_bytes
    if size and earlier_size and not math.isclose(size, earlier_size, rel_tol=_SAME_SIZE):
        return False
    same_model = now.facts.model is not None and now.facts.model == before.facts.model
    same_rig = now.gpus == before.gpus and now.machine == before.machine
    return same_model and same_rig and now.facts.engine == before.facts.engine


def _compared(now: SpeedProfile, past: Iterable[PastLaunch], against: Against) -> Iterator[_Compared]:
    for launch in past:
        if _is_like(now, launch.summary) and not launch.summary.is_disturbed:
            found = against(launch.summary)
            if found and found.reference_samples >= _MIN_SAMPLES:
                yield _Compared(launch, found)


def _drift(leads: list[float]) -> float:
    middle = statistics.median(leads)
    seen = _DEVIATION_PER_MAD * statistics.median(abs(lead - middle) for lead in leads)
    weight = len(leads) - 1
    variance = (_ASSUMED_DAYS * _ASSUMED_DRIFT**2 + weight * seen**2) / (_ASSUMED_DAYS + weight)
    # Today has drifted too, and the median of a few days is itself uncertain.
    return max(_LEAST_DRIFT, math.sqrt(variance)) * math.sqrt(1 + min(1.0, _MEDIAN_VARIANCE / len(leads)))


def usual_day(now: SpeedProfile, past: Iterable[PastLaunch], against: Against) -> UsualDay | None:
    """The median of the latest days on which a like launch had a like load. `past` is newest first."""
    days = []
    for _, launches in groupby(past, key=lambda launch: launch.day):
        compared = islice(_compared(now, launches, against), _LAUNCHES_A_DAY)
        if ranked := sorted(compared, key=lambda one: one.lead):
            # Of two in the middle, the faster: the slower may be the very fault that is still there.
            days.append(ranked[len(ranked) // 2])
        if len(days) == _DAYS:
            break
    if not days:
        return None
    days.sort(key=lambda day: day.lead)
    # Of two in the middle, the slower, so that one lucky day is never the measure.
    usual = days[(len(days) - 1) // 2]
    return UsualDay(usual.launch, usual.comparison, len(days), _drift([day.lead for day in days]))
