"""One side of a comparison: the work of one setup, with what is known of its rig."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llmtop.errors import UserError
from llmtop.figures import pool as groups
from llmtop.figures.pool import Pool
from llmtop.model.launches.launch import Launch
from llmtop.reports.data import Data, reported_servers, summarise
from llmtop.reports.tables import launches as launch_table
from llmtop.run import Run

MAX_SIDES = 26


class Side(NamedTuple):
    label: str
    name: str
    pool: Pool
    server: Data
    summary: Data
    # The settings of its command line, where that was read. Only then is a flag that it lacks known to be left out.
    command: Mapping[str, str] | None = None
    mark: str | None = None
    # Which launches of its run it stands for, as in `launch 1–2`. Only the sides of a sweep have it.
    origin: str = ""

    @property
    def drafts(self) -> bool:
        return bool(self.server["totals"]["draft_generated"]) or any(pace.accepted for pace in self.pool.paces)


def letter(index: int) -> str:
    return chr(ord("A") + index)


def command_of(launch: Launch) -> dict[str, str] | None:
    process = launch.process
    return dict(process.settings) if process and (process.settings or process.pids) else None


def has_rate(pool: Pool) -> bool:
    """A log of intervals may tell the rate in all, and none per stream."""
    return bool(pool.decode or (not pool.requests and pool.aggregate and pool.aggregate.value))


def nothing_to_compare(name: str, warmup: int) -> UserError:
    when = " after the warm-up" if warmup else ""
    return UserError(f"{name} has no completed request to compare{when}")


def _generated(figures: Data) -> int:
    totals = figures["totals"]
    return int(totals["generated_tokens"] or totals["generated_tokens_estimate"] or 0)


def _busiest_setup(server: Data, pools: Sequence[Pool]) -> tuple[Data, Pool]:
    """Of the setups that have a rate, the one that generated most. `pools` has one for each launch."""
    for setup in sorted(server["setups"], key=_generated, reverse=True):
        pool = groups.joined([pools[index] for index in setup["launches"]])
        if has_rate(pool):
            return setup, pool
    return {}, Pool([])


def side_of(index: int, name: str, run: Run, warmup: int, notices: Sequence[str]) -> Side:
    """Of several servers in one run, and of unlike launches on that server, what generated most stands for the run."""
    summary = summarise(run, warmup, notices)
    servers = list(zip(reported_servers(run.session), summary["servers"], strict=True))
    if not servers:
        raise nothing_to_compare(name, warmup)
    server, data = max(servers, key=lambda pair: _generated(pair[1]))
    pools = groups.by_launch(server, warmup)
    setup, pool = _busiest_setup(data, [pools[launch.number] for launch in server.launches])
    if not setup:
        raise nothing_to_compare(name, warmup)
    if len([one for one in summary["servers"] if _generated(one)]) > 1:
        summary["notices"].append("It holds several servers; the one that generated most is used.")
    if len(data["setups"]) > 1:
        used = f"launch {launch_table.numbers(data, setup['launches'])}"
        summary["notices"].append(f"It holds unlike launches; only the setup that generated most is used ({used}).")
    command = command_of(list(server.launches)[setup["launches"][-1]])
    return Side(letter(index), name, pool, setup | {"notices": data["notices"]}, summary, command)
