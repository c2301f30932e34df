"""How often a comparison claims a difference between two parts of one log, and how often it finds a real 20%.

python -m benchmarks.false_alarms SERVER.LOG STREAMS
"""

import copy
import random
import sys
from collections.abc import Sequence
from pathlib import Path

from llmtop.figures.batches import Batches
from llmtop.figures.catalogue import DECODE
from llmtop.figures.pool import Pool, measured
from llmtop.figures.stats import gain
from llmtop.model.requests.request import Request
from tests.support.logs import run_of

_TRIALS = 1000


def _slowed(request: Request) -> Request:
    slow = copy.copy(request)
    slow.decode_tps = (request.decode_tps or 0) * 0.8
    slow.conclude()
    return slow


def _differ(first: Sequence[Request], second: Sequence[Request]) -> bool:
    found = gain(*(Batches(Pool(part)).ratio(DECODE.of_pool) for part in (first, second)))
    return found is not None and found.within_noise is False


def main(log: str, streams: int) -> None:
    (server,) = run_of(Path(log).read_text(errors="replace")).session.servers
    requests = measured(server, 0).requests
    rounds = [requests[at : at + streams] for at in range(0, len(requests), streams)]
    rng = random.Random(1)
    counts = {"false, by request": 0, "false, by batch": 0, "20% found": 0}
    for _ in range(_TRIALS):
        chosen = set(rng.sample(range(len(rounds)), len(rounds) // 2))
        first = [request for index in sorted(chosen) for request in rounds[index]]
        second = [request for index, one in enumerate(rounds) if index not in chosen for request in one]
        naive = gain(Pool(first).decode, Pool(second).decode)
        outcomes = naive and not naive.within_noise, _differ(first, second), _differ(first, list(map(_slowed, second)))
        for name, happened in zip(counts, outcomes, strict=True):
            if happened:
                counts[name] += 1
    print(f"{len(rounds)} rounds of {streams}:", "; ".join(f"{name} {n / _TRIALS:.1%}" for name, n in counts.items()))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
