"""What a long history costs."""

import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Result, at_most, cpu_seconds, llmtop, real_server, usage_of
from llmtop.history.entry import Sighting
from llmtop.history.store import Store
from tests.support.terminal import Terminal

_SIZES = (10_000, 10)
_RUNS = 3
# Long enough for the first summary to be written, and for earlier days to be read.
_START_S = 4.0


def _fill(store: Store, launches: int) -> None:
    """With copies of the launch that it holds, an hour apart."""
    (entry,) = store.launches()
    copies = (entry._replace(time=entry.time - 3600 * age, number=age) for age in range(1, launches))
    store.add([Sighting(copy, [], (0,)) for copy in copies])


def long_history(folder: Path) -> Iterator[Result]:
    def start_cost() -> float:
        with Terminal(server.url, server.log, command=llmtop()) as screen:
            time.sleep(_START_S)
            return cpu_seconds(screen)

    listings = []
    starts = []
    with real_server(folder) as server:
        server.complete(100)
        for size in _SIZES:
            os.environ["XDG_STATE_HOME"] = str(folder / str(size))
            usage_of(*llmtop(), "record", server.url, server.log, "-o", folder / f"{size}.jsonl.gz", "--duration", 1)
            _fill(Store(), size)
            listings.append(statistics.median(usage_of(*llmtop(), "history").cpu_s for _ in range(_RUNS)))
            starts.append(statistics.median(start_cost() for _ in range(_RUNS)))
    yield at_most("CPU of `history` with 10,000 launches, against 10", *listings, 2, "s")
    yield at_most("CPU of the screen's first 4 s with 10,000 launches, against 10", *starts, 2, "s")
