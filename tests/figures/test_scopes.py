"""A figure says which requests it covers, and sets like against like."""

import io
import re

import pytest

from llmtop.figures.pool import Pool
from llmtop.figures.power_limits import rate_kept
from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.model.speed.decode_pace import Pace
from llmtop.records import LogEntries, Status
from llmtop.reports.output import write
from llmtop.reports.report import report_of
from llmtop.run import Run
from llmtop.snapshot import view_of
from llmtop_parsers.log import LogParser
from tests.support.logs import log_of, run_of


def with_printed_rates(log):
    """New builds leave the first token out of the rate, since it comes from the prefill."""

    def rate(line):
        per_token_ms = float(line[1]) / (int(line[2]) - 1)
        return f"{line[0]} ({per_token_ms:.2f} ms per token, {1000 / per_token_ms:.2f} tokens per second)"

    return re.sub(r"   eval time = +([\d.]+) ms / +(\d+) tokens", rate, log)


def keeping(count, log):
    run = Run(Settings(), Retention(count))
    run.apply(LogEntries(0, "log", tuple(LogParser().feed(log.splitlines()))))
    run.apply(Status(0, "log", "", "log", "saved"))
    run.finish()
    return run


def tables_of(report):
    out = io.StringIO()
    write(report, "text", out)
    return {title: " ".join(rows) for title, *rows in map(str.splitlines, out.getvalue().split("\n\n"))}


def test_the_screen_and_the_report_give_the_rate_that_the_server_printed():
    run = run_of(with_printed_rates(log_of(*[{"tokens": 4, "seconds": 0.3, "drafted": 0}] * 3)))
    view = view_of(run, run.session.servers[0])
    assert view.rates.per_stream == pytest.approx(10) == report_of(run).servers[0].overall.decode_tps


def test_the_whole_log_on_the_screen_covers_requests_that_are_no_longer_kept():
    run = keeping(1, log_of({"tokens": 600}, {"tokens": 200}))
    assert view_of(run, run.session.servers[0]).rates.per_stream == pytest.approx(100)


COLD = {"accepted": 0, "drafted": 400}
WARM = {"accepted": 100, "drafted": 200}


@pytest.mark.parametrize(
    ("report", "title"),
    [
        (lambda log: report_of(run_of(log), warmup=1), "Speed, after 1 warm-up"),
        (lambda log: report_of(keeping(2, log)), "Speed, over the last 2 requests"),
    ],
)
def test_rates_of_fewer_requests_than_the_totals_have_their_own_table(report, title):
    tables = tables_of(report(log_of(COLD, WARM, WARM)))
    assert "200 of 800 (25.0%)" in tables["Totals"] and "tokens/step" not in tables["Totals"]
    assert "50.0%" in tables[title] and "2.00 tokens/step" in tables[title]


def test_rates_of_all_requests_name_no_scope():
    speed = tables_of(report_of(run_of(log_of(COLD, WARM, WARM))))["Speed"]
    assert "1.50 tokens/step" in speed and "25.0% accepted" in speed


def decoding(streams, steps_per_s, tokens_per_step):
    steps = 10 * steps_per_s
    return [Pace(at, at + 10, steps * tokens_per_step, 10, steps, peak_streams=streams) for at in (0, 10, 20)]


def test_a_power_limit_keeps_no_known_share_where_the_loads_differ():
    assert rate_kept(Pool([], decoding(1, 20, 2.4)), Pool([], decoding(2, 16, 1.2))) is None


def test_a_power_limit_is_judged_by_steps_at_a_shared_load():
    reference = Pool([], decoding(1, 25, 1.2) + decoding(2, 16, 1.2))
    assert rate_kept(Pool([], decoding(1, 20, 2.4)), reference).value == pytest.approx(0.8)
