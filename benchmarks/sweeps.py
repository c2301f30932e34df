"""`llmtop bench` on real llama-servers: its figures against its client's clock, and how often like setups get a winner.

python -m benchmarks.sweeps [clock|busy|alike]...
"""

import os
import sys
import tempfile
from pathlib import Path

from tests.support import isolation
from tests.support.bench_runs import benched, benched_beside_busy_loops, drafting, errors, server, trials_in

LIKE_RUNS = 10


def _spread(found):
    return f"{min(found):+.1%} to {max(found):+.1%}"


def clock(path):
    sweeps = {
        "draft lengths": ["-L", "n", "1,2,4", *drafting("{n}")],
        "slots": ["-L", "np", "1,4,8", "--streams", 8, *server("dense", "-np", "{np}", "-c", 8192)],
        "ladder": ["--depth", "1k,2k,4k", *server("dense", "-np", 1, "-c", 8192)],
    }
    for name, arguments in sweeps.items():
        found = benched(path, "--max-time", "80s", *arguments)
        print(f"{name}: decode {_spread(errors(path, found, 'decode_tps'))}", end="")
        # The client's wait is a prefill only where nothing else runs, and the prompt outweighs the request's handling.
        print(f", prefill {_spread(errors(path, found, 'prefill_tps'))}" if name == "ladder" else "")
        print(f"  {found['conclusion']}")


def busy(path):
    found = benched_beside_busy_loops(
        path, ["-L", "n", "1,4", "--tokens", 64], drafting("{n}"), after_trials=2, for_trials=3
    )
    print(f"busy loops: {sum(bool(trial.disturbance) for trial in trials_in(path))} launches spoiled")
    print(f"  {found['conclusion']}")


def alike(path):
    for _ in range(LIKE_RUNS):
        found = benched(path, "-L", "copy", "a,b", "--tokens", 32, "--max-time", "60s", *drafting(2))
        print(f"like setups: {found['conclusion']}", flush=True)


if __name__ == "__main__":
    os.environ[isolation.ROOT_PID] = str(os.getpid())
    known = {one.__name__: one for one in (clock, busy, alike)}
    for name in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory() as folder:
            known[name](Path(folder, "run.gz"))
