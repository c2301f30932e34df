import time
from datetime import UTC, datetime

import pytest

from tests.support.llama import model
from tests.support.tools import report, wait_for

pytestmark = pytest.mark.real


def test_a_running_server_dates_its_own_log(llama_server):
    server = llama_server("-m", model("dense"), "--metrics").ready()
    server.complete(30)
    # The process table gives a start to about a second.
    time.sleep(2)
    since = datetime.now(UTC).isoformat()
    time.sleep(2)
    server.complete(50)
    wait_for(lambda: server.log.read_text().count("stop processing") == 2)
    (found,) = report(server.url, "--since", since)["servers"]
    assert (found["model"], found["totals"]["completed"], found["totals"]["generated_tokens"]) == ("dense", 1, 50)
    assert report(server.url, "--since", "1h")["servers"][0]["totals"]["generated_tokens"] == 80
