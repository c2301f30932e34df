"""python -m benchmarks.fuzz [SECONDS [FIRST_SEED]]: damaged input of every kind, until the time is up."""

import itertools
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.support.damage import CONTROLS
from tests.support.fuzz_cases import CASES

# An input that takes more CPU time than this counts as a hang.
_TIMEOUT_S = 5


class _HangError(Exception):
    """Not a TimeoutError, which llmtop would handle like any other OSError."""


def _hung(*_: object) -> None:
    raise _HangError


def _try_seed(seed: int) -> None:
    signal.setitimer(signal.ITIMER_PROF, _TIMEOUT_S)
    try:
        with tempfile.TemporaryDirectory() as folder:
            shown = CASES[seed % len(CASES)](random.Random(seed), Path(folder))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if not CONTROLS.isdisjoint(shown):
        raise ValueError("a control character would reach the terminal")


def main(seconds: int = 600, first_seed: int = 0) -> int:
    signal.signal(signal.SIGPROF, _hung)
    deadline = time.monotonic() + seconds
    tried: Counter[str] = Counter()
    places = set()
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first_seed)):
        kind = CASES[seed % len(CASES)].__name__
        tried[kind] += 1
        try:
            _try_seed(seed)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind, place.filename, place.lineno) not in places:
                places.add((kind, place.filename, place.lineno))
                print(f"seed {seed}, {kind}:", *traceback.format_exception(error, limit=-3), flush=True)
    print(", ".join(f"{kind} {count:,}" for kind, count in tried.items()))
    print(f"{tried.total():,} inputs, {len(places)} faults")
    return int(bool(places))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
