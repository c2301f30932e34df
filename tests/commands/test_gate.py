"""What a script or a reader may conclude from a comparison: no sure winner, pass or figure that is not one."""

import json
import random
import re

import pytest

from llmtop.comparison.runs import compare, named_by_setup
from llmtop.comparison.sweep import sides_of, swept_sides
from llmtop.figures.json_form import to_json
from llmtop.figures.measuring import measured_servers
from llmtop.reports.report import report_of
from tests.commands.test_bench import table
from tests.commands.test_compare_verdicts import PLAIN, compared, drafted, launch, steady, swept, with_commands, written
from tests.support.logs import log_of, run_of
from tests.support.tools import REPOSITORY, llmtop

REFUSAL = (
    "9.00.000.000 E srv    send_error: task id = {}, error: request (9000 tokens) exceeds the available context size\n"
)


@pytest.fixture
def gate(tmp_path):
    """Returns the exit status of --fail-below 95, without and with --fail-unsure."""

    def statuses(*texts):
        paths = [tmp_path / str(index) for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return tuple(
            llmtop("compare", *paths, "--fail-below", 95, *more).returncode for more in ([], ["--fail-unsure"])
        )

    return statuses


def scattered(*seconds):
    return log_of(*({"seconds": one, **PLAIN} for one in seconds))


def test_one_launch_a_side_makes_no_winner_by_a_few_percent():
    rng = random.Random(1)
    launches = [steady(4 * rng.uniform(0.96, 1.04)) for _ in range(8)]
    pairs = [compared(one, other) for index, one in enumerate(launches) for other in launches[:index]]
    assert [found["best"] for found in pairs] == [None] * 28
    assert "three launches of each would settle it" in compared(steady(4), steady(3.8))["verdicts"][0]
    clear = compared(steady(4), steady(3))
    assert clear["best"] == 1 and "does not cover how much one launch differs" in clear["conclusion"]


def test_three_launches_a_side_can_show_a_few_percent():
    first, second = ("".join(launch(steady(seconds * n)) for n in (1, 1.002, 0.998)) for seconds in (4, 3.8))
    found = compared(first, second)
    assert found["best"] == 1 and "launch" not in found["conclusion"]


@pytest.mark.parametrize(
    ("first", "second", "statuses"),
    [
        pytest.param(steady(4), steady(4.01), (0, 0), id="level"),
        pytest.param(steady(4), steady(6), (1, 1), id="a sure fall"),
        pytest.param(steady(4), steady(4.3), (1, 3), id="a fall that drift may explain"),
        pytest.param(scattered(2, 6, 3), scattered(3, 12, 5), (0, 3), id="a large fall within noise"),
        pytest.param(table("tg128 | 100.00 ± 0.00"), table("tg128 | 60.00 ± 0.00"), (1, 3), id="no repeats"),
        pytest.param(steady(4), steady(4) + REFUSAL.format(90) + REFUSAL.format(91), (1, 1), id="refused requests"),
        *(
            pytest.param(table("pp512 | 900.00 ± 1.00", "tg128 | 100.00 ± 1.00"), second, (1, 1), id=name)
            for name, second in {
                "a missing test": table("pp512 | 900.00 ± 1.00"),
                "a test at 0.00": table("pp512 | 900.00 ± 1.00", "tg128 | 0.00 ± 0.00"),
                "a test that is cut off": table("pp512 | 900.00 ± 1.00", "tg128 | 100.00 ± 1.00").partition(
                    "00.00 ± 1.00 |\n\n"
                )[0],
            }.items()
        ),
    ],
)
def test_exit_statuses(gate, first, second, statuses):
    assert gate(first, second) == statuses


def test_failed_requests_have_a_row():
    said = written(compared(steady(), steady() + REFUSAL.format(90) + REFUSAL.format(91)))
    assert re.search(r"failed requests +0 +2", said) and "B failed 2 of 8 requests" in said


def test_few_samples_print_no_wild_interval_and_are_no_tie():
    found = swept(({"--threads": "1"}, scattered(1, 1.6)), ({"--threads": "2"}, scattered(0.5, 0.9)))
    for format_name in ("text", "markdown"):
        said = written(found, format_name)
        assert "too few samples" in said and "No winner yet" in said
        assert not re.search(r"\btie\b|\d ± |\d{4}\.\d", said)


def test_no_change_has_no_sign_and_a_launch_without_its_drafter_says_so():
    on = {"--spec-type": "draft-mtp"}, steady(4.0005, accepted=50, drafted=100)
    said = written(swept(({"--threads": "1"}, steady(4)), (on[0] | {"--threads": "1"}, on[1])))
    assert "no drafter" in said and "defaults" not in said and not re.search(r"[−+]0\.0%", said)


def test_a_fall_in_prefill_is_in_the_verdict():
    case = REPOSITORY / "tests/data/cases/prefill-slower-after-restart.log"
    found = json.loads(llmtop("compare", case, "--format", "json").stdout)
    assert found["best"] == 0 and "slower in prefill" in found["conclusion"]


@pytest.mark.parametrize(
    "texts", [(steady(4), steady(3)), (table("tg128 | 90.00 ± 1.00"), table("tg128 | 99.00 ± 1.00"))]
)
def test_runs_go_by_the_users_names(tmp_path, texts):
    for name, text in zip("ab", texts, strict=True):
        (tmp_path / name).write_text(text)
    said = llmtop("compare", "master=a", "patched=b", "--format", "markdown", cwd=tmp_path).stdout
    assert "patched is" in said and "patched / master" in said and not re.search(r"\b[AB]\b", said)


def test_no_line_is_drawn_through_a_cliff():
    times = {1: 0.015, 2: 0.018, 4: 0.040, 6: 0.116}
    found = swept(*(drafted(length, 0.7, (seconds - 0.02) / length) for length, seconds in times.items()))
    assert (found["next_draft"]["position_cost_s"], found["next_draft"]["length"]) == (None, None)
    assert "Steps take 15.0, 18.0, 40.0 and 116 ms with drafts of 1, 2, 4 and 6" in " ".join(written(found).split())


def test_a_sweep_over_depths_is_posted_as_a_ladder():
    def ladder(shallow_s, deep_s):
        jitter = (1, 1.01, 0.99)
        rungs = ((1000, shallow_s), (16000, deep_s))
        return log_of(*({"seconds": s * n, "prompt": size, **PLAIN} for size, s in rungs for n in jitter))

    run = run_of(launch(ladder(4, 8)) + launch(ladder(3, 10)))
    sides = named_by_setup(sides_of("run", with_commands(run, {"--threads": "1"}, {"--threads": "2"}), 0, []))
    posted = written(to_json(compare(sides)), "markdown")
    assert "| tok/s at depth | 1k | 16k |" in posted and "| --threads 2 | 66.7, +33% | 20.0, −20% |" in posted


def test_a_restart_with_no_change_is_no_sweep():
    log = launch(steady()) * 2

    def sides(*settings):
        run = with_commands(run_of(log), *settings)
        return swept_sides("run", run, measured_servers(run.session), report_of(run))

    assert sides({"--threads": "1"}, {"--threads": "1"}) == []
    assert len(sides({"--threads": "1"}, {"--threads": "2"})) == 2


def test_record_fails_on_a_finding_unless_its_command_failed_first(tmp_path):
    log = tmp_path / "server.log"

    def status(script, level):
        log.write_text(launch(""))
        options = ["-o", tmp_path / "run.gz", "--force", "--interval", 0.1, "--fail-on", level]
        return llmtop("record", log, *options, "--", "sh", "-c", script).returncode

    refuse = f"printf '{REFUSAL.format(90)}' >> {log}"
    assert [status(refuse, "warning"), status(refuse, "critical"), status(f"{refuse}; exit 7", "warning")] == [1, 0, 7]
