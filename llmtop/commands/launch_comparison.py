"""What the screen's history page calls to compare launches."""

from argparse import Namespace
from collections.abc import Sequence

from llmtop.commands.compare import comparison_from
from llmtop.comparison.result import Comparison
from llmtop.defaults import MAX_REQUESTS
from llmtop.errors import UserError


def compare_launches(ids: Sequence[int]) -> Comparison:
    """Compares them as `llmtop compare @A @B` does. It blocks, and may raise `UserError`."""
    runs = [f"@{number}" for number in ids]
    arguments = Namespace(runs=runs, format="json", warmup=0, max_requests=MAX_REQUESTS, config=None)
    comparison = comparison_from(arguments, embedded=True)
    if not isinstance(comparison, Comparison):
        raise UserError("These are runs of llama-bench; use llmtop compare.")
    return comparison
