"""A release's flags, JSON keys, CSV columns, config keys, metric names, recording and history all still work."""

import json
import re
import shutil

import pytest

from llmtop.exporter import Exporter
from llmtop.findings.settings import parse_settings
from llmtop.history.store import Store
from llmtop.recording import Recording
from tests.released.releases import FIRST, FOLDERS, having, offered, pinned
from tests.support.logs import new_run
from tests.support.tools import llmtop, picked, report

each_release = pytest.mark.parametrize("release", FOLDERS)
# What a server or a request was, and what the server counted of it. Rates and judgements may be corrected.
OF_A_LAUNCH = ("engine", "model", "started_at", "settings", "totals")
OF_A_REQUEST = ("status", "slot", "generated_tokens", "prompt_tokens_processed", "draft_accepted", "draft_generated")
KINDS = """gpu_lost server_error server_down hardware_slowdown thermal_throttle power_capped low_clocks vram_pressure
    partial_offload acceptance_drop speculation_ineffective step_rate_drop context_overflow prompt_reprocessing
    kv_pressure queueing pcie_degraded"""


def leaves(data, path=()):
    if isinstance(data, dict | list) and data:
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(value, (*path, key))
    else:
        yield path, data


def key_paths(data):
    paths = (tuple(key for key in path if isinstance(key, str)) for path, _ in leaves(data))
    return {path[:length] for path in paths for length in range(len(path) + 1)}


def assert_holds(new, old):
    """Every value of `old` is in `new`, at the same place."""
    old_values = dict(leaves(old))
    new_values = dict(leaves(new))
    assert {path: new_values.get(path, "missing") for path in old_values} == pytest.approx(old_values, rel=1e-9)


def assert_same_work(new, old):
    """Of two reports."""
    assert new["notices"] == []
    for server, old_server in zip(new["servers"], old["servers"], strict=True):
        assert server["notices"] == []
        assert_holds(server, {key: old_server[key] for key in OF_A_LAUNCH if key in old_server})
        for request, old_request in zip(server["requests"], old_server["requests"], strict=True):
            assert picked(request, OF_A_REQUEST) == picked(old_request, OF_A_REQUEST)
    assert [gpu["name"] for gpu in new["gpus"]] == [gpu["name"] for gpu in old["gpus"]]


def recording_of(release):
    return FOLDERS[release] / "run.jsonl.gz"


def printed(*arguments):
    done = llmtop(*arguments, "--format", "json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("release", "command"), [(release, command) for release in FOLDERS for command in offered(release, "flags")]
)
def test_flags(release, command):
    done = llmtop(*command.split(), "--help")
    assert done.returncode == 0 and f"usage: llmtop {command}" in done.stdout
    assert set(offered(release, "flags")[command]) <= set(re.findall(r"--[\w-]+", done.stdout))


@each_release
def test_the_recording_opens_whole_with_the_same_keys_and_totals(release):
    old = pinned(release, "report.json")
    new = report(recording_of(release))
    assert key_paths(old) <= key_paths(new)
    assert_same_work(new, old)


def test_the_first_releases_figures_stay():
    figures = dict(leaves(report(recording_of(FIRST))))
    # The release counted the re-reading of four-token prompts as a loss.
    corrected = {"missed_tokens", "seconds_lost"}
    for path, value in leaves(pinned(FIRST, "report.json")):
        if path[0] in ("servers", "gpus") and value not in ([], {}) and path[-1] not in corrected:
            assert figures[path] == pytest.approx(value), path


@each_release
def test_the_comparisons_keys(release):
    new = printed("compare", recording_of(release), recording_of(release))
    assert key_paths(pinned(release, "compare.json")) <= key_paths(new)


@pytest.mark.parametrize("release", having("history"))
def test_the_history_opens_whole(release):
    shutil.copytree(FOLDERS[release] / "history", Store().folder.path)
    old = pinned(release, "history.json")
    new = printed("history")
    assert key_paths(old) <= key_paths(new)
    for launch, old_launch in zip(new["launches"], old["launches"], strict=True):
        assert_holds(launch, picked(old_launch, ("id", "build", "gpus", "has_recording", *OF_A_LAUNCH)))
        (server,) = printed("report", f"@{launch['id']}")["servers"]
        assert_holds(server, picked(old_launch, OF_A_LAUNCH))
    # The release recorded the same run to its history and to the file.
    assert_same_work(printed("report", "@last"), pinned(release, "report.json"))


@pytest.mark.parametrize("release", having("report.csv"))
def test_csv_columns_keep_their_places(release):
    old_header = (FOLDERS[release] / "report.csv").read_text().splitlines()[0]
    assert llmtop("report", recording_of(release), "--format", "csv").stdout.startswith(old_header)


def test_config_keys():
    thresholds = offered(FIRST, "python")["llmtop.findings.settings:Settings"][1:]
    lines = [f"mute = {json.dumps(KINDS.split())}", "[thresholds]", *(f"{key} = 0.25" for key in thresholds)]
    settings = parse_settings("\n".join(lines))
    assert settings.mute == set(KINDS.split())
    assert [getattr(settings, key) for key in thresholds] == [0.25] * 8


@each_release
def test_metric_names(release):
    run = new_run()
    exporter = Exporter(run)
    served = set()
    for record in Recording(recording_of(release)).records():
        run.apply(record)
        for family in exporter.collect():
            served |= {family.name, *(sample.name for sample in family.samples)}
    assert set(offered(release, "metrics")) <= served
