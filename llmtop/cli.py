"""The command line."""

import argparse
import contextlib
import difflib
import gc
import importlib
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from llmtop import defaults
from llmtop.commands.collector import long_lived
from llmtop.commands.streams import GuardedStream
from llmtop.errors import UserError
from llmtop.redaction import without_passwords, without_value
from llmtop.ui.themes import THEMES
from llmtop_parsers.text import printable

_SOURCES = """\
With no SOURCE, llmtop finds the servers on this machine. A URL and a log are
one server; for several, write NAME=SOURCE. A SOURCE is one of:
  8080, HOST:PORT, a URL, unix:PATH     a server
  FILE, docker:NAME, journal:UNIT, -    its log; - is standard input"""
_RECORDINGS = """
  FILE, @last, @ID                      a recording, or an entry of the history"""
_TABLES = """
  FILE, -                               the output of llama-bench"""
_RUNS = """\
Each RUN is set against the first, and a lone RUN is split at its restarts
or marks. To name one, write NAME=RUN."""
_BENCH_EXAMPLES = """\
examples:
  llmtop bench -L n 1,2,4 -- llama-server -m model.gguf \\
      --spec-type draft-mtp --spec-draft-n-max {n}
  llmtop bench -L build master,patched --streams 1,8,32 -- \\
      {build}/bin/llama-server -m model.gguf -np 32
  llmtop bench -L watts 230,280,350 --setup 'sudo nvidia-smi -pl {watts}' \\
      --depth 1k,16k http://localhost:8080"""
_COMMANDS = {
    "demo": "show a simulated run; needs no server or GPU",
    "doctor": "say what llmtop can see of a server, and how to see more",
    "report": "print how fast a run was, what slowed it, and what to do",
    "record": "save a run, to replay, report or compare it later",
    "bench": "start servers, send them load, and say which setup is fastest",
    "compare": "say which of several runs is faster, and why",
    "history": "list earlier launches of servers, and what changed",
    "mark": "name the next part of a run, from a script under llmtop record",
    "export": "watch with no screen: serve Prometheus metrics, print warnings",
}
_FORMATS = ("text", "markdown", "json", "csv")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"llmtop {version('llmtop-tui')}")
        parser.exit()


def _at_least(least: float, kind: Callable[[str], float] = float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be {least:g} or more")
        return value

    return number


_seconds = _at_least(defaults.MIN_SECONDS)


def _add_access(parser: argparse.ArgumentParser, *, sets_polling: bool = True) -> None:
    add = parser.add_argument_group("reaching a server").add_argument
    add("--api-key", action="append", default=[], metavar="[NAME=]KEY", help="the server's key; or set LLAMA_API_KEY")
    add(
        "--gpu-url",
        action="append",
        default=[],
        metavar="[NAME=]URL",
        help="read another machine's GPUs from its llmtop export or dcgm-exporter",
    )
    if not sets_polling:
        return
    add("--interval", type=_seconds, default=defaults.INTERVAL_S, metavar="S", help="seconds between polls (default 1)")
    add("--log-only", action="store_true", help="read the log, and send the server no request")
    add("--may-sleep", action="store_true", help="let a remote server with --sleep-idle-seconds sleep")


def _add_sources(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [SOURCE ...] [options]"
    parser.epilog = _SOURCES
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="what to read; see below")
    _add_access(parser)


def _add_screen(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--theme", choices=THEMES, default=THEMES[0], metavar="NAME", help=", ".join(THEMES))
    parser.add_argument("--bell", action="store_true", help="ring the terminal's bell at each new warning")


def _add_report(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    add = parser.add_argument
    add("--format", choices=formats, default="text", help="default text")
    add(
        "--warmup",
        type=_at_least(0, int),
        default=0,
        metavar="N",
        help="leave the first N requests out of the statistics",
    )
    add(
        "--max-requests",
        type=_at_least(0, int),
        default=defaults.MAX_REQUESTS,
        metavar="N",
        help="base the statistics on the last N requests, or on all with 0 (default %(default)s)",
    )


def _add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="overwrite the recording, if it exists")


def _add_history_switch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-history", dest="history", action="store_false", help="keep this run out of the history")


def _add_duration(parser: argparse.ArgumentParser, effect: str) -> None:
    parser.add_argument("--duration", type=_seconds, metavar="S", help=effect)


def _add_since(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", metavar="WHEN", help="leave out what is older: 2h, 3d, 14:30 or 2026-12-01")


def _add_plot(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="FILE", help="also draw a .png or .svg; needs the plots extra")


def _add_fail_on(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on", choices=("warning", "critical"), help="exit with status 1 after a finding of this level or worse"
    )


def _add_on_finding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--on-finding",
        metavar="COMMAND",
        help="run this shell command when a warning opens or clears; its standard input gets the finding as JSON",
    )


def _screen_options(parser: argparse.ArgumentParser) -> None:
    _add_sources(parser)
    parser.usage = f"{parser.usage}\n       %(prog)s COMMAND [--help] ..."
    parser.epilog = _SOURCES + _RECORDINGS
    _add_screen(parser)
    _add_on_finding(parser)
    parser.add_argument("--record", dest="output", metavar="FILE", help="also save the run as a recording")
    _add_force(parser)
    _add_history_switch(parser)
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")


def _report_options(parser: argparse.ArgumentParser) -> None:
    _add_sources(parser)
    parser.epilog = _SOURCES + _RECORDINGS + _TABLES
    _add_duration(parser, "first watch for this many seconds, GPUs included")
    _add_report(parser, _FORMATS)
    _add_since(parser)
    _add_plot(parser)
    _add_fail_on(parser)


def _record_options(parser: argparse.ArgumentParser) -> None:
    _add_sources(parser)
    parser.usage = "%(prog)s [SOURCE ...] -o FILE [options] [-- COMMAND ...]"
    parser.description = f"{parser.description}\nwith -- COMMAND, only while that runs; otherwise until Ctrl-C"
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the recording to write")
    _add_force(parser)
    _add_duration(parser, "stop after this many seconds")
    _add_report(parser, _FORMATS)
    _add_history_switch(parser)
    _add_fail_on(parser)
    _add_on_finding(parser)


def _bench_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- SERVER ARGS...\n       %(prog)s [options] URL [LOG]"
    parser.epilog = _BENCH_EXAMPLES
    add = parser.add_argument
    add("sources", nargs="*", metavar="URL", help="a running server or, with --, where yours will listen")
    add(
        "-L",
        "--parameter-list",
        nargs=2,
        metavar=("NAME", "V1,V2"),
        help="try each value in the place of {NAME}; several -L give every combination",
    )
    add("--setup", metavar="COMMAND", help="a shell command to run before each measurement; it is not undone")
    add("--streams", metavar="N,...", help="requests at once (default 1)")
    add("--depth", metavar="N,...", help="pad the prompts to this many tokens, as in 1k,16k")
    add("--tokens", metavar="N", help="the tokens in a reply (default 128)")
    add("--prompts", metavar="FILE", help="your own prompts: one a line, or JSON lines")
    add("--load", metavar="COMMAND", help="your own shell command that sends requests to {url}")
    add("--model", metavar="NAME", help="the model to ask for, where the server has several")
    add("--max-time", default="10m", metavar="TIME", help="stop then, even with no clear result (default %(default)s)")
    add("-o", "--output", metavar="FILE", help="also save the run as a recording")
    _add_force(parser)
    add("--format", choices=_FORMATS[:-1], default="text", help="default text; markdown is ready to post")
    _add_plot(parser)
    _add_access(parser, sets_polling=False)
    _add_screen(parser)
    _add_history_switch(parser)


def _compare_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [RUN ...] [options]"
    parser.epilog = _RUNS
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a recording, a log, @last, @ID or llama-bench's output")
    parser.add_argument(
        "--fail-below",
        type=_at_least(0),
        metavar="PERCENT",
        help="exit with status 1 if a run decodes at less than PERCENT of the first's rate, as in 95",
    )
    parser.add_argument("--fail-unsure", action="store_true", help="exit with status 3 where --fail-below cannot tell")
    _add_report(parser, _FORMATS[:-1])
    _add_plot(parser)


def _history_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    parser.add_argument("--model", metavar="TEXT", help="only models with TEXT in their name")
    _add_since(parser)
    parser.add_argument("--format", choices=_FORMATS, default="text", help="default text")
    _add_plot(parser)


def _mark_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="what the report and the comparison call the part that follows")


def _export_options(parser: argparse.ArgumentParser) -> None:
    _add_sources(parser)
    parser.add_argument(
        "--listen",
        default="127.0.0.1:9877",
        metavar="[HOST:]PORT",
        help="where to serve /metrics (default %(default)s)",
    )
    _add_on_finding(parser)
    _add_history_switch(parser)


_OPTIONS = {
    "screen": _screen_options,
    "demo": _add_screen,
    "doctor": _add_sources,
    "report": _report_options,
    "record": _record_options,
    "bench": _bench_options,
    "compare": _compare_options,
    "history": _history_options,
    "mark": _mark_options,
    "export": _export_options,
}


def _parser(command: str) -> argparse.ArgumentParser:
    listed = "commands:\n" + "\n".join(f"  llmtop {name:<8} {text}" for name, text in _COMMANDS.items())
    parser = _Parser(
        prog="llmtop" if command == "screen" else f"llmtop {command}",
        description=_COMMANDS.get(command, f"Watch LLM servers live, and learn why a run is slow.\n\n{listed}"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _OPTIONS[command](parser)
    parser.add_argument("--config", metavar="FILE", help="llmtop's settings (default ~/.config/llmtop/config.toml)")
    return parser


def _refuse_a_stray_command(sources: Sequence[str]) -> None:
    """Refuses a misspelt or misplaced command, which would otherwise be taken for a missing file."""
    word = sources[0] if sources else ""
    if not word.isalpha() or os.path.exists(word):  # noqa: PTH110  (Path.exists may raise)
        return
    if near := difflib.get_close_matches(word, _COMMANDS, n=1, cutoff=0.7):
        raise UserError(f"{word} is no file; for the command, put {near[0]} first: llmtop {near[0]} …")


def _parse(command: str, words: list[str]) -> argparse.Namespace:
    parser = _parser(command)
    arguments, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        hint = "; put -- before the server's command" if command == "bench" and arguments.sources else ""
        parser.error(f"unrecognized arguments: {' '.join(map(without_value, unknown))}{hint}")
    return arguments


def _take_parameters(words: list[str]) -> tuple[list[str], list[list[str]]]:
    """Splits off each -L NAME VALUES, since argparse would take values such as --mlock,--no-mmap for an option."""
    options = []
    parameters = []
    while words:
        if words[0] in ("-L", "--parameter-list") and len(words) > 2:
            parameters.append(words[1:3])
            words = words[3:]
        else:
            options.append(words.pop(0))
    return options, parameters


def _run(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    command = words.pop(0) if words and words[0] in _COMMANDS else "screen"
    split = words.index("--") if command in ("record", "bench") and "--" in words else len(words)
    options, parameters = _take_parameters(words[:split]) if command == "bench" else (words[:split], [])
    arguments = _parse(command, options)
    arguments.parameters = parameters
    arguments.command = words[split + 1 :]
    if command == "screen":
        _refuse_a_stray_command(arguments.sources)
    if split < len(words) and not arguments.command:
        raise UserError("-- must be followed by the command to run")
    with long_lived():
        module = importlib.import_module(f"llmtop.commands.{command}")
    status: int = module.run(arguments)
    return status


def _status_of(words: list[str]) -> int:
    try:
        return _run(words.copy())
    except UserError as error:
        print(f"llmtop: {printable(without_passwords(str(error), words))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        sys.stdout.flush()


def main(argv: Sequence[str] | None = None) -> int:
    # We make many small tuples and few cycles, so the collector need not run as often as it would.
    # Survivors are looked at again soon, or so many would gather that the screen stood still for it.
    gc.set_threshold(20_000, 1, 50)
    output = GuardedStream(sys.stdout)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(GuardedStream(sys.stderr)):
        status = _status_of(list(sys.argv[1:] if argv is None else argv))
        if output.failure:
            print(f"llmtop: cannot write the output: {output.failure}", file=sys.stderr)
            return status or 2
    return status
