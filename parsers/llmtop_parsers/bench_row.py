"""One result of llama-bench or llama-batched-bench, whatever format it was printed in."""

from typing import Literal, NamedTuple

Tool = Literal["llama-bench", "llama-batched-bench"]


class BenchRow(NamedTuple):
    tool: Tool
    # As llama-bench names it: `tg128 @ d4096`. A batched test adds its sequences: `tg128 × 4 (pp512)`.
    test: str
    tokens_per_s: float
    stdev: float | None = None
    repeats: int | None = None
    # By the names of llama-bench's Markdown columns. That format leaves out those at their default.
    settings: tuple[tuple[str, str], ...] = ()
    build: str = ""
    cpu: str = ""
    gpu: str = ""
