"""Long logs and fast ones: the report's cost, and how soon the screen answers."""

import json
import random
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Result, at_most, llmtop, seconds_until, usage_of
from benchmarks.long_logs import Traffic
from tests.support.logs import request_lines
from tests.support.terminal import Terminal

_DIALECTS = {"b9222": "b9222-mtp-mixed", "2026-12": "2026-12-mtp-steady"}
_LINES = 600_000
_BARE = "import sys\nfor line in open(sys.argv[1]): line.split()"
_REPEATS = 3
_KEY_MS = 100
_GIGABYTE_LINES = 9_400_000
_FLOOD_LINES_PER_S, _FLOOD_S = 50_000, 20
# The log is read 20 ms before each refresh, and a frame takes a moment to draw.
_REFRESH_S = 1.05


def report(folder: Path) -> Iterator[Result]:
    def cost(capture: str, lines: int, repeats: int) -> tuple[float, float]:
        traffic = Traffic(capture)
        tokens = traffic.write(log, lines) * traffic.tokens
        runs = [usage_of(*llmtop(), "report", log, "--format", "json") for _ in range(repeats)]
        if json.loads(runs[0].output)["servers"][0]["totals"]["generated_tokens"] != tokens:
            raise RuntimeError(f"the totals of {lines:,} lines of {capture} are wrong")
        # The mean, since one long run cannot be spared the slow moments that the best of several short ones is.
        return statistics.fmean(run.cpu_s for run in runs), runs[0].peak_mib

    log = folder / "server.log"
    for dialect, capture in _DIALECTS.items():
        seconds, memory = cost(capture, _LINES, _REPEATS)
        bare = statistics.fmean(usage_of(sys.executable, "-c", _BARE, log).cpu_s for _ in range(_REPEATS))
        yield at_most(f"`report` on 600,000 lines of {dialect}, against a bare split", seconds, bare, 6, "s")
    longer, larger = cost(capture, 10 * _LINES, 1)
    yield at_most("Ten times those lines: CPU", longer, seconds, 11, "s")
    yield at_most("Ten times those lines: memory", larger, memory, 1.5, "MiB")


def latency(folder: Path) -> Iterator[Result]:
    def append(task: int) -> None:
        with log.open("a") as file:
            print(*request_lines(task, 10 * task), sep="\n", file=file)

    log, rng, waits = folder / "server.log", random.Random(1), []
    append(0)
    with Terminal(log, command=llmtop()) as screen:
        seconds_until(screen, "1 done")
        for task in range(1, 41):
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
    traffic = Traffic(_DIALECTS["b9222"])
    traffic.write(short, 1)
    with Terminal(short, command=llmtop()) as screen:
        usual = seconds_until(screen, " done")
    requests = traffic.write(log, _GIGABYTE_LINES) * traffic.requests
    with Terminal(log, command=llmtop()) as screen:
        started, first = time.monotonic(), seconds_until(screen, " done")
        yield at_most("A 1 GB log's end on the screen, against a short log's", first, usual, 2, "s")
        yield _keys(screen, "Keys while its history is read", lambda: time.monotonic() - started < 120)
        seconds_until(screen, "No open findings", most=900)
        figure = f"{time.monotonic() - started:.0f} s"
        time.sleep(_REFRESH_S)
        yield Result("Its whole history", figure, f"all {requests:,} requests", f"{requests:,} done" in screen.text)
        started = time.monotonic()
        screen.press("q")
        screen.process.wait()
        quitting = time.monotonic() - started
        yield Result("Quitting after it", f"{quitting:.2f} s", "under 1 s", quitting < 1)


def flood(folder: Path) -> Iterator[Result]:
    def write() -> None:
        with log.open("a") as file:
            for count, text in enumerate(rounds, 1):
                print(text, end="", file=file, flush=True)
                time.sleep(max(0.0, started + count * traffic.lines / _FLOOD_LINES_PER_S - time.monotonic()))

    log, traffic = folder / "server.log", Traffic(_DIALECTS["2026-12"])
    made = traffic.rounds()
    log.write_text(traffic.boot + next(made))
    rounds = [next(made) for _ in range(_FLOOD_LINES_PER_S * _FLOOD_S // traffic.lines)]
    requests = (len(rounds) + 1) * traffic.requests
    with Terminal(log, command=llmtop()) as screen:
        seconds_until(screen, " done")
        started, writer = time.monotonic(), threading.Thread(target=write)
        writer.start()
        yield _keys(screen, "Keys under 50,000 lines/s", writer.is_alive)
        behind = seconds_until(screen, f"{requests:,} done", lambda: screen.press("??"), most=120)
        yield Result("Behind at the end of 20 s of that", f"{behind:.1f} s", "one refresh", behind <= _REFRESH_S)
