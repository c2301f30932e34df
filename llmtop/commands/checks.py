"""Refuses a source that cannot be used, before any time is spent on it or a report is made of nothing."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from llmtop import input_problems
from llmtop.errors import UserError
from llmtop.model.session import Session
from llmtop.sources import discovery
from llmtop.sources.files import is_program
from llmtop.sources.logs.file import whole_files
from llmtop.sources.logs.proxy_log import without_proxy_log
from llmtop.sources.logs.reading import NO_SERVER_LINE
from llmtop.sources.spec import LogSpec, Target
from llmtop_parsers.events import Unreadable
from llmtop_parsers.log import LogParser

_CLIENTS = {"docker": "docker", "journal": "journalctl"}
# About 32 MB. No server prints that much before its first line that we know.
_MAX_BATCHES = 256


async def _has_server_line(log: LogSpec) -> bool:
    parser = LogParser()
    batches_read = 0
    async with contextlib.aclosing(whole_files([Path(name) for name in log.names])) as batches:
        async for lines in batches:
            if any(not isinstance(entry.event, Unreadable) for entry in parser.feed(lines)):
                return True
            # The hole of NULs that copytruncate leaves has no lines, and may be of any length.
            if lines and (batches_read := batches_read + 1) > _MAX_BATCHES:
                break
    return False


async def check_logs(targets: Sequence[Target]) -> None:
    """Refuses a log that cannot be followed. An empty one, or one that a server is just starting, is waited on."""
    for log in filter(None, (without_proxy_log(target).log for target in targets)):
        if log.kind in _CLIENTS and not shutil.which(_CLIENTS[log.kind]):
            raise UserError(f"{log.label} needs the {_CLIENTS[log.kind]} command, which is not on PATH")
        if log.names == ("-",) and os.isatty(0):
            raise UserError("- reads a pipe, as in: llama-server … 2>&1 | llmtop -")
        if log.awaited:
            continue
        if log.kind == "file" and Path(log.names[-1]).stat().st_size and not await _has_server_line(log):
            servers = discovery.find_servers(discovery.all_processes)
            if not any(discovery.writes(server, log) for server in servers):
                hint = "; to record while a command runs, put -- before it" if is_program(log.names[-1]) else ""
                raise UserError(f"{log.names[-1]} {NO_SERVER_LINE}{hint}")


def check_answers(session: Session, targets: Sequence[Target], *, watched: bool) -> None:
    """Refuses a run in which a given source failed. After a watch, whatever was seen is still worth a report."""
    for target in targets:
        servers = [server for server in session.servers if server.group == target.name]
        if watched and any(server.engine for server in servers):
            continue
        main = session.find(target.name, "")
        for status in main.sources.values() if main else ():
            given = (status.source == "http" and target.endpoint) or (status.source == "log" and target.log)
            if given and status.state in input_problems.TROUBLED:
                raise UserError(
                    status.detail if status.source == "log" else f"{target.name}: {input_problems.describe(status)}"
                )
    if not watched and not any(server.engine for server in session.servers):
        if targets:
            raise UserError(f"{targets[0].name} gave nothing to report on; try llmtop doctor")
        raise UserError("no running server was found; give its URL or its log")
