"""How much of its speed a card keeps under a lower power limit."""

from llmtop.figures.batches import Batches
from llmtop.figures.pool import Pool, by_concurrency
from llmtop.figures.stats import Gain, Ratio, gain


def _step_rate(pool: Pool) -> Ratio | None:
    """Returns steps/s, or else tok/s. Steps go first, since a limit moves steps/s, and the text moves tokens/step."""
    return Batches(pool).ratio(lambda part: part.steps or part.decode)


def rate_kept(limited: Pool, reference: Pool) -> Gain | None:
    """Returns the step rate under a limit over that under another, at the commonest number of streams that both ran.

    With none in common it is unknown, since a busier time would pass for a slower card.
    """
    ours = by_concurrency(limited)
    theirs = by_concurrency(reference)
    streams = max(ours.keys() & theirs.keys(), key=lambda level: len(ours[level].paces), default=None)
    return None if streams is None else gain(_step_rate(theirs[streams]), _step_rate(ours[streams]))
