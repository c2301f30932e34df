"""Tells why a log's uptime fell: a new process, a second server that shares the log, or a step of the clock.

A fall alone shows nothing. llama-server takes its uptime from the wall clock, which steps under WSL2 and NTP.
"""

from dataclasses import dataclass, field

from llmtop_parsers import events as ev
from llmtop_parsers import messages
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.stream import Entry

# The parser's words for a fall, and for one too small to be a restart's. They go no further than here.
UPTIME_FELL = ev.Lifecycle("restarted")
UPTIME_SLIPPED = ev.Lifecycle("restarted", "slipped")

_MAX_SERVERS = 1024
_MAX_TASKS = 4096
_OF_A_TASK = (ev.Started, ev.PromptTiming)
_TELLING_EVENTS = frozenset({*_OF_A_TASK, ev.Lifecycle, ev.Facts})


def shows_start(event: ev.Event | None) -> bool:
    """Whether a server prints this only as it starts or loads a model."""
    if isinstance(event, ev.Facts):
        return bool(event.starting or event.build or event.model)
    return isinstance(event, ev.Lifecycle) and event.phase == "loading"


@dataclass(slots=True)
class _Server:
    """What one server's lines have shown since its last load, or since the log began."""

    # Ollama runs several llama-servers by design.
    is_llama_cpp: bool = True
    # Of all the log, the loads that no line has shown to stop.
    loads: int = 0
    is_shared: bool = False
    # Whether each task that has started is still to be timed.
    tasks: dict[int, bool] = field(default_factory=dict)
    highest_task: int = -1
    ready_lines: set[str] = field(default_factory=set)
    is_loading: bool = False
    # It has worked and then stopped, while an earlier load may still have been running.
    has_left_another: bool = False
    # The uptime has fallen, by much or at all, and nothing has shown why.
    has_fallen: bool = False
    has_slipped: bool = False

    def forget_process(self) -> None:
        self.has_left_another = False
        self.has_fallen = False
        self.has_slipped = False
        self.is_shared = False
        self.tasks.clear()
        self.highest_task = -1
        self.ready_lines.clear()

    def note_task(self, task: int, *, is_start: bool) -> None:
        if len(self.tasks) >= _MAX_TASKS:
            self.tasks.clear()
        self.tasks[task] = is_start
        self.highest_task = max(self.highest_task, task)

    def is_others_task(self, task: int, *, is_start: bool) -> bool:
        """Whether this process cannot be the one that starts or times the task. Its numbers only rise."""
        if not is_start and self.tasks.get(task):
            return False
        return task in self.tasks or (self.has_slipped and task <= self.highest_task)


class Turnover:
    """Replaces each fall of the uptime by the remark that the lines after it bear out, or by none."""

    def __init__(self) -> None:
        self._servers: dict[tuple[str, str], _Server] = {}

    def explain(self, entries: list[Entry]) -> list[Entry]:
        explained: list[Entry] = []
        done = 0
        for at in [at for at, entry in enumerate(entries) if type(entry[4]) in _TELLING_EVENTS]:
            entry = entries[at]
            server = self._server_of(entry)
            if entry.event is UPTIME_FELL or entry.event is UPTIME_SLIPPED:
                server.has_fallen = server.has_fallen or entry.event is UPTIME_FELL
                server.has_slipped = True
                explained += entries[done:at]
                done = at + 1
            elif (text := _read(server, entry)) and (message := messages.parse_message(text)):
                explained += [*entries[done:at], entry._replace(text=text, event=message[0])]
                done = at
        return explained + entries[done:]

    def _server_of(self, entry: Entry) -> _Server:
        key = entry.service, entry.child
        if (server := self._servers.get(key)) is None:
            if len(self._servers) >= _MAX_SERVERS:
                self._servers.clear()
            server = self._servers[key] = _Server()
        return server


def _read(server: _Server, entry: Entry) -> str | None:
    """Returns the remark that an entry gives grounds for, if any."""
    event = entry.event
    if isinstance(event, _OF_A_TASK):
        return _read_task(server, event.task, is_start=isinstance(event, ev.Started)) if event.task >= 0 else None
    if isinstance(event, ev.Facts) and event.engine:
        server.is_llama_cpp = event.engine == LLAMA_CPP
    phase = event.phase if isinstance(event, ev.Lifecycle) else None
    is_of_a_load = isinstance(event, ev.Facts) or phase == "ready"
    if shows_start(event) or (is_of_a_load and server.has_fallen and not server.is_loading):
        remark = messages.RESTARTED if server.has_fallen else None
        server.forget_process()
        server.is_loading = phase != "ready"
        if isinstance(event, ev.Lifecycle) and event.model:
            server.loads += 1
        return remark
    if phase in ("stopping", "sleeping"):
        server.has_left_another = phase == "stopping" and server.loads > 1 and bool(server.tasks)
        server.loads = max(0, server.loads - 1)
    elif phase == "waking":
        server.forget_process()
        server.is_loading = True
    elif phase == "ready":
        # Another load, or another server's work, ran beside this load.
        had_company = entry.text in server.ready_lines or (server.is_loading and bool(server.tasks))
        server.ready_lines.add(entry.text)
        server.is_loading = False
        server.has_fallen = False
        return _as_shared(server) if had_company else None
    return None


def _read_task(server: _Server, task: int, *, is_start: bool) -> str | None:
    remark = None
    outlives_stop = is_start and server.has_left_another and not server.has_fallen
    if (outlives_stop or server.is_others_task(task, is_start=is_start)) and not server.is_shared:
        # A log that shows loads would have shown that of a new process.
        remark = _as_shared(server)
        if remark is None and server.has_fallen:
            server.forget_process()
            remark = messages.RESTARTED
    server.has_fallen = False
    server.has_slipped = False
    server.note_task(task, is_start=is_start)
    return remark


def _as_shared(server: _Server) -> str | None:
    if server.is_shared or server.loads + server.has_left_another < 2 or not server.is_llama_cpp:
        return None
    server.is_shared = True
    return messages.SHARED
