"""A log gives the same figures however it was wrapped or saved."""

import itertools

import pytest

from llmtop_parsers.log import LogParser
from tests.support.logs import capture_text, log_of, request_lines, summary_of
from tests.support.wrapping import START, WRAPPERS, wrapped

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "nul": lambda text: bytes(5000) + text.encode(),
    "title": lambda text: f"My run, 3090 at 230 W\n```\n{text}```".encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "a colour that ends on the next line": lambda text: (
        text.replace(" I ", "\x1b[0m \x1b[35mW ").replace("\n", "\n\x1b[0m\x1b[34m").encode()
    ),
    "bad bytes": lambda text: b"\xff\xc3(\n".join([b"x", text.encode()]),
    "every line twice": lambda text: "".join(line * 2 for line in text.splitlines(keepends=True)).encode(),
}
LOG = log_of({}, {"tokens": 90, "accepted": 30, "cached": 100}, {"drafted": 0})


def figures(log):
    (server,) = summary_of(log)["servers"]
    return server["totals"], [(r["task"], r["generated_tokens"], r["decode_tps"]) for r in server["requests"]]


def test_the_plain_log_gives_its_figures():
    assert figures(LOG)[1] == [(0, 200, 50), (1, 90, 22.5), (2, 200, 50)]


@pytest.mark.parametrize("names", itertools.permutations(WRAPPERS, 2), ids="+".join)
def test_wrappers_stack_in_any_order(names):
    assert figures(wrapped(LOG, *names)) == figures(LOG)


@pytest.mark.parametrize("capture", ["b5649-draft-mixed", "b9222-mtp-mixed", "2026-12-jsonl-lv4"])
@pytest.mark.parametrize("name", WRAPPERS)
def test_each_dialect_in_each_wrapper(capture, name):
    assert figures(wrapped(capture_text(capture), name)) == figures(capture_text(capture))


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name):
    assert figures(SAVED[name](LOG)) == figures(LOG)


def test_a_wrappers_wall_clock_is_used():
    parser = LogParser()
    entries = parser.feed(wrapped(LOG, "docker -t").splitlines())
    assert parser.axis == "wall" and entries[0].time == pytest.approx(START.timestamp())


def test_compose_services_stay_apart():
    one, two = request_lines(1, 0, tokens=150), request_lines(1, 0, tokens=300)
    log = "".join(f"small-1  | {a}\nlarge-1  | {b}\n" for a, b in zip(one, two, strict=True))
    tokens = {server["name"]: server["totals"]["generated_tokens"] for server in summary_of(log)["servers"]}
    assert tokens == {"small-1": 150, "large-1": 300}


def test_a_line_logged_bare_and_with_its_port_counts_once():
    log = "".join(f"{line}\n[51234] {line}\n" for line in LOG.splitlines())
    assert figures(log) == figures(LOG)


def test_a_log_may_start_in_mid_request():
    assert figures("\n".join(LOG.splitlines()[1:]))[1] == figures(LOG)[1]


def test_a_log_with_no_times_still_gives_every_request():
    assert figures("\n".join(line.split(" I ", 1)[1] for line in LOG.splitlines())) == figures(LOG)


def test_timing_lines_in_an_unknown_format_are_counted():
    (server,) = summary_of(LOG.replace("       eval time =", "decode took"))["servers"]
    assert server["unrecognised_lines"] == 3 and "3 timing-like lines went unrecognised" in server["notices"][0]
