"""The manual against the product."""

import re
from dataclasses import fields

import pytest

from llmtop.exporter import Exporter
from llmtop.findings.registry import KINDS
from llmtop.findings.settings import Settings, parse_settings
from llmtop.playback.demo import DEMO
from llmtop_parsers.engines import ENGINES
from tests.support.logs import capture_log, new_run
from tests.support.recordings import simulated_records
from tests.support.tools import REPOSITORY, llmtop

README = REPOSITORY / "README.md"
PAGES = {path: path.read_text() for path in (README, *(REPOSITORY / "docs").glob("*.md"))}


def page(name):
    return PAGES[REPOSITORY / "docs" / f"{name}.md"]


def section(name, heading):
    _, text = page(name).split(f"\n## {heading}\n")
    return text.partition("\n## ")[0]


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def links_in(path):
    """Yields the file and the anchor of each link on a page."""
    for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", PAGES[path]):
        yield (path.parent / target).resolve() if target else path, anchor


@pytest.mark.parametrize(
    "command", ["", "demo", "doctor", "report", "record", "bench", "compare", "history", "mark", "export"]
)
def test_every_option_is_described(command):
    options = set(re.findall(r"^  (--[\w-]+)", llmtop(*command.split(), "--help").stdout, re.MULTILINE))
    assert options and options <= set(re.findall(r"--[\w-]+", page("commands")))


def test_every_command_is_described():
    commands = re.findall(r"^  (llmtop \w+) ", llmtop("--help").stdout, re.MULTILINE)
    manual = page("commands")
    assert "llmtop history" in commands and [command for command in commands if command not in manual] == []


def test_every_link_leads_somewhere():
    for path in PAGES:
        for linked, anchor in links_in(path):
            headings = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.MULTILINE)
            assert linked.exists() and anchor in ["", *map(anchor_of, headings)], (path.name, linked.name, anchor)


def test_the_readme_leads_to_every_page_and_every_picture_is_used():
    assert set(PAGES) - {linked for linked, _ in links_in(README)} == {README}
    assert set((REPOSITORY / "screenshots").iterdir()) <= {linked for path in PAGES for linked, _ in links_in(path)}


def test_the_source_names_only_pages_that_exist():
    folders = [REPOSITORY / name for name in ("llmtop", "parsers", "widgets", "benchmarks", "scripts")]
    source = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    named = {REPOSITORY / name for name in re.findall(r"docs/\w+\.md", source)}
    assert named and named <= set(PAGES)


def test_the_sample_of_a_report_is_what_the_command_prints():
    sample = page("causes").split("```")[1]
    assert "Findings" in sample and sample in llmtop("report", capture_log("2026-12-mtp-drop")).stdout


def test_every_kind_has_its_rule_and_the_settings_shown_are_the_defaults():
    assert set(KINDS) == set(re.findall(r"^\| `(\w+)` \|", page("findings"), re.MULTILINE))
    assert parse_settings(page("findings").split("```")[1].removeprefix("toml")) == Settings(
        frozenset({"power_capped"})
    )


def test_every_setting_is_described():
    manual = section("commands", "The config file") + section("findings", "Settings")
    assert {field.name for field in fields(Settings)} <= set(re.findall(r"\w+", manual))


def test_every_kind_says_whether_its_fix_was_tried():
    table = section("testing", "Which fixes were tried")
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(KINDS) - {"improved"}


def test_every_route_is_listed():
    listed = set(section("sources", "What llmtop sends").split("`"))
    assert {route.path for engine in ENGINES.values() for route in engine.routes} <= listed


def test_every_metric_is_listed():
    run = new_run()
    for record in simulated_records(DEMO, 130):
        run.apply(record)
    served = {re.sub(r"^llmtop_(gpu_)?", "", family.name) for family in Exporter(run).collect()}
    listed = set(re.findall(r"`(\w+?)(?:_total)?[`{]", section("formats", "Prometheus metrics")))
    assert len(served) > 40 and served <= listed
