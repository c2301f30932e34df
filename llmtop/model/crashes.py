"""A server's process that dies, and the requests that it takes with it."""

from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop_parsers import events as ev

_LOST = "the server's process ended during the request"
# A router's list can show a model gone this much sooner than its log shows the last request's end.
_LOG_DELAY_S = 2.0
# A log tells of progress every 3 s. A request that was silent for longer may only have lost its last lines.
_SILENT_S = 5.0


def fail_running(server: Server) -> None:
    server.ledger.flush()
    for request in list(server.ledger.running.values()):
        if request.in_log:
            request.error = _LOST
            server.ledger.settle(request, server.time)


def _was_working(request: Request, time: float) -> bool:
    heard_at = request.seen_at or request.started
    return request.in_log and heard_at is not None and 0 <= time - heard_at <= _SILENT_S


def check_vanished(server: Server) -> None:
    """Records a crash if a router's model left its list in mid-request.

    A router lets a model finish its requests before it unloads it, so such a model has died.
    """
    http = server.sources.get("http")
    if http is None or http.state != "absent" or not server.ledger.running or server.now is None:
        return
    if server.now - http.time < _LOG_DELAY_S:
        return
    server.ledger.flush()
    if any(_was_working(request, http.time) for request in server.ledger.running.values()):
        fault = ev.Fault("engine crashed", "it left the router's list in mid-request")
        server.note("error", f"{fault.cause}: {fault.detail}")
        server.add_incident(fault)
        fail_running(server)
        server.enter("stopping")
