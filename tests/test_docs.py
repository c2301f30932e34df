"""The manual against the product."""

import re

import pytest

from llmtop.exporter import Exporter
from llmtop.findings.registry import KINDS
from llmtop.findings.settings import Settings, parse_settings
from llmtop.playback.demo import DEMO
from llmtop_parsers.engines import ENGINES
from tests.support.logs import new_run
from tests.support.recordings import simulated_records
from tests.support.tools import REPOSITORY, llmtop

PAGES = {path: path.read_text() for path in (REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md"))}


def page(name):
    return PAGES[REPOSITORY / "docs" / f"{name}.md"]


@pytest.mark.parametrize(
    "command", ["", "demo", "doctor", "report", "record", "bench", "compare", "history", "mark", "export"]
)
def test_every_option_is_described(command):
    options = set(re.findall(r"^  (--[\w-]+)", llmtop(*command.split(), "--help").stdout, re.MULTILINE))
    assert options and options - {"--version"} <= set(re.findall(r"--[\w-]+", "".join(PAGES.values())))


def test_every_command_is_described():
    commands = re.findall(r"^  (llmtop \w+) ", llmtop("--help").stdout, re.MULTILINE)
    manual = "".join(PAGES.values())
    assert "llmtop history" in commands and [command for command in commands if command not in manual] == []


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            headings = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.MULTILINE)
            assert linked.exists() and anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]


def test_every_kind_has_its_rule_and_the_settings_shown_are_the_defaults():
    assert set(KINDS) == set(re.findall(r"^\| `(\w+)` \|", page("findings"), re.MULTILINE))
    assert parse_settings(page("findings").split("```")[1].removeprefix("toml")) == Settings(
        frozenset({"power_capped"})
    )


def test_every_kind_says_whether_its_fix_was_tried():
    table = page("findings").partition("### Which fixes were tried")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(KINDS) - {"improved"}


def test_every_route_is_listed():
    assert {route.path for engine in ENGINES.values() for route in engine.routes} <= set(page("engines").split("`"))


def test_every_metric_is_listed():
    run = new_run()
    for record in simulated_records(DEMO, 130):
        run.apply(record)
    served = {re.sub(r"^llmtop_(gpu_)?", "", family.name) for family in Exporter(run).collect()}
    assert len(served) > 40 and served <= set(re.findall(r"`(\w+?)(?:_total)?[`{]", page("prometheus")))
