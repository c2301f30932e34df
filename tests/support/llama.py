"""A real llama-server with a tiny model, and a client that remembers what it was told."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import pytest

from tests.support.tools import REPOSITORY, free_port, missing, wait_for

PROGRAMS = Path(os.environ.get("LLMTOP_PROGRAMS") or REPOSITORY / ".programs")
MTP = ("--spec-type", "draft-mtp", "--spec-draft-n-max", "2")
DRAFT_MODEL = ("--draft-max", "3", "--draft-min", "0", "--draft-p-min", "0")
# Why each model could not be downloaded, so that only one test waits to find out.
_unavailable = {}


def program(build):
    return PROGRAMS / f"llama-{build}" / "bin" / "llama-server"


def require(build):
    if not program(build).exists():
        missing(f"llama.cpp b{build} is not installed; run scripts/install-programs")


def model(kind):
    """Kind "smol" is a real chat model, whose weights are downloaded once. The others are made up on the spot.

    A failed download skips the test, in CI too: it is no fault of llmtop's.
    """
    path = PROGRAMS / "models" / f"{kind}.gguf"
    if not path.exists() and kind not in _unavailable:
        _write_model(kind, path)
    if kind in _unavailable:
        pytest.skip(f"the model {kind!r} could not be downloaded: {_unavailable[kind]}")
    return path


def _write_model(kind, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    script = ["smol_model.py"] if kind == "smol" else ["tiny_model.py", kind]
    done = subprocess.run(
        [sys.executable, *script, draft], cwd=REPOSITORY / "tests/lab", capture_output=True, text=True
    )
    if done.returncode == os.EX_UNAVAILABLE:
        _unavailable[kind] = done.stderr.splitlines()[-1]
    else:
        assert done.returncode == 0, done.stderr
        draft.replace(path)


class LlamaServer:
    """Its standard error goes to `log`, unless `output` says otherwise: another file, or a pipe."""

    def __init__(self, log, *flags, build=9222, key=None, output=None, base=("-t", 1, "-np", 1, "-c", 8192)):
        self.log, self.port, self.timings = log, free_port(), []
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [program(build), "--port", self.port, *base]
        self._headers, self._output = {"Authorization": f"Bearer {key}"} if key else {}, output
        self._command += ["--api-key", key] if key else []
        self.start(*flags)

    def start(self, *flags):
        with self.log.open("wb") as log:
            command = list(map(str, [*self._command, *flags]))
            environment = os.environ | {"LLAMA_CACHE": str(self.log.parent / "cache")}
            output = self._output or log
            self.process = subprocess.Popen(
                command, stdout=output, stderr=subprocess.STDOUT, env=environment, start_new_session=True
            )

    def ready(self):
        def healthy():
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(httpx.HTTPError):
                return self.get("/health").status_code == 200

        wait_for(healthy, 60)
        return self

    def get(self, path):
        return httpx.get(self.url + path, headers=self._headers, trust_env=False, verify=False)

    def complete(self, tokens=100, temperature=0.2, prompt="bal der fin", **more):
        body = {"prompt": prompt, "n_predict": tokens, "temperature": temperature, "min_p": 0, "top_p": 1, **more}
        reply = httpx.post(
            self.url + "/completion", json=body, headers=self._headers, timeout=120, trust_env=False, verify=False
        )
        if reply.status_code == 200:
            self.timings.append(reply.json()["timings"])
        return reply

    def complete_with_pause(self, tokens, seconds):
        """Stops the process for `seconds` after the first token. The server counts that as decode time."""
        body = {"prompt": "bal der fin", "n_predict": tokens, "temperature": 0.2, "ignore_eos": True, "stream": True}
        url = self.url + "/completion"
        with httpx.stream("POST", url, json=body, headers=self._headers, timeout=120, trust_env=False) as reply:
            lines = reply.raise_for_status().iter_lines()
            next(lines)
            self.process.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            self.process.send_signal(signal.SIGCONT)
            *_, last = filter(None, lines)
        self.timings.append(json.loads(last.removeprefix("data: "))["timings"])

    def chat(self, messages, tokens=8):
        """Returns the reply, as a message to append."""
        body = {"messages": messages, "max_tokens": tokens, "temperature": 0}
        url = self.url + "/v1/chat/completions"
        reply = httpx.post(url, json=body, headers=self._headers, timeout=120, trust_env=False, verify=False)
        answer = reply.raise_for_status().json()
        self.timings.append(answer["timings"])
        return answer["choices"][0]["message"]

    def in_background(self, *requests):
        """Each request is the arguments of `complete`. They end early if the server is killed."""

        def work():
            with contextlib.suppress(httpx.HTTPError):
                for request in requests:
                    self.complete(*request)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        return thread

    def told(self):
        """The sums of what the client was told, under the report's names."""
        names = {
            "generated_tokens": "predicted_n",
            "prompt_tokens_processed": "prompt_n",
            "draft_accepted": "draft_n_accepted",
            "draft_generated": "draft_n",
        }
        return {ours: sum(timing.get(theirs, 0) for timing in self.timings) for ours, theirs in names.items()}

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, 9)
        self.process.wait()
