"""No reply or recording makes a figure negative or infinite."""

import json
import re

import pytest

from llmtop.recording import Recording, header_line
from llmtop.records import Begin, Reply
from llmtop.reports.report import summarise
from llmtop_parsers.engines import LLAMA_CPP, ROUTES
from llmtop_parsers.gpu_metrics import parse_gpus
from tests.support.engines import vllm_metrics
from tests.support.logs import new_run


def test_a_negative_count_in_a_reply_is_unknown_and_a_task_may_be_minus_one():
    body = json.dumps([{"id": 0, "id_task": -1, "n_ctx": -1, "n_prompt_tokens": -5}])
    facts, slots = ROUTES[LLAMA_CPP]["/slots"].parse(body)
    assert (facts.slot_context, slots.slots[0].context, slots.slots[0].task) == (None, None, -1)


def test_a_negative_draft_length_or_port_in_a_command_line_is_unknown():
    status = {"value": "loaded", "args": ["--port", "-1", "--spec-draft-n-max", "-1"]}
    (children,) = ROUTES[LLAMA_CPP]["/models"].parse(json.dumps({"data": [{"id": "a", "status": status}]}))
    assert (children.models[0].draft_length, children.models[0].port) == (None, None)


def test_a_negative_metric_is_unknown_unless_it_is_a_temperature():
    (counters,) = ROUTES[LLAMA_CPP]["/metrics"].parse("llamacpp:requests_deferred -1\nllamacpp:n_decode_total 7\n")
    assert (counters.queued, counters.passes) == (None, 7)
    (gpu,) = parse_gpus('DCGM_FI_DEV_GPU_TEMP{gpu="0"} -5\nDCGM_FI_DEV_POWER_USAGE{gpu="0"} -1\n', 1)
    assert (gpu.temperature_c, gpu.power_w) == (-5, None)


def watched(*bodies):
    """Returns the report of a vLLM that gave these replies. Counting begins after the first."""
    run = new_run()
    for time, body in enumerate(bodies):
        run.apply(Reply(time, "a", "", "vllm", "/metrics", body + "process_start_time_seconds 1\n"))
        if not time:
            run.apply(Begin(time))
    run.finish()
    return summarise(run)


def test_a_count_that_falls_within_a_process_adds_nothing_and_does_not_count_again():
    before = vllm_metrics(80, 100, 2, preemptions=5)
    fallen = vllm_metrics(40, 50, 1, preemptions=0)
    summary = watched(before, fallen)
    assert (summary["findings"], re.findall(r": -\d", json.dumps(summary))) == ([], [])
    summary = watched(before, fallen, vllm_metrics(120, 150, 3, preemptions=7))
    assert summary["servers"][0]["totals"]["generated_tokens"] == 90
    assert [finding["evidence"]["preemptions"] for finding in summary["findings"]] == [2]


def test_more_first_tokens_than_tokens_give_no_rate():
    run = new_run()
    first = vllm_metrics(80, 100, 2)
    later = vllm_metrics(80, 100, 3).replace('le="+Inf"} 4', 'le="+Inf"} 9')
    for record in (
        Reply(1, "a", "", "vllm", "/metrics", first),
        Begin(1),
        Reply(1, "a", "", "vllm", "/metrics", later),
    ):
        run.apply(record)
    assert summarise(run)["servers"][0]["overall"]["decode_tps"] is None


def test_a_number_too_small_to_divide_by_is_not_taken(tmp_path):
    (counters,) = ROUTES[LLAMA_CPP]["/metrics"].parse("llamacpp:tokens_predicted_seconds_total 1e-320\n")
    assert counters.decode_seconds is None
    assert opened(tmp_path / "run", {"type": "tick", "time": 1e-320}) == ([], 1)


def opened(path, line):
    path.write_bytes(header_line() + json.dumps(line).encode() + b"\n")
    recording = Recording(path)
    return list(recording.records()), recording.damaged_lines


def test_a_recordings_negative_figure_is_unknown_and_its_times_and_degrees_stay(tmp_path):
    sample = {"key": "a", "index": 0, "power_w": -1.5, "temperature_c": -5}
    (reading,), damaged = opened(tmp_path / "run", {"type": "gpu", "time": -1, "group": "", "gpus": [sample]})
    assert (reading.time, reading.gpus[0].power_w, reading.gpus[0].temperature_c, damaged) == (-1, None, -5, 0)


@pytest.mark.parametrize(
    "line",
    [
        {"type": "gpu", "group": "", "gpus": [{"key": "a", "index": -1}]},
        {"type": "placement", "group": "a", "child": "", "local": True, "pids": [-1]},
        {"type": "bench", "row": {"tool": "llama-bench", "test": "tg16", "tokens_per_s": -9.5}},
    ],
)
def test_a_recordings_line_is_damaged_where_such_a_figure_cannot_be_unknown(line, tmp_path):
    assert opened(tmp_path / "run", line | {"time": 1}) == ([], 1)
