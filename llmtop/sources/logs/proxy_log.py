"""llama-swap's own log, which by default holds none of its backends' lines."""

from dataclasses import replace
from pathlib import Path

from llmtop.sources.spec import Target
from llmtop_parsers.engines.llama_swap import BANNER
from llmtop_parsers.events import Facts, Fault
from llmtop_parsers.log import LogParser
from llmtop_parsers.text import LineSplitter

_HEAD_BYTES = 1 << 18


def _is_proxy_log(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            lines = LineSplitter().feed(file.read(_HEAD_BYTES))
    except OSError:
        return False  # Whoever reads the log says what is wrong with it.
    if not any(BANNER in line for line in lines):
        return False
    return all(isinstance(entry.event, Facts | Fault) for entry in LogParser().feed(lines))


def without_proxy_log(target: Target) -> Target:
    """Returns the target without its log, if that is llama-swap's own and there is a URL.

    llama-swap's URL gives each backend's log, and a file that lacks their lines would only hide those.
    """
    log = target.log
    if target.endpoint and log and log.kind == "file" and _is_proxy_log(Path(log.names[-1])):
        return replace(target, log=None)
    return target
