"""One watch of a launch ends, or another begins. Only the history's launches have more than one."""

from llmtop.model.launches.unwatched import Gap
from llmtop.model.server import Server
from llmtop.records import Status

# A mark names the work of the watch that dropped it. Work after that watch goes by this name.
LATER_WORK = "(later)"


def read_watch_change(server: Server, status: Status) -> None:
    if server.is_live:
        server.set_time(status.time)
    if status.state == "ok" and status.detail == "launch":
        server.lifecycle.is_one_launch = True
    elif status.state == "ok":
        _watch_begins(server, status.time)
    elif status.detail == "log":
        _log_is_left(server)
    elif status.detail == "http":
        _routes_are_left(server, status)
    elif status.detail == "gpu":
        server.ledger.power_limit_w = None
        server.launch.energy.lose_sight()
    elif status.detail == "launch":
        _launch_ends(server)
    else:
        _gap_begins(server, status.time)


def _watch_begins(server: Server, time: float) -> None:
    unwatched = server.launch.unwatched
    server.lifecycle.keeps_next_process = True
    history = server.launch.routes.history
    if "http" not in server.sources and not server.launch.has_watched_period():
        unwatched.counts_whole_life = True
        if history.latest is None:
            history.count_whole_life()
    if unwatched.is_in_gap:
        unwatched.gaps[-1] = Gap(unwatched.gaps[-1].since, time)
        server.note("source", "watched again")


def _log_is_left(server: Server) -> None:
    server.flush()
    server.sources.pop("log", None)
    server.ledger.drop_running(server.time, logged_too=True)
    server.timeline.lose_sight()
    launch = server.launch
    launch.unwatched.log_has_hole = True
    launch.readers.interval_log.restart()
    launch.logged_queue.lose_sight()


def _routes_are_left(server: Server, status: Status) -> None:
    for source in set(server.sources) - {"log"}:
        del server.sources[source]
    server.lose_routes(status)
    server.lifecycle.forget_answers()
    server.launch.unwatched.routes_were_left = True


def _launch_ends(server: Server) -> None:
    """Settles what the next launch's start would, since that is cut off from this one's records."""
    server.ledger.abandon(server.time)
    server.lifecycle.log_settles(is_whole=False)
    server.launch.may_have_unread_work = True


def _gap_begins(server: Server, time: float) -> None:
    server.launch.unwatched.gaps.append(Gap(time))
    server.note("source", "no longer watched")
    server.incidents.series.clear()
    server.workload.lose_depth()
    server.active_at = None
    if server.ledger.mark is not None:
        server.ledger.mark = LATER_WORK
