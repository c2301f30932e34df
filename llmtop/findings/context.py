"""What a rule is given: its subject, the settings, and what the other rules have found."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from llmtop.findings.finding import Kind, Verdict
from llmtop.findings.fixes.fault_memory import FaultMemory
from llmtop.findings.gpu.window import Window
from llmtop.findings.settings import Settings
from llmtop.findings.speed.usual_day import PastLaunch
from llmtop.model.gpu.card import Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server

# What the last requests showed says nothing of a server that has since been idle for this long.
IDLE_S = 120.0

_State = TypeVar("_State")


@dataclass(slots=True, kw_only=True)
class _Context:
    settings: Settings
    _states: dict[Callable[[], Any], Any] = field(default_factory=dict)

    def state(self, make: Callable[[], _State]) -> _State:
        """Returns what a rule keeps from one call to the next. `make` is its class, and each subject has one."""
        if make not in self._states:
            self._states[make] = make()
        return cast(_State, self._states[make])


@dataclass(slots=True, kw_only=True)
class ServerContext(_Context):
    server: Server
    gpus: Collection[Gpu] = ()
    # The warnings on those GPUs that would slow it.
    gpu_causes: list[Verdict] = field(default_factory=list)
    # The kinds of those, and of the earlier rows of the registry that have just warned of its speed.
    speed_warnings: list[Kind] = field(default_factory=list)
    # The history's launches from before the launch `past_is_for`, newest first.
    past: Sequence[PastLaunch] = ()
    past_is_for: Launch | None = None
    faults: FaultMemory = field(default_factory=FaultMemory)


@dataclass(slots=True, kw_only=True)
class GpuContext(_Context):
    gpu: Gpu
    now: float = 0.0
    # Its latest readings at work. Empty unless it has been at work for most of the last seconds.
    window: Window = ()
    # The servers that use it, each with all of its GPUs, and the kinds of finding that are open on them.
    servers: dict[Server, list[Gpu]] = field(default_factory=dict)
    open_on_servers: Collection[Kind] = ()
    # The run has ended, so a rule that puts off costly work must do it now.
    is_final: bool = False
