"""What the access lines of vLLM and SGLang, and their reasons for a refusal, do to a server."""

from typing import TYPE_CHECKING

from llmtop.model.launches.launch import Launch
from llmtop.model.readers.access_log import Failure
from llmtop_parsers import events as ev

if TYPE_CHECKING:
    from llmtop.model.server import Server


def _is_watched(launch: Launch) -> bool:
    """Whether the line falls in the time that the counters' watched totals cover."""
    history = launch.routes.history
    return history.from_zero or history.latest is not None


def read_status(server: "Server", event: ev.Responded, text: str) -> None:
    server.lifecycle.log_shows_work(server.time)
    launch = server.launches.of_log
    access = launch.readers.interval_log.access
    _add(server, access.read_status(server.now, event.status, is_watched=_is_watched(launch)))


def read_reason(server: "Server", event: ev.Refusal, text: str) -> None:
    launch = server.launches.of_log
    if event.context:
        launch.loaded.learn(ev.Facts(slot_context=event.context))
    _add(server, launch.readers.interval_log.access.read_reason(server.now, event))


def settle_failures(server: "Server", now: float | None = None) -> None:
    """Takes the failures whose reason has had its chance to come. With no time, that is all of them."""
    launch = server.launches.of_log
    _add(server, launch.readers.interval_log.access.settle(now, is_watched=_is_watched(launch)))


def _add(server: "Server", failures: list[Failure]) -> None:
    for failure in failures:
        server.launches.of_log.readers.interval_log.access.overflows += failure.is_overflow
        server.errors[failure.error] += 1
        server.note("error", f"a request failed: {failure.error}")
        server.add_incident(failure)
