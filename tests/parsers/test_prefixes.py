"""Whatever stands before a known line comes off, and a quoted line still never counts."""

import json

import pytest

from llmtop_parsers.log import LogParser
from llmtop_parsers.wrappers import unwrap
from tests.support.logs import capture_text, log_of, request_lines, summary_of, timed_anew

LOG = log_of({}, {"tokens": 90, "accepted": 30, "cached": 100}, {"drafted": 0})
UNKNOWN = {
    "a tag": lambda n: "[backend] ",
    "a level that changes": lambda n: f"{('INFO', 'WARNING')[n % 2]:8}runner.py:{n} - ",
    "pm2": lambda n: "0|llama    | ",
    "grep -n": lambda n: f"{n + 1}:",
    "cat -n": lambda n: f"{n + 1:6}\t",
    "a date with the day first": lambda n: f"26.12.2026 09:{n // 60 % 60:02}:{n % 60:02} <llama> ",
    "a known date and then a tag": lambda n: "2026-12-26 09:00:00 app.llama_process ~ ",
}
KNOWN = {
    "tqdm": lambda n: f"Warm-up:  {n % 100}%|██▎   | {n}/400 [00:03<02:10,  3.30s/it]" if n % 3 else "",
    "loading dots": lambda n: "....." if n % 3 else "",
}
PREFIXES = UNKNOWN | KNOWN | {"none": lambda n: ""}
PERF_BLOCK = """\
llama_perf_context_print:        load time =    3900.10 ms
llama_perf_context_print: prompt eval time =     500.00 ms /   120 tokens (    4.17 ms per token,   240.00 tokens per second)
llama_perf_context_print:        eval time =   12000.00 ms /   300 runs   (   40.00 ms per token,    25.00 tokens per second)
llama_perf_context_print:       total time =   12600.00 ms /   420 tokens
"""  # noqa: E501
TARGET = "2025-11-03 10:14:55 [DEBUG]\n Target model llama_perf stats:\n" + PERF_BLOCK


def prefixed(text, name):
    return "".join(f"{PREFIXES[name](n)}{line}\n" for n, line in enumerate(text.splitlines()))


def counts(log):
    totals = [server["totals"] for server in summary_of(log)["servers"]]
    return [(one["completed"], one["generated_tokens"], one["prompt_tokens_processed"]) for one in totals]


def texts(log):
    return [entry.text for entry in LogParser().feed(log.splitlines())]


@pytest.mark.parametrize("capture", ["b5649-draft-mixed", "b9222-mtp-mixed"])
@pytest.mark.parametrize("name", UNKNOWN | KNOWN)
def test_any_prefix_comes_off(capture, name):
    assert counts(prefixed(capture_text(capture), name)) == counts(capture_text(capture))


@pytest.mark.parametrize("name", PREFIXES)
@pytest.mark.parametrize("inner", ["", "[secret] ", "secret-1  | ", "Okt 12 11:06:26 host secret[1]: "])
def test_a_reply_that_quotes_a_log_never_counts(name, inner):
    quoted = "".join(f"{inner}{line}\n" for line in request_lines(77, 5000, tokens=999))
    log = f"{LOG}9.00.000.000 D Parsing PEG input with format peg-native: secret\n{quoted}"
    assert texts(prefixed(log, name)) == texts(LOG)


@pytest.mark.parametrize("before", ["the user wrote: ", "[note] ", '{"content": "'])
def test_no_prefix_is_learnt_from_a_log_that_is_understood(before):
    assert texts(LOG + "".join(f"{before}{line}\n" for line in request_lines(77, 5000))) == texts(LOG)


@pytest.mark.parametrize("before", ["prompt: ", "Parsing input with format X: ", 'text "'])
def test_no_prefix_is_learnt_from_a_quotation(before):
    assert texts("".join(f"{before}{line}\n" for line in request_lines(77, 5000))) == []


def test_servers_under_unknown_prefixes_stay_apart():
    pairs = zip(request_lines(1, 0, tokens=150), request_lines(1, 0, tokens=300), strict=True)
    log = "".join(f"<gpu0> {one}\n<gpu1> {two}\n" for one, two in pairs)
    assert sorted(tokens for _, tokens, _ in counts(log)) == [150, 300]


@pytest.mark.parametrize("month", ["Okt", "oct.", "окт", "10月", "10월", "paź", "Thg 10", "loka"])
def test_a_journals_month_in_any_locale(month):
    rest = " 12 11:06:26 host llama[7]: srv  llama_server: model loaded"
    assert unwrap(month + rest) == unwrap("Oct" + rest)


def test_a_month_that_we_do_not_know_keeps_the_time_of_day():
    (line,) = unwrap("אוק 12 11:06:26 host llama[7]: model loaded")
    assert (line.text, line.service, line.wall % 86400) == ("model loaded", "llama", 11 * 3600 + 6 * 60 + 26)


def test_only_the_first_line_of_a_json_record_is_read():
    record = json.dumps({"asctime": "12-20 10:00:10", "message": f"Received request 1:\n{LOG}"})
    (line,) = unwrap(record)
    assert line.text == "Received request 1:" and line.wall % 86400 == 36010


def test_each_of_lm_studios_blocks_is_a_request_but_its_drafters_is_not():
    request = TARGET + "Draft model llama_perf stats:\n" + PERF_BLOCK
    assert counts("".join(timed_anew(request, turn) for turn in range(3))) == [(3, 900, 360)]


@pytest.mark.parametrize("block", [PERF_BLOCK, TARGET])
def test_a_perf_block_after_a_servers_requests_is_not_one_more(block):
    assert counts(LOG + block) == counts(LOG)


def test_a_server_that_exits_unused_has_no_request():
    assert not any("eval time" in text for text in texts("srv  llama_server: model loaded\n" + PERF_BLOCK))
