"""Seeded damage to real logs and recordings, and everything that llmtop then does with them."""

import asyncio
import copy
import functools
import gzip
import io
import json
import re

from llmtop.commands.launch_comparison import compare_launches
from llmtop.recording import Recording
from llmtop.reports.output import write_report
from llmtop.reports.report import summarise
from llmtop.ui.state import EVENT_FILTERS
from llmtop_parsers.messages import RULES
from tests.support.engines import vllm_log
from tests.support.logs import CAPTURE_NAMES, capture_text, new_run, run_of
from tests.support.screen import HISTORY_PAGES, RUN_PAGES, Still, showing, text_of
from tests.support.tools import REPOSITORY

SAMPLE_RECORDING = REPOSITORY / "tests/data/recordings/version-1.jsonl.gz"
CONTROLS = frozenset("\x1b\x07\0\r\u202e")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
ODD_NUMBERS = (
    "0",
    "1",
    "-1",
    "0.0",
    "0.001",
    "7",
    "99",
    "999999",
    "999999999999",
    "9" * 30,
    "-nan",
    "inf",
    "1e9",
    "٣",
)
ODD_TEXT = ("\x1b[31m", "\x1b]0;x\x07", "[/bold]", "\0", "\r", "\u202e", "日本", "{", '"', "|", " ", "%s")
_WRAPPERS = (
    "2026-05-01T10:00:00.000000000Z ",
    "9999-12-31T23:59:59Z ",
    "0001-01-01 00:00:00 ",
    "llama-1  | ",
    "May 01 10:00:00 rig llama-server[7]: ",
    "May 01 10:00:01 rig llama-server[8]: ",
    "[42339] ",
    "stderr P ",
    "12:00:00 ",
)
_ODD_VALUES = (None, True, 0, -1, 1, 0.5, 1e-9, 1e9, -1e17, 1e17, "", "x", "[/b]\x1b", [], {}, [[]], float("nan"))


@functools.cache
def _logs():
    samples = [f"{head}{rule.sample}" for rule in RULES for head in ("", "slot f: id 0 | task 1 | ")]
    return [
        *(capture_text(name).splitlines() for name in CAPTURE_NAMES),
        samples,
        vllm_log(*[(99, 90)] * 20).split("\n"),
    ]


def _shuffled(rng, lines, change, times=None):
    for _ in range(times or rng.choice((1, 5, 30, 100))):
        at, way = rng.randrange(len(lines)), rng.randrange(8)
        if way == 0 and len(lines) > 1:
            del lines[at]
        elif way == 1:
            lines.insert(at, rng.choice(lines))
        else:
            lines[at] = change(lines[at])
    return lines


def damaged_lines(rng, lines, times=None):
    def change(line):
        at, numbers = rng.randint(0, len(line)), list(_NUMBER.finditer(line))
        if numbers and rng.random() < 0.6:
            found = rng.choice(numbers)
            return line[: found.start()] + rng.choice(ODD_NUMBERS) + line[found.end() :]
        return rng.choice(
            (
                line[:at],
                line[:at] + rng.choice(ODD_TEXT) + line[at:],
                rng.choice(_WRAPPERS) + line,
                json.dumps({"log": line, "time": rng.choice(_WRAPPERS).strip()}),
                rng.choice(rng.choice(_logs())),
            )
        )

    return "\n".join(_shuffled(rng, lines, change, times)).encode()


def damaged_log(rng):
    lines = rng.choice(_logs())
    start = rng.choice((0, rng.randrange(len(lines))))
    return damaged_lines(rng, lines[start : start + 300])


def damaged_value(rng, value):
    if isinstance(value, dict | list) and value and rng.random() < 0.95:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = damaged_value(rng, value[key])
        return value
    if isinstance(value, str) and (numbers := list(_NUMBER.finditer(value))) and rng.random() < 0.8:
        found = rng.choice(numbers)
        return value[: found.start()] + rng.choice(ODD_NUMBERS) + value[found.end() :]
    return copy.deepcopy(rng.choice(_ODD_VALUES))


def damaged_recording(rng):
    sample = rng.choice(sorted(SAMPLE_RECORDING.parent.glob("*.gz")))
    header, *lines = gzip.decompress(sample.read_bytes()).decode().splitlines()
    lines = _shuffled(rng, lines, lambda line: json.dumps(damaged_value(rng, json.loads(line))))
    data = gzip.compress("\n".join([header, *lines, ""]).encode(), 1)
    return data[: rng.choice((len(data), len(data), rng.randint(200, len(data))))]


async def _show_run(run):
    async with showing(Still(run)) as screen:
        app = screen.app
        shown = text_of(await screen.pages([None]))
        app.state.event_filter = EVENT_FILTERS.index("all")
        for index, view in enumerate(app.snapshot.servers[:2]):
            app.choose_server(index)
            app.state.request = view.requests[0].number if view.requests else None
            shown += text_of(await screen.pages(RUN_PAGES))
    return shown


async def _show_history():
    async with showing(Still(new_run()), compare=compare_launches) as screen:
        screen.app.state.marked = (1, 2)
        return text_of(await screen.pages(HISTORY_PAGES))


def history_on_screen():
    return asyncio.run(_show_history())


def _show_and_report(run):
    """Returns all that a user could be shown."""
    out, summary = io.StringIO(), summarise(run)
    json.dumps(summary, allow_nan=False)
    for format_name in ("markdown", "csv"):
        write_report(summary, format_name, out)
    return out.getvalue() + asyncio.run(_show_run(run))


def use_log(data):
    return _show_and_report(run_of(data))


def use_recording(data, path):
    path.write_bytes(data)
    run = new_run()
    for record in Recording(path).records():
        run.apply(record)
    run.finish()
    return _show_and_report(run)
