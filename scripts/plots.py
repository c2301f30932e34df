"""Draws the plot in the docs, with the real command, from the demo's simulated run."""

import os
import tempfile
from pathlib import Path

from llmtop.playback.demo import DEMO
from tests.support.recordings import simulated_records, write_recording
from tests.support.tools import REPOSITORY, llmtop

_SECONDS = 192


def main() -> None:
    os.environ["TZ"] = "UTC"
    with tempfile.TemporaryDirectory() as folder:
        recording = write_recording(Path(folder) / "demo.jsonl.gz", simulated_records(DEMO, _SECONDS, seed=7))
        llmtop("report", recording, "--plot", REPOSITORY / "screenshots" / "report-plot.png").check_returncode()


if __name__ == "__main__":
    main()
