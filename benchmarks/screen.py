"""The live screen at 140×44 and 1 Hz, on real servers, beside llamastat."""

import contextlib
import math
import signal
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    Result,
    at_most,
    cpu_seconds,
    cpu_shares,
    llmtop,
    load_on,
    memory_mib,
    peer,
    real_server,
    seconds_until,
    stand_in_gpus,
)
from llmtop.figures.stats import student_t
from tests.support.terminal import Terminal

_SETTLE_S = 10
_MEASURE_S = 30
_STARTS = 9
_PAIRS, _REQUESTS_A_TURN = 60, 3
# The model's name, which each learns from the server.
_DATA = "mtp"


def _ours(server, gpus: dict[str, str]) -> Terminal:
    return Terminal(server.url, server.log, command=llmtop(), environment=gpus)


def _theirs(server) -> Terminal:
    return Terminal("--url", server.url, command=peer())


def against_the_peer(folder: Path) -> Iterator[Result]:
    with real_server(folder) as server, _ours(server, stand_in_gpus(folder, 1)) as ours, _theirs(server) as theirs:
        with load_on(server):
            time.sleep(_SETTLE_S)
            busy, peers = cpu_shares([ours, theirs], _MEASURE_S)
            yield at_most("CPU on a busy server, against llamastat", busy, peers, 0.75, "s/s")
            yield at_most("Memory, against llamastat", memory_mib(ours), memory_mib(theirs), 1.3, "MiB")
        Path(stand_in_gpus(folder, 1)["FAKE_NVML"]).write_text("")
        time.sleep(_SETTLE_S)
        yield at_most("CPU on an idle server, against a busy one", *cpu_shares([ours], _MEASURE_S), busy, 0.5, "s/s")


def first_frame(folder: Path) -> Iterator[Result]:
    def cost(terminal: Terminal) -> float:
        with terminal:
            while _DATA not in terminal.text:
                time.sleep(0.005)
            return cpu_seconds(terminal)

    gpus = stand_in_gpus(folder, 1)
    with real_server(folder) as server:
        server.complete(100)
        pairs = [(cost(_ours(server, gpus)), cost(_theirs(server))) for _ in range(_STARTS)]
    yield at_most("CPU to the first frame with data", *map(statistics.median, zip(*pairs, strict=True)), 1, "s")


def crowded(folder: Path) -> Iterator[Result]:
    with contextlib.ExitStack() as stack:
        screens = []
        for slots, gpus in ((32, 8), (1, 1)):
            server = stack.enter_context(real_server(folder, slots))
            stack.enter_context(load_on(server, slots))
            screens.append(stack.enter_context(_ours(server, stand_in_gpus(folder, gpus))))
        time.sleep(_SETTLE_S)
        if "32 of 32 busy" not in screens[0].text or "8 cards" not in screens[0].text:
            raise RuntimeError("the crowded screen does not show 32 busy slots and 8 GPUs")
        yield at_most("CPU with 32 slots and 8 GPUs, against one of each", *cpu_shares(screens, _MEASURE_S), 2, "s/s")


def disturbance(folder: Path) -> Iterator[Result]:
    """One llmtop, stopped and continued, so that its start-up is not measured again in every turn."""

    def turn(watched: bool) -> float:
        screen.process.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
        server.timings.clear()
        for _ in range(_REQUESTS_A_TURN):
            server.complete(300, 0)
        return sum(one["predicted_n"] for one in server.timings) / sum(one["predicted_ms"] for one in server.timings)

    logs = []
    with real_server(folder) as server, _ours(server, stand_in_gpus(folder, 1)) as screen:
        seconds_until(screen, _DATA)
        turn(True)
        for pair in range(_PAIRS):
            rates = {watched: turn(watched) for watched in (pair % 2 == 0, pair % 2 == 1)}
            logs.append(math.log(rates[True] / rates[False]))
    mean, reach = statistics.fmean(logs), student_t(_PAIRS - 1) * statistics.stdev(logs) / math.sqrt(_PAIRS)
    low, high = math.exp(mean - reach), math.exp(mean + reach)
    figure = f"{math.exp(mean):.3f}× (95% interval {low:.3f} to {high:.3f})"
    yield Result("The server's tokens/s, watched against not", figure, "no slower beyond noise", high >= 1)
