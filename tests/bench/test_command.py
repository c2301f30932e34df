"""`llmtop bench` from end to end, on a stand-in server."""

import gzip
import json
import subprocess

import pytest

from llmtop.history.store import Store
from tests.bench.support import SERVER, bench, benched, entries, is_running
from tests.support.tools import free_port, llmtop, wait_for, warnings_of


@pytest.fixture
def diary(tmp_path):
    return tmp_path / "diary"


@pytest.fixture
def running(diary):
    """Starts a stand-in that is not llmtop's, and returns its URL and its process."""
    started = []

    def start(*flags):
        port = free_port()
        started.append(subprocess.Popen([*SERVER, "--port", str(port), "--diary", diary, *map(str, flags)]))
        wait_for(lambda: llmtop("report", port).returncode in (0, None) or "--api-key" in flags)
        return f"http://127.0.0.1:{port}", started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_sweep_from_the_command_to_the_post_and_the_history(tmp_path, diary):
    recording = tmp_path / "run.gz"
    flags = ["--rate", "{r}", "--diary", diary, "--api-key", "SECRET-KEY"]
    done = bench("-L", "r", "100,150", "--format", "json", "-o", recording, server=flags)
    found = json.loads(done.stdout)
    assert (done.returncode, found["best"], found["settled"], found["rounds"]) == (0, 1, True, 3)
    assert [run["parameters"] for run in found["runs"]] == [{"r": "100"}, {"r": "150"}]
    assert [run["cells"][0]["decode_tps"] for run in found["runs"]] == pytest.approx([100, 150])
    assert [line.partition(";")[0] for line in done.stderr.splitlines()] == [
        f"llmtop: round {n}: r=150 150 tok/s, r=100 −33%{' dropped' * (n == 3)}" for n in (1, 2, 3)
    ]

    launches = entries(diary, "started")
    assert [launch["rate"] for launch in launches] == [100, 150] * 3
    assert not any(is_running(launch["pid"]) for launch in launches)
    sent = [[one["body"] for one in entries(diary, "body") if one["pid"] == launch["pid"]] for launch in launches]
    assert sent[0] == sent[1] != sent[2] == sent[3]
    assert len({body["messages"][0]["content"][:8] for body in sent[0]}) == len(sent[0]) == 9

    for source in (recording, "@last"):
        again = json.loads(llmtop("compare", source, "--format", "json").stdout)
        assert [(run["rate"], run["cells"]) for run in again["runs"]] == [
            (r["rate"], r["cells"]) for r in found["runs"]
        ]
        assert again["conclusion"] == found["conclusion"]
    beside = json.loads(llmtop("compare", recording, "@last", "--format", "json").stdout)
    assert [run["rate"] for run in beside["runs"]] == [found["runs"][1]["rate"]] * 2
    post = llmtop("compare", recording, "--format", "markdown").stdout
    assert post.startswith("r=150 wins, at 150 tok/s") and "| r=150 | 150 ± " in post and "| +50% |" in post
    assert post.endswith(" chat_server.py --rate {r} --diary diary --api-key YOUR_API_KEY\n")
    assert "SECRET" not in gzip.decompress(recording.read_bytes()).decode() + post + done.stdout

    (entry,) = Store().launches()
    assert (entry.bench, entry.profile) == ("bench: r=150 is fastest of 2", None)
    assert "r=150 is fastest" in llmtop("history").stdout
    assert warnings_of(json.loads(llmtop("report", "@last", "--format", "json").stdout)) == set()


def test_each_setup_that_fails_is_a_row_with_its_reason_and_the_rest_go_on():
    flags = ["--fault", "{fault}", "--api-key", "SECRET-KEY"]
    found = benched("-L", "fault", "no-load,refuses,crashes,cuts,none", "--depth", "200,2k", server=flags)
    assert [run.get("failure") for run in found["runs"]] == [
        "before it served, the command ended with status 1: failed to open 'big one.gguf' with key YOUR_API_KEY",
        "in the warm-up, a request was refused (HTTP 500)",
        "the server was ended by SIGKILL",
        "the server cut a prompt down to 300 tokens",
        None,
    ]
    assert (found["best"], found["settled"]) == (4, True)
    assert [cell["decode_tps"] for cell in found["runs"][2]["cells"]] == [pytest.approx(100), None]
    assert "crashes failed at depth 2k: the server was ended by SIGKILL." in found["warnings"]


def test_a_ladder_has_a_line_for_each_setup_and_tells_where_the_loser_is_ahead(tmp_path):
    plot = tmp_path / "ladder.svg"
    flags = ["--rate", "{r}", "--deep-rate", "{d}"]
    script = f"case $0 in fast) r=200 d=40;; *) r=100 d=60;; esac; exec {' '.join([*SERVER, *flags])}"
    script = script.replace("{r}", "$r").replace("{d}", "$d")
    options = ["-L", "build", "even,fast", "--depth", "1k,2k", "--format", "markdown", "--plot", plot]
    post = bench(*options, "--", "sh", "-c", script, "{build}").stdout
    assert "| tok/s at depth | 1k | 2k |  |" in post and "| fast | 200, +100% | 40.0, −33% |  |" in post
    assert post.startswith("even wins, at 75.0 tok/s") and "fast is ahead of even at depth 1k (+100%)." in post
    assert len(post.splitlines()) <= 14 and "+100%" in plot.read_text()


def test_prefill_breaks_a_tie():
    found = benched("-L", "p", "1000,1300", "--depth", "2k", server=["--prefill", "{p}"])
    assert found["best"] == 1 and "p=1300 wins on prefill, at +30%" in found["conclusion"]
    assert found["runs"][0]["cells"][0]["prompt_tokens"] == pytest.approx(2048, rel=0.03)


def test_a_depth_that_does_not_fit_is_said_before_anything_is_sent(diary):
    done = bench("--depth", "64k", server=["--context", 4096, "--diary", diary])
    assert (done.returncode, entries(diary, "body")) == (2, [])
    assert "context of 4,096 tokens has no room for a prompt of 64k" in done.stderr.splitlines()[0]


def test_a_running_server_gets_the_setups_in_turn_and_is_left_running(tmp_path, diary, running):
    url, process = running("--context", 4096)
    (tmp_path / "prompts").write_text("SECRET one\nSECRET two\n")
    options = ["--prompts", "prompts", "--depth", "0,64k", "-o", "run.gz"]
    done = bench("-L", "w", "a b,$(c)", "--setup", "echo {w} >> set", *options, url, cwd=tmp_path)
    assert (tmp_path / "set").read_text() == "a b\n$(c)\n" * 3
    assert "tie: they are level" in done.stdout and "is not undone" in done.stderr and process.poll() is None
    assert max(len(one["body"]["messages"][0]["content"]) for one in entries(diary, "body")) < 200
    assert sum("SECRET two" in str(one) for one in entries(diary, "body")) == 6
    assert "SECRET" not in done.stdout + done.stderr + gzip.decompress((tmp_path / "run.gz").read_bytes()).decode()
    assert "127.0.0.1" not in done.stdout


def test_a_server_with_no_timings_is_timed_by_the_client(running):
    url, _ = running("--fault", "untimed", "--rate", 50, "--models", "one,two")
    assert "name one with --model: one, two" in bench(url).stdout
    found = benched("--model", "two", "--streams", "1,4", "--tokens", 9, "--max-time", 12, url)
    one, four = found["runs"][0]["cells"]
    # A busy machine moves these a lot. test_verdict.py has the exact sums.
    assert 10 < one["decode_tps"] < 100 and one["ttft_s"] > 0.05 and one["prefill_is_estimate"]
    assert four["prefill_tps"] is None and four["aggregate_tps"] > one["aggregate_tps"]


def test_no_load_goes_to_a_server_that_holds_the_commands_port(diary, running):
    url, _ = running()
    flags = ["--port", url.rpartition(":")[2]]
    for options, says in (
        ([], "another program listens on port"),
        ([url], "another server answers at the URL already"),
    ):
        done = bench(*options, server=flags)
        assert done.returncode == 2 and says in done.stderr
    assert entries(diary, "body") == []


def test_the_time_limit_ends_it_and_says_so(diary):
    found = benched("-L", "x", "a,b", "--max-time", "12s", server=["--fault", "stalls", "--diary", diary])
    assert (found["settled"], found["ending"], found["best"]) == (False, "time", None)
    assert "Not settled when --max-time ran out" in found["conclusion"]
    assert not any(is_running(launch["pid"]) for launch in entries(diary, "started"))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("", "give the server's command"),
        ("-- no-such-server", "no such command"),
        ("-L n 1,1 -- true", "a value twice"),
        ("-L n 1,2 -- true {m}", "nothing has {n}, and no -L fills {m}"),
        ("-L a 1,2,3,4,5,6 -L b 1,2,3,4,5 -- true {a} {b}", "30 setups"),
        ("--streams 0 -- true", "--streams takes whole numbers"),
        ("--depth deep -- true", "--depth takes whole numbers"),
        ("--max-time soon -- true", "--max-time takes"),
        ("--load true --streams 4 -- true", "has no {streams}"),
        ("1 2", "bench loads one server"),
        ("-L n 1 2 4 -- true {n}", "with commas"),
        ("-- true {n}", "no -L fills {n}"),
        ("llama-server -m model.gguf", "put -- before"),
        ("-L p 1,2 http://127.0.0.1:{p}", "does not fill a URL"),
    ],
)
def test_a_wrong_request_is_refused_before_anything_runs(arguments, says):
    done = llmtop("bench", *arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and says in done.stderr
