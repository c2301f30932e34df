"""The energy that a server's GPUs drew while it was busy and had them to itself."""

from collections.abc import Iterable, Sequence

from llmtop.model.gpu.card import Gpu

_MAX_POWER_LIMITS = 1000


def power_limit(gpus: Sequence[Gpu]) -> int | None:
    """Returns the sum of the limits set on these cards. A laptop has none: Dynamic Boost moves its limit."""
    limits = [gpu.sample.limit_w for gpu in gpus if gpu.sample.limit_w and not gpu.sample.laptop]
    return round(sum(limits)) if len(limits) == len(gpus) else None


class Energy:
    def __init__(self) -> None:
        self.since: float | None = None
        # Joules and seconds, by power limit.
        self._spent: dict[float | None, tuple[float, float]] = {}
        self._was_busy = False

    def read(self, gpus: Sequence[Gpu], seconds: float, *, busy: bool) -> None:
        """Adds a reading's energy.

        `seconds` is how long it stands for, or 0 where the cards were not this server's alone.
        """
        limit = power_limit(gpus)
        draws = [gpu.mean_power_w for gpu in gpus if gpu.mean_power_w is not None]
        self.since = self.since or gpus[0].time
        was_busy = self._was_busy
        self._was_busy = busy
        known = limit in self._spent or len(self._spent) < _MAX_POWER_LIMITS
        if was_busy and busy and len(draws) == len(gpus) and seconds and known:
            joules, counted = self._spent.get(limit, (0.0, 0.0))
            self._spent[limit] = joules + sum(draws) * seconds, counted + seconds

    @property
    def usual_limit_w(self) -> float | None:
        """Returns the power limit that most of the work ran under."""
        return max(self._spent, key=lambda limit: self._spent[limit][1], default=None)

    def lose_sight(self) -> None:
        self._was_busy = False

    def mean_power_w(self, limits: Iterable[float | None] | None = None) -> float | None:
        spent = [self._spent[limit] for limit in (self._spent if limits is None else limits) if limit in self._spent]
        return sum(joules for joules, _ in spent) / sum(seconds for _, seconds in spent) if spent else None
