"""One side of a comparison: the work of one setup, with what is known of its rig."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from llmtop.errors import UserError
from llmtop.figures.batches import MIN_LAUNCHES, Batches
from llmtop.figures.launch import SetupFigures
from llmtop.figures.measuring import measured_servers
from llmtop.figures.pool import Pool
from llmtop.figures.rate_floor import RateFloor, rate_floor
from llmtop.figures.server import ServerFigures
from llmtop.reports.report import Report, report_of_measured
from llmtop.reports.tables.rig import RigRow, rig_rows
from llmtop.run import Run

MAX_SIDES = 26


@dataclass(frozen=True)
class Side:
    label: str
    name: str
    pool: Pool
    figures: SetupFigures
    # Of the whole run that it is from, and the notices of its server there.
    report: Report
    notices: Sequence[str] = ()
    mark: str | None = None
    # Which launches of its run it stands for, as in `launch 1–2`. Only the sides of a sweep have it.
    origin: str = ""
    # Only a log of intervals has one.
    floor: RateFloor | None = None
    # What sentences call it in place of its letter: the user's own name for it, or what sets it apart in a sweep.
    given_name: str = ""
    # It is a part of a launch, which the other sides share.
    is_mark: bool = False
    # A benchmark's samples, which together are `pool`.
    rounds: Sequence[Pool] | None = None

    @property
    def title(self) -> str:
        return self.given_name or self.label

    @property
    def misses_drift(self) -> bool:
        """Whether its samples cannot show how much one launch differs from the next."""
        return self.rounds is None and not self.is_mark and len(self.figures.launches) < MIN_LAUNCHES

    def in_batches(self, pool: Pool) -> Batches:
        """Batches some of its samples."""
        return Batches(pool, "within a launch" if self.misses_drift else "fixed")

    @cached_property
    def batches(self) -> Batches:
        return self.in_batches(self.pool) if self.rounds is None else Batches.of_rounds(self.rounds)

    @cached_property
    def rig(self) -> dict[RigRow, str]:
        return rig_rows(self.figures, self.report.gpus)

    @property
    def is_spoiled(self) -> bool:
        return self.figures.disturbance is not None

    @property
    def drafts(self) -> bool:
        return bool(self.figures.totals.draft_generated) or any(
            pace.drafted or pace.accepted for pace in self.pool.paces
        )


def letter(index: int) -> str:
    return chr(ord("A") + index)


def has_rate(pool: Pool) -> bool:
    """Whether there is anything to compare. A log of intervals may tell the rate in all, and none per stream."""
    return bool(pool.decode or (not pool.requests and pool.aggregate and pool.aggregate.value))


def undisturbed(server: ServerFigures, launches: Sequence[int], notices: list[str]) -> Sequence[int]:
    """Returns like launches without those that were disturbed, and tells of them, unless no other would be left."""
    disturbed = [index for index in launches if server.launches[index].disturbance]
    kept = [index for index in launches if index not in disturbed and server.launches[index].has_work]
    if not disturbed or not kept:
        return launches
    notices.append(f"Left out, since the host or heat disturbed it: launch {server.launch_numbers(disturbed)}.")
    return kept


def nothing_to_compare(name: str, warmup: int) -> UserError:
    when = " after the warm-up" if warmup else ""
    return UserError(f"{name} has no completed request to compare{when}")


def main_server(report: Report) -> int:
    """Returns the index of the server that generated most."""
    return max(range(len(report.servers)), key=lambda index: report.servers[index].generated_tokens)


def side_of(index: int, name: str, run: Run, warmup: int, notices: Sequence[str]) -> Side:
    """Returns the side that stands for a run: of its servers, and of that one's setups, what generated most."""
    servers = measured_servers(run.session, warmup)
    if not servers:
        raise nothing_to_compare(name, warmup)
    report = report_of_measured(run, servers, notices)
    main = main_server(report)
    measured = servers[main]
    server = report.servers[main]
    usable = [setup for setup in server.setups if has_rate(measured.pool(setup.launches))]
    usable = usable or [one for one in server.setups if rate_floor(measured, one.launches, measured.pool(one.launches))]
    if not usable:
        raise nothing_to_compare(name, warmup)
    setup = max(usable, key=lambda setup: setup.generated_tokens)
    told = list(report.notices)
    if len([one for one in report.servers if one.generated_tokens]) > 1:
        told.append("It holds several servers; the one that generated most is used.")
    if len(server.setups) > 1:
        used = f"launch {server.launch_numbers(setup.launches)}"
        told.append(f"It holds unlike launches; only the setup that generated most is used ({used}).")
    kept = undisturbed(server, setup.launches, told)
    if kept != setup.launches and has_rate(measured.pool(kept)):
        setup = measured.setup_figures(kept)
    pool = measured.pool(setup.launches)
    floor = rate_floor(measured, setup.launches, pool)
    return Side(letter(index), name, pool, setup, replace(report, notices=told), server.notices, floor=floor)
