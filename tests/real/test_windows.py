"""The commands and the screen on a Windows Python, under Wine."""

import json
import signal

import pytest

from tests.support import wine as support
from tests.support.logs import capture_log, capture_text, request_lines
from tests.support.stand_in import llama_routes
from tests.support.terminal import Terminal
from tests.support.tools import llmtop as on_linux
from tests.support.tools import missing, picked, report, wait_for
from tests.support.wine import windows_path

# One worker runs them all, so that Wine is set up once.
pytestmark = [pytest.mark.real, pytest.mark.untimed, pytest.mark.xdist_group("wine")]

CAPTURE = "2026-12-mtp-drop"
BENCHMARK = """
import subprocess, sys, httpx
for name in ("größe 1", "größe 2"):
    subprocess.run([sys.executable, "-m", "llmtop", "mark", name], check=True)
    body = {"prompt": "bal der", "n_predict": 20, "ignore_eos": True}
    httpx.post(sys.argv[1] + "/completion", json=body, trust_env=False, timeout=60).raise_for_status()
"""
# Wine gives a console no keys unless the first process has the terminal as its input.
PIPELINE = """
import subprocess, sys
sys.exit(subprocess.run([sys.executable, "-m", "llmtop", "-", "--no-history"], input=sys.argv[1].encode()).returncode)
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    if not support.is_installed():
        missing("needs Wine and a Windows Python; install wine and wine64, then run scripts/install-programs")
    started = support.Wine(tmp_path_factory.mktemp("wine"))
    try:
        started.start()
        yield started
    finally:
        started.close()


@pytest.fixture
def llmtop(wine, tmp_path):
    def run(*arguments, status=0, **options):
        done = wine.python("-m", "llmtop", *arguments, cwd=tmp_path, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


def test_a_report_is_the_same_as_on_linux(llmtop):
    expected = report(capture_log(CAPTURE))["servers"][0]["totals"]
    piped = llmtop("report", "-", "--format", "json", input=capture_text(CAPTURE).encode())
    assert json.loads(piped.stdout)["servers"][0]["totals"] == expected
    assert (
        llmtop("report", windows_path(capture_log(CAPTURE))).stdout.split()
        == on_linux("report", capture_log(CAPTURE)).stdout.split()
    )


def test_doctor_prints_utf_8_and_says_which_gpus_it_cannot_read(llmtop, stand_in):
    said = " ".join(llmtop("doctor", stand_in(llama_routes()).url).stdout.split())
    assert "✓ server llama.cpp" in said
    assert "No NVIDIA driver was found; on Windows, llmtop cannot read AMD or Intel GPUs." in said


def test_only_a_program_gets_the_hint_about_commands(llmtop, tmp_path):
    for name in ("notes.txt", "bench.bat"):
        (tmp_path / name).write_text("echo hello\n")
    assert "put --" not in llmtop("record", "-o", "run.gz", "notes.txt", status=2).stderr
    assert "put --" in llmtop("record", "-o", "run.gz", "bench.bat", status=2).stderr


def test_a_marked_benchmark_is_recorded_and_kept_in_the_history(llmtop, llama_server, tmp_path):
    server = llama_server().ready()
    command = (windows_path(support.PYTHON), "-c", BENCHMARK, server.url)
    done = llmtop("record", "-o", "run.gz", "--format", "json", server.url, windows_path(server.log), "--", *command)
    expected = {"completed": 2, "generated_tokens": 40}
    assert done.stderr == ""
    assert picked(json.loads(done.stdout)["servers"][0]["totals"], expected) == expected
    reopened = json.dumps(report(tmp_path / "run.gz"), ensure_ascii=False)
    assert "größe 1" in reopened and "größe 2" in reopened
    launches = json.loads(llmtop("history", "--format", "json").stdout)["launches"]
    assert [picked(launch["totals"], expected) for launch in launches] == [expected]
    kept = json.loads(llmtop("report", "@last", "--format", "json").stdout)
    assert picked(kept["servers"][0]["totals"], expected) == expected


def test_the_screen_follows_a_log_that_is_rotated_while_open(wine, stand_in, tmp_path):
    url = stand_in(llama_routes()).url
    done = wine.python("-m", "tests.support.windows_scenes", "screen_follows_a_rotated_log", url, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("scene", ["discovery_finds_ollamas_log_and_a_remote_pipe", "history_is_pruned_and_rebuilt"])
def test_a_scene_inside_windows(wine, tmp_path, scene):
    done = wine.python("-m", "tests.support.windows_scenes", scene, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_screen_reads_a_pipe_and_takes_keys_from_the_console(wine):
    lines = "".join(f"{line}\n" for line in request_lines(1, 0))
    with Terminal("-c", PIPELINE, lines, command=("wine", support.PYTHON), environment=wine.environment) as screen:
        # Wine's console breaks lines anywhere.
        wait_for(lambda: "50.0" in "".join(screen.text.split()), 90)
        screen.press("q")
        assert screen.process.wait(60) == 0


def test_ctrl_c_ends_a_recording_in_good_order(wine, stand_in, tmp_path):
    server = stand_in(llama_routes())
    arguments = ("-m", "llmtop", "record", server.url, "--no-history", "-o", windows_path(tmp_path / "run.gz"))
    with Terminal(*arguments, command=("wine", support.PYTHON), environment=wine.environment) as terminal:
        wait_for(lambda: [seen.path for seen in server.seen].count("/metrics") >= 2, 90)
        # Wine passes this on as the Ctrl-C event of Windows.
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait(60) == 0
        terminal.shows("tiny")
