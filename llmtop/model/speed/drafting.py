"""How long the drafts are, and how often each position in them is accepted."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import product, zip_longest
from operator import add
from statistics import fmean
from typing import Literal

from llmtop.model.requests.request import Request
from llmtop_parsers.events import DrafterTotals, Facts

Source = Literal["requests", "metrics", "statistics"]

# Each tells the same story, so only the first that has spoken is used.
_SOURCES: tuple[Source, ...] = ("requests", "metrics", "statistics")
_RECENT_DRAFTS = 100
_MIN_STEPS = 20
_MAX_DRAFTERS = 16
_LONGEST_DRAFT = 64
# Stated figures have two decimals.
_ROUNDING = 0.0051
# With fewer accepted tokens a draft than this, a rounded mean length no longer gives the number of drafts.
_LEAST_GAIN = 0.1
# A drafter that drafts at every step still misses a reply's first and last.
_MOST_STEPS = 0.8

# It is a part of the drafter's name, so that whatever names a launch's drafter says it, and no real launch is alike.
_SYNTHETIC = "synthetic acceptance"
_SYNTHETIC_FLAGS = ("--spec-synth-len", "--spec-synth-rates")
_VLLM_SAMPLER = "--speculative-config.rejection-sample-method"

_Counts = tuple[float, Sequence[float]]


def asks_for_synthetic(settings: Mapping[str, str]) -> bool:
    """Whether these settings have the server accept drafts at a set rate, right or wrong, as benchmarks may."""
    return any(flag in settings for flag in _SYNTHETIC_FLAGS) or settings.get(_VLLM_SAMPLER) == "synthetic"


def with_synthetic(drafter: str | None) -> str:
    return f"{drafter} with {_SYNTHETIC}" if drafter else _SYNTHETIC


def is_synthetic(drafter: str | None) -> bool:
    return (drafter or "").endswith(_SYNTHETIC)


def _sum(parts: Iterable[_Counts]) -> _Counts:
    drafts, counts = zip(*parts, strict=True)
    return sum(drafts), [sum(column) for column in zip_longest(*counts, fillvalue=0.0)]


def _shares(counts: _Counts) -> tuple[float, ...]:
    return tuple(min(1.0, max(0.0, count / counts[0])) for count in counts[1])


class Drafting:
    def __init__(self) -> None:
        self._totals: dict[Source, _Counts] = {}
        self._recent: dict[Source, deque[_Counts]] = {}
        self._drafters: dict[str, DrafterTotals] = {}
        self._drafted_per_step: float | None = None
        # Each draft length, with 1 or 0 for the step's own token, that fits all stated acceptances.
        self._readings: set[tuple[int, int]] = set()
        # The tokens accepted and drafted, by the drafters' own count.
        self.stated_totals = (0, 0)
        # The drafters' first totals include work from before we were to count.
        self.skip_earlier_work = False

    @property
    def names(self) -> str | None:
        return "+".join(self._drafters) or None

    @property
    def stated_length(self) -> int | None:
        """Returns the length of every draft, where a lone drafter's own totals show that they have one."""
        drafters = list(self._drafters.values())
        return _length(drafters[0]) if len(drafters) == 1 else None

    def restart(self) -> None:
        self._drafters.clear()
        self.stated_totals = (0, 0)
        self._drafted_per_step = None
        self.skip_earlier_work = False

    def forget_positions(self) -> None:
        self._totals.clear()

    def full_length(self, facts: Facts) -> int | None:
        """Returns the length of every draft. None where it varies, for then tokens/step does not give acceptance."""
        if "ngram" in (facts.drafter or self.names or ""):
            return None
        measured = self._drafted_per_step
        if measured is None:
            return facts.draft_length
        length = facts.draft_length or round(measured)
        return length if length and 0.93 <= measured / length <= 1.03 else None

    def length_behind(self, tokens_per_step: float, stated: float | None) -> float | None:
        """Returns the draft length that fits an engine's tokens/step and its stated acceptance.

        Some versions count a step's own token as an accepted draft. Only the right reading keeps fitting.
        """
        if stated is None:
            return None

        def fitting(readings: Iterable[tuple[int, int]]) -> set[tuple[int, int]]:
            return {
                (length, own)
                for length, own in readings
                if tokens_per_step - 1 <= length
                and abs(tokens_per_step - 1 + own - stated * (length + own)) <= _ROUNDING * (length + own + 1)
            }

        self._readings = fitting(self._readings) or fitting(product(range(1, _LONGEST_DRAFT + 1), (0, 1)))
        lengths = [length for length, _ in self._readings]
        return fmean(lengths) if lengths and max(lengths) <= 1.1 * min(lengths) else None

    def add_request(self, request: Request) -> None:
        steps = request.steps
        if not steps or not request.drafted:
            return
        # The first token comes out of prefill, with no draft.
        self.measure(steps - 1, 0 if _skipped_drafts(request, steps) else request.drafted)
        if request.by_position:
            self.add_positions("requests", steps, [share * steps for share in request.by_position])

    def measure(self, steps: float, drafted: float) -> None:
        if steps >= _MIN_STEPS:
            self._drafted_per_step = drafted / steps

    def add_totals(self, totals: DrafterTotals, facts: Facts) -> None:
        before = self._drafters.get(totals.name)
        if before is None and len(self._drafters) >= _MAX_DRAFTERS:
            return
        self._drafters[totals.name] = totals
        accepted, drafted = self.stated_totals
        if before:
            accepted -= before.accepted
            drafted -= before.drafted
        self.stated_totals = accepted + totals.accepted, drafted + totals.drafted
        if before is None and self.skip_earlier_work:
            return
        if before is None or before.drafts > totals.drafts:
            before = DrafterTotals(totals.name, 0, 0, 0, 0)
        first = totals.drafts_accepted - before.drafts_accepted
        counts: list[float] = [first]
        if totals.by_position:
            pairs = zip_longest(totals.by_position, before.by_position, fillvalue=0.0)
            counts = [now * totals.drafts - then * before.drafts for now, then in pairs]
        elif len(self._drafters) == 1 and (facts.draft_length or self.full_length(facts) or _length(totals)) == 2:
            counts.append(totals.accepted - before.accepted - first)
        self.add_positions("statistics", totals.drafts - before.drafts, counts)

    def add_positions(self, source: Source, drafts: float, counts: Sequence[float]) -> None:
        if drafts < 0 or not counts:
            return
        is_continued = source in self._totals and len(self._totals[source][1]) == len(counts)
        if not drafts:
            # With several slots, a draft can be counted in one line and its acceptance in the next.
            if is_continued and any(counts):
                self._totals[source] = _sum([self._totals[source], (0, counts)])
                self._recent[source][-1] = _sum([self._recent[source][-1], (0, counts)])
            return
        if is_continued:
            so_far, counted = self._totals[source]
            self._totals[source] = so_far + drafts, list(map(add, counted, counts))
        else:
            # A position that was not reported before has no history, rather than one of zeros.
            self._totals[source] = (drafts, counts)
            self._recent[source] = deque(maxlen=_RECENT_DRAFTS)
        self._recent[source].append((drafts, counts))

    def overall(self) -> tuple[float, tuple[float, ...]]:
        """Returns the number of drafts, and the share of them accepted at each position."""
        source = self._best()
        return (self._totals[source][0], _shares(self._totals[source])) if source else (0.0, ())

    def has_position_under(self, share: float) -> bool:
        source = self._best()
        return source is not None and min(self._totals[source][1]) < share * self._totals[source][0]

    def recent(self) -> tuple[float, ...]:
        source = self._best()
        if source is None:
            return ()
        parts = []
        drafts = 0.0
        for part in reversed(self._recent[source]):
            parts.append(part)
            if (drafts := drafts + part[0]) >= _RECENT_DRAFTS:
                break
        return _shares(_sum(parts))

    def _best(self) -> Source | None:
        for source in _SOURCES:
            if source in self._totals:
                return source
        return None


def _skipped_drafts(request: Request, steps: int) -> bool:
    """Whether many of its steps had no draft. Its drafted tokens a step are then no draft's length."""
    drafts = request.least_drafts or 0
    return bool(drafts) and (request.accepted or 0) >= _LEAST_GAIN * drafts and drafts < _MOST_STEPS * steps


def _length(totals: DrafterTotals) -> int | None:
    """Returns the drafts' length where their mean is a whole number, but for a last one cut short."""
    mean = totals.drafted / totals.drafts if totals.drafts else 0.0
    return round(mean) if 0 <= round(mean) - mean < 0.05 else None


_HALVINGS = 12


def per_token_acceptance(gain: float, length: float) -> float:
    """Returns the chance that a draft token is accepted once those before it were.

    A step that drafts `length` tokens, each with the chance p, gains p + p² + … + p^length of them.
    """
    if gain <= 0:
        return 0.0
    if length <= 1 or gain >= length:
        return min(1.0, gain / length)
    low = 0.0
    high = 1.0
    for _ in range(_HALVINGS):
        chance = (low + high) / 2
        if chance * (1 - chance**length) / (1 - chance) < gain:
            low = chance
        else:
            high = chance
    return (low + high) / 2
