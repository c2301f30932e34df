"""What a scrape of `llmtop export` gives, against the figures of the log."""

import contextlib
import subprocess
import threading

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.model import test_conversations as chat
from tests.support.logs import log_of
from tests.support.tools import LLMTOP, free_port, wait_for


def scrape_of(log, folder):
    """Each series' value, by its name."""
    (folder / "server.log").write_text(log)
    port = free_port()
    with subprocess.Popen([*LLMTOP, "export", folder / "server.log", "--log-only", "--listen", str(port)]) as exporter:

        def scrape():
            assert exporter.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).raise_for_status().text

        try:
            text = wait_for(scrape, 60)
        finally:
            exporter.kill()
    return {sample.name: sample.value for family in text_string_to_metric_families(text) for sample in family.samples}


def test_drafted_accepted_and_generated_tokens_are_the_logs(tmp_path):
    log = log_of({"tokens": 200, "accepted": 110, "drafted": 180}, {"tokens": 150, "accepted": 30, "drafted": 240})
    served = scrape_of(log, tmp_path)
    assert served["llmtop_draft_tokens_total"] == 180 + 240
    assert served["llmtop_draft_accepted_tokens_total"] == 110 + 30
    assert served["llmtop_generated_tokens_total"] == 200 + 150


def test_prompt_time_is_split_into_new_and_read_again(tmp_path):
    """At a millisecond a token. The last turn reads again the 5,400 tokens that the slot held, and adds 2,000."""
    lost_cache = chat.ask(7400, 0, shared=5399, lines=[chat.NO_CHECKPOINT])
    served = scrape_of(chat.log_of([*chat.appending(5000, 2), lost_cache]), tmp_path)
    assert served["llmtop_reprocessed_tokens_total"] == pytest.approx(5400, rel=0.01)
    assert served["llmtop_reprocessing_seconds_total"] == pytest.approx(5.4, rel=0.01)
    assert served["llmtop_prefill_new_seconds_total"] == pytest.approx(5.0 + 0.2 + 2.0, rel=0.01)


def test_an_address_that_does_not_answer_is_said_at_the_start():
    port = free_port()
    command = [*LLMTOP, "export", str(port), "--listen", str(free_port())]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as exporter:
        # It is killed if the line never comes, which ends the wait for it.
        guard = threading.Timer(20, exporter.kill)
        guard.start()
        line = next((line for line in exporter.stderr if "serving" not in line), "")
        guard.cancel()
        exporter.kill()
    assert line.startswith(f"llmtop: 127.0.0.1:{port}: The server is down")
