"""A real llama-bench, before and after."""

import json
import subprocess

import pytest

import llmtop as api
from tests.support import llama
from tests.support.tools import llmtop, missing

# On a busy core, llama-batched-bench may exit before it has printed its last row.
pytestmark = [pytest.mark.real, pytest.mark.alone]


def command(build, *flags, tool="llama-bench"):
    program = llama.program(build).with_name(tool)
    if not program.exists():
        missing(f"llama.cpp b{build} is not installed; run scripts/install-programs")
    return [str(word) for word in (program, "-m", llama.model("dense"), "-t", 1, *flags)]


def test_a_recorded_table_against_another_builds_json(tmp_path):
    """The two differ in the build, the batch size and the format."""
    tests = ("-p", 32, "-n", 4, "-r", 10)
    done = llmtop("record", "-o", tmp_path / "before.gz", "--", *command(8646, *tests, "-ub", 1))
    printed = next(line for line in done.stdout.splitlines() if line.startswith("|") and "pp32" in line)
    after = subprocess.run(command(9222, *tests, "-o", "json"), capture_output=True, check=True).stdout
    (tmp_path / "after.json").write_bytes(after)
    comparison = api.compare(tmp_path / "before.gz", tmp_path / "after.json")
    prompt, generation = comparison["bench"]["rows"]
    assert (prompt["test"], generation["test"]) == ("pp32", "tg4")
    assert prompt["values"] == [float(printed.split("|")[-2].split()[0]), json.loads(after)[0]["avg_ts"]]
    assert prompt["gains"][1]["gain"] == pytest.approx(prompt["values"][1] / prompt["values"][0])
    assert comparison["rig_differences"].keys() == {"n_ubatch", "build"}


@pytest.mark.parametrize("build", [9222, 8646])
def test_batched_bench_is_recorded(build, tmp_path):
    flags = ("-c", 512, "-npp", 8, "-ntg", 4, "-npl", "1,2")
    done = llmtop("record", "-o", tmp_path / "run.gz", "--", *command(build, *flags, tool="llama-batched-bench"))
    rows = {row["test"]: row["tokens_per_s"] for row in api.report(tmp_path / "run.gz")["bench"]["rows"]}
    printed = [line for line in done.stdout.splitlines() if line.startswith("|")][-1].split("|")
    assert (len(rows), rows["tg4 × 2 (pp8)"]) == (6, float(printed[8]))
