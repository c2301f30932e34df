"""A real Ollama, in a network namespace that has only loopback."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.support.following import of_kind
from tests.support.llama import PROGRAMS, model
from tests.support.tools import LLMTOP, missing, report, warnings_of

pytestmark = pytest.mark.real
SCRIPT = """
set -e
ip link set lo up
ollama serve > ollama.log 2>&1 &
trap 'kill $!' EXIT
for _ in $(seq 100); do ollama list > /dev/null 2>&1 && break; sleep 0.2; done
{llmtop} report 11434 --format json
ollama create tiny > /dev/null 2>&1
{llmtop} report --format json
ollama run tiny "" < /dev/null > /dev/null 2>&1
{llmtop} report --format json
"""
GENERATING = """
set -e
ip link set lo up
ollama serve > ollama.log 2>&1 &
trap 'kill $!' EXIT
for _ in $(seq 100); do ollama list > /dev/null 2>&1 && break; sleep 0.2; done
ollama create smol > /dev/null 2>&1
{llmtop} record -o run.jsonl.gz 11434 ollama.log -- {python} client.py > /dev/null
{llmtop} doctor 11434 ollama.log > doctor.txt
"""
CLIENT = """
import json, pathlib, httpx

body = {"model": "smol", "stream": False, "options": {"num_predict": 8, "num_thread": 1}}
asked = [("generate", {"prompt": "Hello"})] * 2 + [("chat", {"messages": [{"role": "user", "content": "Hello"}]})]
with httpx.Client(base_url="http://127.0.0.1:11434/api/", timeout=100, trust_env=False) as client:
    replies = [client.post(route, json=body | more).json() for route, more in asked]
pathlib.Path("replies.json").write_text(json.dumps(replies))
"""
CHANGING_CLIENT = """
import json, pathlib, httpx

def ask(client, num_ctx):
    options = {"num_predict": 2, "num_thread": 1, "num_ctx": num_ctx}
    reply = client.post("generate", json={"model": "smol", "prompt": "Hi", "stream": False, "options": options})
    return {"clock_s": reply.elapsed.total_seconds(), **reply.raise_for_status().json()}

with httpx.Client(base_url="http://127.0.0.1:11434/api/", timeout=100, trust_env=False) as client:
    replies = [ask(client, num_ctx) for num_ctx in (1024, 2048, 1536, 512, 1280, 768, 1792, 2048, 2048, 2048, 2048)]
pathlib.Path("replies.json").write_text(json.dumps(replies))
"""
FOLLOWING_A_FIX = """
set -e
ip link set lo up
cat > rounds.sh << 'END'
serve() {{
    env "$@" ollama serve >> ollama.log 2>&1 &
    for _ in $(seq 100); do ollama list > /dev/null 2>&1 && break; sleep 0.2; done
}}
trap 'kill $!' EXIT
serve OLLAMA_CONTEXT_LENGTH=256
ollama create smol > /dev/null 2>&1
{python} client.py before.json
kill $!
wait $!
serve $(cat fix.txt)
{python} client.py after.json
END
touch ollama.log
{llmtop} record -o run.jsonl.gz 11434 ollama.log -- bash -e rounds.sh > /dev/null
"""
LONG_CLIENT = """
import json, pathlib, sys, time, httpx, llmtop
from tests.support.following import of_kind
from tests.support.tools import wait_for

body = {"model": "smol", "prompt": "Name a river. " * 80, "stream": False}
body["options"] = {"num_predict": 2, "num_thread": 1}
with httpx.Client(base_url="http://127.0.0.1:11434/api/", timeout=100, trust_env=False) as client:
    replies = [client.post("generate", json=body).raise_for_status().json() for _ in range(2)]
pathlib.Path(sys.argv[1]).write_text(json.dumps(replies))
if sys.argv[1] == "before.json":
    fix = wait_for(lambda: (of_kind(llmtop.report("run.jsonl.gz"), "context_overflow") or {}).get("fix"))
    pathlib.Path("fix.txt").write_text(" ".join(map("=".join, fix["env"].items())))
"""


BENCHED = """
set -e
ip link set lo up
OLLAMA_CONTEXT_LENGTH=512 ollama serve > ollama.log 2>&1 &
trap 'kill $!' EXIT
for _ in $(seq 100); do ollama list > /dev/null 2>&1 && break; sleep 0.2; done
ollama create tiny > /dev/null 2>&1
{llmtop} bench 11434 --tokens 16 --depth 0,8k --max-time 8 --format json
kill -0 $!
"""


def run_beside_ollama(script, kind, tmp_path, monkeypatch):
    isolated = ["unshare", "--net", "--map-root-user"]
    if (
        not (PROGRAMS / "ollama/bin/ollama").exists()
        or subprocess.run(["sh", "-c", f"{shlex.join(isolated)} ip link"]).returncode
    ):
        missing("needs Ollama from scripts/install-programs, ip, and the right to make a network namespace")
    # Before HOME moves, since the cache of downloads lies under it.
    (tmp_path / "Modelfile").write_text(f"FROM {model(kind)}\n")
    monkeypatch.setenv("PATH", str(PROGRAMS / "ollama/bin"), prepend=":")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OLLAMA_NO_CLOUD", "1")
    command = [*isolated, "bash", "-c", script.format(llmtop=shlex.join(LLMTOP), python=shlex.quote(sys.executable))]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.untimed
def test_ollama_generates_and_its_requests_are_counted(tmp_path, monkeypatch):
    (tmp_path / "client.py").write_text(CLIENT)
    run_beside_ollama(GENERATING, "smol", tmp_path, monkeypatch)
    replies = json.loads((tmp_path / "replies.json").read_text())
    assert all(reply["eval_count"] for reply in replies)
    for source, name in (("run.jsonl.gz", None), ("ollama.log", "SmolLM2 135M Instruct")):
        (server,) = report(tmp_path / source)["servers"]
        totals = server["totals"]
        assert (totals["completed"], totals["failed"], totals["generated_tokens"]) == (len(replies), 0, None)
        assert name in (None, server["model"])
    assert "no counts of generated tokens" in " ".join((tmp_path / "doctor.txt").read_text().split())


def test_reloads_for_each_num_ctx_cost_what_the_client_waited_and_end_once_it_stays_the_same(tmp_path, monkeypatch):
    (tmp_path / "client.py").write_text(CHANGING_CLIENT)
    run_beside_ollama(GENERATING, "smol", tmp_path, monkeypatch)
    reloaded = json.loads((tmp_path / "replies.json").read_text())[1:8]
    stated_s = sum(reply["load_duration"] for reply in reloaded) / 1e9
    clocked_s = sum(one["clock_s"] - (one["prompt_eval_duration"] + one["eval_duration"]) / 1e9 for one in reloaded)
    for source in ("run.jsonl.gz", "ollama.log"):
        (finding,) = (one for one in report(tmp_path / source)["findings"] if one["kind"] == "model_reloads")
        assert finding["evidence"]["reloads"] == len(reloaded)
        assert "num_ctx" in finding["next_step"]
        assert finding["cost_s"] == pytest.approx(stated_s, rel=0.2)
        assert finding["cost_s"] == pytest.approx(clocked_s, rel=0.2)


@pytest.mark.untimed
def test_the_fix_for_a_cut_prompt_as_given_lets_the_model_see_all_of_it(tmp_path, monkeypatch):
    (tmp_path / "client.py").write_text(LONG_CLIENT)
    run_beside_ollama(FOLLOWING_A_FIX, "smol", tmp_path, monkeypatch)
    before, after = (json.loads((tmp_path / f"{name}.json").read_text())[0] for name in ("before", "after"))
    assert before["prompt_eval_count"] <= 256 < 320 < after["prompt_eval_count"]
    summary = report(tmp_path / "run.jsonl.gz")
    assert of_kind(summary, "context_overflow")["fix"]["env"] == {"OLLAMA_CONTEXT_LENGTH": "4096"}
    assert warnings_of(summary) == {"context_overflow"}
    assert "2 → 0 since OLLAMA_CONTEXT_LENGTH 256 → 4096" in of_kind(summary, "improved")["message"]


@pytest.mark.alone
def test_ollama_is_benched_by_its_url(tmp_path, monkeypatch):
    (run,) = json.loads(run_beside_ollama(BENCHED, "dense", tmp_path, monkeypatch))["runs"]
    short, too_deep = run["cells"]
    assert run["model"] == "tiny:latest" and short["decode_tps"] > short["aggregate_tps"] > 0
    assert "context of 512 tokens has no room" in too_deep["failure"]


@pytest.mark.untimed
def test_ollama_is_found_and_tells_what_is_loaded(tmp_path, monkeypatch):
    output = run_beside_ollama(SCRIPT, "dense", tmp_path, monkeypatch)
    empty, unloaded, loaded = (json.loads(line)["servers"] for line in output.splitlines())
    assert [(server["engine"], server["model"]) for server in empty + unloaded] == [("ollama", None)] * 2
    assert [(server["model"], server["rig"]["offload"]["on_gpu"]) for server in loaded] == [("tiny:latest", 0)]
    assert loaded[0]["rig"]["build"].startswith("0.")
