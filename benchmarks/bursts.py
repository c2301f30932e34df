"""python -m benchmarks.bursts [SECONDS [SEED]]: random bursts of input on a pseudo-terminal, until the time is up.

The time is shared among the demo, a replay and a real llama-server at work.
"""

import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from textual.geometry import Size

from tests.support import llama
from tests.support.bursts import CLOSE_ALL, CTRL_C, OPENERS, burst, paste
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.terminal import Terminal
from tests.support.tools import wait_for

_SIZES = [Size(80, 24), Size(140, 44)]
_GAPS_S = [0, 0, 0.002, 0.01, 0.03, 0.1]
_BURSTS_IN_A_ROUND = 4
_ROUNDS_IN_A_RUN = 15
# A screen that does not answer for this long counts as hung.
_TIMEOUT_S = 60


def _send_round(terminal: Terminal, rng: random.Random, size: Size) -> None:
    for _ in range(_BURSTS_IN_A_ROUND):
        for part in burst(rng, size, rng.choice(OPENERS), rng.choice([1, 3, 10, 30])):
            terminal.resize(part) if isinstance(part, Size) else terminal.send(part)
            time.sleep(rng.choice(_GAPS_S))


def _wait_for_answer(terminal: Terminal, size: Size, words: str) -> None:
    """Types into the palette, which opens on any page, and waits to see the words or the end of the command."""
    terminal.resize(size)
    terminal.send(CLOSE_ALL + b":" + paste(words))
    wait_for(lambda: words in terminal.text or terminal.process.poll() is not None, _TIMEOUT_S)


def _run_once(sources: list[object], rng: random.Random, counts: Counter[str]) -> None:
    """Starts the screen, sends it bursts, and ends it with Ctrl-C behind some more."""
    size = rng.choice(_SIZES)
    with Terminal(*sources, size=size, command=[sys.executable, "-m", "llmtop"]) as terminal:
        terminal.shows("quit")
        for number in range(_ROUNDS_IN_A_RUN):
            terminal.forget()
            _send_round(terminal, rng, size)
            _wait_for_answer(terminal, size, f"answer {number}.")
            counts["bursts"] += _BURSTS_IN_A_ROUND
            if terminal.process.poll() is not None:
                counts["early ends"] += 1
                break
        else:
            _send_round(terminal, rng, size)
            terminal.send(CTRL_C)
        # Random keys can choose Quit in the palette, so an early end is a fault only if it is not a clean one.
        status = terminal.process.wait(_TIMEOUT_S)
        wait_for(lambda: terminal.restored)
        # A traceback would follow the terminal's last sequence.
        time.sleep(0.2)
        assert status == 0 and "Traceback" not in terminal.text, terminal.text[-6000:]


def main(seconds: int = 600, first_seed: int = 0) -> int:
    counts: Counter[str] = Counter()
    # A key saves the run in the current folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.ExitStack() as stack:
        os.environ["XDG_CONFIG_HOME"] = folder
        os.environ["XDG_STATE_HOME"] = folder
        server = llama.LlamaServer(Path(folder, "server.log"), "-m", llama.model("mtp"), "--metrics", *llama.MTP)
        stack.callback(server.kill)
        server.ready()
        recording = write_recording(Path(folder, "run.jsonl.gz"), simulated_records(scenario(), 600))
        kinds = [("live", [server.url, server.log]), ("demo", ["demo"]), ("replay", [recording])]
        deadline = time.monotonic() + seconds
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first_seed)):
            kind, sources = kinds[seed % len(kinds)]
            counts[f"{kind} runs"] += 1
            if kind == "live":
                server.in_background(*[(100,)] * 15)
            try:
                _run_once(sources, random.Random(seed), counts)
            except (AssertionError, subprocess.TimeoutExpired) as error:
                counts["faults"] += 1
                print(f"seed {seed}, {kind}: {error}", flush=True)
    print(", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())))
    return int(bool(counts["faults"]))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
