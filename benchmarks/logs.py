"""Long logs and fast ones: how soon the screen answers."""

import random
import re
import statistics
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Result, at_most, llmtop, seconds_until
from benchmarks.long_logs import DIALECTS, Traffic
from tests.support.logs import request_lines
from tests.support.terminal import Terminal

_KEY_MS = 100
_GIGABYTE_LINES = 9_400_000
_FLOOD_LINES_PER_S = 50_000
_FLOOD_S = 10
# Several seconds of work, however fast the machine.
_BURST_LINES = 800_000
# The log is read 20 ms before each refresh, and a frame takes a moment to draw.
_REFRESH_S = 1.05
_BEHIND = re.compile(r"\d[\d.,]* ?\w+ behind")


def latency(folder: Path) -> Iterator[Result]:
    def append(task: int) -> None:
        with log.open("a") as file:
            print(*request_lines(task, 10 * task), sep="\n", file=file)

    log, rng, waits = folder / "server.log", random.Random(1), []
    append(0)
    with Terminal(log, command=llmtop()) as screen:
        seconds_until(screen, "1 done")
        for task in range(1, 21):
            time.sleep(rng.random())
            waits.append(seconds_until(screen, f"{task + 1} done", lambda task=task: append(task)))
    figure = f"{max(waits):.2f} s at worst, {statistics.median(waits):.2f} s in the median"
    yield Result("A log line to the screen, at 1 Hz", figure, "one refresh", max(waits) <= _REFRESH_S)


def _keys(screen: Terminal, measure: str, going_on) -> Result:
    """The help page is opened and closed for as long as the work goes on."""
    waits = []
    while going_on():
        for text in ("pause the screen", "Timeline"):
            waits.append(1000 * seconds_until(screen, text, lambda: screen.press("?")))
            time.sleep(0.3)
    p95 = statistics.quantiles(waits, n=20)[-1]
    figure = f"{statistics.median(waits):.0f} ms in the median, p95 {p95:.0f} ms, of {len(waits)} keys"
    return Result(measure, figure, f"{_KEY_MS} ms", p95 <= _KEY_MS)


def long_log(folder: Path) -> Iterator[Result]:
    log, short = folder / "server.log", folder / "short.log"
    traffic = Traffic(DIALECTS["b9222"])
    traffic.write(short, 1)
    with Terminal(short, command=llmtop()) as screen:
        usual = seconds_until(screen, " done")
    requests = traffic.write(log, _GIGABYTE_LINES) * traffic.requests
    with Terminal(log, command=llmtop()) as screen:
        started, first = time.monotonic(), seconds_until(screen, " done")
        yield at_most("A 1 GB log's end on the screen, against a short log's", first, usual, 2, "s")
        yield _keys(screen, "Keys while its history is read", lambda: time.monotonic() - started < 20)
        # This raises unless all are counted. The keys draw the screen anew, in case they are already.
        seconds_until(screen, f"{requests:,} done", lambda: screen.press("??"), most=900)
        yield Result("Its whole history", f"{time.monotonic() - started:.0f} s", f"all {requests:,} requests", True)
        started = time.monotonic()
        screen.press("q")
        screen.process.wait()
        quitting = time.monotonic() - started
        yield Result("Quitting after it", f"{quitting:.2f} s", "under 1 s", quitting < 1)


def _append(log: Path, texts: list[str]) -> None:
    with log.open("a") as file:
        file.writelines(texts)


def flood(folder: Path) -> Iterator[Result]:
    def write() -> None:
        with log.open("a") as file:
            for count, text in enumerate(rounds, 1):
                print(text, end="", file=file, flush=True)
                time.sleep(max(0.0, started + count * traffic.lines / _FLOOD_LINES_PER_S - time.monotonic()))

    log, traffic = folder / "server.log", Traffic(DIALECTS["2026-12"])
    made = traffic.rounds()
    log.write_text(traffic.boot + next(made))
    rounds = [next(made) for _ in range(_FLOOD_LINES_PER_S * _FLOOD_S // traffic.lines)]
    burst = [next(made) for _ in range(_BURST_LINES // traffic.lines)]
    requests = (1 + len(rounds)) * traffic.requests
    with Terminal(log, command=llmtop()) as screen:
        seconds_until(screen, " done")
        started = time.monotonic()
        writer = threading.Thread(target=write)
        writer.start()
        yield _keys(screen, "Keys under 50,000 lines/s", writer.is_alive)
        seconds_until(screen, f"{requests:,} done", lambda: screen.press("??"), most=120)
        requests += len(burst) * traffic.requests
        behind = seconds_until(screen, f"{requests:,} done", lambda: _append(log, burst), most=120)
        said = _BEHIND.search(screen.text)
        figure = f"all counted after {behind:.1f} s; it said {said[0]!r}" if said else "it said nothing"
        yield Result(f"{_BURST_LINES:,} lines at once", figure, "the screen says how far behind it is", bool(said))
