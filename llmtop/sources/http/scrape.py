"""A saved copy of a server's /metrics, which gives its totals."""

from pathlib import Path

import webencodings

from llmtop.records import Reply
from llmtop_parsers.engines import ROUTES, engine_of_metrics
from llmtop_parsers.routes import MAX_REPLY_BYTES


def saved_scrape(path: Path, group: str) -> Reply | None:
    if path.stat().st_size > MAX_REPLY_BYTES:
        return None
    body = webencodings.decode(path.read_bytes(), "utf-8")[0] + "\n"
    engine = engine_of_metrics(body)
    if engine is None or (route := ROUTES[engine].get("/metrics")) is None:
        return None
    try:
        return Reply(0.0, group, "", engine, route.path, route.scrub(body))
    except ValueError:
        return None
