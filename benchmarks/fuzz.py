"""python -m benchmarks.fuzz TARGET [SECONDS [FOLDER]]: coverage-guided fuzzing of one reader, with atheris.

FOLDER keeps the inputs that reached new code, for the next run to start from, and one input for each fault.
"""

import os
import random
import re
import signal
import sys
import tempfile
import time
import traceback
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["llmtop", "llmtop_parsers"]):
    from benchmarks.fuzz_targets import TARGETS, Target
    from tests.support.damage import damaged_lines

# An input that takes more CPU time than this counts as a hang.
_TIMEOUT_S = 5
_MEMORY_LIMIT_MB = 1024
_MAX_INPUT_BYTES = 1 << 14
# Short inputs are quick, but only a long line shows a pattern that takes quadratic time.
_STRETCH_ONE_IN = 200
_STRETCH_BYTES = 1_000_000
_NUMBER = re.compile(rb"(?<![\w.])\d+(?:\.\d+)?(?![\w.])")
_EXTREMES = (b"0", b"1", b"2", b"0.001", b"999999", b"999999999999", b"1e-29", b"1e-320")


class _HangError(Exception):
    """Not a TimeoutError, which llmtop would handle like any other OSError."""


def _hung(*_: object) -> None:
    raise _HangError


def _stretched(data: bytes) -> bytes:
    """Returns the input with a few of its bytes repeated into a very long line."""
    rng = random.Random(data)
    at = rng.randint(0, len(data))
    piece = data[at : at + rng.choice((1, 1, 2, 3, 8))].translate(None, b"\r\n") or b" "
    return data[:at] + piece * (_STRETCH_BYTES // len(piece)) + data[at:]


def _mutated_text(data: bytes, max_size: int, seed: int) -> bytes:
    """Mutates bytes, numbers or lines. libFuzzer alone seldom leaves the syntax sound and the figures odd."""
    rng = random.Random(seed)
    way = rng.random()
    if way < 0.5:
        return atheris.Mutate(data, max_size)
    if way < 0.75:
        share = rng.choice((0.002, 0.01, 0.05))
        return _NUMBER.sub(lambda found: rng.choice(_EXTREMES) if rng.random() < share else found[0], data)[:max_size]
    return damaged_lines(rng, data.decode(errors="replace").split("\n"), rng.choice((1, 1, 3)))[:max_size]


class _Fuzzing:
    """One run. It goes on after a fault, where libFuzzer would stop, and tells of each faulty place once."""

    def __init__(self, target: Target, seconds: int, folder: Path) -> None:
        self._target = target
        self._folder = folder
        self._deadline = time.monotonic() + seconds
        self._inputs = 0
        self._faults: set[tuple[str, int | None, str]] = set()

    def try_input(self, data: bytes) -> None:
        if time.monotonic() > self._deadline:
            print(f"{self._inputs:,} inputs, {len(self._faults)} faults; see {self._folder}", flush=True)
            os._exit(int(bool(self._faults)))  # libFuzzer never returns.
        self._inputs += 1
        if self._target.is_text and zlib.crc32(data) % _STRETCH_ONE_IN == 0:
            data = _stretched(data)
        # A file that is overwritten goes to the disk at once, which takes longer than to read it.
        path = self._folder / "input"
        path.unlink(missing_ok=True)
        signal.setitimer(signal.ITIMER_PROF, _TIMEOUT_S)
        try:
            self._target.read(data, path)
        except Exception as error:
            self._tell(error, data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def _tell(self, error: Exception, data: bytes) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        place = frames[-2] if isinstance(error, _HangError) else frames[-1]
        # The targets' own checks share a line, and name the figure before a colon.
        figure = str(error).partition(":")[0] if isinstance(error, AssertionError) else ""
        fault = (place.filename, place.lineno, figure)
        if fault not in self._faults:
            self._faults.add(fault)
            path = self._folder / f"fault-{len(self._faults)}"
            path.write_bytes(data)
            print(f"{path}:", *traceback.format_exception(error, limit=-3), flush=True)


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] not in TARGETS:
        sys.exit(f"choose a target from {', '.join(TARGETS)}")
    target = TARGETS[arguments[0]]
    seconds = int(arguments[1]) if len(arguments) > 1 else 600
    folder = Path(arguments[2] if len(arguments) > 2 else tempfile.mkdtemp(prefix="llmtop-fuzz-"))
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_len={_MAX_INPUT_BYTES}", f"-rss_limit_mb={_MEMORY_LIMIT_MB}", f"-artifact_prefix={folder}/"]
    if words := sorted(set(target.words())):
        dictionary = folder / "dictionary"
        dictionary.write_text("".join('"\\x' + word.hex(" ").replace(" ", "\\x") + '"\n' for word in words))
        options.append(f"-dict={dictionary}")
    signal.signal(signal.SIGPROF, _hung)
    mutator = {"custom_mutator": _mutated_text} if target.is_text else {}
    fuzzing = _Fuzzing(target, seconds, folder)
    atheris.Setup([sys.argv[0], *options, "-print_funcs=0", str(corpus)], fuzzing.try_input, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1:])
