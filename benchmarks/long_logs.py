"""Logs of any length, made by repeating a real server's traffic with later stamps and new task numbers."""

import itertools
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from llmtop_parsers.wrappers import UPTIME, uptime_of
from tests.support.logs import capture_text, request_lines, stamp

DIALECTS = {"b9222": "b9222-mtp-mixed", "2026-12": "2026-12-mtp-steady"}
_TASK = re.compile(r"(?<=task )(\d+)(?= \|)")
_GENERATED = re.compile(r"(?<!prompt) eval time = +[\d.]+ ms / +(\d+) tokens")


class Traffic:
    """A capture, cut into what a server prints once and what it prints for its requests."""

    def __init__(self, capture: str) -> None:
        lines = [line for line in capture_text(capture).splitlines() if "cleaning up" not in line]
        first = next(n for n, line in enumerate(lines) if "selected slot" in line)
        last = max(n for n, line in enumerate(lines) if "stop processing" in line) + 1
        self.boot, body = "".join(f"{line}\n" for line in lines[:first]), lines[first:last]
        self.lines = len(body)
        self.requests = sum(bool(_GENERATED.search(line)) for line in body)
        self.tokens = sum(int(found[1]) for line in body if (found := _GENERATED.search(line)))
        self._pieces = [
            (uptime_of(found), _TASK.split(line[found.end(3) :])) if (found := UPTIME.match(line)) else (None, [line])
            for line in body
        ]
        self._seconds = 1 + max(time for time, _ in self._pieces if time is not None)
        self._tasks = 1 + max(int(parts[1]) for _, parts in self._pieces if len(parts) > 1)

    def rounds(self) -> Iterator[str]:
        for n in itertools.count():
            yield "".join(
                ("" if time is None else stamp(time + n * self._seconds))
                + (parts[0] if len(parts) == 1 else f"{parts[0]}{int(parts[1]) + n * self._tasks}{parts[2]}")
                + "\n"
                for time, parts in self._pieces
            )

    def write(self, path: Path, lines: int) -> int:
        """At least `lines` lines. Returns the number of rounds."""
        count = -(-lines // self.lines)
        with path.open("w") as file:
            file.write(self.boot)
            file.writelines(itertools.islice(self.rounds(), count))
        return count

    def write_launches(self, path: Path, launches: int) -> int:
        """Each has a few requests. Returns the number of tokens generated."""
        requests = [line for task in range(5) for line in request_lines(task, 60 + 10 * task, tokens=200)]
        path.write_text((self.boot + "".join(f"{line}\n" for line in requests)) * launches)
        return launches * 5 * 200


def from_docker(moment: datetime) -> str:
    """As `docker logs -t` prints it."""
    return f"{moment.isoformat(timespec='microseconds')[:26]}123Z "


def from_journald(moment: datetime) -> str:
    """As `journalctl -o short-iso-precise` prints it."""
    return f"{moment.isoformat(timespec='microseconds')} rig llama-server[4242]: "


def write_wrapped(plain: Path, path: Path, prefix: Callable[[datetime], str]) -> Path:
    seconds = 0.0
    with plain.open() as lines, path.open("w") as file:
        for line in lines:
            if found := UPTIME.match(line):
                seconds = uptime_of(found)
            file.write(prefix(datetime.fromtimestamp(1.8e9 + seconds, UTC)) + line)
    return path
