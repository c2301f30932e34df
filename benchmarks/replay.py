"""A long recording on the screen, against a short one."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Result, at_most, llmtop, memory_mib, seconds_until
from llmtop.playback.demo import DEMO
from llmtop.units import elapsed
from tests.support.recordings import simulated_records, write_recording
from tests.support.terminal import Terminal

_LONG_S = 36_000
_SHORT_S = 60
_STARTS = 3
_SEEKS = 20
# A key seeks by this much at 1×, and by a hundred times that at the top speed.
_STEP_S = 10
_TO_TOP_SPEED = ">>>>>"


def _first_frame(recording: Path) -> float:
    with Terminal(recording, command=llmtop()) as screen:
        return seconds_until(screen, "REPLAY ▶")


def _seek(screen: Terminal, keys: str, position: int) -> float:
    """The badge says "seeking" until the screen shows the new moment."""
    return seconds_until(screen, f"■ {elapsed(position)} /", lambda: screen.press(keys), most=120)


def _seeks(screen: Terminal, length: int, step: int) -> list[float]:
    """Back from the end, which is where the run is largest, and to the end again whenever the start is near."""
    waits = []
    position = 0
    for count in range(_SEEKS):
        if position <= step:
            # This is many seeks, and so is not timed.
            _seek(screen, "." * (length // step + 1), length)
            position = length
        position -= step
        # Keys must fall at all phases of the screen's refresh.
        time.sleep(0.25 * count / _SEEKS)
        waits.append(_seek(screen, ",", position))
    return waits


def _after_one_pass(recording: Path, length: int) -> tuple[list[float], float]:
    """The waits for seeks, and the memory after them."""
    with Terminal(recording, command=llmtop()) as screen:
        seconds_until(screen, "REPLAY ▶")
        seconds_until(screen, f"/ {elapsed(length)}", lambda: screen.press(" "), most=600)
        step = _STEP_S
        if length == _LONG_S:
            screen.press(_TO_TOP_SPEED)
            step *= 100
        return _seeks(screen, length, step), memory_mib(screen)


def long_recording(folder: Path) -> Iterator[Result]:
    # Slow steps keep the simulation itself cheap.
    scenario = replace(DEMO, steps_per_s=10.0)
    long = write_recording(folder / "long.jsonl.gz", simulated_records(scenario, _LONG_S))
    short = write_recording(folder / "short.jsonl.gz", simulated_records(scenario, _SHORT_S))
    pairs = [(_first_frame(long), _first_frame(short)) for _ in range(_STARTS)]
    medians = map(statistics.median, zip(*pairs, strict=True))
    yield at_most("A 10-hour recording's first frame, against a 1-minute one's", *medians, 3, "s")
    long_waits, long_mib = _after_one_pass(long, _LONG_S)
    short_waits, short_mib = _after_one_pass(short, _SHORT_S)
    yield at_most(f"Its slowest of {_SEEKS} seeks, after one pass", max(long_waits), max(short_waits), 3, "s")
    yield at_most("Its memory after them", long_mib, short_mib, 3, "MiB")
