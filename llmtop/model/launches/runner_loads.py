"""Ollama's loads. It loads a model only for a client, and says how long that took.

The times here are Ollama's own stamps, which its lines have even where the log has no clock.
"""

from dataclasses import dataclass

from llmtop.model.launches.launch import Launch
from llmtop.model.launches.loads import MAX_MODELS, Load, Loads, Reload
from llmtop_parsers import events as ev
from llmtop_parsers.flags import whole_number

_DEFAULT_KEEP_ALIVE_S = 300.0
# An access line's stamp is in whole seconds.
_STAMP_S = 1.0
# The runner's flags that a request's options set, other than its context.
_OPTIONS = {"--batch-size": "num_batch", "--threads": "num_thread"}


@dataclass(slots=True)
class Runner:
    """A runner that has loaded its model."""

    load: Load
    # Its file is not that of the runner before.
    is_other_model: bool
    options: dict[str, str]
    began: float
    ready: float
    # When its last request ended. An access line names no model, so each is taken to be the newest runner's.
    used: float
    # Its last request failed, so it may have crashed.
    has_failed: bool = False
    # The sum of the waits that access lines have shown.
    shown_s: float = 0.0


def _options_of(launch: Launch) -> dict[str, str]:
    settings = launch.settings
    options = {name: settings[flag] for flag, name in _OPTIONS.items() if flag in settings}
    if context := whole_number(settings.get("--ctx-size")):
        options["num_ctx"] = str(context // (whole_number(settings.get("--parallel")) or 1))
    return options


def _change(name: str, old: dict[str, str], new: dict[str, str]) -> Reload | None:
    if name in old and name in new and old[name] != new[name]:
        return Reload("option", (name, old[name], new[name]))
    return None


class RunnerLoads:
    def __init__(self, loads: Loads) -> None:
        self.newest: Runner | None = None
        # None where the log lacks Ollama's start.
        self.keep_alive_s: float | None = None
        # A line has said that the model about to load gets one slot at most.
        self.next_has_one_slot = False
        # The newest runner's load, until a request has started in it.
        self.unclaimed_s: float | None = None
        self._loads = loads
        self._by_model: dict[str, Runner] = {}
        self._parallel: int | None = None
        self._starting: ev.RunnerStarting | None = None

    def server_starts(self, keep_alive_s: float) -> None:
        self.keep_alive_s = keep_alive_s
        self.newest = None
        self._parallel = None
        self._by_model.clear()

    def runner_starts(self, event: ev.RunnerStarting) -> None:
        self._starting = event

    def runner_is_ready(self, time: float | None, event: ev.RunnerReady, launch: Launch) -> None:
        began = event.stamp - event.seconds
        if self._starting is None and self.newest and began < self.newest.ready:
            # Ollama prints the line twice.
            return
        model = self._starting.model if self._starting else None
        options = _options_of(launch)
        before = self._by_model.pop(model, None) if model else None
        reload = self._why_again(before, options, began) if before else None
        load = self._loads.add(time, event.seconds, reload, before.load if before else None)
        is_other_model = bool(model and self._by_model) and before is not self.newest
        self.newest = Runner(load, is_other_model, options, began, event.stamp, event.stamp)
        if model:
            self._by_model[model] = self.newest
        if len(self._by_model) > MAX_MODELS:
            del self._by_model[next(iter(self._by_model))]
        self._learn_slots(launch)
        self.unclaimed_s = event.seconds
        self._starting = None

    def _learn_slots(self, launch: Launch) -> None:
        # Only the first launch has Ollama's own settings.
        self._parallel = whole_number(launch.settings.get("OLLAMA_NUM_PARALLEL")) or self._parallel
        slots = launch.facts.slots or (1 if self.next_has_one_slot else self._parallel)
        launch.loaded.learn(ev.Facts(slots=slots, one_slot_only=self.next_has_one_slot or None))
        self.next_has_one_slot = False

    def _why_again(self, before: Runner, options: dict[str, str], began: float) -> Reload | None:
        if change := _change("num_ctx", before.options, options):
            return change
        keep_alive_s = _DEFAULT_KEEP_ALIVE_S if self.keep_alive_s is None else self.keep_alive_s
        if began - before.used + _STAMP_S >= keep_alive_s:
            return Reload("keep_alive", timer_s=self.keep_alive_s)
        if before is not self.newest:
            return Reload("swap")
        # These come late, since Ollama may choose them itself, by the memory that is free.
        for name in _OPTIONS.values():
            if change := _change(name, before.options, options):
                return change
        return None if before.has_failed else Reload("early")

    def add_answer(self, time: float | None, began: float, ended: float, load_s: float, *, has_failed: bool) -> None:
        """Takes a request's times, and its wait for the newest runner. That also covers unloading the runner before."""
        if runner := self.newest:
            self._loads.kept_through_s = max(self._loads.kept_through_s, began - runner.used - _STAMP_S)
            runner.used = ended
            runner.has_failed = has_failed
            runner.shown_s += load_s
            self._loads.raise_wait(time, runner.load, runner.shown_s)
        self.unclaimed_s = None
        if self._starting is None:
            # Ollama also reads a model's header just to count a prompt's tokens.
            self.next_has_one_slot = False
