"""`llmtop bench` on real llama-servers, and what its client's own clock made of the same requests."""

import json
import os
import subprocess
import time
from collections import defaultdict

from llmtop.recording import Recording, is_recording
from llmtop.records import Trial
from tests.support import llama
from tests.support.host_trials import CORES, busy_loops, running
from tests.support.tools import LLMTOP, wait_for


def server(kind, *flags):
    llama.require(9222)
    return ["--", llama.program(9222), "-m", llama.model(kind), "-t", 1, *flags]


def drafting(length):
    return server("mtp", "-np", 1, "-c", 4096, "--spec-type", "draft-mtp", "--spec-draft-n-max", length)


def _command(path, arguments):
    return [*LLMTOP, "bench", "--format", "json", "--no-history", "-o", path, "--force", *arguments]


def benched(path, *arguments):
    done = subprocess.run(list(map(str, _command(path, arguments))), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def trials_in(path):
    records = Recording(path).records() if is_recording(path) else ()
    return [record for record in records if isinstance(record, Trial)]


def clocked(path):
    """Returns the rates by setup, streams and depth, from nothing but when requests left and tokens came."""
    cells = defaultdict(list)
    for trial in trials_in(path):
        for cell in trial.cells if trial.disturbance is None else ():
            if cell.exchanges:
                cells[trial.setup, cell.streams, cell.depth].append(cell.exchanges)
    rates = {}
    for key, rounds in cells.items():
        every = [one for exchanges in rounds for one in exchanges]
        wall_s = sum(max(one.ended for one in each) - min(one.sent for one in each) for each in rounds)
        tokens = sum(one.generated for one in every)
        rates[key] = {
            "decode_tps": tokens / sum(one.ended - one.first_token for one in every),
            "aggregate_tps": tokens / wall_s,
            "prefill_tps": sum(one.prompt_tokens for one in every) / sum(one.first_token - one.sent for one in every),
        }
    return rates


def errors(path, found, key):
    """Returns how far each cell's figure lies from the client's clock."""
    rates = clocked(path)
    return [
        cell[key] / rates[index, cell["streams"], cell["depth"]][key] - 1
        for index, run in enumerate(found["runs"])
        for cell in run["cells"]
        if (index, cell["streams"], cell["depth"]) in rates
    ]


def benched_beside_busy_loops(path, options, command, *, after_trials, for_trials):
    """The server has a core of its own, which busy loops share for a while."""
    separator, *words = command
    arguments = [*options, separator, "taskset", "-c", CORES[-1], *words]
    environment = {name: value for name, value in os.environ.items() if name != "LLMTOP_PROCFS"}
    with running(_command(path, arguments), CORES[:1], stdout=subprocess.PIPE, env=environment) as process:
        wait_for(lambda: time.sleep(0.1) or len(trials_in(path)) >= after_trials, 120)
        with busy_loops(path.parent, 2, CORES[-1:]):
            wait_for(lambda: time.sleep(0.1) or len(trials_in(path)) >= after_trials + for_trials, 120)
        return json.loads(process.communicate()[0])
