"""A llama-server's loads on demand: as it wakes from sleep, or as a router or llama-swap starts it.

Its log does not say that a client waits. One did if a request starts as soon as the model is ready.
"""

from collections import deque
from dataclasses import dataclass

from llmtop.model.launches.launch import Launch
from llmtop.model.launches.loads import MAX_MODELS, Load, Loads, Reload
from llmtop_parsers import events as ev

# A router hands a request on at once. llama-swap first asks for the backend's health, up to five seconds apart.
_HANDED_ON_S = 2.0
_HANDED_ON_BY_SWAP_S = 6.0
# A model that makes room stops about when the other starts to load. Freeing its memory can take some seconds.
_STOP_LAGS_S = 2.0
_STOP_LEADS_S = 15.0
# The past of a backend's log has no gap between one process and the next, so it cannot show a pause.
_LEAST_PAUSE_S = 1.0

# When each of a router's latest loads began, and whose it was.
RouterLoads = deque[tuple[float, "DemandLoads"]]


@dataclass(slots=True)
class _Loading:
    began: float
    is_waking: bool
    # When the process before it stopped in good order.
    stopped_at: float | None
    ready_at: float | None = None


@dataclass(slots=True)
class _Backend:
    load: Load
    began: float
    # llama-swap's own log has said that it was idle for too long.
    has_expired: bool = False


class DemandLoads:
    def __init__(self, loads: Loads) -> None:
        # A load that no request has followed yet.
        self.loading: _Loading | None = None
        # Shared by the models behind one router or llama-swap. None for a server that stands alone.
        self.router: RouterLoads | None = None
        self.is_spawned_by_router = False
        # The log is llama-swap's own, with the lines of all its backends.
        self.is_swap_log = False
        self._loads = loads
        self._backends: dict[object, _Backend] = {}
        self._newest: _Backend | None = None
        self._stopped_at: float | None = None

    def enter(self, time: float | None, phase: ev.Phase, before: ev.Phase | None) -> None:
        if time is None:
            self.loading = None
        elif phase in ("waking", "loading") and before not in ("waking", "loading"):
            self.loading = _Loading(time, phase == "waking", self._stopped_at)
            self._stopped_at = None
            if self.router is not None and phase == "loading":
                self.router.append((time, self))
        elif phase == "ready":
            self.note_ready(time)
        elif phase in ("stopping", "sleeping"):
            self.loading = None
            if phase == "stopping" and self._stopped_at is None:
                self._stopped_at = time

    def note_ready(self, time: float | None) -> None:
        if self.loading:
            self.loading.ready_at = time

    def note_expiry(self) -> None:
        if self._newest:
            self._newest.has_expired = True

    def request_starts(self, time: float | None, launch: Launch) -> float | None:
        """Returns how long the request waited for the load, if it did."""
        loading = self.loading
        self.loading = None
        if loading is None or time is None or loading.ready_at is None:
            return None
        is_swapped = self.is_swap_log or (self.router is not None and not self.is_spawned_by_router)
        if not (loading.is_waking or is_swapped or self.is_spawned_by_router):
            return None
        if time - loading.ready_at > (_HANDED_ON_BY_SWAP_S if is_swapped and not loading.is_waking else _HANDED_ON_S):
            return None
        model = (launch.facts.model, *launch.settings.items()) if self.is_swap_log else None
        before = self._backends.pop(model, None)
        reload = self._why_again(loading, before)
        load = self._loads.add(time, time - loading.began, reload, before.load if before else None)
        self._newest = _Backend(load, loading.began)
        self._backends[model] = self._newest
        if len(self._backends) > MAX_MODELS:
            del self._backends[next(iter(self._backends))]
        return load.waited_s or None

    def _why_again(self, loading: _Loading, before: _Backend | None) -> Reload | None:
        if loading.is_waking:
            return Reload("sleep")
        if before is None:
            return None
        if before.has_expired:
            return Reload("ttl")
        if self.is_swap_log:
            return None if before is self._newest else Reload("swap")
        others = [began for began, owner in self.router or () if owner is not self and began > before.began]
        stopped_at = loading.stopped_at
        if stopped_at is None:
            return Reload("swap") if others else None
        if any(-_STOP_LAGS_S <= began - stopped_at <= _STOP_LEADS_S and began < loading.began for began in others):
            return Reload("swap")
        # llama.cpp's router has no timer: its models sleep.
        has_paused = loading.began - stopped_at > _LEAST_PAUSE_S
        return Reload("ttl") if has_paused and not self.is_spawned_by_router else None
