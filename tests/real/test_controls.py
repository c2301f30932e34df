"""The flags that a fix may name, against each installed llama-server's own --help."""

import re
import subprocess

import pytest

from llmtop.findings.fixes.configuration import Configuration
from llmtop_parsers.builds import Builds
from llmtop_parsers.engines.llama_cpp.controls import CONTROLS
from tests.support import llama
from tests.support.logs import run_of

pytestmark = [pytest.mark.real, pytest.mark.untimed]
INSTALLED = sorted(
    {8646, 9222, *(int(path.name.removeprefix("llama-")) for path in llama.PROGRAMS.glob("llama-[0-9]*"))}
)


def help_by_flag(build):
    """A flag that was removed is still listed, to say so."""
    llama.require(build)
    text = subprocess.run([llama.program(build), "--help"], capture_output=True, text=True, check=True).stdout
    entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=-)", text) if "has been removed" not in entry)
    return {
        flag: entry for entry in entries for flag in re.findall(r"--[\w-]+", re.match(r"(?:-[\w-]+,? ?)*", entry)[0])
    }


@pytest.mark.parametrize("build", INSTALLED)
def test_every_flag_of_every_fix_is_in_that_builds_help_with_its_default(build):
    offered = help_by_flag(build)
    controls = [one for row in CONTROLS.values() for one in row if one.builds.covers(Builds(build, build))]
    assert len(controls) > 10
    for control in controls:
        assert control.name in offered
        if control.default and control.default.isdecimal():
            assert re.search(rf"default: {control.default}\b", offered[control.name]), offered[control.name]
    assert build < 8646 or "--no-cache-prompt" in offered


@pytest.mark.parametrize("build", INSTALLED)
def test_the_flags_chosen_from_a_builds_own_log_are_in_its_help(build, llama_server):
    server = llama_server("-m", llama.model("dense"), build=build).ready()
    launch = run_of(server.log.read_bytes()).session.servers[0].launch
    configuration = Configuration(launch.setup, "llama.cpp")
    chosen = {control.name for control in map(configuration.control, CONTROLS) if control}
    assert chosen <= help_by_flag(build).keys()
    assert build < 8646 or {"--kv-unified", "--cache-ram", "--fit"} <= chosen
