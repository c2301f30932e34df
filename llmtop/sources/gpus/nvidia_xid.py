"""A card's Xid errors. The driver queues them from the moment that we ask, and has none from before."""

import contextlib
import time
from typing import Any

import pynvml

_KEEP_S = 60.0
# A card in trouble can raise errors as fast as they are read.
_MAX_EVENTS_A_READ = 32


class XidWatch:
    def __init__(self, handle: Any) -> None:
        self._events: Any = None
        self._seen_at: dict[int, float] = {}
        try:
            self._events = pynvml.nvmlEventSetCreate()
            pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
        except pynvml.NVMLError:
            self.close()

    def recent(self) -> tuple[int, ...] | None:
        """Returns the recent errors' codes, without waiting. None where the driver has no events, as on Windows."""
        if self._events is None:
            return None
        now = time.monotonic()
        # An empty queue raises a timeout.
        with contextlib.suppress(pynvml.NVMLError):
            for _ in range(_MAX_EVENTS_A_READ):
                code = pynvml.nvmlEventSetWait_v2(self._events, 0).eventData
                self._seen_at.pop(code, None)
                self._seen_at[code] = now
        self._seen_at = {code: seen for code, seen in self._seen_at.items() if now - seen < _KEEP_S}
        return tuple(self._seen_at)

    def close(self) -> None:
        if self._events is not None:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._events)
        self._events = None
