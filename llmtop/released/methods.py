"""Methods that the model's classes once had, and whose work is now done in `figures/`."""

from llmtop.figures.rates import Rates, last_finished_rates, recent_rates
from llmtop.model.speed.decode_pace import RecentPaces
from llmtop.model.speed.token_timeline import TokenTimeline


def rates(self: RecentPaces) -> Rates | None:
    return recent_rates(self)


def last_finished(self: TokenTimeline) -> Rates | None:
    return last_finished_rates(self)
