"""python -m benchmarks.fuzz [SECONDS [FIRST_SEED]]: damaged logs and recordings, until the time is up."""

import itertools
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.support import damage

# An input that takes longer than this counts as a hang.
_PATIENCE_S = 5


def _hung(*_: object) -> None:
    raise TimeoutError


def main(seconds: int = 600, first_seed: int = 0) -> int:
    signal.signal(signal.SIGALRM, _hung)
    deadline, places = time.monotonic() + seconds, set()
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first_seed)):
            rng = random.Random(seed)
            signal.alarm(_PATIENCE_S)
            try:
                if seed % 2:
                    shown = damage.use_log(damage.damaged_log(rng))
                else:
                    shown = damage.use_recording(damage.damaged_recording(rng), Path(folder) / "run.gz")
                if not damage.CONTROLS.isdisjoint(shown):
                    raise ValueError("a control character would reach the terminal")
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                if (place.filename, place.lineno) not in places:
                    places.add((place.filename, place.lineno))
                    print(f"seed {seed}:", *traceback.format_exception(error, limit=-2), flush=True)
    signal.alarm(0)
    print(f"{seed + 1 - first_seed:,} inputs, {len(places)} faults")
    return int(bool(places))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
