"""koboldcpp's log. One line sums up each request, and is rewritten as the lines that llama-server would print."""

from llmtop_parsers.engine import Advice, Engine, Gaps
from llmtop_parsers.rules import Rewrite, number

# It serves one request at a time, and does not number them.
_SLOT = "slot koboldcpp: id 0 | task -1 |"
_CONTEXT = r"CtxLimit:<n>/<n>, "


def _timing(tokens: str, seconds: str, rate: str) -> str:
    return f"eval time = {number(seconds) * 1000:.0f} ms / {tokens} tokens (as logged, {rate} tokens per second)"


def _request(used: str, size: str, prefill: str | None, decode: str) -> list[str]:
    lines = [f"{_SLOT} new slot, n_ctx = {size}"]
    if prefill:
        lines.append(f"{_SLOT} prompt {prefill}")
    # llama-server leaves the last generated token out of this count, and koboldcpp does not.
    held = max(0, int(used) - 1)
    return [*lines, f"{_SLOT} {decode}", f"{_SLOT} stop processing: n_tokens = {held}, truncated = 0"]


def _with_prompt(used: str, size: str, *timings: str) -> list[str]:
    """Rewrites a request's line. `timings` are the prompt's tokens, seconds and rate, then those of the reply."""
    return _request(used, size, _timing(*timings[:3]), _timing(*timings[3:]))


def _without_prompt(used: str, size: str, tokens: str, seconds: str, rate: str) -> list[str]:
    """Rewrites a request's line from an older version, which does not print how much of the prompt it read."""
    return _request(used, size, None, _timing(tokens, seconds, rate))


ENGINE = Engine(
    name="koboldcpp",
    routes=(),
    owner=None,
    metric_prefix=None,
    log_rewrites=(
        Rewrite(
            _CONTEXT + r".{0,80}?Processed:<n> in<f>s \(<f>T/s\), Generated:<n>/\d+ in<f>s \(<f>T/s\)",
            _with_prompt,
            "CtxLimit:1490/16384, Init:0.02s, Processed:1400 in 1.00s (1400.00T/s), "
            "Generated:90/400 in 2.00s (45.00T/s), Total:3.00s",
        ),
        Rewrite(
            _CONTEXT + r"Amt:<n>/\d+, .{0,120}?Generate:<f>s \((?:[\d.]+ms/T = )?<f>T/s\)",
            _without_prompt,
            "CtxLimit:1490/16384, Amt:90/400, Init:0.02s, Process:1.00s (1400.00T/s), "
            "Generate:2.00s (45.00T/s), Total:3.00s",
        ),
    ),
    has_llama_cpp_lines=True,
    gaps=Gaps(
        running="koboldcpp logs a request's figures only when it ends",
        drafts="koboldcpp's line on a request has no draft counts",
        failed="koboldcpp's line on a request does not say how it ended",
        cancelled="koboldcpp's line on a request does not say how it ended",
    ),
    advice=Advice(
        more_cache="Raise --contextsize.",
        more_streams="Send fewer requests at once.",
        less_memory="Lower --contextsize or --gpulayers, or free the memory that other programs hold.",
        offload="Raise --gpulayers. If that does not fit, use a smaller context or quantisation.",
        context="--contextsize",
        lock_memory="--usemlock",
        slots_split_context=False,
        no_gpu="Check the driver, and start koboldcpp with --usecuda or --usevulkan.",
        experts="If VRAM is free, lower --moecpu. If not, a smaller quantisation keeps more on the GPU.",
        gpu_lost="Restart koboldcpp, and look for a GPU reset in the kernel's log. If it timed out, lower the batch.",
        failed_fit="Set --gpulayers -1, so that koboldcpp places the layers.",
        draft_length="--draftamount",
        draft_length_note="",
    ),
)
