"""Every real run that the tests can reach: our captures and, where they lie beside the checkout, published logs."""

from functools import partial

import pytest

from llmtop.commands import setup
from llmtop.sources.attachment import Options
from llmtop.sources.spec import parse_targets
from tests.support.logs import CAPTURE_NAMES, capture_records, new_run
from tests.support.tools import REPOSITORY

_OWN = (
    "captures/*/server.log.gz",
    "engines/*/server.log.gz",
    "engines/*/*.jsonl.gz",
    "cases/*.log",
    "released/*/run.*",
)
# Other people published these, so they are not ours to ship.
_PUBLISHED = ("field/*.log.gz", "field-more/*.log.gz", "public-logs/*.log")


def run_of_file(path):
    """A saved log or a recording, read as `llmtop report` reads it, with all that the screen needs kept too."""
    run = new_run()
    setup.read_to_end(run, parse_targets([str(path)]), Options(), embedded=True)
    return run


def run_of_capture(name, *, with_log):
    """A capture as it was live."""
    run = new_run()
    for record in capture_records(name, with_log=with_log):
        run.apply(record)
    run.finish()
    return run


def _files(folder, patterns):
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return [pytest.param(partial(run_of_file, path), id=str(path.relative_to(folder))) for path in paths]


# Each is a function that returns a finished run.
EVERY_RUN = [
    *_files(REPOSITORY / "tests/data", _OWN),
    *(pytest.param(partial(run_of_capture, name, with_log=True), id=f"live/{name}") for name in CAPTURE_NAMES),
    *(pytest.param(partial(run_of_capture, name, with_log=False), id=f"polled/{name}") for name in CAPTURE_NAMES),
    *_files(REPOSITORY.parent / "shared", _PUBLISHED),
]
