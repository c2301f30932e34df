"""What a comparison says, of two runs and of the launches or marks of one."""

import io
import json
import re

import pytest
from llmtop.reports.compare import below
from llmtop.reports.compare_tables import comparison_blocks

from llmtop.comparison.runs import compare
from llmtop.comparison.sides import side_of
from llmtop.comparison.sweep import sides_of
from llmtop.errors import UserError
from llmtop.figures.json_form import to_json
from llmtop.records import Mark, Placement
from llmtop.reports.output import write_blocks
from llmtop.simulation import Conditions
from tests.support.logs import capture_records, capture_text, log_of, new_run, request_lines, run_of
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.tools import llmtop

PLAIN = {"accepted": 0, "drafted": 0}
JITTER = (1.0, 1.01, 0.99, 1.005, 0.995, 1.0)


def steady(seconds=4.0, **options):
    return log_of(*({"seconds": seconds * jitter, **PLAIN, **options} for jitter in JITTER))


def rounds(streams, seconds):
    lines = []
    for turn, jitter in enumerate(JITTER):
        start = 1 + turn * (seconds + 1)
        each = [
            request_lines(turn * streams + slot, start, slot=slot, seconds=seconds * jitter, **PLAIN)
            for slot in range(streams)
        ]
        lines += [one[0] for one in each] + [line for one in each for line in one[1:]]
    return "\n".join(lines) + "\n"


def launch(requests):
    return (
        "0.00.100.000 I srv    load_model: loading model '/home/someone/alpha.gguf'\n"
        f"0.00.900.000 I srv          main: model loaded\n{requests}"
    )


def with_commands(run, *commands):
    for one, command in zip(run.session.servers[0].launches, commands, strict=True):
        one.take_process(Placement(0, "log", "", True, (1,), settings=tuple(command.items())))
    return run


def played(records):
    run = new_run()
    for record in records:
        run.apply(record)
    run.finish()
    return run


def compared(*runs):
    runs = [run_of(run) if isinstance(run, str) else run for run in runs]
    return to_json(compare([side_of(index, "/home/someone/run", run, 0, []) for index, run in enumerate(runs)]))


def swept(*launches):
    """Each launch is its flags and its requests."""
    run = with_commands(run_of("".join(launch(log) for _, log in launches)), *(flags for flags, _ in launches))
    return to_json(compare(sides_of("/home/someone/run", run, 0, [])))


def written(comparison, format_name="text"):
    out = io.StringIO()
    write_blocks(comparison_blocks(comparison, public=format_name == "markdown"), format_name, out)
    return out.getvalue()


def test_more_slots_at_the_same_throughput_are_level_in_all():
    found = compared(steady(1.0), rounds(4, 4.12))
    (verdict,) = found["verdicts"]
    assert verdict.startswith("In all, B is level: 192 against 192 tok/s")
    assert "Per stream, B is 76% slower" in verdict and "wait is unknown" in verdict
    assert (found["best"], found["tied"], below(found, 95)) == (None, [0, 1], [])


def test_under_load_the_best_and_the_gate_go_by_the_rate_in_all():
    assert compared(steady(1.0), rounds(4, 2.0))["best"] == 1
    slower = compared(rounds(4, 2.0), steady(1.0))
    assert slower["best"] == 0 and below(slower, 95) == ["B generates 49.0% of A's rate in all, below 95%"]


def test_each_flag_that_differs_is_named():
    first = with_commands(run_of(launch(steady())), {"--flash-attn": "off", "--ubatch-size": "512", "--threads": "4"})
    flags = {"--flash-attn": "on", "--ubatch-size": "64", "--cache-type-k": "q8_0", "--threads": "4"}
    found = compared(first, with_commands(run_of(launch(steady(6))), flags))
    assert found["rig_differences"] == {
        "--cache-type-k": ["default", "q8_0"],
        "--flash-attn": ["off", "on"],
        "--ubatch-size": ["512", "64"],
    }
    assert found["best"] == 0 and found["rig"]["Flags"] == "--threads 4"
    assert compared(first, launch(steady()))["rig_differences"] == {}


def test_a_gain_on_few_requests_is_not_called_the_same():
    first, second = (log_of(*({"seconds": s / speed} for s in (3.2, 4, 4.8, 4))) for speed in (1, 1.18))
    found = compared(first, second)
    more = found["runs"][1]["more_to_settle"]["requests"]
    assert found["verdicts"] == [
        "Cannot tell whether B differs from A (+18%; 95% interval −11% to +57%). "
        f"About {more} more requests to each would settle it."
    ]
    assert 5 <= more <= 30 and found["best"] is None
    assert "too few independent samples" in compared(log_of({}), log_of({"seconds": 3}))["verdicts"][0]


def test_a_cache_that_stops_hitting_is_the_regression():
    found = compared(steady(prompt=680, cached=3320), steady(3.9, prompt=3920, cached=80))
    assert "In B the cache hit rate fell from 83% to 2%" in found["verdicts"][0]
    assert found["overall"]["prefill_tps"]["gains"] == [None, None]
    assert found["time_per_request"]["prefill_s"]["values"] == pytest.approx([0.68, 3.92])
    assert found["best"] == 0 and "in all" in below(found, 90)[0]
    assert re.search(r"cache hit rate +83.0% +2.0%", written(found))


def test_a_run_is_the_same_as_itself():
    log = capture_text("2026-12-mtp-steady")
    found = compared(log, log)
    assert found["verdicts"] == ["B is the same as A in every figure."] and found["best"] is None


@pytest.mark.parametrize("name", ["2026-12-mtp-steady", "b9222-mtp-mixed"])
def test_a_server_with_and_without_its_log_is_one_rig(name):
    found = compared(*(played(capture_records(name, with_log=with_log)) for with_log in (True, False)))
    assert found["rig_differences"] == {} and found["best"] is None


def vllm_log(rate, running):
    line = (
        "INFO 12-01 10:{:02}:{:02} [loggers.py:259] Engine 000: Avg prompt throughput: 0.0 tokens/s, "
        "Avg generation throughput: {:.1f} tokens/s, Running: {} reqs, Waiting: 0 reqs, "
        "GPU KV cache usage: 1.0%, Prefix cache hit rate: 0.0%\n"
    )
    return "".join(line.format(*divmod(10 * n, 60), rate * JITTER[n % 5], running(n)) for n in range(30))


@pytest.mark.parametrize("running", [lambda n: 4, lambda n: 2 + n % 5], ids=["steady", "changing"])
def test_two_vllm_logs_are_compared(running):
    found = compared(vllm_log(400, running), vllm_log(300, running))
    assert found["verdicts"][0].startswith("In all, B is 25% slower") and found["best"] == 0


def test_a_sweep_pools_repeats_and_names_its_rows_by_the_flags():
    small = {"--ubatch-size": "64", "--threads": "4"}
    plain = {"--threads": "4"}
    found = swept((plain, steady(4)), (small, steady(2)), (plain, steady(4.02)), ({"--ubatch-size": "9"}, ""))
    rows = [(run["setup"], run["launches"], run["samples"]) for run in found["runs"]]
    assert rows == [("defaults", [0, 2], 12), ("--ubatch-size 64", [1], 6)]
    assert found["best"] == 1 and found["conclusion"].startswith("B (--ubatch-size 64) wins, at 100 tok/s")
    assert found["warnings"] == ["Left out, with no completed request to compare: 1 launch (--ubatch-size 9)."]
    posted = written(found, "markdown")
    assert "Rig: alpha" in posted and posted.endswith("\n    --threads 4\n") and "someone" not in posted
    assert "| B: --ubatch-size 64 | 100 ± 1 | +100% |" in posted


def test_rows_that_cannot_be_told_apart_tie():
    found = swept(*(({"--threads": str(n)}, steady(seconds)) for n, seconds in enumerate((4, 3, 3.01), 1)))
    assert (found["best"], found["tied"]) == (None, [1, 2]) and "tie: they are level" in found["conclusion"]


def test_launches_that_look_alike_are_each_a_row():
    found = to_json(compare(sides_of("run", run_of(launch(steady(4)) + launch(steady(2))), 0, [])))
    assert [run["setup"] for run in found["runs"]] == ["launch 1", "launch 2"] and found["best"] == 1


def test_only_the_last_of_very_many_launches_are_compared():
    found = to_json(compare(sides_of("run", run_of(launch(steady()) * 30), 0, [])))
    assert found["runs"][0]["setup"] == "launch 5" and "Only the last 26 of 30 are compared." in written(found)


def drafted(length, kept, position_s):
    accepted = round(1000 * sum(kept**position for position in range(1, length + 1)))
    seconds = 1000 * (0.02 + position_s * length)
    requests = steady(seconds, tokens=1000 + accepted, accepted=accepted, drafted=1000 * length)
    return {"--spec-draft-n-max": str(length)}, requests


@pytest.mark.parametrize(
    ("lengths", "kept", "position_s", "advised"),
    [((1, 2), 0.9, 0.001, 4), ((1, 6), 0.7, 0.004, 3), ((1, 2, 4), 0.4, 0.008, None)],
)
def test_the_next_draft_length_is_the_one_that_would_win(lengths, kept, position_s, advised):
    found = swept(*(drafted(length, kept, position_s) for length in lengths))["next_draft"]
    assert found["length"] == advised
    assert found["acceptance_by_position"][1] == pytest.approx(kept**2, abs=0.01)
    if advised:
        truth = sum(kept**position for position in range(advised + 1)) / (0.02 + position_s * advised)
        assert found["decode_tps_estimate"] == pytest.approx(truth, rel=0.02)


def test_the_marks_of_one_launch_are_compared_with_their_energy(tmp_path):
    capped = scenario(lambda time: Conditions(speed=0.62, limit_w=230) if time >= 120 else Conditions())
    records = list(simulated_records(capped, 300))
    began = records[0].time
    marks = [Mark(began + 20, "stock"), Mark(began + 119.5, "/home/someone/capped")]
    path = write_recording(tmp_path / "run.gz", sorted([*records, *marks], key=lambda record: record.time))
    found = json.loads(llmtop("compare", path, "--format", "json").stdout)
    assert [run["setup"].split(" · ")[0] for run in found["runs"]] == ["stock", "capped"] and found["best"] == 0
    assert found["warnings"] == ["The work before the first mark is left out."]
    assert found["overall"]["joules_per_token"]["values"][1] > 0
    assert "someone" not in written(found, "markdown")


def test_one_launch_with_no_marks_is_refused():
    with pytest.raises(UserError, match=r"only one launch.*give a second RUN"):
        sides_of("run", run_of(steady()), 0, [])


def test_markdown_names_no_file(tmp_path):
    whole = write_recording(tmp_path / "private.gz", simulated_records(scenario(), 150))
    cut = tmp_path / "private-cut.gz"
    cut.write_bytes(whole.read_bytes()[:-200])
    done = llmtop("compare", whole, cut, "--format", "markdown")
    assert done.returncode == 0 and "Power limit | 350 W" in done.stdout and "private" not in done.stdout
