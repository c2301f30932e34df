"""A run of `llmtop bench` as a comparison. It is worked out from the records alone, so `compare` gives the same."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from llmtop.comparison import benchmark_verdict
from llmtop.comparison.gains import compared, estimate
from llmtop.comparison.ladder import point_words
from llmtop.comparison.result import Cell, Comparison
from llmtop.comparison.runs import compare
from llmtop.comparison.sides import Side, letter, nothing_to_compare
from llmtop.comparison.standings import standings_of
from llmtop.comparison.sweep import under_mark
from llmtop.figures.catalogue import SampleFigure
from llmtop.figures.pool import joined
from llmtop.figures.stats import Gain, value_of
from llmtop.figures.trials import Point, SetupResults, SweepResults, client_wait, mark_of
from llmtop.host_words import disturbance_words
from llmtop.model.requests.totals import Totals
from llmtop.reports.report import Report, report_of
from llmtop.run import Run
from llmtop.units import listed, plural, sentence


def _side(index: int, name: str, results: SweepResults, report: Report) -> Side:
    setup = results.setups[index]
    rounds = setup.rounds(results.points)
    pool = joined(rounds)
    title = results.plan.setups[index].name
    figures = setup.measured.setup_figures(setup.launches)
    if not results.plan.starts_servers:
        figures = under_mark(figures, setup.served_under(mark_of(title)), None)
    # The launches' own totals hold the warm-up, and the points that were given up.
    figures = replace(
        figures,
        totals=Totals(completed=len(pool.requests)),
        overall=replace(figures.overall, is_estimate=pool.is_estimate),
        disturbance=setup.disturbance,
    )
    return Side(letter(index), name, pool, figures, report, origin="bench", given_name=title, rounds=rounds)


def leading_side(index: int, name: str, run: Run, results: SweepResults, notices: Sequence[str]) -> Side:
    """Returns the side that stands for a benchmark beside other runs: its fastest setup, with the same figures."""
    order = standings_of(results).ranking.order
    spoiled = [at for at, setup in enumerate(results.setups) if setup.disturbance and setup.rounds(results.points)]
    if (chosen := next(iter([*order, *spoiled]), None)) is None:
        raise nothing_to_compare(name, 0)
    if len(results.setups) > 1:
        notices = [*notices, f"It holds several setups; only {results.plan.setups[chosen].name} is used."]
    side = _side(chosen, name, results, report_of(run, 0, notices))
    return replace(side, label=letter(index), origin="", given_name="")


def _cell(point: Point, setup: SetupResults, gain: Gain | None) -> Cell:
    pool = setup.batches([point]).pool
    return Cell(
        *point,
        decode_tps=value_of(pool.decode),
        aggregate_tps=value_of(pool.aggregate),
        prefill_tps=value_of(pool.prefill),
        ttft_s=value_of(pool.ttft if setup.is_of_load_command else client_wait(pool)),
        prompt_tokens=value_of(pool.mean(lambda request: request.prompt_tokens)),
        acceptance=value_of(pool.acceptance),
        prefill_is_estimate=not setup.has_server_timings,
        gain=gain,
        failure=setup.failures.get(point),
    )


def _cells_at(point: Point, setups: Sequence[SetupResults], figure: SampleFigure) -> list[Cell]:
    rates = [None if setup.disturbance else estimate(setup.batches([point]), figure) for setup in setups]
    base = next((index for index, rate in enumerate(rates) if rate), 0)
    return [_cell(point, setup, gain) for setup, gain in zip(setups, compared(rates, base).gains, strict=True)]


def _failures(results: SweepResults) -> Iterator[str]:
    """Yields each reason once for each point, with the setups that it stopped there."""
    stopped: dict[tuple[str, str], list[str]] = {}
    for named, setup in zip(results.plan.setups, results.setups, strict=True):
        reasons = [("", setup.failure)] if setup.failure else []
        reasons += [(point_words(point, results.grid), reason) for point, reason in setup.failures.items()]
        for key in reasons:
            stopped.setdefault(key, []).append(named.name)
    for (where, reason), names in stopped.items():
        if len(names) == len(results.setups):
            yield sentence(f"{where}, {reason}" if where else reason)
        else:
            yield f"{listed(names)} failed {where}".rstrip() + f": {reason}."


def _repeats(results: SweepResults) -> Iterator[str]:
    spoiled = [one.disturbance for setup in results.setups if not setup.disturbance for one in setup.spoiled]
    if worst := max(filter(None, spoiled), key=lambda one: one.share, default=None):
        turns = plural(len(spoiled), "launch" if results.plan.starts_servers else "turn")
        yield f"Left out as spoiled: {turns}. At worst, {disturbance_words(worst)}."


def _rig(shared: dict[str, str], results: SweepResults) -> dict[str, str]:
    if "CPU" in shared and results.plan.processor:
        return shared | {"CPU": f"{results.plan.processor}, {shared['CPU']}"}
    return shared


def benchmark_comparison(name: str, run: Run, results: SweepResults, notices: Sequence[str] = ()) -> Comparison:
    report = report_of(run, 0, notices)
    sides = [_side(index, name, results, report) for index in range(len(results.setups))]
    figure = results.ranking_figure
    standings = standings_of(results)
    comparison = compare(sides, figure)
    columns = [_cells_at(point, results.setups, figure) for point in results.grid]
    runs = [
        replace(
            one,
            setup=named.name,
            parameters=dict(named.parameters),
            cells=[column[index] for column in columns],
            failure=results.failure_of(setup) or None,
            rounds=len(setup.rounds(results.points)),
            dropped=index in standings.beaten and setup.counted[-1].round < results.round,
        )
        for index, (one, named, setup) in enumerate(
            zip(comparison.runs, results.plan.setups, results.setups, strict=True)
        )
    ]
    standing = benchmark_verdict.standing(results, standings, runs, sides)
    return replace(
        comparison,
        runs=runs,
        best=standing.best,
        tied=standing.tied,
        is_level=standing.is_level,
        conclusion=standing.conclusion,
        next_draft=comparison.next_draft if standings.is_settled else None,
        warnings=[*_failures(results), *_repeats(results), *report.notices],
        rig=_rig(dict(comparison.rig), results),
        settled=standings.is_settled,
        rounds=results.round,
        ending=results.ending or "stopped",
        workload=results.plan.workload,
        command=results.plan.command,
    )
