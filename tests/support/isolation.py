"""Runs llmtop so that it sees only the processes of one test run: python -m tests.support.isolation ARGS."""

import os
import sys

import psutil

ROOT_PID = "LLMTOP_TEST_ROOT_PID"


def own_processes(*_, **__):
    return iter(psutil.Process(int(os.environ[ROOT_PID])).children(recursive=True))


def main(words):
    from llmtop import cli

    psutil.process_iter = own_processes
    return cli.main(words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
