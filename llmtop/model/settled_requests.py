"""What the end of a request does to its server and its launch."""

import contextlib
from typing import TYPE_CHECKING

from llmtop.model import notes
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request

if TYPE_CHECKING:
    from llmtop.model.server import Server

_MAX_ERROR_KINDS = 50


def add_settled(server: "Server", request: Request) -> None:
    if request.in_log:
        server.lifecycle.log_shows_work(server.time)
        request.launch = server.launches.of_log.number
    launch = server.launches.of_log if request.in_log else server.launch
    if request.accepted and not request.least_drafts:
        request.limit_drafts(launch.draft_limit)
    server.requests.append(request)
    server.timeline.finish(request)
    launch.speed.add_request(request, server.ledger.running.values())
    launch.drafting.add_request(request)
    if request.error is None:
        launch.peak_tokens = max(launch.peak_tokens, request.fill or 0)
    launch.peak_streams = max(launch.peak_streams, request.peak_streams)
    server.active_at = server.now
    server.changed = True
    if request.in_log:
        _count(server, request, launch)
    if server.timeline.draws:
        server.workload.finish(request)


def _count(server: "Server", request: Request, launch: Launch) -> None:
    server.lifecycle.log_settles(is_whole=request.status != "ended")
    revisions = () if launch.is_mixed else launch.conversations.add(request)
    for original, revised in revisions:
        _replace_request(server, original, revised)
        if server.timeline.draws:
            server.workload.revise(original, revised)
    server.log_totals.add(request)
    launch.log_totals.add(request)
    if request.cache_save_s and request.status == "completed":
        launch.cache_saves.add_request(request)
    if request.pace:
        launch.logged_paces.add(request.pace)
    if server.ownership.counters_answer and server.is_live:
        server.queue.add_request(launch, request)
    if launch is not server.launches.current and request.status != "ended":
        server.launches.suspect_log()
    if request.error is not None:
        known = request.error in server.errors or len(server.errors) < _MAX_ERROR_KINDS
        server.errors[request.error if known else "other"] += 1
    if request.error is not None or request.overflowed or request.truncated:
        server.add_incident(request)
    if server.incidents.pending and request.status == "completed":
        server.incidents.process_works(server.when(launch))
    if note := notes.note_on(request):
        server.notes.append(note)


def _replace_request(server: "Server", original: Request, revised: Request) -> None:
    for age, request in enumerate(reversed(server.requests), 1):
        if request is original:
            server.requests[-age] = revised
            return


def take_back(server: "Server", request: Request) -> None:
    with contextlib.suppress(ValueError):  # It may be too old to have been kept.
        server.requests.remove(request)
    if server.timeline.draws:
        server.workload.take_back(request)
    if request.in_log:
        server.log_totals.unmeasured -= 1
        if launch := server.launches.numbered(request.launch):
            launch.log_totals.unmeasured -= 1
