"""python -m benchmarks [NAME...]: runs them all, or those named. The exit status is 1 if a target is missed."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks import field, findings, gpu_findings, history, host, host_findings, logs, replay, report, screen, week

BENCHMARKS = {
    "peer": screen.against_the_peer,
    "first-frame": screen.first_frame,
    "crowded": screen.crowded,
    "disturbance": screen.disturbance,
    "host": host.host,
    "host-findings": host_findings.host_findings,
    "report": report.report,
    "restarts": report.restarts,
    "more-lines": report.more_lines,
    "more-launches": report.more_launches,
    "replay": replay.long_recording,
    "latency": logs.latency,
    "long-log": logs.long_log,
    "flood": logs.flood,
    "history": history.long_history,
    "week": week.week,
    "field": field.field,
    "findings": findings.simulation,
    "gpu-findings": gpu_findings.simulation,
}
# The name "main" stands for these, which take a quarter of the time.
MAIN = ("peer", "report", "restarts", "more-lines", "more-launches", "replay", "history", "flood")


def main(names: list[str]) -> int:
    names = [one for name in names for one in (MAIN if name == "main" else [name])]
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"no benchmark is called {unknown.pop()}; choose from main, {', '.join(BENCHMARKS)}")
    # The installed llmtop is the one to measure.
    os.environ.pop("PYTHONPATH", None)
    all_met = True
    print("| Measure | Figure | Target | |\n|---|---|---|---|")
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CONFIG_HOME"] = folder
            os.environ["XDG_STATE_HOME"] = folder
            for measure, figure, target, met in BENCHMARKS[name](Path(folder)):
                print(f"| {measure} | {figure} | {target} | {'met' if met else '**missed**'} |", flush=True)
                all_met &= met
    return int(not all_met)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
