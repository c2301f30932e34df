"""What the commands have in common: turning arguments into settings, targets and runs."""

import asyncio
import contextlib
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import webencodings

from llmtop.commands import bench_input
from llmtop.errors import UserError
from llmtop.findings.settings import Settings, parse_settings
from llmtop.model.server import Retention
from llmtop.monitor import Monitor
from llmtop.recording import Recording, is_recording
from llmtop.records import Record
from llmtop.run import Run
from llmtop.signals import on_stop_signal
from llmtop.sources.attachment import Options
from llmtop.sources.logs.file import Progress
from llmtop.sources.spec import Target, give_gpu_urls, give_keys, parse_targets

if TYPE_CHECKING:
    from llmtop.history.keeper import Keeper

_Result = TypeVar("_Result")
_LONG_FILE_BYTES = 8 << 20
# How much longer a recording takes to read than a log of the same size.
_RECORDING_WEIGHT = 50


def _usual_config() -> Path | None:
    """A config may name a command to run, so none is taken from a path that depends on the working directory."""
    # Unlike Path.home, this does not raise for a user who has no home.
    folders = map(Path, [os.environ.get("XDG_CONFIG_HOME", ""), os.path.expanduser("~/.config")])  # noqa: PTH111
    return next((folder / "llmtop" / "config.toml" for folder in folders if folder.is_absolute()), None)


def settings_from(arguments: Namespace) -> Settings:
    path = Path(arguments.config) if arguments.config else _usual_config()
    if path is None:
        return Settings()
    try:
        return parse_settings(webencodings.decode(path.read_bytes(), "utf-8")[0])
    except OSError as error:
        # A home folder that may not be entered, as under sudo -u or in a container, has no settings for us.
        if arguments.config or os.path.exists(path):  # noqa: PTH110  (Path.exists would raise there)
            raise UserError(f"{path}: {error.strerror}") from None
        return Settings()
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from None


def report_run(arguments: Namespace) -> Run:
    """Returns an empty run for a report. A CSV has a row for every request, so its run keeps them all."""
    keeps_all = arguments.format == "csv" or arguments.max_requests == 0
    kept = None if keeps_all else arguments.max_requests
    return Run(settings_from(arguments), Retention(kept, for_screen=False))


def targets_from(arguments: Namespace, *, may_be_awaited: bool = False) -> list[Target]:
    targets = parse_targets(arguments.sources, may_be_awaited=may_be_awaited)
    targets = give_keys(targets, arguments.api_key, os.environ.get("LLAMA_API_KEY"))
    targets = give_gpu_urls(targets, arguments.gpu_url)
    for path in files_of(targets):
        try:
            path.open("rb").close()
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}") from None
    return targets


def options_from(arguments: Namespace, **changes: Any) -> Options:
    return Options(arguments.interval, arguments.log_only, arguments.may_sleep, **changes)


def files_of(targets: Sequence[Target]) -> list[Path]:
    """Returns the files that were given, but for those that a command is yet to create."""
    logs = [target.log for target in targets if target.log and target.log.kind == "file"]
    return [Path(name) for log in logs for name in (log.names[:-1] if log.awaited else log.names)]


def recording_in(targets: Sequence[Target]) -> Recording | None:
    files = files_of(targets)
    launch = next((target.log.names[0] for target in targets if target.log and target.log.kind == "history"), None)
    found = launch or next(filter(is_recording, files), None)
    if found and (len(targets) > 1 or len(files) > 1 or targets[0].endpoint):
        raise UserError(f"{found} is a recording, and opens alone; to set runs side by side, use llmtop compare")
    if isinstance(found, str):
        from llmtop.history.launch_recording import resolve

        return resolve(found)
    return Recording(found) if found else None


def history_is_on(arguments: Namespace) -> bool:
    return getattr(arguments, "history", True) and settings_from(arguments).history


@contextlib.contextmanager
def keeping_history(arguments: Namespace, run: Run, *, on_screen: bool = False) -> "Iterator[Keeper | None]":
    """Keeps the run in the history while the block runs, unless the history is off.

    Problems are printed as they arise. The screen shows them itself, so there they are printed at the end.
    """
    if not history_is_on(arguments):
        yield None
        return
    from llmtop.history.keeper import Keeper

    def tell(notice: str) -> None:
        with contextlib.suppress(OSError):  # The terminal may be gone.
            print(f"llmtop: {notice}", file=sys.stderr)

    limit_bytes = round(settings_from(arguments).history_megabytes * 1e6)
    keeper = Keeper(run, limit_bytes, None if on_screen else tell)
    try:
        yield keeper
    finally:
        keeper.close()
        for notice in keeper.notices if on_screen else ():
            tell(notice)


def finding_command(arguments: Namespace) -> str:
    """Returns the command to run on a finding, if any. An empty --on-finding turns off the config's."""
    # Callers from before --on-finding do not set it.
    given: str | None = getattr(arguments, "on_finding", None)
    return (settings_from(arguments).on_finding if given is None else given).strip()


def live_monitor(
    run: Run,
    targets: Sequence[Target],
    options: Options,
    keep: Callable[[Record], None] | None,
    history: "Keeper | None",
) -> Monitor:
    """Returns the run's monitor. With a history, the run is kept in it, and is held against earlier launches."""
    if history is None:
        return Monitor(run, targets, options, keep)
    from llmtop.history.earlier_days import recall_earlier_days

    monitor = Monitor(run, targets, options, keep, history.keep)
    monitor.companions.append(lambda: recall_earlier_days(monitor, history.ids))
    return monitor


def _run_on_own_thread(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Runs `work` to its end on a new thread, and returns its result.

    The caller's thread may have an event loop running, and on the main thread asyncio would take over SIGINT.
    """
    outcome: Future[_Result] = Future()
    started: Future[asyncio.Task[_Result]] = Future()

    async def as_task() -> _Result:
        task = asyncio.create_task(work)
        started.set_result(task)
        return await task

    def run_loop() -> None:
        try:
            outcome.set_result(asyncio.run(as_task()))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run_loop, name="llmtop", daemon=True)
    thread.start()
    try:
        return outcome.result()
    finally:
        # If the caller was interrupted, no polling may go on behind its back.
        if not outcome.done():
            task = started.result()
            with contextlib.suppress(RuntimeError):  # The loop has just closed by itself.
                task.get_loop().call_soon_threadsafe(task.cancel)
        thread.join()


def run_async(work: Coroutine[Any, Any, _Result], *, embedded: bool = False) -> _Result:
    """Runs `work` to its end. `embedded` means inside another program, which owns the terminal and the signals."""
    try:
        return _run_on_own_thread(work) if embedded else asyncio.run(work)
    except ExceptionGroup as group:
        # A task group wraps what its tasks raise, and users should see the error itself.
        found: BaseException | None = group.subgroup(UserError)
        while isinstance(found, ExceptionGroup):
            found = found.exceptions[0]
        raise found or group from None


@contextlib.contextmanager
def _progress_bar(paths: Sequence[Path], weight: int, *, hidden: bool) -> Iterator[Progress]:
    total = sum(path.stat().st_size for path in paths)
    if hidden or total * weight < _LONG_FILE_BYTES or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=total)
        yield lambda done: bar.advance(task, done)


def read_to_end(run: Run, targets: Sequence[Target], options: Options, *, embedded: bool = False) -> list[str]:
    """Reads files and pipes whole, and each URL once. Returns a recording's notices, such as that it is cut off."""
    table, targets = bench_input.table_in(targets)
    if table:
        for result in table:
            run.apply(result)
        return []
    recording = recording_in(targets)
    with _progress_bar(files_of(targets), _RECORDING_WEIGHT if recording else 1, hidden=embedded) as progress:
        if recording:
            for record in recording.records(progress):
                run.apply(record)
        else:
            run_async(Monitor(run, targets, options).read_once(progress), embedded=embedded)
    run.finish()
    return recording.notices if recording else []


async def watch_while(monitor: Monitor, work: Awaitable[_Result]) -> _Result:
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(monitor.watch())
        result = await work
        watching.cancel()
    return result


async def until_stopped(monitor: Monitor, seconds: float | None, *, embedded: bool = False) -> None:
    """Waits `seconds` from when the logs' past has been read. A signal ends the wait in good order."""
    stop = asyncio.Event()

    async def count_down() -> None:
        await monitor.caught_up.wait()
        await asyncio.sleep(seconds or 0)
        stop.set()

    with contextlib.nullcontext() if embedded else on_stop_signal(lambda _: stop.set()):
        async with asyncio.TaskGroup() as tasks:
            timer = tasks.create_task(count_down()) if seconds else None
            await stop.wait()
            if timer:
                timer.cancel()
