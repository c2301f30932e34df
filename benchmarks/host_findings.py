"""The host's findings on a real server: how soon each is raised, and its cost against what the client lost."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.harness import Result
from llmtop.recording import Recording
from llmtop.run import default_run
from tests.support import isolation, llama
from tests.support.host_trials import CORES, busy_loops, cold_copy, on_cores, paged_out, recorded, work_for

_QUIET_S = 8
_TROUBLE_S = 15
_NAMED_WITHIN_S = 15
_COST_WITHIN = 0.25


class Trial(NamedTuple):
    name: str
    kind: str
    threads: int
    # Given the folder and the server, it makes the trouble for as long as it is entered.
    trouble: Callable[[Path, llama.LlamaServer], contextlib.AbstractContextManager[object]]
    from_mid_run: bool
    # The OpenMP library to load in place of the build's own, which is LLVM's.
    preload: str = ""


def _cores(threads: int) -> list[int]:
    return CORES[-threads:]


def _trials() -> Iterator[Trial]:
    # By its full path, since the build's folder has LLVM's library under this name.
    gnu = subprocess.run(["cc", "-print-file-name=libgomp.so.1"], capture_output=True, text=True).stdout.strip()
    setups = [(1, 2, ""), (2, 1, ""), (2, 2, ""), *([(2, 1, gnu), (2, 2, gnu)] if Path(gnu).is_absolute() else [])]
    for threads, loops, preload in setups:

        def spin(folder: Path, _: object, threads: int = threads, loops: int = loops):
            return busy_loops(folder, loops, _cores(threads))

        for from_mid_run in (False, True):
            when = "mid-run" if from_mid_run else "the start"
            name = f"Busy loops: {loops}, threads: {threads}{' (GNU OpenMP)' if preload else ''}, from {when}"
            yield Trial(name, "cpu_contention", threads, spin, from_mid_run, preload)
    yield Trial("Paging, one thread, from mid-run", "paging", 1, lambda _, server: paged_out(server, CORES[:1]), True)


def _judged(path: Path, kind: str) -> tuple[float | None, float, set[str]]:
    """Returns when the kind first was a warning, its cost in the end, and the kinds of all warnings."""
    run = default_run()
    named_at = None
    for record in Recording(path).records():
        run.apply(record)
        if named_at is None and run.tracker.raised:
            warned = [one.verdict.kind for one in run.tracker.findings() if one.verdict.severity != "info"]
            named_at = record.time if kind in warned else None
    run.finish()
    found = run.tracker.findings()
    cost_s = sum(one.cost_s or 0.0 for one in found if one.worst.kind == kind)
    return named_at, cost_s, {one.worst.kind for one in found if one.worst.severity != "info"}


def _run(folder: Path, trial: Trial) -> Result:
    path = folder / "run.jsonl.gz"
    path.unlink(missing_ok=True)
    with on_cores(_cores(trial.threads)), mock.patch.dict(os.environ, LD_PRELOAD=trial.preload):
        server = llama.LlamaServer(folder / "log", "-m", cold_copy(folder, "mtp"), *llama.MTP, "-t", trial.threads)
    with contextlib.ExitStack() as stack:
        stack.callback(server.kill)
        server.ready()
        stack.enter_context(on_cores(CORES[:1]))
        # The machine's own speed wanders, so the client's usual rate is taken on both sides of the trouble.
        before = None if trial.from_mid_run else work_for(server, _QUIET_S)
        with recorded(path, server.url, server.log, cores=CORES[:1]):
            before = before or work_for(server, _QUIET_S)
            began = time.time()
            with trial.trouble(folder, server):
                troubled = work_for(server, _TROUBLE_S)
        lost_s = troubled.lost_against((before.rate + work_for(server, _QUIET_S).rate) / 2)
    named_at, cost_s, kinds = _judged(path, trial.kind)
    if named_at is None:
        return Result(trial.name, "not named", "named", False)
    error = cost_s / lost_s - 1
    figure = f"named after {named_at - began:.0f} s; {cost_s:.1f} s for {lost_s:.1f} s lost ({error:+.0%})"
    if others := sorted(kinds - {trial.kind}):
        figure += f"; also {', '.join(others)}"
    is_met = named_at - began <= _NAMED_WITHIN_S and abs(error) <= _COST_WITHIN and not others
    return Result(trial.name, figure, f"{_NAMED_WITHIN_S} s, {_COST_WITHIN:.0%}", is_met)


def host_findings(folder: Path) -> Iterator[Result]:
    os.environ[isolation.ROOT_PID] = str(os.getpid())
    for trial in _trials():
        yield _run(folder, trial)
