"""A sweep as one entry of the index, in the place of all its launches: a run of `llmtop bench`, or a script's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from llmtop.comparison.benchmark_verdict import winner
from llmtop.comparison.result import Comparison
from llmtop.comparison.sides import Side
from llmtop.comparison.standings import Standings, standings_of
from llmtop.figures.dates import local_time
from llmtop.figures.json_form import to_json
from llmtop.figures.launch import SetupFigures
from llmtop.figures.pool import Pool
from llmtop.figures.requests import pooled
from llmtop.figures.trials import SweepResults, blank_server
from llmtop.history.entry import SWEEP_KEY, Entry, Sighting
from llmtop.model.launches.setup import shared_settings
from llmtop.model.requests.totals import Totals, sum_of
from llmtop.units import listed, plural


def _entry(
    setups: Sequence[SetupFigures],
    *,
    outcome: str,
    pool: Pool,
    totals: Totals,
    gpus: Iterable[str | None],
    span: tuple[float, float],
    recording: str,
) -> Entry:
    """Its rates are those of `pool`. It has no speed profile, so no launch is held against it."""
    models = {figures.model for figures in setups}
    builds = {figures.rig.build for figures in setups}
    return Entry(
        id=0,
        time=span[0],
        engine=setups[0].engine,
        model=models.pop() if len(models) == 1 else None,
        build=builds.pop() if len(builds) == 1 else None,
        started_at=local_time(span[0]),
        settings=shared_settings(figures.settings for figures in setups),
        gpus=sorted(filter(None, gpus)),
        totals=to_json(totals),
        overall=to_json(replace(blank_server().whole().overall, **vars(pooled(pool)), is_estimate=pool.is_estimate)),
        summary={"bench": outcome},
        recording=recording,
        server=SWEEP_KEY,
        number=0,
        ended_at=span[1],
    )


def _bench_outcome(results: SweepResults, standings: Standings, best: int | None) -> str:
    names = [setup.name for setup in results.plan.setups]
    tied = standings.ranking.tied
    if len(names) == 1:
        return f"bench of {names[0] or 'one setup'}"
    if best is None and standings.is_settled and tied:
        return f"bench: {listed([names[index] for index in tied])} are level"
    if best is None:
        return f"bench of {plural(len(names), 'setup')}, not settled"
    if len(standings.ranking.order) == 1:
        return f"bench: all but {names[best]} failed"
    return f"bench: {names[best]} {'wins on prefill' if tied else f'is fastest of {len(names)}'}"


def sweep_sighting(results: SweepResults, recording: str) -> Sighting:
    """Its rates are its winner's, or its only setup's."""
    standings = standings_of(results)
    best = winner(results, standings)
    rated = 0 if len(results.setups) == 1 and standings.ranking.order else best
    done = [setup for setup in results.setups if setup.counted]
    measured = done[0].measured
    entry = _entry(
        [setup.measured.setup_figures(setup.launches) for setup in done],
        outcome=_bench_outcome(results, standings, best),
        pool=Pool([]) if rated is None else results.setups[rated].batches(results.points).pool,
        totals=measured.server.totals(watched=True),
        gpus=(gpu.sample.name for gpu in measured.gpus),
        span=(results.plan.time, results.trials[-1].time),
        recording=recording,
    )
    return Sighting(entry, [], (len(results.trials),))


def scripted_sighting(
    sides: Sequence[Side], comparison: Comparison, span: tuple[float, float], recording: str
) -> Sighting:
    """The sweep of a script that ran under `llmtop record`. Its rates are its winner's."""
    best = comparison.best
    outcome = f"sweep of {plural(len(sides), 'setup')}, no winner"
    if best is not None:
        outcome = f"sweep: {comparison.runs[best].setup} is fastest of {len(sides)}"
    entry = _entry(
        [side.figures for side in sides],
        outcome=outcome,
        pool=Pool([]) if best is None else sides[best].pool,
        totals=sum_of([side.figures.totals for side in sides]),
        gpus=(gpu.name for gpu in sides[0].report.gpus),
        span=span,
        recording=recording,
    )
    return Sighting(entry, [], (len(sides),))
