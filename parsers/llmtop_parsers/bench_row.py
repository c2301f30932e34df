"""One result of llama-bench or a tool like it, whatever format it was printed in."""

from typing import Literal, NamedTuple

Tool = Literal["llama-bench", "llama-batched-bench", "llama-sweep-bench", "llama-benchy"]


class BenchRow(NamedTuple):
    tool: Tool
    # As llama-bench names it: `tg128 @ d4096`. A batched test adds its sequences: `tg128 × 4 (pp512)`.
    # llama-benchy adds its concurrency: `tg128 (c4)`. A sweep leaves the sizes to its settings: `tg @ d4096`.
    test: str
    tokens_per_s: float
    stdev: float | None = None
    repeats: int | None = None
    # By the names of llama-bench's Markdown columns. That format leaves out those at their default.
    settings: tuple[tuple[str, str], ...] = ()
    build: str = ""
    cpu: str = ""
    gpu: str = ""
    # Only llama-benchy gives these. Its `tokens_per_s` is of all concurrent requests together.
    tokens_per_s_per_request: float | None = None
    ttft_s: float | None = None
