import contextlib
import gzip
from datetime import UTC, datetime

import pytest

import llmtop
from llmtop import records as rec
from llmtop.simulation import Conditions
from llmtop_parsers.events import Idle
from llmtop_parsers.stream import Entry
from tests.support import tools
from tests.support.logs import request_lines
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.stand_in import StandIn, llama_routes

EPOCH = 1.8e9
IDLE = "srv  update_slots: all slots are idle"


def at(seconds):
    return datetime.fromtimestamp(EPOCH + seconds, UTC)


def launch(model, start):
    return [
        (start, f"srv    load_model: loading model '/models/{model}.gguf'"),
        (start + 1, "main: server is listening on http://127.0.0.1:8080"),
    ]


def request(task, start, seconds=4.0, **options):
    first, *rest = (line.split(" I ", 1)[1] for line in request_lines(task, 0, seconds=seconds, **options))
    return [(start, first), *((start + seconds, line) for line in rest)]


def docker_log(path, *parts, stamp="%Y-%m-%dT%H:%M:%S.%f000Z"):
    lines = sorted((line for part in parts for line in part), key=lambda line: line[0])
    path.write_text("".join(f"{at(time).strftime(stamp)} {text}\n" for time, text in lines))
    return path


@pytest.fixture
def two_launches(tmp_path):
    return docker_log(
        tmp_path / "server.log",
        launch("old", 0),
        request(1, 10, tokens=1000),
        launch("new", 100),
        request(1, 110, tokens=500),
        request(2, 200, tokens=200),
        request(3, 300, seconds=2.0, tokens=200),
    )


def test_totals_rates_and_time_cover_the_period_and_the_model_is_kept(two_launches):
    summary = llmtop.report(two_launches, since=at(150))
    (server,) = summary["servers"]
    assert datetime.fromisoformat(summary["since"]) == at(150)
    assert [one["model"] for one in server["launches"]] == ["new"]
    assert datetime.fromisoformat(server["started_at"]) == at(100)
    assert (server["totals"]["completed"], server["totals"]["generated_tokens"]) == (2, 400)
    assert server["time"]["decode_s"] == pytest.approx(6)
    assert server["overall"]["decode_tps"] == pytest.approx(400 / 6, rel=0.01)


def test_a_period_that_holds_everything_changes_nothing(two_launches):
    assert llmtop.report(two_launches, since=at(-5)) | {"since": None} == llmtop.report(two_launches)


def test_a_request_that_runs_into_the_period_counts_whole(two_launches):
    (server,) = llmtop.report(two_launches, since=at(202))["servers"]
    assert [datetime.fromisoformat(one["started_at"]) for one in server["requests"]] == [at(200), at(300)]


def test_an_empty_period_says_so(two_launches):
    done = tools.llmtop("report", two_launches, "--since", at(999).isoformat())
    assert f"only what came since {at(999).astimezone():%Y-%m-%d %H:%M:%S}" in done.stdout
    assert "No work was done in this period." in done.stdout


def test_a_restart_after_the_cut_is_a_new_launch_though_no_line_said_ready(tmp_path):
    log = docker_log(tmp_path / "a.log", launch("old", 0)[:1], request(1, 10), launch("new", 100), request(1, 110))
    (server,) = llmtop.report(log, since=at(50))["servers"]
    assert [(one["model"], one["has_work"]) for one in server["launches"]] == [("old", False), ("new", True)]


def test_stamps_with_no_zone_are_read_as_local_and_the_report_says_so(tmp_path, monkeypatch):
    log = docker_log(tmp_path / "a.log", request(1, 10), request(2, 200), stamp="%Y-%m-%dT%H:%M:%S.%f")
    monkeypatch.setenv("TZ", "JST-9")
    summary = tools.report(log, "--since", f"{at(100):%Y-%m-%dT%H:%M:%S}")
    assert summary["servers"][0]["totals"]["completed"] == 1
    assert "no time zone" in summary["notices"][0]


@pytest.mark.parametrize(
    ("stamp", "cause"), [("", "has no times"), ("%b %d %H:%M:%S host llama-server[1]:", "no full date")]
)
def test_a_log_that_cannot_be_dated_is_refused(tmp_path, stamp, cause):
    with pytest.raises(llmtop.UserError, match=cause):
        llmtop.report(docker_log(tmp_path / "a.log", request(1, 10), stamp=stamp), since="2h")


def test_a_poll_does_not_date_a_log_that_has_no_year(tmp_path):
    log = docker_log(tmp_path / "a.log", request(1, 10), stamp="%b %d %H:%M:%S host llama-server[1]:")
    with contextlib.closing(StandIn(llama_routes())) as server, pytest.raises(llmtop.UserError, match="no full date"):
        llmtop.report(server.url, log, since="2h")


def test_a_recording_needs_no_dates_for_earlier_lines_that_tell_of_no_work(tmp_path):
    records = list(simulated_records(scenario(), 30))
    first = next(one for one in records if isinstance(one, rec.LogEntries))
    records.insert(records.index(first), first._replace(entries=(Entry(EPOCH - 5, "", "", IDLE, Idle()),)))
    path = write_recording(tmp_path / "run.jsonl.gz", records)
    assert llmtop.report(path, since=at(-60))["servers"][0]["totals"] == llmtop.report(path)["servers"][0]["totals"]


def test_a_saved_log_of_uptimes_is_refused(tmp_path):
    (tmp_path / "a.log.gz").write_bytes(gzip.compress("\n".join(request_lines(1, 5)).encode()))
    done = tools.llmtop("report", tmp_path / "a.log.gz", "--since", "2h")
    assert (done.returncode, done.stdout) == (2, "")
    assert "only the time since the server started" in done.stderr


def test_counters_that_were_read_once_are_refused():
    with contextlib.closing(StandIn(llama_routes())) as server, pytest.raises(llmtop.UserError, match="whole life"):
        llmtop.report(server.url, since="1h")


@pytest.mark.parametrize("since", ["soon", 3600])
def test_a_wrong_time_is_refused(two_launches, since):
    with pytest.raises(llmtop.UserError, match="since"):
        llmtop.report(two_launches, since=since)


def capped_early(time):
    return Conditions(speed=0.6, limit_w=230.0) if 60 <= time < 120 else Conditions()


@pytest.mark.parametrize("left_out", [rec.Mark, rec.LogEntries | rec.LogAxis], ids=["with a log", "polls only"])
def test_a_recording_keeps_its_setup_and_drops_earlier_findings_and_gpu_readings(tmp_path, left_out):
    records = [one for one in simulated_records(scenario(capped_early), 240) if not isinstance(one, left_out)]
    if left_out is not rec.Mark:
        records = [one for one in records if not (isinstance(one, rec.Status) and one.source == "log")]
    path = write_recording(tmp_path / "run.jsonl.gz", records)
    whole = llmtop.report(path)
    late = llmtop.report(path, since=at(150))
    assert "power_capped" in [finding["kind"] for finding in whole["findings"]]
    assert not tools.warnings_of(late)
    assert late["gpus"][0]["throttled_s"] == {}
    server = late["servers"][0]
    assert [server[key] for key in ("model", "settings")] == [whole["servers"][0][key] for key in ("model", "settings")]
    early = llmtop.report(write_recording(tmp_path / "early.jsonl.gz", [r for r in records if r.time < EPOCH + 150]))
    before, total = (summary["servers"][0]["totals"]["generated_tokens"] for summary in (early, whole))
    assert server["totals"]["generated_tokens"] == total - before > 0
