"""A script's sweep under `llmtop record`, in the history."""

import json
import sys
import time

import llmtop as api
from llmtop.cli import main
from llmtop.history.earlier_days import past_launches
from llmtop.history.store import Store
from tests.history.support import Watch, launch_lines, listed, log_text
from tests.support.logs import request_lines, stamp

APPEND = "import sys; open(sys.argv[1], 'a').write(sys.argv[2])"


def with_slots(slots, tokens):
    first, *rest = launch_lines("qwen", tokens, requests=8)
    return [first, f"{stamp(0.2)} I srv    load_model: initializing, n_slots = {slots}, n_ctx_slot = 4096", *rest]


def test_it_is_one_entry_and_no_baseline_until_one_of_its_launches_works_on(tmp_path, capsys):
    Watch().log(launch_lines("qwen", 100)).tick(3).close()
    launches = [with_slots(1, 200), with_slots(2, 400), with_slots(4, 300)]
    log = tmp_path / "server.log"
    log.touch()
    script = [sys.executable, "-c", APPEND, str(log), log_text(*launches)]
    assert main(["record", str(log), "-o", str(tmp_path / "run.gz"), "--interval", "0.1", "--", *script]) == 0
    capsys.readouterr()
    assert main(["history", "--format", "json"]) == 0
    ordinary, sweep = json.loads(capsys.readouterr().out)["launches"]
    comparison = api.compare("@last")
    winner = comparison["runs"][comparison["best"]]
    assert sweep["bench"] == f"sweep: {winner['setup']} is fastest of 3" and comparison["best"] == 1
    assert (sweep["overall"]["decode_tps"], sweep["totals"]["generated_tokens"]) == (winner["rate"]["value"], 7200)
    store = Store()
    profile = store.find(f"@{ordinary['id']}").profile
    assert [one.name for one in past_launches(store, profile, time.time() + 60, ())] == [f"@{ordinary['id']}"]

    again = Watch(start=time.time() + 3600).read_past([line for lines in launches for line in lines])
    again.tick(3)
    assert listed() == [("qwen", 300), ("qwen", 7200)]
    again.log(request_lines(8, 50.0, tokens=50)).close()
    assert sorted(listed()) == [("qwen", 300), ("qwen", 2450), ("qwen", 7200)]
