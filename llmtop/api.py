"""The functions for scripts and notebooks. Each returns what its command prints with `--format json`."""

import math
import os
from argparse import Namespace
from collections.abc import Mapping
from datetime import date
from typing import Any

from llmtop.argument_types import checks_types
from llmtop.commands.compare import comparison_from
from llmtop.commands.report import report_from
from llmtop.defaults import INTERVAL_S, MAX_REQUESTS, MIN_SECONDS
from llmtop.errors import UserError
from llmtop.figures.json_form import to_json

Source = str | os.PathLike[str]


@checks_types
def report(
    *sources: Source | int,
    duration: float | None = None,
    warmup: int = 0,
    max_requests: int = MAX_REQUESTS,
    interval: float = INTERVAL_S,
    api_key: str | Mapping[str, str] | None = None,
    gpu_url: str | Mapping[str, str | int] | None = None,
    log_only: bool = False,
    may_sleep: bool = False,
    config: Source | None = None,
    since: str | date | None = None,
) -> dict[str, Any]:
    """The JSON report of logs, servers or a recording, as dicts and lists.

    The sources and options are those of `llmtop report`. With `duration`, the call watches for that many seconds.
    Raises `UserError` for a wrong option or an unusable source.
    """
    _check_seconds("interval", interval)
    if duration is not None:
        _check_seconds("duration", duration)
    arguments = Namespace(
        sources=[str(source) if isinstance(source, int) else _as_text(source) for source in sources],
        duration=duration,
        interval=interval,
        api_key=_named_values(api_key),
        gpu_url=_named_values(gpu_url),
        log_only=log_only,
        may_sleep=may_sleep,
        since=since.isoformat() if isinstance(since, date) else since,
        **_shared_options(warmup, max_requests, config),
    )
    return dict(to_json(report_from(arguments, embedded=True)))


@checks_types
def compare(
    *runs: Source, warmup: int = 0, max_requests: int = MAX_REQUESTS, config: Source | None = None
) -> dict[str, Any]:
    """The JSON comparison of recordings or logs, each set against the first, as dicts and lists.

    The options are those of `llmtop compare`. Raises `UserError` for a wrong option or an unusable run.
    """
    arguments = Namespace(runs=[_as_text(run) for run in runs], **_shared_options(warmup, max_requests, config))
    return dict(to_json(comparison_from(arguments, embedded=True)))


def _shared_options(warmup: int, max_requests: int, config: Source | None) -> dict[str, object]:
    for name, value in (("warmup", warmup), ("max_requests", max_requests)):
        if value < 0:
            raise UserError(f"{name} must be a whole number, 0 or more")
    return {"format": "json", "warmup": warmup, "max_requests": max_requests, "config": config and _as_text(config)}


def _check_seconds(name: str, value: float) -> None:
    if not MIN_SECONDS <= value < math.inf:
        raise UserError(f"{name} must be a number of seconds, {MIN_SECONDS:g} or more")


def _as_text(source: Source) -> str:
    # No shell has done this for the caller.
    return os.path.expanduser(source)  # noqa: PTH111  (Path would turn the // of a URL into /)


def _named_values(given: str | Mapping[str, object] | None) -> list[str]:
    """In the command line's form, which is VALUE or NAME=VALUE."""
    if given is None:
        return []
    if isinstance(given, str):
        return [given]
    return [f"{name}={value}" for name, value in given.items()]
