"""What `report` costs: against the release, behind a wrapper, and on ten times the input."""

import json
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import RELEASE, Result, Usage, at_most, llmtop, released, side_by_side, usage_of
from benchmarks.long_logs import DIALECTS, Traffic, from_docker, from_journald, write_wrapped

_LINES = 600_000
_WRAPPERS = {"Docker": from_docker, "journald": from_journald}
_LAUNCHES = (100, 1000, 10_000)


def _report(program: list, log: Path) -> list:
    return [*program, "report", log, "--format", "json"]


def _check(usage: Usage, tokens: int, what: str) -> None:
    if json.loads(usage.output)["servers"][0]["totals"]["generated_tokens"] != tokens:
        raise RuntimeError(f"the totals of {what} are wrong")


def _write(log: Path, capture: str, lines: int) -> int:
    """Returns the number of tokens generated."""
    traffic = Traffic(capture)
    return traffic.write(log, lines) * traffic.tokens


def report(folder: Path) -> Iterator[Result]:
    release = released(folder)
    tokens = {}
    groups = []
    for dialect, capture in DIALECTS.items():
        log = folder / f"{dialect}.log"
        tokens[dialect] = _write(log, capture, _LINES)
        wrapped = [write_wrapped(log, folder / f"{dialect}-{name}.log", prefix) for name, prefix in _WRAPPERS.items()]
        groups.append([_report(release, log), *(_report(llmtop(), one) for one in (log, *wrapped))])
    for dialect, usages in zip(DIALECTS, side_by_side(*groups), strict=True):
        for usage in usages:
            _check(usage, tokens[dialect], dialect)
        old, plain, *behind_wrappers = usages
        yield at_most(f"`report` on 600,000 lines of {dialect}, against {RELEASE}", plain.cpu_s, old.cpu_s, 1.15, "s")
        for name, usage in zip(_WRAPPERS, behind_wrappers, strict=True):
            yield at_most(f"The same from {name}, against plain", usage.cpu_s, plain.cpu_s, 1.3, "s")


def _beside(long: list, short: list, core: int | None = None) -> tuple[Usage, list[Usage]]:
    """The short command is run again and again while the long one runs, so both meet the machine's slow moments."""
    repeats = []
    with ThreadPoolExecutor(1) as pool:
        once = pool.submit(usage_of, *long, core=core)
        while not (repeats and once.done()):
            repeats.append(usage_of(*short, core=core))
    return once.result(), repeats


def restarts(folder: Path) -> Iterator[Result]:
    log = folder / "server.log"
    tokens = Traffic(DIALECTS["b9222"]).write_launches(log, 1000)
    new, old = _beside(_report(llmtop(), log), _report(released(folder), log), core=min(os.sched_getaffinity(0)))
    _check(old[0], tokens, RELEASE)
    _check(new, tokens, "1,000 restarts")
    old_cpu_s = statistics.fmean(one.cpu_s for one in old)
    yield at_most(f"`report` on a log of 1,000 restarts, against {RELEASE}", new.cpu_s, old_cpu_s, 1.3, "s")


def _growth(measure: str, large: Usage, small: list[Usage]) -> Iterator[Result]:
    yield at_most(f"{measure}: CPU", large.cpu_s, statistics.fmean(one.cpu_s for one in small), 11, "s")
    yield at_most(f"{measure}: memory", large.peak_mib, small[0].peak_mib, 1.5, "MiB")


def more_lines(folder: Path) -> Iterator[Result]:
    short = folder / "short.log"
    long = folder / "long.log"
    _write(short, DIALECTS["b9222"], _LINES)
    tokens = _write(long, DIALECTS["b9222"], 10 * _LINES)
    large, small = _beside(_report(llmtop(), long), _report(llmtop(), short))
    _check(large, tokens, "the long log")
    yield from _growth("`report` on 6,000,000 lines, against 600,000", large, small)


def more_launches(folder: Path) -> Iterator[Result]:
    traffic = Traffic(DIALECTS["b9222"])
    log = folder / "server.log"
    usages = {}
    for launches in _LAUNCHES:
        tokens = traffic.write_launches(log, launches)
        usages[launches] = usage_of(*_report(llmtop(), log))
        _check(usages[launches], tokens, f"{launches:,} launches")
    for launches in _LAUNCHES[1:]:
        fewer = launches // 10
        yield from _growth(f"`report` on {launches:,} launches, against {fewer:,}", usages[launches], [usages[fewer]])
