"""`--fail-below`: which runs fail it, and of which that cannot be told."""

from typing import NamedTuple

from llmtop.comparison.llama_bench import BenchComparison
from llmtop.comparison.result import Comparison
from llmtop.comparison.verdicts import failed_words, with_interval
from llmtop.figures.catalogue import AGGREGATE, DECODE
from llmtop.figures.stats import Gain

_SHORTFALLS = {DECODE.key: "decodes at {:.1%} of {}'s rate", AGGREGATE.key: "generates {:.1%} of {}'s rate in all"}


class Check(NamedTuple):
    """One thing that the gate has against a run. It may fail and be unsure at once, as a fall with no interval does."""

    text: str
    fails: bool = True
    is_unsure: bool = False


def _of_gain(what: str, found: Gain, percent: float) -> list[Check]:
    fails = found.falls_below(percent)
    is_unsure = found.is_unsure_of(percent)
    if fails:
        return [Check(f"{what}, below {percent:g}%", is_unsure=is_unsure)]
    return [Check(f"{what} ({with_interval(found)})", fails=False, is_unsure=True)] if is_unsure else []


def _of_run(comparison: Comparison, index: int, percent: float) -> list[Check]:
    first = comparison.runs[0]
    run = comparison.runs[index]
    checks = []
    if run.failure:
        checks.append(Check(f"{run.title}: {run.failure}"))
    elif run.failed and run.failed_share > first.failed_share:
        checks.append(Check(f"{run.title} {failed_words(run.failed, run.completed)}"))
    if not comparison.is_judged(index):
        return [*checks, Check(f"{run.title} or {first.title} is spoiled", fails=False, is_unsure=True)]
    gains = {key: found for key in run.gated_by or [DECODE.key] if (found := comparison.overall[key].gains[index])}
    if not gains:
        return [*checks, Check(f"{run.title} and {first.title} have no rate in common", fails=False, is_unsure=True)]
    of_rates = [
        check
        for key, found in gains.items()
        for check in _of_gain(f"{run.title} {_SHORTFALLS[key].format(found.value, first.title)}", found, percent)
    ]
    # The gravest is enough.
    return checks + sorted(of_rates, key=lambda check: (not check.fails, check.is_unsure))[:1]


def _of_tables(comparison: BenchComparison, percent: float) -> list[Check]:
    first, *others = comparison.runs
    checks = []
    for row in comparison.bench.rows:
        test = " ".join(filter(None, [row.test, row.label]))
        for run, found in zip(others, row.gains[1:], strict=True):
            if found is None:
                checks.append(Check(f"{run.title} has no result for {test}"))
            else:
                checks += _of_gain(
                    f"{run.title} runs {test} at {found.value:.1%} of {first.title}'s rate", found, percent
                )
    for lone in comparison.bench.unmatched:
        if lone.run == first.label:
            test = " ".join(filter(None, [lone.test, lone.label]))
            checks += [Check(f"{run.title} has no result for {test}") for run in others]
    return checks


def checks_of(comparison: Comparison | BenchComparison, percent: float) -> list[Check]:
    if isinstance(comparison, BenchComparison):
        return _of_tables(comparison, percent)
    return [check for index in range(1, len(comparison.runs)) for check in _of_run(comparison, index, percent)]
