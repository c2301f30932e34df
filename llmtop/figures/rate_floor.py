"""The least that a stream's decode rate can have been, from a log that sums up intervals of time.

Only an interval that held nothing but decoding gives the rate itself, and a fast server has few of those.
"""

from collections.abc import Sequence
from typing import NamedTuple

from llmtop.figures.batches import Batches
from llmtop.figures.measuring import MeasuredServer
from llmtop.figures.pool import Pool
from llmtop.figures.stats import Gain, Ratio, gain, ratio, value_of

# An interval's length comes from stamps of whole seconds, so a floor must lead by more than this factor.
_MARGIN = 1.15


class RateFloor(NamedTuple):
    """The tokens over all the time in which any came, as if the most streams that were seen had run throughout."""

    rate: Ratio
    streams: int

    def lead_over(self, other: Batches) -> Gain | None:
        """Returns its gain over the decode rate of `other`, if that shows it to be faster with as many streams."""
        streams = (sample.peak_streams or 1 for sample in other.pool.samples)
        if max(streams, default=1) > self.streams:
            return None
        found = gain(other.ratio(lambda pool: pool.decode), self.rate)
        return found if found and found.low and found.low > _MARGIN else None


def rate_floor(measured: MeasuredServer, launches: Sequence[int], pool: Pool) -> RateFloor | None:
    if pool.requests:
        return None
    streams = max((measured.launches[index].readers.interval_log.most_running for index in launches), default=0)
    if not streams:
        return None
    # An interval that beats the rate itself held streams that came and went between two lines.
    most = value_of(pool.decode) or float("inf")

    def floor(part: Pool) -> Ratio | None:
        spans = ((pace.tokens / streams, pace.end - pace.start) for pace in part.paces if pace.end > pace.start)
        return ratio((min(tokens, most * seconds), seconds) for tokens, seconds in spans)

    found = Batches(pool).ratio(floor)
    return RateFloor(found, streams) if found and found.value else None
