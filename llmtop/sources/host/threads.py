"""How long a server's threads ran, and waited for a CPU. Of hundreds, only the few that work are read each time."""

from collections.abc import Collection, Iterable, Sequence

from llmtop.records import ThreadTime
from llmtop.sources.host.procfs import ProcFiles, Thread

# All threads are read when the others have used this share of the server's CPU time, and this much of a core.
_UNEXPLAINED_SHARE = 0.2
_UNEXPLAINED_CORES = 0.03
# A thread that ran or waited for less of the time than this is at rest.
_ACTIVE_SHARE = 0.02
# A thread is read this many times more once it rests, since requests come and go.
_RESTING_READINGS = 20
_MAX_THREADS = 512
_NEVER_RAN = ThreadTime(0.0, 0.0)


class ThreadClocks:
    def __init__(self, files: ProcFiles) -> None:
        self._files = files
        self._latest: dict[Thread, ThreadTime] = {}
        # The threads that are read each time, each with the readings that it has left.
        self._followed: dict[Thread, int] = {}
        self._pids: set[int] = set()
        self._yields_by_pid: dict[int, bool] = {}

    @property
    def threads_yield(self) -> bool:
        return any(self._yields_by_pid.values())

    @property
    def followed(self) -> Collection[Thread]:
        return self._followed.keys()

    def read(self, pids: Sequence[int], seconds: float, cpu_s: float) -> tuple[ThreadTime, ...] | None:
        """Returns what each active thread did in the last `seconds`, in which all of them used `cpu_s`.

        The busiest comes first. None means that this system does not tell.
        """
        spent = self._advance(list(self._followed), seconds)
        unexplained_s = cpu_s - sum(time.ran_s for time in spent.values())
        if set(pids) != self._pids or unexplained_s > max(_UNEXPLAINED_SHARE * cpu_s, _UNEXPLAINED_CORES * seconds):
            every = {thread for pid in pids for thread in self._files.threads(pid)}
            self._latest = {thread: time for thread, time in self._latest.items() if thread in every}
            spent |= self._advance(every - spent.keys(), seconds)
            self._pids = set(pids)
            self._yields_by_pid = {pid: known for pid, known in self._yields_by_pid.items() if pid in self._pids}
        active = {thread: time for thread, time in spent.items() if time.active_s > _ACTIVE_SHARE * seconds}
        # A process that works has loaded its libraries.
        for pid in {thread.pid for thread in active} - self._yields_by_pid.keys():
            self._yields_by_pid[pid] = self._files.has_yielding_threads(pid)
        resting = {thread: left - 1 for thread, left in self._followed.items() if left > 1 and thread in spent}
        self._followed = resting | dict.fromkeys(active, _RESTING_READINGS)
        return tuple(sorted(active.values(), reverse=True)[:_MAX_THREADS]) if self._latest else None

    def _advance(self, threads: Iterable[Thread], seconds: float) -> dict[Thread, ThreadTime]:
        spent = {}
        for thread in threads:
            if (now := self._files.thread_time(thread)) is None:
                continue
            # The threads of a process that is new to us may be old.
            before = self._latest.get(thread, _NEVER_RAN if thread.pid in self._pids else now)
            self._latest[thread] = now
            ran_s = max(0.0, now.ran_s - before.ran_s)
            waited_s = max(0.0, now.waited_s - before.waited_s)
            # One that was not followed was last read longer ago.
            scale = min(1.0, seconds / (ran_s + waited_s or 1.0))
            spent[thread] = ThreadTime(round(scale * ran_s, 3), round(scale * waited_s, 3))
        return spent
