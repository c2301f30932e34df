"""The exporter in front of a real llama-server, under a real Prometheus."""

import contextlib
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.tools import LLMTOP, REPOSITORY, free_port, missing, picked, report, wait_for

pytestmark = [pytest.mark.real, pytest.mark.untimed]
MONITORING = REPOSITORY / "monitoring"


@pytest.fixture(autouse=True)
def _needs_prometheus():
    if not shutil.which("prometheus") or not shutil.which("promtool"):
        missing("prometheus and promtool are not on PATH")


@contextlib.contextmanager
def started(*command):
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def get(url, **query):
    with contextlib.suppress(httpx.HTTPError):
        return httpx.get(url, params=query, trust_env=False).raise_for_status()


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_alert_rules():
    promtool("test", "rules", MONITORING / "alerts.test.yml")


def test_prometheus_answers_the_dashboards_queries(llama_server, gpu_state, tmp_path):
    gpu_state("capped-230w")
    server, exporter_port, port = llama_server().ready(), free_port(), free_port()
    scrape = {"job_name": "llmtop", "static_configs": [{"targets": [f"127.0.0.1:{exporter_port}"]}]}
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [f"{MONITORING}/alerts.yml"],
        "scrape_configs": [scrape],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    flags = {"config.file": tmp_path / "prometheus.yml", "storage.tsdb.path": tmp_path / "data"}
    flags["web.listen-address"] = f"127.0.0.1:{port}"
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    unanswered = {target["expr"].replace("$__rate_interval", "20s") for panel in panels for target in panel["targets"]}

    def values(query):
        reply = get(f"http://127.0.0.1:{port}/api/v1/query", query=query)
        return (
            [float(row["value"][1]) for row in reply.json()["data"]["result"] if row["value"][1] != "NaN"]
            if reply
            else []
        )

    with (
        started(*LLMTOP, "export", "--listen", exporter_port) as exporter,
        started("prometheus", *(f"--{name}={value}" for name, value in flags.items())),
        ThreadPoolExecutor() as pool,
    ):
        wait_for(lambda: values("llmtop_gpu_power_watts"), 40)
        listening = [one.laddr.ip for one in psutil.Process(exporter.pid).net_connections() if one.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        remote = pool.submit(report, server.url, "--gpu-url", exporter_port, "--duration", 2)
        for _ in range(20):
            client = server.in_background((700,))
            while client.is_alive():
                unanswered = {query for query in unanswered if not values(query)}
                client.join(0.5)
            if not unanswered:
                break
        assert unanswered == set()
        wait_for(lambda: values("llmtop_generated_tokens_total") == [server.told()["generated_tokens"]])
        assert values("llmtop_time_to_first_token_seconds_count") == [len(server.timings)]
        assert values('llmtop_finding_open{kind="power_capped"}') == [1]
        promtool("check", "metrics", input=get(f"http://127.0.0.1:{exporter_port}/metrics").text)
        expected = {"name": "NVIDIA GeForce RTX 3090", "power_limit_w": 230, "gpu_url": f"127.0.0.1:{exporter_port}"}
        assert [picked(gpu, expected) for gpu in remote.result()["gpus"]] == [expected]
        exporter.terminate()
        assert exporter.wait(10) == 0
