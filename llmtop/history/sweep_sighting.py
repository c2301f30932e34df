"""A run of `llmtop bench` as one entry of the index, in the place of all its launches."""

from dataclasses import replace

from llmtop.comparison.standings import Standings, standings_of
from llmtop.figures.dates import local_time
from llmtop.figures.json_form import to_json
from llmtop.figures.pool import Pool
from llmtop.figures.requests import pooled
from llmtop.figures.trials import SweepResults, blank_server
from llmtop.history.entry import Entry, Sighting
from llmtop.model.launches.setup import shared_settings
from llmtop.records import BENCH_GROUP
from llmtop.units import listed, plural

SWEEP_KEY = (BENCH_GROUP, "", "")


def _outcome(results: SweepResults, standings: Standings) -> str:
    names = [setup.name for setup in results.plan.setups]
    order = standings.ranking.order
    if len(names) == 1:
        return f"bench of {names[0] or 'one setup'}"
    what = f"bench of {plural(len(names), 'setup')}"
    if not standings.is_settled:
        return f"{what}, not settled"
    if len(order) == 1:
        return f"{what}: all but {names[order[0]]} failed"
    if tied := standings.ranking.tied:
        return f"{what}: {listed([names[index] for index in tied])} are level"
    return f"{what}: {names[order[0]]} is fastest"


def sweep_sighting(results: SweepResults, recording: str) -> Sighting:
    """Its rates are its winner's, or its only setup's. It has no speed profile, so no launch is held against it."""
    standings = standings_of(results)
    order = standings.ranking.order
    has_one_rate = order and (len(results.setups) == 1 or (standings.is_settled and not standings.ranking.tied))
    pool = results.setups[order[0]].batches(results.points).pool if has_one_rate else Pool([])
    done = [setup for setup in results.setups if setup.counted]
    measured = done[0].measured
    each = [setup.measured.figures(setup.launches) for setup in done]
    models = {figures.model for figures in each}
    builds = {figures.rig.build for figures in each}
    entry = Entry(
        id=0,
        time=results.plan.time,
        engine=each[0].engine,
        model=models.pop() if len(models) == 1 else None,
        build=builds.pop() if len(builds) == 1 else None,
        started_at=local_time(results.plan.time),
        settings=shared_settings(figures.settings for figures in each),
        gpus=sorted(filter(None, (gpu.sample.name for gpu in measured.gpus))),
        totals=to_json(measured.server.totals(watched=True)),
        overall=to_json(replace(blank_server().whole().overall, **vars(pooled(pool)), is_estimate=pool.is_estimate)),
        summary={"bench": _outcome(results, standings)},
        recording=recording,
        server=SWEEP_KEY,
        number=0,
        ended_at=results.trials[-1].time,
    )
    return Sighting(entry, [], (len(results.trials),))
