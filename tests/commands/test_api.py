import inspect
import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import llmtop
from tests.support import tools
from tests.support.logs import capture_log, capture_text
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.stand_in import llama_routes

LOG = capture_log("2026-12-mtp-drop")
PAGE = (tools.REPOSITORY / "docs/api.md").read_text()


def test_a_report_is_what_the_command_prints(capfd):
    assert llmtop.report(LOG, warmup=2) == llmtop.report(str(LOG), warmup=2) == tools.report(LOG, "--warmup", 2)
    assert capfd.readouterr() == ("", "")


def test_a_comparison_is_what_the_command_prints():
    other = capture_log("2026-12-mtp-steady")
    assert llmtop.compare(LOG, other) == json.loads(tools.llmtop("compare", LOG, other, "--format", "json").stdout)


async def test_it_works_inside_a_running_event_loop():
    assert llmtop.report(LOG)["servers"][0]["totals"]["completed"] > 0


def test_it_watches_off_the_main_thread(stand_in):
    with ThreadPoolExecutor() as pool:
        found = pool.submit(llmtop.report, stand_in(llama_routes()).url, duration=0.3).result()
    assert found["servers"][0]["engine"] == "llama.cpp"


def test_it_installs_no_signal_handler(monkeypatch):
    installed = []
    monkeypatch.setattr(signal, "signal", lambda *arguments: installed.append(arguments))
    assert llmtop.report(LOG, duration=0.1)["servers"] and installed == []


def test_an_interrupt_ends_the_watch(stand_in):
    url = stand_in(llama_routes()).url
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            llmtop.report(url, duration=600)
    finally:
        signal.signal(signal.SIGINT, before)
    assert "llmtop" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    ("sources", "options", "words"),
    [
        (["gone.log"], {}, "no such file"),
        ([__file__], {"duration": 1}, "no line from a server"),
        ([[LOG]], {}, "not list"),
        ([LOG], {"warmup": -1}, "warmup"),
        ([LOG], {"duration": float("nan")}, "duration"),
        ([LOG], {"config": "gone.toml"}, "gone.toml"),
    ],
)
def test_a_mistake_is_a_user_error(sources, options, words):
    with pytest.raises(llmtop.UserError, match=words):
        llmtop.report(*sources, **options)


WRONG_TYPES = {
    "duration": ["1", True],
    "interval": [None, "1"],
    "warmup": [1.0, True, None],
    "max_requests": ["5", None],
    "api_key": [7, {"a": b"SECRET"}, {1: "SECRET"}, {"a": None}],
    "gpu_url": [9877, {"a": 1.5}],
    "log_only": ["no", None],
    "may_sleep": ["no", 0.0],
    "config": [0, False],
    "since": [1790000000, 2.5],
}


@pytest.mark.parametrize("function", [llmtop.report, llmtop.compare])
def test_each_argument_of_a_wrong_type_is_a_user_error_that_names_it(function):
    sources, *options = inspect.signature(function).parameters
    for value in (None, True, 1.5, b"SECRET", {}, *os.scandir(bytes(LOG.parent))):
        with pytest.raises(llmtop.UserError, match=f"^each of the {sources} must be a string or a path"):
            function(LOG, value)
    for name in options:
        for value in (*WRONG_TYPES[name], b"SECRET", ["SECRET"], object()):
            with pytest.raises(llmtop.UserError, match=f"^{name} must be .+, not ") as caught:
                function(LOG, **{name: value})
            assert "SECRET" not in str(caught.value)


def test_importing_the_package_loads_none_of_the_api():
    code = "import sys, llmtop.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "llmtop.cli" in loaded and {"llmtop.api", "asyncio"}.isdisjoint(loaded)


def test_the_page_has_every_name_and_option():
    options = {name for call in (llmtop.report, llmtop.compare) for name in inspect.signature(call).parameters}
    assert {*llmtop.__all__, *options} - {"sources", "runs"} <= set(re.findall(r"`(\w+)", PAGE))


@pytest.mark.parametrize("example", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
def test_the_pages_examples_run(example, stand_in, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.log").write_text(capture_text("2026-12-mtp-drop"))
    write_recording(tmp_path / "off.jsonl.gz", simulated_records(scenario(draft_length=0), 30))
    write_recording(tmp_path / "on.jsonl.gz", simulated_records(scenario(), 30))
    port = stand_in(llama_routes()).url.rpartition(":")[2]
    exec(example.replace("8080", port).replace("duration=60", "duration=0.3"), {})
    assert re.search(r"\d+\.\d|\d+% faster", capsys.readouterr().out)
