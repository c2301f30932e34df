"""LM Studio's timings: the `llama_perf` block that it prints for each request, under a heading.

llama-server prints the same block as it exits, with no heading, and that one is not a request.
"""

import re

from llmtop_parsers import events as ev
from llmtop_parsers.messages import Message, parse_bare_timing
from llmtop_parsers.stream import Stream

_HEADING = "target model llama_perf stats:"
_FUNCTION = re.compile(r"(?:llama|common)_perf_\w+: +")


def read_perf_line(stream: Stream, text: str) -> Message | None:
    """Reads a line of a `llama_perf` block. Blocks name no slot or task, so they are numbered in order, in slot 0."""
    if text.lower() == _HEADING:
        # Where slots tell of the requests, the block would count them twice.
        stream.in_perf_block = not any("processing task" in earlier for _, earlier in stream.recent)
        stream.perf_blocks += 1
    elif stream.in_perf_block and (function := _FUNCTION.match(text)):
        message = parse_bare_timing(text[function.end() :], 0, stream.perf_blocks)
        stream.in_perf_block = message is None or not isinstance(message[0], ev.DecodeTiming)
        return message
    elif "llama_perf stats" in text:  # the draft model's
        stream.in_perf_block = False
    return None
