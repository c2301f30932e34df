"""How far the reading of each log is behind its writing."""

from collections import deque

from llmtop.units import duration

# Less than this is the usual delay of a poll and a frame, on a busy machine.
_WORTH_TELLING_S = 3.0
_NOTE_EVERY_S = 0.25
# A reader that is behind notes so at each chunk. One that has stopped noting has nothing left to read.
_EXPIRES_S = 2.0


class Lags:
    def __init__(self) -> None:
        self._noted: dict[str, tuple[float, float]] = {}

    def note(self, group: str, unread_since: float | None, now: float) -> None:
        """Notes how far a log's reading is behind.

        `unread_since` is a time by which the oldest unread line had been written, or None if none is unread.
        """
        self._noted[group] = (0.0 if unread_since is None else now - unread_since, now)

    def notices(self, now: float) -> list[str]:
        return [
            f"≥{duration(int(lag))} behind {group}: its lines come faster than they can be read."
            for group, (lag, noted_at) in self._noted.items()
            if lag >= _WORTH_TELLING_S and now - noted_at < _EXPIRES_S
        ]


class FileGrowth:
    """Notes a file's size over time, since it does not say when each byte was written."""

    def __init__(self) -> None:
        self._sizes: deque[tuple[int, float]] = deque()

    def unread_since(self, position: int, size: int, now: float) -> float | None:
        if self._sizes and size < self._sizes[-1][0]:  # It was truncated.
            self._sizes.clear()
        if not self._sizes or now - self._sizes[-1][1] >= _NOTE_EVERY_S:
            self._sizes.append((size, now))
        while self._sizes and self._sizes[0][0] <= position:
            self._sizes.popleft()
        return self._sizes[0][1] if self._sizes else None
