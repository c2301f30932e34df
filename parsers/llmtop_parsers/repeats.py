"""Leaves out lines that repeat an earlier part of a log, as after a trim, an overlap of two files or a replay.

Servers print the same lines again and again, and a restart prints the same load. So a run of repeated lines is a copy
only if it holds what could not come out the same twice: times, and measured durations.
"""

import re
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

REPEATED = "llmtop: skipped lines that repeat earlier ones"

MAX_REMEMBERED_LINES = 1_000_000
# A copy is noticed at a line that is in the index. The index has one recent line in 5, and one older line in 160.
_INDEX_STRIDE = 5
_RECENT_LINES = 20_000
_OLD_THINNING = 32
# A copy is noticed at most this long after its first line.
_HELD_LINES = 2000
_HASH_MASK = 0xFFFFFFFF
# In the index: a line that has come again, and was no copy.
_COMMON = -1

_TIME = re.compile(r'\d\d:\d\d:\d\d(?:[.,]\d+)?|\d\.\d\d\.\d{3}\.\d{3} |time(?:stamp)?"?[:=]\d{7,}')
# A task's number counts once, since a restart uses the same numbers again.
_MEASURE = re.compile(r"(?:eval|total) time = +[\d.,]*[1-9][\d.,]* ms|task(?= \d)")
_DECIMALS = re.compile(r"eval time = +\d+[.,](\d+)")
_WORK = re.compile(r"task \d|eval time|throughput|(?:Decode|Prefill) batch|\[GIN\]|CtxLimit")
_ONCE_A_TASK = re.compile(r"task \d+ \| *(?:processing task|stop processing|$)")
_LOAD = "loading model"
_TIME_WEIGHT = 2
# Four times, or the durations of three requests.
_ENOUGH_EVIDENCE = 8
# Half of that will do for a run that ends with the last line before it, as every trim and replay does.
_ENOUGH_AT_THE_END = 4


@dataclass(slots=True)
class _Run:
    """Lines that match earlier ones. Its positions count the lines that are remembered."""

    noticed_by: int
    start: int
    # Of the earlier line that the next one must match.
    expected: int
    is_copy: bool = False
    has_load: bool = False
    has_work: bool = False
    has_start_or_end: bool = False
    has_duration: bool = False
    has_fine_duration: bool = False
    times: set[str] = field(default_factory=set)
    measures: set[str] = field(default_factory=set)

    def add_evidence(self, line: str) -> None:
        self.has_load = self.has_load or _LOAD in line
        self.has_work = self.has_work or bool(_WORK.search(line))
        self.has_start_or_end = self.has_start_or_end or bool(_ONCE_A_TASK.search(line))
        if decimals := _DECIMALS.search(line):
            self.has_duration = True
            self.has_fine_duration = self.has_fine_duration or bool(decimals[1].strip("0"))
        if self._evidence < _ENOUGH_EVIDENCE:
            self.measures.update(_MEASURE.findall(line))
            self.times.update(_TIME.findall(line)[:1])

    @property
    def _evidence(self) -> int:
        return _TIME_WEIGHT * len(self.times) + len(self.measures)

    @property
    def _is_round(self) -> bool:
        """Whether its durations are all round figures, which a coarse clock can give again."""
        return self.has_duration and not self.has_fine_duration

    @property
    def _may_be_restart(self) -> bool:
        return self.has_load and self._is_round

    @property
    def repeats_the_end(self) -> bool:
        # A trim by bytes puts the end of a line before its copy.
        may_lack = 1 if self.has_work or not self.has_load else 0
        if self.expected < self.start - may_lack or self._may_be_restart:
            return False
        # With no load between, a task starts and ends only once.
        repeats_a_task = self.has_start_or_end and not self.has_load and not self._is_round
        return repeats_a_task or self._evidence >= _ENOUGH_AT_THE_END

    @property
    def repeats_work(self) -> bool:
        return self.has_work and self._evidence >= _ENOUGH_EVIDENCE and not self._may_be_restart


class Repeats:
    """Passes a log's lines on, with the line `REPEATED` in place of each copy. Only hashes are remembered.

    A line that `must_stay` is passed on even as part of a copy.
    """

    def __init__(self, must_stay: Callable[[str], object]) -> None:
        self._must_stay = must_stay
        self._hashes = array("I")
        self._index: dict[int, int] = {}
        self._index_from = 0
        self._tidy_at = 2 * _RECENT_LINES
        self._loaded_at = -1
        self._run: _Run | None = None
        # The last lines remembered, which have not been passed on and so can still be taken back.
        self._held: list[str] = []

    def fresh(self, lines: Iterable[str], *, more_follow: bool) -> list[str]:
        """Returns the lines that are new. With `more_follow`, the last ones wait, since a copy may begin among them."""
        passed: list[str] = []
        hashes = self._hashes
        index = self._index
        held = self._held
        for line in filter(None, lines):
            key = hash(line)
            if (self._run or key in index) and self._is_copied(line, key, passed):
                continue
            if len(hashes) >= self._index_from and key not in index:
                index[key] = len(hashes)
                self._index_from = len(hashes) + _INDEX_STRIDE
            if _LOAD in line:
                self._loaded_at = len(hashes)
            hashes.append(key & _HASH_MASK)
            held.append(line)
        if not more_follow:
            self._pause(passed)
        due = max(0, len(held) - 2 * _HELD_LINES) if more_follow else len(held)
        passed += held[:due]
        del held[:due]
        if len(hashes) > self._tidy_at and self._run is None:
            self._tidy()
        return passed

    def _pause(self, passed: list[str]) -> None:
        if self._run and not self._run.is_copy and self._run.repeats_work:
            self._take_back(self._run, passed)
        elif self._held:
            # Even the shortest trim keeps this line.
            self._index.setdefault(hash(self._held[-1]), len(self._hashes) - 1)

    def _is_copied(self, line: str, key: int, passed: list[str]) -> bool:
        run = self._run
        if run and not self._carries_on(run, key):
            self._end(run, passed)
            run = None
        run = self._run = run or self._begin(key)
        if run is None:
            return False
        run.expected += 1
        if not run.is_copy:
            run.add_evidence(line)
            is_long = len(self._hashes) - run.start >= _HELD_LINES
            if not (run.repeats_the_end or (is_long and run.repeats_work)):
                return False
            self._take_back(run, passed)
        if self._must_stay(line):
            passed.append(line)
        return True

    def _carries_on(self, run: _Run, key: int) -> bool:
        """Whether a line is the run's next. One may be missing: the cut line that an earlier trim began with."""
        for position in range(run.expected, min(run.expected + 2, run.start)):
            if self._hashes[position] == key & _HASH_MASK:
                run.expected = position
                return True
        return False

    def _end(self, run: _Run, passed: list[str]) -> None:
        """Judges a run at the first line that differs. One that follows a load, and goes its own way, is a launch."""
        if run.is_copy:
            return
        if run.repeats_work and not run.has_load:
            self._take_back(run, passed)
        else:
            self._index[run.noticed_by] = _COMMON

    def _begin(self, key: int) -> _Run | None:
        """Returns the run that ends just before a line in the index, and that the line carries on."""
        earlier = self._index.get(key, _COMMON)
        if not 0 <= earlier < len(self._hashes) or self._hashes[earlier] != key & _HASH_MASK:
            return None
        length = self._matching_before(earlier)
        run = _Run(key, len(self._hashes) - length, earlier)
        # The work of a launch that has just begun is its own, however like an earlier one's.
        run.has_load = self._loaded_at > earlier
        for line in self._last_held(length):
            run.add_evidence(line)
        return run

    def _matching_before(self, earlier: int) -> int:
        """Returns how many of the last lines match those before the position `earlier`."""
        hashes = self._hashes
        most = min(earlier, len(hashes) - 1 - earlier, _HELD_LINES)
        return next((count for count in range(most) if hashes[earlier - 1 - count] != hashes[-1 - count]), most)

    def _last_held(self, count: int) -> list[str]:
        return self._held[max(0, len(self._held) - count) :]

    def _take_back(self, run: _Run, passed: list[str]) -> None:
        copied = self._last_held(len(self._hashes) - run.start)
        passed += self._held[: len(self._held) - len(copied)]
        passed.append(REPEATED)
        passed += filter(self._must_stay, copied)
        self._held.clear()
        del self._hashes[run.start :]
        self._index_from = run.start
        self._loaded_at = min(self._loaded_at, run.expected)
        run.is_copy = True

    def _tidy(self) -> None:
        forgotten = max(0, len(self._hashes) - MAX_REMEMBERED_LINES)
        recent = len(self._hashes) - _RECENT_LINES
        self._index = {
            key: position - forgotten
            for key, position in self._index.items()
            if position >= recent or (position >= forgotten and not key % _OLD_THINNING)
        }
        del self._hashes[:forgotten]
        self._index_from -= forgotten
        self._loaded_at -= forgotten
        self._tidy_at = len(self._hashes) + 2 * _RECENT_LINES
