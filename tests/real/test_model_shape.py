"""A model's shape from its header and flags, held against what a real server allocates."""

import asyncio
import os
import re
import subprocess

import psutil
import pytest

from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.monitor import Monitor
from llmtop.recording import Recorder, Recording
from llmtop.run import Run
from llmtop.sources.attachment import Options
from llmtop.sources.spec import Target, parse_endpoint
from tests.model.test_model_shape import launch_of
from tests.support.llama import MTP, model
from tests.support.screen import watching

pytestmark = [pytest.mark.real, pytest.mark.untimed]
CONTEXT = 8192


def read(server, keep=None):
    run = Run(Settings(), Retention())
    options = Options(table=lambda: [psutil.Process(server.process.pid)])
    asyncio.run(Monitor(run, [Target("server", parse_endpoint(server.url))], options, keep).read_once())
    return run.session.servers[0].launch


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
@pytest.mark.parametrize(("kind", "flags"), [("dense", ()), ("mtp", ()), ("mtp", MTP), ("smol", ())])
def test_kv_bytes_per_token_are_within_2_percent_of_what_the_server_logs(llama_server, kind, flags, cache_type):
    # What an MTP head's cache defaults to depends on the build, whose number conda-forge's does not give.
    of_draft = ("-ctkd", cache_type, "-ctvd", cache_type) if flags else ()
    flags = ("-m", model(kind), "-c", CONTEXT, "-ctk", cache_type, "-ctv", cache_type, *flags, *of_draft)
    log = llama_server(*flags, "-lv", 4).ready().log.read_text()
    allocated = sum(map(float, re.findall(r"KV buffer size = +([\d.]+) MiB", log))) * 2**20
    # This one has no log, so only the header and the flags can tell.
    launch = read(llama_server(*flags, output=subprocess.DEVNULL).ready())
    assert launch.shape.source == "header" and launch.loaded.logged.caches() is None
    assert launch.shape.kv_bytes_per_token() == pytest.approx(allocated / CONTEXT, rel=0.02)

    from_log = launch_of(log).shape
    assert from_log.kv_bytes_per_token() == pytest.approx(allocated / CONTEXT, rel=0.02)
    assert from_log.kv_bytes_at(1000) == pytest.approx(launch.shape.kv_bytes_at(1000), rel=0.02)
    assert 0.5 < from_log.weights_read_per_step / launch.shape.weights_read_per_step < 1.001


def test_a_path_relative_to_the_servers_folder_is_read_and_replayed(llama_server, tmp_path, monkeypatch):
    (tmp_path / "here.gguf").symlink_to(model("dense"))
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        server = llama_server("-m", "here.gguf").ready()
    recorder = Recorder(tmp_path / "run.jsonl.gz", overwrite=False)
    live = read(server, recorder.keep).shape
    recorder.close()
    replay = Run(Settings(), Retention())
    for record in Recording(recorder.path).records():
        replay.apply(record)
    assert live.source == "header" and replay.session.servers[0].launch.shape == live


@pytest.mark.parametrize(
    ("replace", "problem"),
    [
        (os.mkfifo, "is not a regular file"),
        (lambda path: path.write_bytes(model("dense").read_bytes()[:5000]), "is cut short"),
        (lambda path: path.symlink_to(model("mtp")), ""),
        (lambda path: None, ""),
    ],
    ids=["pipe", "cut", "another model", "deleted"],
)
def test_a_file_that_is_no_longer_the_model_is_not_believed(llama_server, tmp_path, replace, problem):
    path = tmp_path / "model.gguf"
    path.symlink_to(model("dense"))
    server = llama_server("-m", path).ready()
    path.unlink()
    replace(path)
    launch = read(server)
    assert launch.process.header_problem == problem
    assert launch.shape.source == "log" and launch.shape.kv_bytes_per_token() is None


def test_a_routers_model_is_read(llama_server, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/dense.gguf").symlink_to(model("dense"))
    server = llama_server("--models-dir", tmp_path / "models").ready()
    server.complete(2, model="dense").raise_for_status()
    assert read(server).shape.kv_bytes_per_token() == 4 * 2 * 256 * 2


async def test_the_screen_gets_the_header_and_keeps_one_launch(llama_server):
    server = llama_server("-m", model("dense")).ready()
    async with watching(server.url) as screen:
        session = screen.app.feed.run.session
        await screen.until(lambda: session.servers and (shape := session.servers[0].launch.shape) and shape.caches)
        assert session.servers[0].launch.shape.source == "header" and len(session.servers[0].launches) == 1
