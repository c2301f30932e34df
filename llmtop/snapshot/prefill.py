"""A prefill in progress: how far it has got, and how to tell it from a server that hangs."""

from collections.abc import Sequence

from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.records import BUSY_WITH_BATCH, Status
from llmtop.snapshot.views import Prefill, SlotView

_NO_PREFILL = "its routes wait, and it shows no prompt being read"


def is_at_standstill(server: Server) -> bool:
    """Whether it stands still in a way that rules out a prefill."""
    standstill = server.standstill
    if standstill is None or standstill.may_be_prefill:
        return False
    return (
        standstill.routes in ("late", "silent")
        or standstill.hang is not None
        or standstill.use in ("stopped", "resting")
    )


def _late_routes(server: Server) -> Status | None:
    """Returns the server's status, while the routes that its main loop serves wait and the others answer."""
    http = server.sources.get("http")
    is_late = server.standstill is not None and server.standstill.routes == "late"
    return http if http and (http.detail == BUSY_WITH_BATCH or (is_late and http.state == "slow")) else None


def batch_seconds(server: Server) -> float | None:
    """How long the routes have waited behind what must be a prefill, if they do."""
    standstill = server.standstill
    if standstill is None or standstill.late_since is None or not standstill.may_be_prefill or not _late_routes(server):
        return None
    return max(0.0, (server.now or 0.0) - standstill.late_since)


def shown_sources(server: Server) -> dict[str, Status]:
    """Returns the sources' statuses for the screen. Routes that wait behind a prefill are no news."""
    sources = dict(server.sources)
    status = _late_routes(server)
    if status and is_at_standstill(server):
        sources["http"] = status._replace(state="slow", detail=_NO_PREFILL)
    elif status and not (server.standstill and server.standstill.hang):
        sources["http"] = status._replace(state="ok", detail="")
    elif status:
        sources["http"] = status._replace(state="slow", detail="it is on one very long batch, or hung")
    return sources


def _told_share(request: Request) -> float | None:
    if request.prompt_size and request.processed:
        return min(1.0, ((request.cached or 0) + request.processed) / request.prompt_size)
    # Older logs count a batch as it begins, so their share runs ahead of the work.
    return request.prefill_progress if request.prefill_rate else None


def prefill_of(request: Request, now: float | None, usual_rate: float | None) -> Prefill:
    elapsed_s = None if now is None or request.started is None else max(0.0, now - request.started)
    prefill = Prefill(elapsed_s, request.processed or None, request.prefill_rate, _told_share(request))
    size = request.expected_prompt
    rate = request.prefill_rate or usual_rate
    if not size or not rate or elapsed_s is None:
        return prefill
    left_s = (size - (request.cached or 0)) / rate - elapsed_s
    is_cached_known = request.cached is not None
    # An estimate that has run out is withdrawn, and one that ignores a cached part of known size would be too long.
    if left_s <= 0 or (request.prompt_size and not is_cached_known):
        return prefill
    prefill = prefill._replace(left_s=left_s, left_is_least=not is_cached_known)
    if prefill.share is None:
        return prefill._replace(share=1 - left_s * rate / size, share_is_estimate=True)
    return prefill


def first_prefill(server: Server, slots: Sequence[SlotView]) -> Prefill | None:
    prefills = [slot.prefill for slot in slots if slot.prefill]
    if prefills:
        return max(prefills, key=lambda prefill: prefill.elapsed_s or 0.0)
    batch_s = batch_seconds(server)
    return None if batch_s is None else Prefill(batch_s, is_inferred=True)
