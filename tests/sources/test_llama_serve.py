"""`llama serve`, on a stand-in process: Python under the name `llama`, with a script named as the subcommand."""

import subprocess
import sys

import psutil
import pytest

from llmtop.sources.discovery import find_servers
from llmtop_parsers.command import engine_of_command, parse_command
from tests.support.tools import free_port, llmtop, wait_for

SCRIPT = """
import json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

ANSWERS = {
    "/v1/models": {"object": "list", "data": [{"id": "tiny.gguf", "owned_by": "llamacpp"}]},
    "/props": {"model_path": "tiny.gguf", "total_slots": 1, "is_sleeping": False},
    "/slots": [{"id": 0, "n_ctx": 512, "is_processing": False}],
}

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        with open("asked", "a") as asked:
            print(path, self.headers["Authorization"], file=asked)
        body = json.dumps(ANSWERS.get(path, {})).encode()
        self.send_response(200 if path in ANSWERS else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

server = HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler)
open("asked", "w").close()
server.serve_forever()
"""


@pytest.fixture
def llama(tmp_path):
    started = []

    def start(subcommand, *flags):
        port = free_port()
        (tmp_path / "llama").symlink_to(sys.executable)
        (tmp_path / subcommand).write_text(SCRIPT)
        with (tmp_path / "server.log").open("w") as log:
            command = [tmp_path / "llama", subcommand, "--port", str(port), *flags]
            started.append(subprocess.Popen(command, cwd=tmp_path, stderr=log))
        wait_for((tmp_path / "asked").exists)
        return psutil.Process(started[-1].pid), port

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("subcommand", ["serve", "server"])
def test_it_is_discovered_with_all_that_its_process_tells(llama, subcommand, tmp_path):
    process, port = llama(subcommand, "--api-key", "secret", "-ub", "64", "--sleep-idle-seconds", "5")
    (server,) = find_servers(lambda: [process])
    assert (server.engine, server.endpoint.port, server.api_key) == ("llama.cpp", port, "secret")
    assert server.log.names == (str(tmp_path / "server.log"),)
    assert server.family() == [process]
    assert server.launch.sleeps and ("--ubatch-size", "64") in server.launch.settings


@pytest.mark.parametrize(("flags", "is_polled"), [((), True), (("--sleep-idle-seconds", "5"), False)])
def test_it_is_left_to_sleep(llama, tmp_path, flags, is_polled):
    _, port = llama("serve", "--api-key", "secret", *flags)
    llmtop("record", str(port), "--interval", "0.1", "--duration", "1.5", "-o", tmp_path / "run.jsonl")
    asked = (tmp_path / "asked").read_text()
    assert "/props Bearer secret" in asked
    assert ("/slots" in asked) == is_polled


@pytest.mark.parametrize("words", ["", "cli", "cli -p serve", "bench", "download server", "stack run"])
def test_other_subcommands_are_no_servers(words):
    assert engine_of_command("llama", ["/usr/bin/llama", *words.split()]) is None


def test_the_default_section_of_a_config_wins_over_the_star():
    config = "batch-size = 1\n[*]\nbatch-size = 2\nthreads = 3\n[other]\nthreads = 4"
    assert parse_command([], {}, config_texts=[config]).settings == (("--batch-size", "1"), ("--threads", "3"))


@pytest.mark.parametrize(
    ("hosts", "host"), [("::1, 127.0.0.1", "::1"), ("a.sock,::1", "::1"), ("a.sock,", "a.sock"), (",", None)]
)
def test_a_list_of_hosts(hosts, host):
    assert parse_command(["llama", "serve", "--host", hosts], {}).host == host


def test_the_models_path_is_known_and_is_no_setting():
    launches = [
        parse_command(["llama", "serve", "-m", "a/b.gguf"], {"LLAMA_ARG_MODEL": "other"}),
        parse_command([], {"LLAMA_ARG_MODEL": "a/b.gguf"}, config_texts=["model = other"]),
        parse_command([], {}, config_texts=["model = a/b.gguf"]),
    ]
    assert {(launch.model_path, launch.settings) for launch in launches} == {("a/b.gguf", ())}
