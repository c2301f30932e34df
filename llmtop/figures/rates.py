"""A launch's rates, and those of the last seconds, as the screen and the rules read them."""

from collections.abc import Iterable
from typing import NamedTuple

from llmtop.figures.pool import Pool
from llmtop.figures.stats import value_of
from llmtop.model.launches.launch import Launch
from llmtop.model.speed.decode_pace import Pace, RecentPaces, covered_seconds
from llmtop.model.speed.token_timeline import TokenTimeline


class Rates(NamedTuple):
    """The decode rates of a span. `per_stream` = `steps_per_s` × `tokens_per_step`. `total` is over all streams."""

    total: float | None
    per_stream: float | None
    steps_per_s: float | None
    tokens_per_step: float | None
    acceptance: float | None
    estimated: bool


def rates_of(paces: Iterable[Pace]) -> Rates:
    pool = Pool([], paces)
    covered = covered_seconds(pool.paces)
    return Rates(
        total=sum(pace.tokens for pace in pool.paces) / covered if covered else None,
        per_stream=value_of(pool.decode),
        steps_per_s=value_of(pool.steps),
        tokens_per_step=value_of(pool.per_step),
        acceptance=value_of(pool.acceptance),
        estimated=pool.is_estimate,
    )


def launch_rates(launch: Launch) -> Rates | None:
    """Returns the rates of all that a launch has decoded, even of requests that are no longer kept."""
    if paces := launch.logged_paces.paces:
        return rates_of(paces)._replace(total=None)
    return rates_of(launch.intervals.paces) if launch.intervals.paces else None


def launch_prefill(launch: Launch) -> tuple[float | None, float | None]:
    """Returns the prefill rate of all that a launch has read, and the mean time that a prompt took."""
    totals = launch.totals()
    if not totals.prompt_tokens_processed or not totals.prompt_seconds:
        return None, None
    mean_s = totals.prompt_seconds / totals.completed if totals.completed else None
    return totals.prompt_tokens_processed / totals.prompt_seconds, mean_s


def recent_rates(recent: RecentPaces) -> Rates | None:
    """Returns the rates of the last few seconds."""
    return rates_of(recent.paces) if recent.paces else None


def last_finished_rates(timeline: TokenTimeline) -> Rates | None:
    """Returns the rates of the request that ended last."""
    if timeline.finished is None:
        return None
    rates = rates_of([timeline.finished])
    if rates.tokens_per_step is None and timeline.recent.latest is not timeline.finished:
        # Older counters tell nothing of drafts, so the last live estimate stands in.
        live = recent_rates(timeline.recent)
        if live and live.tokens_per_step and rates.per_stream:
            steps_per_s = rates.per_stream / live.tokens_per_step
            live = live._replace(estimated=live.estimated or rates.estimated)
            return live._replace(total=rates.total, per_stream=rates.per_stream, steps_per_s=steps_per_s)
    return rates
