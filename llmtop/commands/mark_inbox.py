"""Where `record` takes the marks that its command drops with `llmtop mark`."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from llmtop.commands.mark import FOLDER_VARIABLE, MAX_NAME_CHARS, SUFFIX
from llmtop.monitor import Monitor
from llmtop.sources.hub import next_tick
from llmtop.sources.logs.file import POLL_S
from llmtop_parsers.text import printable

# Logs are read at each tick. We look for marks just before one, and record them once that reading is done.
_BEFORE_TICK_S = 0.02
_READING_S = 0.1


async def _take_marks(folder: Path, monitor: Monitor) -> None:
    while True:
        await next_tick(POLL_S, -_BEFORE_TICK_S)
        posted = sorted(folder.glob(f"*{SUFFIX}"))
        if posted:
            # A request takes the mark that holds when its lines are read, so those from before the mark go first.
            await asyncio.sleep(_BEFORE_TICK_S + _READING_S)
        for path in posted:
            with contextlib.suppress(OSError):  # Its writer gave up waiting.
                name = path.read_text(encoding="utf-8", errors="replace")
                path.unlink()
                monitor.mark(printable(name[:MAX_NAME_CHARS]))


@contextlib.asynccontextmanager
async def taking_marks(monitor: Monitor) -> AsyncIterator[dict[str, str]]:
    """Takes the command's marks while the block runs, and gives the environment in which to run it."""
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="llmtop-", ignore_cleanup_errors=True))
        except OSError:
            folder = ""  # With nowhere to write, the run is still worth recording.
        if folder:
            stack.callback(asyncio.create_task(_take_marks(Path(folder), monitor)).cancel)
        yield os.environ | {FOLDER_VARIABLE: folder}
