"""Reads a server's log of any kind, either once to its end or for as long as it is written."""

import os
from pathlib import Path

from llmtop.errors import UserError
from llmtop.sources.http.scrape import saved_scrape
from llmtop.sources.logs.feed import Batches, LogFeed
from llmtop.sources.logs.file import LogFile, Progress, whole_files
from llmtop.sources.logs.stream import ClientLog, follow_stream, pipe_lines
from llmtop.sources.spec import LogSpec
from llmtop.sources.tmux.log import PaneLog
from llmtop.sources.tmux.pane import Pane

NO_SERVER_LINE = "holds no line from a server that llmtop knows"


def _paths(log: LogSpec) -> list[Path]:
    return [Path(name) for name in log.names]


def _pipe(feed: LogFeed, log: LogSpec, stdin: int) -> Batches:
    name = log.names[0]
    return pipe_lines(lambda: stdin if name == "-" else os.open(name, os.O_RDONLY), feed)


async def read_log(feed: LogFeed, log: LogSpec, progress: Progress, *, stdin: int, may_be_empty: bool) -> None:
    feed.status("loading")
    try:
        if log.kind == "file":
            await _read_files(feed, log, progress, may_be_empty)
        elif log.kind == "tmux":
            await PaneLog(feed, Pane(*log.names)).read_once()
        else:
            await _read_stream(feed, log, stdin)
    except UserError as error:
        feed.status("down", str(error))
    else:
        feed.status("saved")


async def _read_files(feed: LogFeed, log: LogSpec, progress: Progress, may_be_empty: bool) -> None:
    paths = _paths(log)
    if feed.guard:
        await feed.look_through(whole_files(paths))
    await feed.read_past(whole_files(paths, progress))
    if feed.understood:
        return
    if reply := saved_scrape(paths[-1], feed.group):
        feed.hub.emit(reply)
    elif paths[-1].stat().st_size:
        raise UserError(f"{log.names[-1]} {NO_SERVER_LINE}")
    elif not may_be_empty:
        raise UserError(f"{log.names[-1]} is empty")


async def _read_stream(feed: LogFeed, log: LogSpec, stdin: int) -> None:
    client = ClientLog(log)
    await feed.read_past(_pipe(feed, log, stdin) if log.kind == "pipe" else client.lines(follow=False))
    if client.complaint:
        raise UserError(f"{log.label}: {client.complaint}")
    if not feed.understood:
        raise UserError(f"{log.label} {NO_SERVER_LINE}")


async def follow_log(feed: LogFeed, log: LogSpec, *, stdin: int, written_now: bool, pipe_may_be_saved: bool) -> None:
    try:
        if log.awaited:
            await LogFile(feed, _paths(log)).follow_once_created()
        elif log.kind == "file":
            await LogFile(feed, _paths(log)).follow(written_now=written_now)
        elif log.kind == "tmux":
            await PaneLog(feed, Pane(*log.names)).follow()
        elif log.kind == "pipe":
            await follow_stream(feed, _pipe(feed, log, stdin), ends=pipe_may_be_saved)
        else:
            await follow_stream(feed, ClientLog(log).forever(feed), ends=False)
    except* UserError as errors:
        feed.status("down", str(errors.exceptions[0]))
