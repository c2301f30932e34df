"""A real Ollama, in a network namespace that has only loopback."""

import json
import shlex
import subprocess

import pytest

from tests.support.llama import PROGRAMS, model
from tests.support.tools import LLMTOP, missing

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


def test_ollama_is_found_and_tells_what_is_loaded(tmp_path, monkeypatch):
    isolated = ["unshare", "--net", "--map-root-user"]
    if (
        not (PROGRAMS / "ollama/bin/ollama").exists()
        or subprocess.run(["sh", "-c", f"{shlex.join(isolated)} ip link"]).returncode
    ):
        missing("needs Ollama from scripts/install-programs, ip, and the right to make a network namespace")
    monkeypatch.setenv("PATH", str(PROGRAMS / "ollama/bin"), prepend=":")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OLLAMA_NO_CLOUD", "1")
    (tmp_path / "Modelfile").write_text(f"FROM {model('dense')}\n")
    command = [*isolated, "bash", "-c", SCRIPT.format(llmtop=shlex.join(LLMTOP))]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    empty, unloaded, loaded = (json.loads(line)["servers"] for line in done.stdout.splitlines())
    assert [(server["engine"], server["model"]) for server in empty + unloaded] == [("ollama", None)] * 2
    assert [(server["model"], server["rig"]["offload"]["on_gpu"]) for server in loaded] == [("tiny:latest", 0)]
    assert loaded[0]["rig"]["build"].startswith("0.")
