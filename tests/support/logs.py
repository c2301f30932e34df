"""Logs for tests: the captures of real servers, and made-up requests in today's format."""

import gzip
import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.records import LogEntries, Reply, Status, Tick
from llmtop.reports.report import summarise
from llmtop.run import Run
from llmtop_parsers.engines import LLAMA_CPP, ROUTES
from llmtop_parsers.log import LogParser
from llmtop_parsers.text import LineSplitter
from tests.support.tools import REPOSITORY

CAPTURES = REPOSITORY / "tests/data/captures"
CAPTURE_NAMES = sorted(path.name for path in CAPTURES.iterdir() if path.is_dir())
# Logs that other people published. They are not ours to ship, so their tests skip without them.
PUBLIC = REPOSITORY.parent / "shared/public-logs"
PUBLIC_INDEX = json.loads((PUBLIC / "index.json").read_text()) if PUBLIC.is_dir() else []


def public_log(name):
    if not PUBLIC_INDEX:
        pytest.skip("the published logs are not beside this checkout")
    return PUBLIC / name


def capture_log(name):
    return CAPTURES / name / "server.log.gz"


def capture_text(name, file="server.log"):
    return gzip.decompress((CAPTURES / name / f"{file}.gz").read_bytes()).decode()


def truth(name):
    return json.loads(capture_text(name, "truth.json"))


def stamp(seconds):
    minutes, micros = divmod(round(seconds * 1e6), 60_000_000)
    return f"{minutes}.{micros // 10**6:02}.{micros // 1000 % 1000:03}.{micros % 1000:03}"


def request_lines(task, start, *, slot=0, prompt=40, cached=0, tokens=200, accepted=110, drafted=180, seconds=4.0):
    """One request as llama-server logs it. Prefill takes a millisecond a token."""
    head, end = f"id {slot:2} | task {task} |", stamp(start + prompt / 1000 + seconds)
    lines = [
        f"{stamp(start)} I slot launch_slot_: {head} processing task, is_child = 0",
        f"{end} I slot print_timing: {head} prompt eval time = {prompt:10.2f} ms / {prompt:5} tokens",
        f"{end} I slot print_timing: {head}        eval time = {seconds * 1000:10.2f} ms / {tokens:5} tokens",
        f"{end} I slot print_timing: {head} draft acceptance = 0.5 ({accepted:5} accepted / {drafted:5} generated)",
        f"{end} I slot      release: {head} stop processing: n_tokens = {cached + prompt + tokens - 1}, truncated = 0",
    ]
    return [line for line in lines if drafted or "draft" not in line]


def log_of(*requests):
    """Each request is the keyword arguments of `request_lines`. They run one after another."""
    lines, start = [], 1.0
    for task, request in enumerate(requests):
        lines += request_lines(task, start, **request)
        start += request.get("seconds", 4.0) + request.get("prompt", 40) / 1000 + 0.1
    return "\n".join(lines) + "\n"


def timed_anew(log, turn=1):
    """The same work done again. Its durations differ in their last digit, or it would be a copy."""
    return re.sub(r"(time = +\d+\.\d)(\d) ms", lambda found: f"{found[1]}{(int(found[2]) + turn) % 10} ms", log)


def new_run(settings=None):
    return Run(settings or Settings(), Retention(None))


def run_of(log, settings=None):
    """A saved log, as text or bytes, through the parsers and the model."""
    run, data = new_run(settings), log.encode() if isinstance(log, str) else log
    run.apply(Status(0, "log", "", "log", "loading"))
    run.apply(LogEntries(0, "log", tuple(LogParser().feed(LineSplitter().feed(data, final=True)))))
    run.apply(Status(0, "log", "", "log", "saved"))
    run.finish()
    return run


def summary_of(log, settings=None):
    return summarise(run_of(log, settings))


def _replies(name):
    for poll in map(json.loads, capture_text(name, "http.jsonl").splitlines()):
        address = urlsplit(poll["path"])
        if poll["status"] == 200 and (route := ROUTES[LLAMA_CPP].get(address.path)):
            child, boot = (
                parse_qs(address.query).get("model", [""])[0],
                poll["headers"].get("process-start-time-unix", ""),
            )
            yield Reply(poll["t"], "log", child, LLAMA_CPP, route.path, route.scrub(poll["body"]), poll["took"], boot)


def capture_records(name, *, with_log):
    """A capture as it was live. Lines with no time of their own are spread evenly over the run."""
    replies = list(_replies(name))
    records = [Status(0, "log", "", "http", "ok"), *replies, *(Tick(t + 0.9) for t in range(int(replies[-1].time) + 2))]
    if with_log:
        entries = LogParser().feed(capture_text(name).splitlines())
        records.insert(0, Status(0, "log", "", "log", "ok"))
        reached = 0.0
        for index, entry in enumerate(entries):
            reached = max(reached, replies[-1].time * index / len(entries) if entry.time is None else entry.time)
            records.append(LogEntries(reached, "log", (entry._replace(time=reached),)))
    return sorted(records, key=lambda record: record.time)
