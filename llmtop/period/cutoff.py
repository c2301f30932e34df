"""Where a date and time falls among a log's own times."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.model.wall_clock import WallClock
from llmtop.records import LogAxis, LogEntries, Record, Status

_HINT = "--since needs dated lines, as from docker logs -t or journalctl -o short-iso"
_DOUBTS = {"wall": "its stamps give no full date", "uptime": "its stamps give only the time since the server started"}


class Cutoff(NamedTuple):
    """Where the period begins in a log: its entries from `time` on are in it."""

    time: float
    # Why the entries before `time` cannot be dated, if they cannot.
    doubt: str = ""
    # The log names no time zone, and is taken to keep this machine's.
    is_local: bool = False


def _by_stamps(axis: LogAxis | None, stamp: float | None, since: float) -> Cutoff | None:
    if axis is None or stamp is None:
        return None
    clock = WallClock()
    clock.axis = axis
    moment = clock.moment(stamp)
    if moment is None or not moment.dated:
        return None
    if axis.zoned:
        return Cutoff(since + axis.shift)
    as_printed = datetime.fromtimestamp(since).replace(tzinfo=UTC).timestamp()
    return Cutoff(as_printed + axis.shift, is_local=True)


def _by_process(server: Server, since: float) -> Cutoff | None:
    """Finds the cutoff from the start of the running process, which dates its own launch and no earlier one."""
    launch = server.launch
    started = launch.process.started_at if launch.process else None
    if not started or not launch.log_saw_start or launch.began is None:
        return None
    if since >= started:
        return Cutoff(launch.began + since - started)
    return Cutoff(launch.began, "its earlier launches have no dates")


def _last_stamp(records: Sequence[Record], group: str) -> float | None:
    logs = (one for one in reversed(records) if isinstance(one, LogEntries) and one.group == group)
    return next((entry.time for log in logs for entry in reversed(log.entries) if entry.time is not None), None)


def _followed_from(records: Sequence[Record], group: str) -> float | None:
    """Returns when we began to follow the log. From then on, its lines were stamped by our own clock."""
    statuses = (one for one in records if isinstance(one, Status) and one.group == group and one.source == "log")
    return next((status.time for status in statuses if status.state in ("ok", "waiting")), None)


def cutoff_of(session: Session, records: Sequence[Record], group: str, since: float) -> Cutoff:
    """Returns where `since` falls in a group's log.

    `session` must have been given all of `records`, so that all that can date the log is known.
    """
    # A router comes before its models, and has been watched for longest.
    server = session.find(group, "")
    if server is None:
        return Cutoff(since)
    axis = session.axes.get(group)
    watched_from = _followed_from(records, group) or server.clock.live_since
    if watched_from is not None and since >= watched_from:
        return Cutoff(since)
    if found := _by_stamps(axis, _last_stamp(records, group), since) or _by_process(server, since):
        return found
    doubt = _DOUBTS.get(axis.axis if axis else "", "it has no times")
    return Cutoff(math.inf if watched_from is None else watched_from, f"{doubt}; {_HINT}")
