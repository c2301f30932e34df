import contextlib
import gzip
import json
import resource

import pytest

from llmtop.playback.demo import DEMO
from llmtop.playback.replay import ReplayPlayback
from llmtop.recording import Recorder, Recording
from llmtop.simulation import Conditions
from tests.support.damage import SAMPLE_RECORDING
from tests.support.logs import capture_text, log_of, new_run
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.screen import showing, watching
from tests.support.stand_in import llama_routes
from tests.support.tools import llmtop, picked, report, warnings_of


async def test_live_and_replayed_reports_are_equal_and_hold_no_secret(stand_in, tmp_path, gpu_state):
    gpu_state("capped-230w")
    server, log, path = stand_in(llama_routes()), tmp_path / "s.log", tmp_path / "run.gz"
    lines = capture_text("b9222-mtp-mixed").splitlines(keepends=True)
    log.write_text("".join(lines[:200]))
    with contextlib.closing(Recorder(path, overwrite=False)) as recorder:
        async with watching(server.url, log, key="SECRET", recorder=recorder) as screen:
            await screen.shows("metrics ●")
            await screen.press("m", "a", "enter")
            with log.open("a") as file:
                file.writelines(lines[200:])
            await screen.until(lambda: "power_capped" in json.dumps(screen.summary["findings"]))
    screen.app.feed.run.finish()
    assert report(path) == json.loads(json.dumps(screen.summary)) and screen.totals["completed"] == 20
    assert b"SECRET" not in gzip.decompress(path.read_bytes())


def test_an_hour_of_one_slot_and_one_gpu_is_under_two_megabytes(tmp_path):
    assert write_recording(tmp_path / "run.gz", simulated_records(scenario(), 3600)).stat().st_size < 2e6


def test_a_power_sweep_needs_no_script(tmp_path):
    def sweep(time):
        limit = (200, 280, 350)[min(2, time // 60)]
        return Conditions(limit_w=limit, speed=limit / 350)

    rows = report(write_recording(tmp_path / "run.gz", simulated_records(scenario(sweep), 180)))["servers"][0][
        "by_power_limit"
    ]
    assert [row["power_limit_w"] for row in rows] == [200, 280, 350]
    assert [row["rate_kept"] for row in rows] == pytest.approx([200 / 350, 280 / 350, 1], rel=0.06)
    assert rows[0]["joules_per_token"] == pytest.approx(195 / rows[0]["aggregate_tps"], rel=0.05)


def test_a_full_disk_keeps_what_was_written(tmp_path):
    (tmp_path / "s.log").write_text(log_of(*({"tokens": 200 + n * 7919 % 1000} for n in range(4000))))
    done = llmtop(
        "record", "s.log", "-o", "run.gz", "--duration", 0.5, cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
    )  # fmt: skip
    assert done.returncode == 2 and "stopped early" in done.stderr
    summary = report(tmp_path / "run.gz")
    assert "cut short" in summary["notices"][0] and 0 < summary["servers"][0]["totals"]["completed"] < 4000


def test_a_file_is_never_overwritten_unasked(tmp_path):
    (tmp_path / "s.log").write_text(log_of({}))
    (tmp_path / "run.gz").write_text("precious")
    record = ("record", "s.log", "--duration", 0.2, "-o")
    assert (
        llmtop(*record, "run.gz", cwd=tmp_path).returncode
        == llmtop(*record, "s.log", "--force", cwd=tmp_path).returncode
        == 2
    )
    assert (tmp_path / "run.gz").read_text() == "precious" and (tmp_path / "s.log").read_text() == log_of({})
    assert llmtop(*record, "run.gz", "--force", cwd=tmp_path).returncode == 0


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.gz").write_bytes(gzip.compress(b'{"format": "llmtop-recording", "version": 99}\n'))
    done = llmtop("report", tmp_path / "run.gz")
    assert done.returncode == 2 and "version 99" in done.stderr and "upgrade" in done.stderr


async def test_replay_plays_seeks_and_jumps_to_a_finding(tmp_path):
    feed = ReplayPlayback(Recording(write_recording(tmp_path / "run.gz", simulated_records(DEMO, 140))), new_run)
    async with showing(feed) as screen:
        await screen.shows("▶ 1×", "header")
        await screen.press(">")
        await screen.shows("▶ 2×", "header")
        await screen.press("space", "j")
        await screen.shows("tokens/step", "headline")
        await screen.press(",", ",")
        await screen.shows("No open findings", "headline")
        await screen.press(*"........")
        await screen.shows("■ 2:20 / 2:20", "header")
        assert "230 W" in screen.panel("headline")


def test_the_sample_of_format_version_1_opens_whole():
    """A real b9222 server with MTP, a stand-in GPU held at 230 W, and a mark. It must never be made anew."""
    summary, told = report(SAMPLE_RECORDING), json.loads(SAMPLE_RECORDING.with_name("version-1.told.json").read_text())
    (server,), (gpu,) = summary["servers"], summary["gpus"]
    assert picked(server["totals"], told) == told and summary["notices"] == server["notices"] == []
    assert (server["model"], server["rig"]["draft_length"], gpu["power_limit_w"]) == ("mtp", 2, 230)
    assert [row["mark"] for row in server["by_mark"]] == [None, "warm-up over"]
    assert warnings_of(summary) == {"power_capped"}


def test_the_sample_of_format_version_2_opens_whole():
    """A real b9222 server with MTP, which two busy loops join on its core. It must never be made anew."""
    summary = report(SAMPLE_RECORDING.with_name("version-2.jsonl.gz"))
    (server,) = summary["servers"]
    assert summary["notices"] == server["notices"] == []
    assert (server["host"]["allowed_cores"], server["host"]["busiest_programs"][0]["name"]) == (1, "spinner")
    assert warnings_of(summary) == {"cpu_contention"}


def test_what_todays_rules_cannot_read_is_counted_and_the_rest_opens(tmp_path):
    lines = [json.loads(line) for line in gzip.decompress(SAMPLE_RECORDING.read_bytes()).splitlines()]
    log = next(line for line in lines if line.get("type") == "log")
    log["entries"] += [[log["time"], "", "", "a line that only an earlier rule matched"]] * 2
    reply = next(line for line in lines if line.get("type") == "reply")
    lines.insert(-1, reply | {"path": "/retired"})
    (tmp_path / "run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    summary = report(tmp_path / "run.jsonl")
    (notice,) = summary["notices"]
    assert "cannot read 3 of" in notice
    assert summary["servers"][0]["totals"] == report(SAMPLE_RECORDING)["servers"][0]["totals"]
