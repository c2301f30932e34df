"""What a launch used of its host, and what held it up there, summed over the time watched."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from llmtop.model.host.delays import DelayCause, Delays
from llmtop.model.series import Series
from llmtop.records import Disturbance, HostReading

# Launches with the same settings differ by up to a tenth anyway.
_DISTURBED_SHARE = 0.1
_LEAST_DISTURBED_S = 0.5
# Heat takes only a part of the time in which it holds a card back.
_HOT_SHARE = 0.25
_LEAST_HOT_S = 2.0
_MAX_MARKS = 1000
_KEPT_PROGRAMS = 20


class Work(NamedTuple):
    """The server's work within one reading of its host."""

    reading: HostReading
    seconds: float
    # How many requests ran, and so lost each second of a delay.
    streams: float
    delays: Delays

    @property
    def start(self) -> float:
        return self.reading.time - self.reading.seconds

    @property
    def lost_share(self) -> float:
        return sum(self.delays.lost_s.values()) / self.seconds

    @property
    def end(self) -> float:
        return self.reading.time


class HostHistory(NamedTuple):
    # The cores that the server used, and the share of its time at work that it lost.
    cores: Series
    lost: Series


@dataclass(slots=True)
class WorkSums:
    """Sums over the time in which the server worked, as readings of its host and of its GPUs saw it."""

    seconds: float = 0.0
    cpu_s: float = 0.0
    major_faults: int = 0
    disk_read_bytes: int = 0
    # As in `Delays`.
    waited_s: float = 0.0
    lost_s: Counter[DelayCause] = field(default_factory=Counter)
    most_disturbed_s: float = 0.0
    # The work in which other programs or paging took any, and that with more workers than cores.
    disturbed_work_s: float = 0.0
    crowded_s: float = 0.0
    gpu_seconds: float = 0.0
    hot_s: float = 0.0
    # The time for which the GPUs' load is known, and the part of it in which any was busy.
    gpu_load_seconds: float = 0.0
    gpu_busy_s: float = 0.0

    @classmethod
    def of(cls, work: Work) -> "WorkSums":
        reading = work.reading
        delays = work.delays
        return cls(
            seconds=work.seconds,
            cpu_s=reading.cpu_s,
            major_faults=reading.major_faults or 0,
            disk_read_bytes=reading.disk_read_bytes or 0,
            waited_s=delays.waited_s,
            lost_s=Counter(delays.lost_s),
            most_disturbed_s=delays.most_disturbed_s,
            disturbed_work_s=work.seconds if delays.lost_s.keys() & {"programs", "paging"} else 0.0,
            crowded_s=work.seconds if delays.is_crowded else 0.0,
        )

    def add(self, other: "WorkSums") -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def since(self, earlier: "WorkSums") -> "WorkSums":
        return WorkSums(**{name: getattr(self, name) - getattr(earlier, name) for name in self.__slots__})

    def lost_share(self, *causes: DelayCause) -> float:
        return sum(self.lost_s[cause] for cause in causes) / self.seconds if self.seconds else 0.0

    @property
    def limited_share(self) -> float:
        """Returns the most of the time that a quota or too many threads can have taken."""
        return max(self.crowded_s / self.seconds, self.lost_share("quota")) if self.seconds else 0.0

    @property
    def disturbance(self) -> Disturbance | None:
        """Returns what makes this work unfit to compare with other work, if anything does."""
        share = self.lost_share("programs", "paging")
        if share >= _DISTURBED_SHARE and share * self.seconds >= _LEAST_DISTURBED_S:
            return Disturbance("paging" if self.lost_s["paging"] > self.lost_s["programs"] else "programs", share)
        if self.hot_s >= max(_LEAST_HOT_S, _HOT_SHARE * self.gpu_seconds):
            return Disturbance("heat", self.hot_s / self.gpu_seconds)
        return None


def summed(parts: Iterable[WorkSums]) -> WorkSums:
    whole = WorkSums()
    for part in parts:
        whole.add(part)
    return whole


class ProgramUse(NamedTuple):
    cpu_s: float
    # For how long it was seen to be busy.
    seconds: float


class HostUsage:
    """One launch's sums."""

    def __init__(self) -> None:
        self.first_read_at: float | None = None
        # Its time on requests before that, of whose host nothing is known.
        self.busy_before_s = 0.0
        self.latest: HostReading | None = None
        self.work = WorkSums()
        self.work_by_mark: dict[str | None, WorkSums] = {}
        self.peak_memory_bytes = 0
        # The other programs that were busy while it worked, by name and by whether they shared its cores.
        self.programs: dict[tuple[str, bool], ProgramUse] = {}

    def add_reading(self, reading: HostReading, work: Work | None, mark: str | None) -> None:
        self.latest = reading
        self.peak_memory_bytes = max(self.peak_memory_bytes, reading.memory_bytes)
        if work:
            self.add_work(WorkSums.of(work), mark)
            self._add_programs(work)

    def _add_programs(self, work: Work) -> None:
        for name, cores, shares_cores in work.reading.programs:
            cpu_s, seconds = self.programs.get((name, shares_cores), (0.0, 0.0))
            self.programs[name, shares_cores] = ProgramUse(cpu_s + cores * work.seconds, seconds + work.seconds)
        if len(self.programs) > 2 * _KEPT_PROGRAMS:
            self.programs = dict(heapq.nlargest(_KEPT_PROGRAMS, self.programs.items(), key=lambda item: item[1].cpu_s))

    def add_work(self, work: WorkSums, mark: str | None) -> None:
        self.work.add(work)
        if mark in self.work_by_mark or len(self.work_by_mark) < _MAX_MARKS:
            self.work_by_mark.setdefault(mark, WorkSums()).add(work)
