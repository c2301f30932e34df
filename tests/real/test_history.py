import json
import subprocess
from functools import partial

import pytest

from llmtop.history.store import Store
from llmtop.recording import Recording, is_recording
from tests.support import llama
from tests.support.logs import new_run
from tests.support.terminal import Terminal
from tests.support.tools import llmtop, picked, report, wait_for

pytestmark = pytest.mark.real


def test_a_killed_server_whose_log_is_wiped_is_whole_in_the_history(llama_server):
    server = llama_server().ready()
    told = []
    with Terminal(server.url, server.log) as screen:
        screen.shows("tok/s")
        for tokens in (30, 40, 50):
            server.complete(tokens)
        told.append(server.told())
        wait_for(lambda: any(map(partial(has_caught_up, server), recorded_parts())))
        wait_for(Store().launches)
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


def has_caught_up(server, part):
    """Whether a recording holds the server's last request, by its counters or by its log."""
    run = new_run()
    for record in Recording(Store().folder.recordings / part).records():
        run.apply(record)
    for seen in run.session.servers:
        if seen.has_log:
            timed = [round(1000 * one.decode_seconds) for one in seen.requests if one.decode_seconds]
            return timed[-1:] == pytest.approx([one["predicted_ms"] for one in server.timings[-1:]], abs=1)
        return seen.totals().generated_tokens == server.told()["generated_tokens"]
    return False


def recorded_parts():
    folder = Store().folder
    return {part for part in folder.part_names() if is_recording(folder.recordings / part)}


def watch(server, *sources, during):
    earlier = set(Store().folder.part_names())

    def is_recorded():
        return any(has_caught_up(server, part) for part in recorded_parts() - earlier)

    with Terminal(*sources) as screen:
        wait_for(is_recorded)
        during(screen)
        wait_for(is_recorded)
        screen.press("q")
        assert screen.process.wait(20) == 0


def complete(server, requests):
    for _ in range(requests):
        server.complete(30)


def the_launch(server):
    """The report of the only entry. Its tokens are those that the client was told of, in the listing too."""
    (row,) = json.loads(llmtop("history", "--format", "json").stdout)["launches"]
    summary = report("@last")
    (launch,) = summary["servers"][0]["launches"]
    assert picked(launch, ("model", "settings", "totals", "overall")) == picked(
        row, ("model", "settings", "totals", "overall")
    )
    assert launch["totals"]["generated_tokens"] == server.told()["generated_tokens"]
    assert not launch["totals"]["is_lower_bound"]
    assert "was not watched from" in summary["servers"][0]["notices"][-1]
    return launch | {"findings": summary["findings"]}


def test_two_watches_with_no_log_are_both_in_the_entry(llama_server):
    server = llama_server(output=subprocess.DEVNULL).ready()
    watch(server, server.url, during=lambda _: complete(server, 8))
    complete(server, 1)
    watch(server, server.url, during=lambda _: complete(server, 5))
    launch = the_launch(server)
    assert (launch["totals"]["source"], launch["findings"]) == ("metrics", [])
    assert len(Store().folder.part_names()) == 2


def test_a_cap_and_a_mark_outlast_a_second_watch(gpu_state, llama_server):
    def mark_and_work(screen):
        screen.forget()
        screen.press("m")
        screen.shows("esc cancel")
        screen.press("capped\r")
        wait_for(lambda: server.complete(200) and "230 W limit" in screen.text, 60)

    server = llama_server().ready()
    gpu_state("capped-230w", f"pid {server.process.pid}")
    watch(server, server.url, server.log, during=mark_and_work)
    gpu_state("stock-350w", f"pid {server.process.pid}")
    watch(server, server.url, server.log, during=lambda _: complete(server, 1))
    launch = the_launch(server)
    assert [(one["kind"], one["open"]) for one in launch["findings"] if one["subject"] == "GPU 0"] == [
        ("power_capped", False)
    ]
    assert 230 in [row["power_limit_w"] for row in launch["by_power_limit"]]
    assert "capped" in [row["mark"] for row in launch["by_mark"]]


def test_a_log_that_is_trimmed_between_two_watches_adds_to_the_entry(llama_server, tmp_path):
    # The server appends, so that it goes on at the trimmed file's end.
    with (tmp_path / "appended.log").open("ab") as log:
        server = llama_server(output=log).ready()
    path = tmp_path / "appended.log"
    watch(server, path, during=lambda _: complete(server, 8))
    (first,) = Store().launches()
    complete(server, 1)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[-40:]))
    assert "loading model" not in path.read_text()
    watch(server, path, during=lambda _: complete(server, 2))
    launch = the_launch(server)
    assert (launch["totals"]["completed"], launch["totals"]["unmeasured"]) == (11, 0)
    assert (launch["model"], launch["settings"]) == (first.model, first.settings)
