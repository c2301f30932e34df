"""Splits one run into the sides of a comparison: its launches or, where it has only one, its marks."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from llmtop.comparison.rigs import rigs_of
from llmtop.comparison.sides import MAX_SIDES, Side, has_rate, letter, nothing_to_compare, undisturbed
from llmtop.errors import UserError
from llmtop.figures.launch import CacheUse, SetupFigures
from llmtop.figures.measuring import MeasuredServer, measured_servers
from llmtop.figures.pool import Pool, by_mark, by_power_limit
from llmtop.figures.rate_floor import rate_floor
from llmtop.figures.server import ServerFigures
from llmtop.figures.time_account import TimeAccount
from llmtop.model.launches.setup import as_flags
from llmtop.model.requests.totals import Totals
from llmtop.records import Disturbance
from llmtop.reports.report import Report, report_of_measured
from llmtop.run import Run
from llmtop.units import plural


class _Row(NamedTuple):
    """Launches of one server that are pooled, or the work under one mark."""

    measured: MeasuredServer
    server: ServerFigures
    launches: list[int]
    pool: Pool
    mark: str | None


def _main_mark(pool: Pool) -> str | None:
    """Returns the mark with most tokens. A script may warm a server up under the mark of the launch before."""
    marked = by_mark(pool)
    return max(marked, key=lambda mark: sum(pace.tokens for pace in marked[mark].paces), default=None)


def _repeats(measured: MeasuredServer, server: ServerFigures, alike: Sequence[int]) -> list[list[int]]:
    """Groups like launches as repeats, if their flags are known and they share their mark and their power limit."""
    found: dict[Hashable, list[int]] = defaultdict(list)
    for index in alike:
        pool = measured.pool([index])
        if has_rate(pool):
            own = index if server.launches[index].given_flags is None else None
            found[own, _main_mark(pool), tuple(by_power_limit(pool))].append(index)
    return list(found.values())


def _launch_rows(measured: MeasuredServer, server: ServerFigures) -> Iterator[_Row]:
    for launches in sorted(repeats for alike in measured.setups for repeats in _repeats(measured, server, alike)):
        pool = measured.pool(launches)
        yield _Row(measured, server, launches, pool, _main_mark(pool))


def _mark_rows(row: _Row, notices: list[str]) -> list[_Row]:
    marked = {mark: pool for mark, pool in by_mark(row.pool).items() if has_rate(pool)}
    if len(marked) > 2 and None in marked:
        del marked[None]
        notices.append("The work before the first mark is left out.")
    return [row._replace(pool=pool, mark=mark or "before the mark") for mark, pool in marked.items()]


def under_mark(whole: SetupFigures, pool: Pool, disturbance: Disturbance | None) -> SetupFigures:
    """Drops what is kept by launch, such as the queue. A mark has its own energy only with its own power limit."""
    own = by_power_limit(pool)
    limits = [found for found in whole.by_power_limit if found.power_limit_w in own]
    is_all_at_limit = len(limits) == 1 and limits[0].samples == len(own[limits[0].power_limit_w].samples)
    return replace(
        whole,
        totals=Totals(),
        by_power_limit=limits,
        overall=replace(whole.overall, joules_per_token=limits[0].joules_per_token if is_all_at_limit else None),
        time=TimeAccount(),
        cache=CacheUse(),
        acceptance_by_position=[],
        started_at=None,
        time_of_day=None,
        disturbance=disturbance,
    )


def _in_order_of_start(rows: list[_Row]) -> list[_Row]:
    """Sorts the rows of several servers, for a script may give each launch a port of its own."""
    starts = [start for row in rows if (start := row.measured.started_at(row.launches[0])) is not None]
    if len(starts) < len(rows) or len({row.measured for row in rows}) == 1:
        return rows
    return [rows[index] for index in sorted(range(len(rows)), key=starts.__getitem__)]


def _undisturbed(row: _Row, notices: list[str]) -> _Row:
    launches = list(undisturbed(row.server, row.launches, notices))
    return row._replace(launches=launches, pool=row.measured.pool(launches))


def _split(rows: list[_Row], notices: list[str]) -> tuple[list[_Row], bool]:
    """Returns the rows to compare, and whether they are marks."""
    if len(rows) > 1:
        return [_undisturbed(row, notices) for row in _in_order_of_start(rows)], False
    (row,) = rows
    if len(row.launches) > 1:
        return [row._replace(launches=[index], pool=row.measured.pool([index])) for index in row.launches], False
    return _mark_rows(row, notices), True


def _idle_launches(servers: Sequence[ServerFigures], rows: Sequence[_Row]) -> Iterator[str]:
    """Tells of the launches with no rate, so that a setting that crashed the server does not vanish from the answer."""
    used = {id(row.server.launches[index]) for row in rows for index in row.launches}
    idle = [launch for server in servers for launch in server.launches if id(launch) not in used]
    if idle:
        flags = dict.fromkeys(as_flags(launch.setup.given_settings or {}) for launch in idle)
        named = f" ({next(iter(flags))})" if len(flags) == 1 and "" not in flags else ""
        yield f"Left out, with no completed request to compare: {plural(len(idle), 'launch')}{named}."


def sides_of(name: str, run: Run, warmup: int, notices: Sequence[str]) -> list[Side]:
    servers = measured_servers(run.session, warmup)
    return _sides(name, servers, report_of_measured(run, servers, notices), warmup)


def _sides(name: str, servers: Sequence[MeasuredServer], report: Report, warmup: int = 0) -> list[Side]:
    rows = [row for pair in zip(servers, report.servers, strict=True) for row in _launch_rows(*pair)]
    if not rows:
        raise nothing_to_compare(name, warmup)
    told = [*report.notices, *_idle_launches(report.servers, rows)]
    rows, are_marks = _split(rows, told)
    if len(rows) < 2:
        raise UserError(
            f"{name} has only one launch with completed requests, and no marks that split it; "
            "give a second RUN, or see llmtop mark"
        )
    if len(rows) > MAX_SIDES:
        told.append(f"Only the last {MAX_SIDES} of {len(rows):,} are compared.")
    report = replace(report, notices=told)
    sides = []
    for index, row in enumerate(rows[-MAX_SIDES:]):
        figures = row.measured.setup_figures(row.launches)
        if are_marks:
            figures = under_mark(figures, row.pool, row.measured.disturbance_under(row.launches, _main_mark(row.pool)))
        origin = f"launch {row.server.launch_numbers(row.launches)}"
        if len(servers) > 1:
            origin = f"server {servers.index(row.measured) + 1}, {origin}"
        floor = rate_floor(row.measured, row.launches, row.pool)
        side = Side(letter(index), name, row.pool, figures, report, row.server.notices, row.mark, origin, floor)
        sides.append(replace(side, is_mark=are_marks))
    return sides


def swept_sides(name: str, run: Run, servers: Sequence[MeasuredServer], report: Report) -> list[Side]:
    """Returns the sides of a run that tried one setup after another, and none for any other run.

    Servers that ran at once, a router's models, a plain restart and the marked phases of one launch are no sweep.
    """
    try:
        sides = _sides(name, servers, report)
    except UserError:
        return []
    marks_name_launches = not sides[0].is_mark and len({side.mark for side in sides}) > 1
    return sides if (marks_name_launches or rigs_of(sides).differences) and not _serve_together(run) else []


def _serve_together(run: Run) -> bool:
    """Whether its models are a router's or loaded on demand, or any two of its servers began while the other worked."""
    servers = [server for server in run.session.servers if server.active_at]
    if any(server.lifecycle.loads_on_demand for server in servers):
        return True
    return any(
        (other.first_time or 0.0) < (one.active_at or 0.0) and (one.first_time or 0.0) < (other.active_at or 0.0)
        for one, other in combinations(servers, 2)
    )
