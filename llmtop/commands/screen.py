"""llmtop, with no command: the live screen."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from llmtop.commands import setup
from llmtop.commands.bench_input import refuse_table
from llmtop.commands.checks import check_logs
from llmtop.commands.collector import long_lived
from llmtop.errors import UserError
from llmtop.model.server import Retention
from llmtop.playback.live import LivePlayback
from llmtop.playback.protocol import Playback
from llmtop.playback.replay import ReplayPlayback
from llmtop.run import Run

if TYPE_CHECKING:
    from llmtop.comparison.result import Comparison
    from llmtop.playback.demo import DemoPlayback
    from llmtop.ui.app import MonitorApp


def run_maker(arguments: Namespace) -> Callable[[], Run]:
    return partial(Run, setup.settings_from(arguments), Retention())


def take_terminal() -> int:
    """Puts the terminal on descriptor 0, where Textual reads keys. Returns the descriptor that now holds any pipe."""
    if not sys.stderr.isatty():
        raise UserError("the screen needs a terminal; for scripts, use llmtop report")
    if os.isatty(0):
        return 0
    piped = os.dup(0)
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            # Textual sets the console's mode, which takes the right to write.
            os.dup2(os.open("CONIN$", os.O_RDWR), 0)
        else:
            # With no controlling terminal, the one we draw on can still be read.
            os.dup2(2, 0)
            os.dup2(os.open(os.ctermid(), os.O_RDONLY), 0)
    return piped


def _demo(run: Run) -> "DemoPlayback":
    # Loaded here, since few runs need the simulation.
    from llmtop.playback.demo import DemoPlayback

    return DemoPlayback(run)


def _compare_launches(ids: Sequence[int]) -> "Comparison":
    # Loaded here, so that the first frame does not wait for the reports.
    from llmtop.commands.launch_comparison import compare_launches

    return compare_launches(ids)


def app_for(feed: Playback, arguments: Namespace, refresh_s: float = 1.0) -> "MonitorApp":
    # Textual takes a quarter of a second to load, which a wrong argument should not wait for.
    with long_lived():
        from llmtop.ui.app import MonitorApp

    new_run = run_maker(arguments)
    app = MonitorApp(
        feed,
        lambda: _demo(new_run()),
        refresh_s=refresh_s,
        theme=arguments.theme,
        bell=arguments.bell,
        new_run=new_run,
        compare=_compare_launches,
    )
    # Textual draws on this stream. Unguarded, a closed terminal would kill its writer thread, and hang it.
    sys.__stderr__ = sys.stderr  # type: ignore[misc, assignment]
    return app


def show(feed: Playback, arguments: Namespace, refresh_s: float = 1.0) -> int:
    app = app_for(feed, arguments, refresh_s)
    app.run()
    return app.return_code or 0


def run(arguments: Namespace) -> int:
    targets = setup.targets_from(arguments)
    new_run = run_maker(arguments)
    recording = setup.recording_in(targets)
    if recording:
        recording.prepare()
    else:
        refuse_table(targets)
        setup.run_async(check_logs(targets))
    options = setup.options_from(arguments, on_screen=True, stdin=take_terminal())
    with contextlib.ExitStack() as stack:
        recorder = None
        if arguments.output:
            from llmtop.commands.record import open_recorder

            recorder = stack.enter_context(contextlib.closing(open_recorder(arguments, targets)))
        if recording:
            return show(ReplayPlayback(recording, new_run), arguments)
        this_run = new_run()
        history = stack.enter_context(setup.keeping_history(arguments, this_run, on_screen=True))
        monitor = setup.live_monitor(this_run, targets, options, recorder.keep if recorder else None, history)
        teller = None
        if command := setup.finding_command(arguments):
            # Loaded here, since few screens have a command to run.
            from llmtop.alerts.teller import Teller

            teller = stack.enter_context(contextlib.closing(Teller(this_run, command, on_screen=True)))
            teller.follow(monitor)
        status = show(LivePlayback(monitor, recorder, history, teller), arguments, min(1.0, arguments.interval))
    piped = [one.target.name for one in monitor.attachments if one.log and one.log.names == ("-",)]
    if piped and monitor.hub.state(piped[0], "log") in ("ok", "waiting"):
        print("llmtop: the command before the pipe is still running; Ctrl-C ends it", file=sys.stderr)
    if recorder and recorder.failure:
        raise UserError(recorder.failure)
    return status
