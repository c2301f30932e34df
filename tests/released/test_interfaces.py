"""A release's flags, JSON keys, CSV columns, config keys and metric names all still work."""

import json
import re

import pytest

from llmtop.exporter import Exporter
from llmtop.findings.settings import parse_settings
from llmtop.recording import Recording
from tests.released.test_python_names import CALLS, RELEASED
from tests.support.logs import new_run
from tests.support.tools import llmtop, report

OFFERED = json.loads((RELEASED / "offered.json").read_text())
RECORDING = RELEASED / "run.jsonl.gz"
# The release counted the re-reading of four-token prompts as a loss.
CORRECTED = {"missed_tokens", "seconds_lost"}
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


@pytest.mark.parametrize("command", OFFERED["flags"])
def test_flags(command):
    done = llmtop(*command.split(), "--help")
    assert done.returncode == 0 and set(OFFERED["flags"][command]) <= set(re.findall(r"--[\w-]+", done.stdout))


def test_the_recording_opens_whole_and_gives_the_same_figures():
    old = json.loads((RELEASED / "report.json").read_text())
    new = report(RECORDING)
    assert key_paths(old) <= key_paths(new)
    assert new["notices"] == new["servers"][0]["notices"] == []
    figures = dict(leaves(new))
    for path, value in leaves(old):
        if path[0] in ("servers", "gpus") and value not in ([], {}) and path[-1] not in CORRECTED:
            assert figures[path] == pytest.approx(value), path


def test_the_comparisons_keys():
    new = json.loads(llmtop("compare", RECORDING, RECORDING, "--format", "json").stdout)
    assert key_paths(json.loads((RELEASED / "compare.json").read_text())) <= key_paths(new)


def test_csv_columns_keep_their_places():
    old_header = (RELEASED / "report.csv").read_text().splitlines()[0]
    assert llmtop("report", RECORDING, "--format", "csv").stdout.startswith(old_header)


def test_config_keys():
    thresholds = CALLS["llmtop.findings.settings:Settings"][1:]
    lines = [f"mute = {json.dumps(KINDS.split())}", "[thresholds]", *(f"{key} = 0.25" for key in thresholds)]
    settings = parse_settings("\n".join(lines))
    assert settings.mute == set(KINDS.split())
    assert [getattr(settings, key) for key in thresholds] == [0.25] * 8


def test_metric_names():
    run = new_run()
    exporter = Exporter(run)
    served = set()
    for record in Recording(RECORDING).records():
        run.apply(record)
        for family in exporter.collect():
            served |= {family.name, *(sample.name for sample in family.samples)}
    assert set(OFFERED["metrics"]) <= served
