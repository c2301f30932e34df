"""Splits one run into the sides of a comparison: its launches or, where it has only one, its marks."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from llmtop.comparison.sides import MAX_SIDES, Side, command_of, has_rate, letter, nothing_to_compare
from llmtop.errors import UserError
from llmtop.figures import pool as groups
from llmtop.figures.pool import Pool
from llmtop.figures.time_account import TimeAccount
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.totals import sum_of
from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.reports.data import Data, reported_servers, summarise
from llmtop.reports.figures import Scope, figures
from llmtop.reports.tables import launches as launch_table
from llmtop.run import Run
from llmtop.units import plural


class _Row(NamedTuple):
    """Launches of one server that are pooled, or the work under one mark."""

    server: Server
    data: Data
    pools: dict[int, Pool]
    launches: list[Launch]
    pool: Pool
    mark: str | None


def _main_mark(pool: Pool) -> str | None:
    """A script may warm a server up before it drops the mark, so the first requests can carry the one before."""
    marked = groups.by_mark(pool)
    return max(marked, key=lambda mark: sum(pace.tokens for pace in marked[mark].paces), default=None)


def _repeats(setup: Sequence[Launch], pools: dict[int, Pool]) -> list[list[Launch]]:
    """Like launches are repeats only if their flags are known, and they share their mark and their power limit."""
    found: dict[Hashable, list[Launch]] = defaultdict(list)
    for launch in setup:
        pool = pools[launch.number]
        if has_rate(pool):
            own = launch.number if command_of(launch) is None else None
            found[own, _main_mark(pool), tuple(groups.by_power_limit(pool))].append(launch)
    return list(found.values())


def _launch_rows(server: Server, data: Data, warmup: int) -> Iterator[_Row]:
    pools = groups.by_launch(server, warmup)
    pooled = [launches for setup in groups.setups(list(server.launches)) for launches in _repeats(setup, pools)]
    for launches in sorted(pooled, key=lambda launches: launches[0].number):
        pool = groups.joined([pools[launch.number] for launch in launches])
        yield _Row(server, data, pools, launches, pool, _main_mark(pool))


def _mark_rows(row: _Row, notices: list[str]) -> list[_Row]:
    marked = {mark: pool for mark, pool in groups.by_mark(row.pool).items() if has_rate(pool)}
    if len(marked) > 2 and None in marked:
        del marked[None]
        notices.append("The work before the first mark is left out.")
    return [row._replace(pool=pool, mark=mark or "before the mark") for mark, pool in marked.items()]


def _figures(session: Session, row: _Row) -> Data:
    totals = sum_of([launch.totals(watched=True) for launch in row.launches])
    pool = groups.joined([row.pools[launch.number] for launch in row.launches])
    return figures(Scope(row.server, session.gpus_of(row.server), row.launches, totals, pool, row.pools))


def _under_mark(whole: Data, row: _Row) -> Data:
    """The queue and the energy are kept by launch. A mark has energy of its own only with a power limit of its own."""
    own = groups.by_power_limit(row.pool)
    limits = [found for found in whole["by_power_limit"] if found["power_limit_w"] in own]
    joules = None
    if len(limits) == 1:
        pool = own[limits[0]["power_limit_w"]]
        if limits[0]["samples"] == len(pool.requests or pool.paces):
            joules = limits[0]["joules_per_token"]
    return whole | {
        "by_power_limit": limits,
        "overall": whole["overall"] | {"joules_per_token": joules},
        "time": TimeAccount()._asdict(),
        "cache": dict.fromkeys(whole["cache"]),
        "acceptance_by_position": [],
        "started_at": None,
        "time_of_day": None,
    }


def _in_order_of_start(rows: list[_Row]) -> list[_Row]:
    """A script may give each launch a port of its own, and so a server of its own."""
    starts = [start.seconds for row in rows if (start := row.launches[0].started_at)]
    if len(starts) < len(rows) or len({id(row.server) for row in rows}) == 1:
        return rows
    return [rows[index] for index in sorted(range(len(rows)), key=starts.__getitem__)]


def _split(rows: list[_Row], notices: list[str]) -> tuple[list[_Row], bool]:
    """The rows to compare, and whether they are marks."""
    if len(rows) > 1:
        return _in_order_of_start(rows), False
    (row,) = rows
    if len(row.launches) > 1:
        return [row._replace(launches=[one], pool=row.pools[one.number]) for one in row.launches], False
    return _mark_rows(row, notices), True


def _idle_launches(servers: Sequence[tuple[Server, Data]], rows: Sequence[_Row]) -> Iterator[str]:
    """A setting that crashed the server must not vanish from the answer."""
    used = {id(launch) for row in rows for launch in row.launches}
    idle = [launch for server, _ in servers for launch in server.launches if id(launch) not in used]
    if idle:
        flags = dict.fromkeys(launch_table.as_flags(command_of(launch) or {}) for launch in idle)
        named = f" ({next(iter(flags))})" if len(flags) == 1 and "" not in flags else ""
        yield f"Left out, with no completed request to compare: {plural(len(idle), 'launch')}{named}."


def sides_of(name: str, run: Run, warmup: int, notices: Sequence[str]) -> list[Side]:
    summary = summarise(run, warmup, notices)
    servers = list(zip(reported_servers(run.session), summary["servers"], strict=True))
    rows = [row for server, data in servers for row in _launch_rows(server, data, warmup)]
    if not rows:
        raise nothing_to_compare(name, warmup)
    summary["notices"] += _idle_launches(servers, rows)
    rows, are_marks = _split(rows, summary["notices"])
    if len(rows) < 2:
        raise UserError(
            f"{name} has only one launch with completed requests, and no marks that split it; "
            "give a second RUN, or see llmtop mark"
        )
    if len(rows) > MAX_SIDES:
        summary["notices"].append(f"Only the last {MAX_SIDES} of {len(rows):,} are compared.")
    sides = []
    for index, row in enumerate(rows[-MAX_SIDES:]):
        found = _figures(run.session, row)
        members = [place for place, launch in enumerate(row.server.launches) if launch in row.launches]
        origin = f"launch {launch_table.numbers(row.data, members)}"
        if len(servers) > 1:
            origin = f"server {[server for server, _ in servers].index(row.server) + 1}, {origin}"
        data = (_under_mark(found, row) if are_marks else found) | {"launches": members, "notices": row.data["notices"]}
        sides.append(Side(letter(index), name, row.pool, data, summary, command_of(row.launches[-1]), row.mark, origin))
    return sides
