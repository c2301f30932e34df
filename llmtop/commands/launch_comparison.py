"""What the screen's history page calls to compare launches."""

from argparse import Namespace
from collections.abc import Sequence

from llmtop.defaults import MAX_REQUESTS
from llmtop.reports.data import Data


def compare_launches(ids: Sequence[int]) -> Data:
    """As `llmtop compare @A @B` does. It blocks, and may raise `UserError`."""
    # Loaded here, to keep the screen's start quick.
    from llmtop.commands.compare import comparison_from

    runs = [f"@{number}" for number in ids]
    arguments = Namespace(runs=runs, format="json", warmup=0, max_requests=MAX_REQUESTS, config=None)
    return comparison_from(arguments, embedded=True)
