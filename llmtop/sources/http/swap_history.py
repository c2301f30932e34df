"""llama-swap keeps a model's log through unloads. This tells what a log held earlier from what is new in it."""

import asyncio
import contextlib
import json

from llmtop.sources.http.asker import Asker
from llmtop.sources.http.client import Client
from llmtop_parsers.engines import OWNER, llama_swap
from llmtop_parsers.text import LineSplitter

# The history comes at once, and then the stream stays open.
_FIRST_CHUNK_S = 1.0
_PAUSE_S = 0.3
_MAX_LINES = 20_000


async def unloaded_histories(asker: Asker, running: set[str], limit: int) -> dict[str, list[str]]:
    """Returns llama-swap's lines of each model that it lists but does not run. Asking loads nothing."""
    listing = await asker.get(OWNER.path, may_be_refused=True)
    paths = {name: llama_swap.log_path(name) for name in _model_names(listing.body) if name not in running}
    wanted = [(name, path) for name, path in paths.items() if path][:limit]
    # Or a history that came late for our own slowness would pass for an empty one, and be counted as new work.
    asker.client.load_streaming()
    histories = await asyncio.gather(*(_history(asker.client, path) for _, path in wanted))
    return {name: lines for (name, _), lines in zip(wanted, histories, strict=True) if lines is not None}


def _model_names(body: str) -> list[str]:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        names = [model["id"] for model in json.loads(body)["data"]]
        return [name for name in names if isinstance(name, str) and name.isprintable()]
    return []


async def _history(client: Client, path: str) -> list[str] | None:
    """Returns the lines that a log stream opens with. None if it was refused or late, or no pause marks their end."""
    lines: list[str] = []
    has_answered = False
    splitter = LineSplitter()
    try:
        async with contextlib.aclosing(client.stream(path)) as chunks, asyncio.timeout(_FIRST_CHUNK_S) as timeout:
            async for chunk in chunks:
                has_answered = True
                lines += splitter.feed(chunk)
                if len(lines) > _MAX_LINES:
                    return None
                timeout.reschedule(asyncio.get_running_loop().time() + (_PAUSE_S if chunk else _FIRST_CHUNK_S))
    except TimeoutError:
        return lines if has_answered else None
    return lines or None


def lines_after(earlier: list[str], lines: list[str]) -> list[str]:
    """Returns those of `lines` that `earlier` lacks.

    The history has a fixed size, so `lines` may begin anywhere in `earlier`, and in the middle of a line.
    """
    for start, first in enumerate(earlier):
        if lines and first.endswith(lines[0]) and earlier[start + 1 :] == lines[1 : len(earlier) - start]:
            return lines[len(earlier) - start :]
    return lines
