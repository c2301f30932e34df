"""llmtop bench"""

import asyncio
import contextlib
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from llmtop import defaults, plots
from llmtop.bench import plan as plans
from llmtop.bench.filling import PLACEHOLDER
from llmtop.bench.plan import Plan
from llmtop.bench.progress import Progress
from llmtop.bench.prompts import BUILT_IN, BUILT_IN_FOR_DEPTHS, read_prompts
from llmtop.bench.rounds import run_rounds
from llmtop.bench.trial import Trials
from llmtop.commands import setup
from llmtop.commands.checks import check_logs
from llmtop.commands.compare import show_comparison
from llmtop.commands.record import open_recorder
from llmtop.commands.screen import app_for, take_terminal
from llmtop.comparison.benchmark import benchmark_comparison
from llmtop.errors import UserError
from llmtop.figures.trials import sweep_results
from llmtop.model.server import Retention
from llmtop.playback.bench import BenchPlayback
from llmtop.records import BENCH_GROUP
from llmtop.run import Run
from llmtop.signals import on_stop_signal
from llmtop.sources.attachment import Options
from llmtop.sources.host.machine import processor_name
from llmtop.sources.spec import LogSpec, Target, give_gpu_urls, give_keys, parse_targets
from llmtop.when import seconds_in

_SIGNALLED = 128
_DEFAULT_TOKENS = 128
_MAX_TOKENS = 1 << 20
_MAX_TIME_S = 7 * 86_400
_SHAPING = ("setup", "streams", "depth", "tokens", "prompts", "load", "model")
_NO_SERVER = "give the server's command after --, or the URL of one that is running; see llmtop bench --help"


def _target(arguments: Namespace) -> Target:
    """Returns the one server to watch. The log of one that we start comes through a pipe."""
    if arguments.parameters and arguments.command and any(source.isdecimal() for source in arguments.sources):
        raise UserError(
            "-L takes its values with commas and no spaces, as in -L n 1,2,4; a port must be HOST:PORT here"
        )
    if any(PLACEHOLDER.search(source) for source in arguments.sources):
        raise UserError("-L does not fill a URL: bench loads one server. To set two side by side, let it start them")
    targets = parse_targets(arguments.sources)
    if len(targets) > 1:
        raise UserError("bench loads one server; to set two side by side, start them with -L")
    target = replace(targets[0], name=BENCH_GROUP) if targets else Target(BENCH_GROUP)
    if not (target.endpoint or arguments.command) or (target.log and (arguments.command or not target.endpoint)):
        raise UserError(_NO_SERVER)
    if target.log and (target.log.kind in ("pipe", "history") or setup.recording_in([target])):
        raise UserError("beside the URL, bench takes only the server's log: a file, docker:NAME or journal:UNIT")
    if target.endpoint:
        (target,) = give_keys([target], arguments.api_key, os.environ.get("LLAMA_API_KEY"))
    elif arguments.api_key:
        target = replace(target, api_key=arguments.api_key[-1])
    return give_gpu_urls([target], arguments.gpu_url)[0]


def _max_time(text: str) -> float:
    seconds = seconds_in(text.strip().lower()) or seconds_in(f"{text}s")
    if not seconds or seconds > _MAX_TIME_S:
        raise UserError("--max-time takes a time of up to a week, as in 90s, 10m or 2h")
    return seconds


def _plan(arguments: Namespace, target: Target) -> Plan:
    tokens = plans.parse_numbers("--tokens", arguments.tokens or str(_DEFAULT_TOKENS), 1, _MAX_TOKENS, "256")
    if len(tokens) > 1:
        raise UserError("--tokens takes one number")
    depths = plans.parse_numbers("--depth", arguments.depth or "0", 0, plans.MAX_DEPTH, "1k,16k,64k")
    built_in = BUILT_IN_FOR_DEPTHS if any(depths) else BUILT_IN
    plan = Plan(
        parameters=plans.parse_parameters(arguments.parameters),
        command=arguments.command,
        endpoint=target.endpoint,
        api_key=target.api_key,
        setup_script=arguments.setup or "",
        load_script=arguments.load or "",
        model=arguments.model or "",
        streams=plans.parse_numbers("--streams", arguments.streams or "1", 1, plans.MAX_STREAMS, "1,8,32"),
        depths=depths,
        tokens=tokens[0],
        prompts=read_prompts(Path(arguments.prompts)) if arguments.prompts else built_in,
        max_time_s=_max_time(arguments.max_time),
        options=[(f"--{name}", value) for name in _SHAPING if (value := getattr(arguments, name))],
    )
    plan.check()
    return plan


async def _run_watched(trials: Trials, show: Callable[[], BenchPlayback] | None, arguments: Namespace) -> int:
    """Runs the rounds, under the screen if there is one. Returns the exit status that a signal calls for, or 0."""
    rounds = asyncio.create_task(run_rounds(trials))
    status = 0

    def stop(number: int | None = None) -> None:
        nonlocal status
        if not rounds.done() and not rounds.cancelling():
            status = _SIGNALLED + number if number else status
            rounds.cancel()

    with on_stop_signal(stop):
        try:
            has_set_up = asyncio.create_task(trials.progress.has_set_up.wait())
            await asyncio.wait([rounds, has_set_up], return_when=asyncio.FIRST_COMPLETED)
            has_set_up.cancel()
            if show and not rounds.done():
                app = app_for(show(), arguments)
                rounds.add_done_callback(lambda _: app.leave())
                await app.run_async()
                # Leaving the screen early is an interrupt, and a shell's loop should see it as one.
                stop(app.return_code - _SIGNALLED if app.return_code else signal.SIGINT)
            await asyncio.wait([rounds])
        finally:
            stop()
            await asyncio.wait([rounds])
    if not rounds.cancelled():
        rounds.result()
    return status


def _measure(arguments: Namespace, plan: Plan, target: Target, this_run: Run) -> int:
    is_on_screen = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    if is_on_screen:
        take_terminal()
    with contextlib.ExitStack() as stack:
        recorder = None
        if arguments.output:
            recorder = stack.enter_context(contextlib.closing(open_recorder(arguments, [target])))
        history = stack.enter_context(setup.keeping_history(arguments, this_run, on_screen=is_on_screen))
        from_servers, to_monitor = os.pipe()
        log = stack.enter_context(os.fdopen(to_monitor, "wb", buffering=0))
        if plan.command:
            target = replace(target, endpoint=None, log=LogSpec("pipe", ("-",)))
        options = Options(past_requests=bool(plan.command), stdin=from_servers)
        monitor = setup.live_monitor(this_run, [target], options, recorder.keep if recorder else None, history)
        monitor.hub.emit(plan.record(monitor.hub.now(), processor_name()))
        progress = Progress(plan.max_time_s, is_on_screen=is_on_screen)

        def pass_on(output: bytes) -> None:
            with contextlib.suppress(OSError, ValueError):  # The monitor has ended.
                log.write(output)

        def playback() -> BenchPlayback:
            return BenchPlayback(monitor, recorder, history, progress)

        work = _run_watched(Trials(plan, monitor, progress, pass_on), playback if is_on_screen else None, arguments)
        status = setup.run_async(setup.watch_while(monitor, work))
    if recorder and recorder.failure:
        print(f"llmtop: {recorder.failure}", file=sys.stderr)
        return status or 2
    return status


def _report(arguments: Namespace, this_run: Run) -> bool:
    """Prints the rounds so far, and returns whether anything was measured."""
    this_run.finish()
    results = sweep_results(this_run.session)
    if results is None:
        return False
    comparison = benchmark_comparison(arguments.output or "bench", this_run, results)
    show_comparison(comparison, arguments.format)
    was_measured = any(setup.counted for setup in results.setups)
    plots.draw_comparison(arguments.plot if was_measured else None, comparison)
    return was_measured


def run(arguments: Namespace) -> int:
    target = _target(arguments)
    plan = _plan(arguments, target)
    inputs = [*setup.files_of([target]), *filter(None, [arguments.prompts])]
    plots.check(arguments.plot, inputs)
    in_use = map(os.path.realpath, filter(None, [*inputs, arguments.plot]))
    if arguments.output and os.path.realpath(arguments.output) in in_use:
        raise UserError(f"-o {arguments.output}: that file is in use here; choose another name for the recording")
    setup.run_async(check_logs([target]))
    this_run = Run(setup.settings_from(arguments), Retention(None if plan.load_script else defaults.MAX_REQUESTS))
    for name in plan.unused_parameters:
        print(f"llmtop: nothing has {{{name}}}, so its setups are all alike", file=sys.stderr)
    if plan.setup_script:
        print("llmtop: --setup runs before each turn, and is not undone at the end", file=sys.stderr)
    try:
        status = _measure(arguments, plan, target, this_run)
    finally:
        was_measured = _report(arguments, this_run)
    return status or (0 if was_measured else 2)
