"""A server's readings of its host over time, across its launches: the latest work, and series to draw."""

from collections import deque
from typing import NamedTuple

from llmtop.model.host.delays import delays_of, workers_in
from llmtop.model.host.usage import HostHistory, Work, WorkSums
from llmtop.model.series import Series
from llmtop.records import HostReading

# With no reading for this long, the host is no longer watched.
MAX_GAP_S = 8.0
# Some minutes of work, which covers the requests that the speed rules look back on.
_RECENT_READINGS = 300
# Less work than this in a reading is too little to price.
_LEAST_WORK_S = 0.05
# Where nothing tells whether requests run, a thread that is active for this share of the time shows work.
_WORKING_SHARE = 0.3
# A file that is read for the first time stays in memory. The kernel reads ahead by up to this factor.
_READ_AHEAD = 8
_PAGE_BYTES = 4096


class Activity(NamedTuple):
    """What a server's other sources say of its work at one moment."""

    running: int | None = None
    # When it last worked.
    active_at: float | None = None
    # Its time on requests so far, summed over them, where a log tells of each.
    busy_s: float | None = None
    is_loading: bool = False


class HostTimeline:
    def __init__(self, *, draw: bool) -> None:
        self.latest: HostReading | None = None
        self.recent: deque[Work] = deque(maxlen=_RECENT_READINGS)
        self.history = HostHistory(Series(), Series())
        # It covers all launches, and only rises.
        self.work = WorkSums()
        # The most that it has held in memory and swap since its model was loaded.
        self.most_held_bytes = 0
        self._draws = draw
        self._before = Activity()

    def reading_at(self, now: float | None) -> HostReading | None:
        """Returns the latest reading, unless it is too old to stand for `now`."""
        latest = self.latest
        return latest if latest and (now or 0.0) - latest.time <= MAX_GAP_S else None

    def work_at(self, now: float | None) -> Work | None:
        """Returns the work in that reading, if it had any."""
        return self.recent[-1] if self.recent and self.recent[-1].reading is self.reading_at(now) else None

    @property
    def worked_at(self) -> float:
        return self.recent[-1].end if self.recent else 0.0

    def is_news(self, reading: HostReading) -> bool:
        """Whether most of a reading's time is uncounted. Where one watch takes over from another, it may not be."""
        return self.latest is None or reading.time - self.latest.time >= reading.seconds / 2

    def read(self, reading: HostReading, activity: Activity) -> Work | None:
        """Takes a reading, and returns the work in it, if there was any."""
        before = self._before
        self._before = activity
        is_first_read = self._see_memory(reading, is_loading=activity.is_loading or before.is_loading)
        self.latest = reading
        if not reading.seconds:
            return None
        streams = _mean_streams(before, activity)
        seconds = _seconds_at_work(reading, before, activity, streams)
        if self._draws:
            self.history.cores.add(reading.time - reading.seconds, reading.time, reading.cpu_s, reading.seconds)
        if seconds < _LEAST_WORK_S:
            return None
        work = Work(reading, seconds, streams, delays_of(reading, seconds, is_first_read=is_first_read))
        self.recent.append(work)
        self.work.add(WorkSums.of(work))
        if self._draws:
            self.history.lost.add(work.start, work.end, sum(work.delays.lost_s.values()), seconds)
        return work

    def _see_memory(self, reading: HostReading, *, is_loading: bool) -> bool:
        """Returns whether what was read from the disk was read for the first time, and so added to what is held."""
        held_bytes = reading.memory_bytes + (reading.swapped_bytes or 0)
        if is_loading or self.latest is None or self.latest.pids != reading.pids:
            self.most_held_bytes = held_bytes
            return True
        growth = held_bytes - self.most_held_bytes
        self.most_held_bytes = max(self.most_held_bytes, held_bytes)
        return growth * _READ_AHEAD > max(reading.disk_read_bytes or 0, (reading.major_faults or 0) * _PAGE_BYTES)

    def unread_seconds(self, until: float, now: float | None) -> float:
        """Returns how much of the time up to `until` the next reading will price. With none to come, that is zero."""
        latest = self.reading_at(now)
        return max(0.0, until - latest.time) if latest and latest.knows_waits else 0.0

    def work_between(self, start: float, end: float) -> WorkSums:
        """Returns the sums of the readings that reach into this time."""
        sums = WorkSums()
        for work in reversed(self.recent):
            if work.end <= start:
                break
            if work.start < end:
                sums.add(WorkSums.of(work))
        return sums


def _mean_streams(before: Activity, now: Activity) -> float:
    counts = [count for count in (before.running, now.running) if count]
    return sum(counts) / len(counts) if counts else 1.0


def _seconds_at_work(reading: HostReading, before: Activity, now: Activity, streams: float) -> float:
    """Returns for how much of a reading requests ran. Its threads tell that best, unless they sleep in their work."""
    active_s = max((thread.active_s for thread in reading.active_threads or ()), default=reading.cpu_s)
    has_worked = bool(before.running or now.running) or now.active_at != before.active_at
    if now.running is None:
        has_worked = has_worked or active_s >= _WORKING_SHARE * reading.seconds
        # In Ollama the work passes from one thread to another.
        active_s = max(active_s, sum(worker.active_s for worker in workers_in(reading)))
    if now.is_loading or not has_worked:
        return 0.0
    requests_s = reading.seconds if before.running and now.running else 0.0
    if before.busy_s is not None and now.busy_s is not None:
        requests_s = (now.busy_s - before.busy_s) / streams
    return min(reading.seconds, max(active_s, requests_s))
