"""Each figure that two outputs share has one value in both, over every real run."""

import csv
import io
import re

import pytest

from llmtop import units
from llmtop.comparison.runs import compare
from llmtop.comparison.sides import side_of
from llmtop.errors import UserError
from llmtop.exporter import Exporter
from llmtop.figures import catalogue
from llmtop.figures.depth_curves import depth_curves
from llmtop.figures.json_form import from_json, to_json
from llmtop.figures.measuring import measured_servers
from llmtop.figures.timeline import timeline_of
from llmtop.history.sightings import Sighter
from llmtop.reports.output import write
from llmtop.reports.report import Report, report_of
from llmtop.snapshot import view_of
from llmtop.ui.panels.decode import decode
from llmtop.ui.panels.enlarged import samples
from llmtop.ui.panels.time_bar import time_bar
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import fit
from tests.support.corpus import EVERY_RUN


def same(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-9)


def written(report, format_name):
    out = io.StringIO()
    write(report, format_name, out)
    return out.getvalue()


def drawn(frame):
    return " ".join("".join(text for text, _ in fit(line, 140)) for line in frame.lines)


def check_screen(view, launch, whole):
    """The screen's totals cover a launch's life, and a report's what was watched, so both say which they cover."""
    if view.totals.period == launch.totals.period:
        assert view.totals == launch.totals
        assert view.time._asdict() == same(launch.time._asdict())
        assert view.cache_hit_rate == same(launch.cache.hit_rate)
        assert view.latencies == launch.latency_s
    assert view.missed_seconds == same(launch.cache.seconds_lost or 0.0)
    assert view.fit == launch.fits
    if (pool := samples.pool_of(view)).requests:
        depths = [group.decode and group.decode.value for group in samples.by_depth(pool)[1].values()]
        assert depths == same([row.decode_tps for row in launch.by_depth])
        streams = [group.acceptance and group.acceptance.value for group in samples.by_streams(pool).values()]
        assert streams == same([row.acceptance for row in launch.by_concurrency])
    if view.basis == "whole log":
        check_whole_log(view, launch, whole)


def check_whole_log(view, launch, text):
    overall = launch.overall
    assert view.rates[1:5] == same(
        (overall.decode_tps, overall.steps_per_s, overall.tokens_per_step, overall.acceptance)
    )
    assert list(view.by_position) == same(launch.acceptance_by_position)
    assert (view.ceiling and view.ceiling.share) == same(launch.ceiling.share)
    if overall.prefill_tps:
        assert view.prefill_tps == same(overall.prefill_tps)
        assert view.ttft_s == same(launch.statistics["ttft_s"].mean)
    if overall.decode_tps:
        assert f"{units.rate(overall.decode_tps)} tok/s" in drawn(decode(view, Room(60, 3), ViewState()))
    if text is not None:
        if overall.decode_tps:
            assert re.search(rf"Decode +~?{units.rate(overall.decode_tps)} tok/s", text)
        if share := re.search(r"(\S+%) prompt read again", drawn(time_bar(view, Room(140, 1)))):
            assert re.search(rf"Reading prompt again .* {share[1]}", text)
        if share := re.search(r"(\S+%) stalled", drawn(time_bar(view, Room(140, 1)))):
            assert re.search(rf"of that, stalled .* {share[1]}", text)
        if launch.time.queued_s is None:
            assert view.felt_ttft_s == same(launch.time.felt_ttft_s)


def check_exporter(run, server):
    found = {
        (sample.name, sample.labels.get("status")): sample.value
        for family in Exporter(run).collect()
        for sample in family.samples
        if sample.labels.get("server") == server.name
    }
    totals = server.totals
    time = server.time
    is_timed = bool(server.requests) and totals.generated_tokens is not None
    expected = {
        "generated_tokens": totals.generated_tokens,
        "prompt_tokens_processed": totals.prompt_tokens_processed,
        "prompt_tokens_cached": totals.prompt_tokens_cached,
        "draft_tokens": totals.draft_generated,
        "draft_accepted_tokens": totals.draft_accepted,
        "decode_seconds": time.decode_s,
        "busy_seconds": time.busy_s,
        "prefill_new_seconds": time.prefill_new_s,
        "reprocessing_seconds": time.prefill_repeated_s,
        "decode_stalled_seconds": time.stalled_s,
        "cache_save_seconds": time.cache_save_s,
        "load_seconds": time.load_s,
        "reprocessed_tokens": server.cache.missed_tokens,
    }
    for name, value in expected.items():
        # A log of intervals gives the exporter only some of these.
        if value is not None and (is_timed or (f"llmtop_{name}_total", None) in found):
            assert found[f"llmtop_{name}_total", None] == same(value), name
    assert found.get(("llmtop_requests_total", "completed")) == totals.completed


def check_plot(measured, server):
    if (timeline := timeline_of(measured, server, ())) and timeline.samples.are_requests:
        plotted = [catalogue.DECODE.in_pace(sample.pace) for sample in timeline.samples.all]
        listed = [one.decode_tps for one in server.requests if one.status == "completed" and one.generated_tokens]
        assert sorted(plotted) == same(sorted(filter(None, listed)))
    for curve in depth_curves(measured, server):
        assert {rate for _, rate in curve.bands} <= {row.decode_tps for row in server.setups[curve.setup].by_depth}


def check_history(run, measured, server):
    sighter = Sighter(run)
    for sighting in sighter.sight(sighter.changed(lambda one, _: one is measured.server), "run"):
        launch = server.launches[sighting.entry.number - measured.launches[0].number]
        assert sighting.entry.totals == to_json(launch.totals)
        assert sighting.entry.overall == to_json(launch.overall)


def check_comparison(run):
    try:
        side = side_of(0, "run", run, 0, ())
    except UserError:
        return
    comparison = compare([side, side])
    for figure in (
        catalogue.DECODE,
        catalogue.STEPS,
        catalogue.TOKENS_PER_STEP,
        catalogue.ACCEPTANCE,
        catalogue.AGGREGATE,
        catalogue.PREFILL,
    ):
        assert comparison.overall[figure.key].values[0] == same(figure.read(side.figures.overall)), figure.key
    assert comparison.overall["cache_hit_rate"].values[0] == same(side.figures.cache.hit_rate)
    if side.pool.requests and side.figures.time.busy_s:
        for part in catalogue.TIME_PARTS:
            mean_s = comparison.time_per_request[part.key].values[0]
            assert mean_s * side.figures.totals.completed == same(part.read(side.figures.time)), part.key


def check_formats(report):
    rows = list(csv.DictReader(io.StringIO(written(report, "csv"))))
    requests = [request for server in report.servers for request in server.requests]
    assert [float(row["decode_tps"] or 0) for row in rows] == [round(one.decode_tps or 0, 6) for one in requests]
    assert written(from_json(Report, to_json(report)), "markdown") == written(report, "markdown")


@pytest.mark.parametrize("make_run", EVERY_RUN)
def test_outputs_agree(make_run):
    run = make_run()
    report = report_of(run)
    is_one_launch = sum(len(server.launches) for server in report.servers) == 1
    text = written(report, "text") if is_one_launch else None
    for measured, server in zip(measured_servers(run.session), report.servers, strict=True):
        view = view_of(run, measured.server)
        check_screen(view, server.launches[view.launch - measured.launches[0].number], text)
        check_plot(measured, server)
        check_history(run, measured, server)
        if all(launch.totals.source == "log" for launch in server.launches):
            check_exporter(run, server)
    check_comparison(run)
    check_formats(report)
