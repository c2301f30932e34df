"""Who else is busy on the machine. Only a program's name is kept, and never its command line.

Reading a thousand processes takes long. So the busy ones are followed, and the table is searched only when the machine
has done work that they do not explain.
"""

import heapq
import time
from collections.abc import Collection, Container
from dataclasses import dataclass

import psutil

from llmtop.sources.discovery import ProcessTable
from llmtop.sources.process import program_name, read_or
from llmtop_parsers.text import printable

# A search is worth making for this many unexplained cores, or for the second figure while a server waits for a CPU.
_UNEXPLAINED_CORES = 0.5
_UNEXPLAINED_CORES_IN_NEED = 0.15
# Over time, searches take this share of one core. A few are saved up, and the last of them are kept for a need.
_SEARCH_SHARE = 0.0002
_SAVED_SEARCHES = 6.0
_KEPT_FOR_NEED = 3.0
_SEARCH_APART_S = 1.5
_CHEAP_SEARCH_S = 0.01
_MAX_FOLLOWED = 32
# A process that has used less than this since the last search is not followed.
_LEAST_USE_S = 0.1
# Nor is one that goes on to use less of a core than this.
_BUSY_CORES = 0.05
# The kernel keeps this much of a name. psutil would make up the rest from the command line.
_MAX_NAME_CHARS = 15


def cpu_seconds(process: psutil.Process) -> float | None:
    times = read_or(None, process.cpu_times)
    return times and times.user + times.system


def shown_name(process: psutil.Process) -> str:
    return printable(program_name(process)[:_MAX_NAME_CHARS]) or "?"


def runs_on(process: psutil.Process, cores: Collection[int]) -> bool:
    """Whether a process uses any of these cores. Of one with several threads, only where it may run is known."""
    if hasattr(process, "cpu_num") and read_or(0, process.num_threads) == 1:
        return read_or(None, process.cpu_num) in cores
    return any(core in cores for core in read_or([], process.cpu_affinity))


@dataclass(slots=True)
class BusyProcess:
    process: psutil.Process
    name: str
    ancestors: frozenset[int]
    total_s: float
    # Its use between the last two readings.
    cores: float = 0.0


class BusyProcesses:
    def __init__(self, table: ProcessTable) -> None:
        self.followed: list[BusyProcess] = []
        self._table = table
        # Each process's CPU time at the last search.
        self._totals: dict[int, float] = {}
        self._searches_left = _SAVED_SEARCHES
        self._search_cost_s = 0.0
        self._was_wanted = False
        self._since_search_s = _SEARCH_APART_S

    def read(self, seconds: float) -> None:
        """Measures those that are followed over the last `seconds`, and lets go of any that have come to rest."""
        for one in self.followed:
            total_s = cpu_seconds(one.process) or 0.0
            one.cores = (total_s - one.total_s) / seconds
            one.total_s = total_s
        self.followed = [one for one in self.followed if one.cores >= _BUSY_CORES]
        self._since_search_s += seconds
        if self._search_cost_s:
            earned = _SEARCH_SHARE * seconds / self._search_cost_s
            self._searches_left = min(_SAVED_SEARCHES, self._searches_left + earned)

    def search_if_due(self, cores: float, servers: Container[int], *, in_need: bool) -> bool:
        """Looks for more, if those followed fall short of the `cores` that all but the `servers` have used."""
        unexplained = cores - sum(one.cores for one in self.followed if one.process.pid not in servers)
        is_wanted = unexplained >= (_UNEXPLAINED_CORES_IN_NEED if in_need else _UNEXPLAINED_CORES)
        is_allowed = self._searches_left >= (1 if in_need else 1 + _KEPT_FOR_NEED)
        # A costly search is not spent on a burst, which is over before its program could be measured.
        is_lasting = self._was_wanted or self._search_cost_s < _CHEAP_SEARCH_S
        self._was_wanted = is_wanted
        if not (is_wanted and is_lasting) or not is_allowed or self._since_search_s < _SEARCH_APART_S:
            return False
        began = time.thread_time()
        self._search(servers)
        self._search_cost_s = max(time.thread_time() - began, 1e-4)
        self._searches_left -= 1
        self._since_search_s = 0.0
        return True

    def _search(self, servers: Container[int]) -> None:
        # Windows counts idle time as process 0's.
        totals = {process: cpu_seconds(process) or 0.0 for process in self._table() if process.pid}
        known = {one.process.pid for one in self.followed}
        used = {
            process: total_s - self._totals.get(process.pid, 0.0)
            for process, total_s in totals.items()
            if process.pid not in servers and process.pid not in known
        }
        self._totals = {process.pid: total_s for process, total_s in totals.items()}
        for process in heapq.nlargest(_MAX_FOLLOWED - len(known), used, key=used.__getitem__):
            if used[process] >= _LEAST_USE_S:
                ancestors = frozenset(parent.pid for parent in read_or([], process.parents))
                self.followed.append(BusyProcess(process, shown_name(process), ancestors, totals[process]))
