"""Finds the lines that two copies of a log have in common.

Many lines repeat, so equal text is not enough. Lines that occur once in each copy are paired first, then their equal
neighbours, and last those that are equal and close in time.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llmtop.history.log_copy import Line

# Two watches give one line times this far apart at most.
_SAME_TIME_S = 3.0
# Two watches that follow a log read a line within this long of each other, even on a busy machine.
_SAME_READING_S = 30.0


class Pair(NamedTuple):
    """The places of one line in the two copies."""

    old: int
    new: int
    # What moves the new copy's times onto the old one's, around this line.
    shift: float


def _longest_in_order(pairs: Sequence[Pair]) -> list[Pair]:
    """Returns the most pairs that are in order in both copies. They are in order in the new one already."""
    # The last pair of the best chain of each length, and each pair's predecessor in its chain.
    ends: list[Pair] = []
    before: dict[Pair, Pair | None] = {}
    for pair in pairs:
        length = bisect_left(ends, pair.old, key=lambda end: end.old)
        before[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    chain = []
    last = ends[-1] if ends else None
    while last:
        chain.append(last)
        last = before[last]
    return chain[::-1]


def _pair(old: Sequence[Line], new: Sequence[Line], at_old: int, at_new: int) -> Pair:
    old_time = old[at_old].time
    new_time = new[at_new].time
    return Pair(at_old, at_new, 0.0 if old_time is None or new_time is None else old_time - new_time)


def _anchors(old: Sequence[Line], new: Sequence[Line]) -> list[Pair]:
    in_old = Counter(line.text_hash for line in old)
    in_new = Counter(line.text_hash for line in new)
    places = {line.text_hash: place for place, line in enumerate(old) if line.is_telling}
    # The copies may share only the start of a request, which has no timings yet.
    last = next((place for place in reversed(range(len(old))) if old[place].is_of_request), None)
    if last is not None:
        places[old[last].text_hash] = last
    pairs = []
    for at_new, line in enumerate(new):
        at_old = places.get(line.text_hash)
        if at_old is None or in_old[line.text_hash] > 1 or in_new[line.text_hash] > 1:
            continue
        if not (line.is_live and old[at_old].is_live) or abs(line.read_at - old[at_old].read_at) < _SAME_READING_S:
            pairs.append(_pair(old, new, at_old, at_new))
    return _longest_in_order(pairs)


def _close_in_time(old: Sequence[Line], new: Sequence[Line], after: Pair, before: Pair) -> Iterator[Pair]:
    waiting: dict[int, deque[tuple[int, float]]] = defaultdict(deque)
    for at_old in range(after.old + 1, before.old):
        if (time := old[at_old].time) is not None:
            waiting[old[at_old].text_hash].append((at_old, time))
    reached = after.old
    for at_new in range(after.new + 1, before.new):
        line = new[at_new]
        equals = waiting.get(line.text_hash)
        if not equals or line.time is None:
            continue
        time = line.time if line.is_live else line.time + after.shift
        while equals and (equals[0][0] <= reached or equals[0][1] < time - _SAME_TIME_S):
            equals.popleft()
        if equals and equals[0][1] <= time + _SAME_TIME_S:
            reached = equals.popleft()[0]
            yield Pair(reached, at_new, after.shift)


def _between(old: Sequence[Line], new: Sequence[Line], after: Pair, before: Pair) -> list[Pair]:
    """Returns the pairs between two anchors. One that lies outside the copies has no neighbours."""

    def can_pair(at_old: int, at_new: int) -> bool:
        is_between = after.old < at_old < before.old and after.new < at_new < before.new
        return is_between and old[at_old].text_hash == new[at_new].text_hash

    following = []
    while after.old >= 0 and can_pair(after.old + 1, after.new + 1):
        after = Pair(after.old + 1, after.new + 1, after.shift)
        following.append(after)
    preceding = []
    while before.old < len(old) and can_pair(before.old - 1, before.new - 1):
        before = Pair(before.old - 1, before.new - 1, before.shift)
        preceding.append(before)
    return [*following, *_close_in_time(old, new, after, before), *reversed(preceding)]


def shared_lines(old: Sequence[Line], new: Sequence[Line], *, start_together: bool) -> list[Pair]:
    """Returns the pairs in order. With `start_together`, both copies begin where the launch does."""
    anchors = _anchors(old, new)
    if start_together and old[0].text_hash == new[0].text_hash:
        anchors = [_pair(old, new, 0, 0), *(one for one in anchors if one.old and one.new)]
    after = Pair(-1, -1, anchors[0].shift if anchors else 0.0)
    pairs = []
    for anchor in anchors:
        pairs += _between(old, new, after, anchor)
        pairs.append(anchor)
        after = anchor
    return pairs + _between(old, new, after, Pair(len(old), len(new), after.shift))
