"""The flags that a server lacks for llmtop to see all of it. They are asked for together, so one restart will do."""

import re
from typing import NamedTuple

from llmtop.model.server import Server
from llmtop_parsers.builds import Builds
from llmtop_parsers.controls import Purpose
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.fix import Fix

# The level at which newer builds list layers, buffers and cache events. The next one prints prompts.
_DETAILED_LOG = "4"


class MissingFlags(NamedTuple):
    fix: Fix
    # The most useful thing that they would show. Empty where that is only detail, and not worth a restart by itself.
    figures: str = ""
    # Its log cannot be found from here, so the user has to name it.
    log_must_be_given: bool = False

    @property
    def step(self) -> str:
        return f"restart it {self.fix.in_words}{', and give llmtop its log' if self.log_must_be_given else ''}"

    @property
    def sentence(self) -> str:
        return f"To see {self.figures}, {self.step}."


def _is_off(server: Server, route: str) -> bool:
    return route in server.sources and server.sources[route].state == "disabled"


def _lacks_log(server: Server) -> bool:
    log = server.sources.get("log")
    launch = server.launch
    has_told = launch.log_saw_start or launch.log_totals.requests
    return server.lists_requests and (log is None or log.state == "disabled" or (log.state == "ended" and not has_told))


def _log_name(server: Server) -> str:
    """Returns a file named after the port, so that no other server's log is overwritten."""
    port = re.sub(r"\W+", "-", server.group.rpartition(":")[2])
    return f"llama-{port}.log"


def _figures(server: Server, wanted: dict[Purpose, str | None]) -> str:
    drafts = server.facts.speculative
    if "log file" in wanted:
        return "acceptance" if drafts and "metrics" in wanted else "each request's timings"
    if "slots route" in wanted or ("metrics" in wanted and not server.lists_requests):
        return "live rates"
    if "metrics" in wanted:
        return "live acceptance and the queue" if drafts else "the queue"
    return ""


def missing_flags(server: Server) -> MissingFlags | None:
    if server.engine is None:
        return None
    launch = server.launch
    builds = server.facts.builds or Builds()
    controls = ENGINES[server.engine].controls
    flags = {purpose: one.name for purpose, row in controls.items() for one in row if one.builds.covers(builds)}
    wanted: dict[Purpose, str | None] = {}
    if _is_off(server, "metrics"):
        wanted["metrics"] = None
    if _is_off(server, "slots"):
        wanted["slots route"] = None
    # Only a process leads to its log file, and a router's models would all write to the router's.
    is_findable = bool(launch.process and launch.process.pids) and launch.port is None and not server.is_router
    lacks_log = _lacks_log(server)
    if lacks_log and is_findable:
        wanted["log file"] = _log_name(server)
    if "log file" in wanted or launch.log_lacks_buffers:
        wanted["log detail"] = _DETAILED_LOG
    # The builds that have a level for detail print times by themselves.
    if "log detail" not in flags and ("log file" in wanted or not server.clock.has_times):
        wanted |= {"log prefix": None, "log times": None}
    wanted = {purpose: value for purpose, value in wanted.items() if purpose in flags}
    if not wanted:
        return None
    fix = Fix({flags[purpose]: value for purpose, value in wanted.items()}, (), {})
    return MissingFlags(fix, _figures(server, wanted), lacks_log and not is_findable)
