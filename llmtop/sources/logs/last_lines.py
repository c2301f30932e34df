"""Whether a log that is overwritten may have lost lines: those written since we last looked at it."""

import os
import sys
from collections.abc import Callable

import psutil


def _exists(pid: int) -> bool:
    """This is asked several times a second, and psutil's answer costs a read of /proc."""
    if sys.platform != "linux":
        return psutil.pid_exists(pid)
    try:
        os.getsid(pid)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


class LastLines:
    """Knows that a log is whole once its writer has ended, and the log has been read after that.

    `writer` gives the process id of the log's last known writer, and `shows_work` whether the log has a request open.
    """

    def __init__(self, writer: Callable[[], int | None], shows_work: Callable[[], bool]) -> None:
        self._writer = writer
        self._shows_work = shows_work
        self._ended: int | None = None
        self._has_just_ended = False
        self._are_read = False

    def before_look(self) -> None:
        pid = self._writer()
        self._has_just_ended = pid is not None and pid != self._ended and not _exists(pid)
        if self._has_just_ended:
            self._ended = pid

    def after_look(self, *, has_grown: bool, was_emptied: bool, was_overwritten: bool) -> None:
        if was_emptied and not was_overwritten:
            # The look came too late to read anything, and the overwrite shows only once the file has lines again.
            return
        # Lines that come after a writer's end are a new writer's.
        self._are_read = not was_overwritten and (self._has_just_ended or (self._are_read and not has_grown))

    @property
    def may_be_unread(self) -> bool:
        return self._shows_work() if self._writer() is None else not self._are_read
