"""The loads that clients waited for, and why a model that had been loaded before was loaded again."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from llmtop.model.launches.sequence import Launches

# "keep_alive", "sleep" and "ttl" are the idle timers of Ollama, llama-server and llama-swap. "early" is an unload by
# Ollama that neither its timer nor anything in its log explains.
# A request's own keep_alive is not logged, so a model that it unloads may pass for swapped out.
ReloadCause = Literal["option", "swap", "keep_alive", "sleep", "ttl", "early"]

# Of this many models, the latest load is remembered.
MAX_MODELS = 64


class Reload(NamedTuple):
    cause: ReloadCause
    # The option that changed, with its old and its new value.
    change: tuple[str, str, str] | None = None
    # What the idle timer was set to, where that is known.
    timer_s: float | None = None


@dataclass(slots=True)
class Load:
    """A load that a client waited for."""

    # The number of its launch.
    launch: int
    # None for a model's first load, and for one that follows a crash or a restart.
    reload: Reload | None = None
    # How often its model has been loaded again, this time included.
    repeats: int = 0
    # A sum over requests.
    waited_s: float = 0.0


@dataclass(slots=True)
class ReloadTally:
    latest: Reload
    count: int = 0
    waited_s: float = 0.0
    # The options that were changed, each with its old value, and whether one was then set to such a value again.
    left: set[tuple[str, str]] = field(default_factory=set)
    went_back: bool = False

    def add(self, reload: Reload) -> None:
        self.latest = reload
        self.count += 1
        if reload.change and not self.went_back:
            name, old, new = reload.change
            self.left.add((name, old))
            self.went_back = (name, new) in self.left


class Loads:
    """One server's loads. They are tallied over all its launches, since a reload often begins a new one."""

    def __init__(self, launches: Launches) -> None:
        self.reloads: dict[ReloadCause, ReloadTally] = {}
        # The most times that any one model was loaded again.
        self.most_repeats = 0
        self.latest_reload_at: float | None = None
        # The requests that had ended by the latest reload.
        self.requests_before_reload = 0
        # The longest pause since then after which Ollama still had its model.
        self.kept_through_s = 0.0
        # For first loads too.
        self.waited_s = 0.0
        self._launches = launches

    def add(self, time: float | None, seconds: float, reload: Reload | None, before: Load | None) -> Load:
        """Counts a load in the log's launch. `before` is the same model's last one."""
        load = Load(self._launches.of_log.number, reload, before.repeats if before else 0)
        if reload:
            load.repeats += 1
            self.kept_through_s = 0.0
            self.requests_before_reload = sum(launch.log_totals.requests for launch in self._launches)
            self.reloads.setdefault(reload.cause, ReloadTally(reload)).add(reload)
            self.most_repeats = max(self.most_repeats, load.repeats)
        self.raise_wait(time, load, seconds)
        return load

    def raise_wait(self, time: float | None, load: Load, seconds: float) -> None:
        """Takes word that clients waited at least this long for a load."""
        more_s = seconds - load.waited_s
        if more_s <= 0:
            return
        load.waited_s = seconds
        self.waited_s += more_s
        # Its launch may since have been joined to a like one.
        launch = self._launches.numbered(load.launch) or self._launches.of_log
        launch.load_s = (launch.load_s or 0.0) + more_s
        if load.reload:
            self.reloads[load.reload.cause].waited_s += more_s
            self.latest_reload_at = time
