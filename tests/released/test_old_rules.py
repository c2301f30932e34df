"""The rules still judge when they are called as they were released."""

from llmtop.findings.gpu import judge_gpu, thermal_throttle
from llmtop.findings.server import context_overflow, queueing
from llmtop.findings.settings import Settings
from llmtop.findings.speed import step_rate_drop
from tests.model.test_faults import refusal
from tests.model.test_gpu_rules import HOT, run_on
from tests.support.logs import log_of, run_of


def test_a_server_rule_takes_a_server_and_settings():
    (server,) = run_of(log_of(*[{}] * 8, *[{"seconds": 12.0}] * 3) + refusal(99)).session.servers
    assert context_overflow(server, Settings()).kind == "context_overflow"
    assert step_rate_drop(server, Settings(), ()).kind == "step_rate_drop"
    assert queueing(server, Settings()) is None


def test_a_gpu_rule_takes_a_card_and_its_readings():
    (gpu,) = run_on([HOT]).session.gpus.values()
    assert [verdict.kind for verdict in judge_gpu(gpu, gpu.time, Settings())] == ["thermal_throttle"]
    assert "93 °C" in thermal_throttle(gpu, [gpu.sample], Settings()).message
