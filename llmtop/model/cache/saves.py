"""The time that llama.cpp takes to save a slot to its prompt cache and restore another. It serves nobody meanwhile."""

from dataclasses import dataclass

from llmtop.model.requests.request import Request


@dataclass(slots=True)
class CacheSaves:
    """One launch's updates of its prompt cache."""

    count: int = 0
    seconds: float = 0.0
    longest_s: float = 0.0
    # Some were not timed by the server, but inferred from a gap in its log.
    is_estimate: bool = False
    # What they were good for: tokens that requests reused beyond what their slots held.
    restored_tokens: int = 0
    # How many requests the launch had settled at the latest.
    latest_after: int = 0

    def add(self, seconds: float, settled_requests: int, *, is_estimate: bool) -> None:
        self.count += 1
        self.seconds += seconds
        self.longest_s = max(self.longest_s, seconds)
        self.is_estimate = self.is_estimate or is_estimate
        self.latest_after = settled_requests

    def add_request(self, request: Request) -> None:
        """Takes a completed request that waited for an update."""
        in_slot = (request.similarity or 0.0) * (request.prompt_tokens or 0)
        self.restored_tokens += max(0, round((request.cached or 0) - in_slot))
