import pytest

from llmtop.history.store import Store
from tests.support import llama
from tests.support.terminal import Terminal
from tests.support.tools import picked, report, wait_for

pytestmark = pytest.mark.real


def test_a_killed_server_whose_log_is_wiped_is_whole_in_the_history(llama_server):
    server = llama_server().ready()
    told = []
    with Terminal(server.url, server.log) as screen:
        screen.shows("tok/s")
        for tokens in (30, 40, 50):
            server.complete(tokens)
        told.append(server.told())
        wait_for(lambda: [entry for entry in Store().launches() if entry.totals["completed"]])
        server.kill()
        server.timings.clear()
        server.start("-m", llama.model("mtp"), "--metrics", "-ub", 64)
        server.ready().complete(20)
        told.append(server.told())
        wait_for(lambda: len(Store().launches()) == 2)
        screen.press("q")
        assert screen.process.wait(20) == 0
    assert server.log.read_text().count("prompt eval time") == 1
    entries = Store().launches()
    assert [entry.settings.get("--ubatch-size") for entry in entries] == [None, "64"]
    for entry, truth in zip(entries, told, strict=True):
        (reported,) = report(f"@{entry.id}")["servers"]
        (launch,) = reported["launches"]
        counts = {name: count for name, count in truth.items() if count}
        assert picked(entry.totals, counts) == picked(launch["totals"], counts) == counts
        assert launch["settings"] == entry.settings
        assert launch["overall"]["decode_tps"] == entry.overall["decode_tps"]
