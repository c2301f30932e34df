"""Puts around a log's lines what Docker, journald and others do."""

import json
from datetime import UTC, datetime, timedelta

START = datetime(2026, 5, 20, 23, 59, 58, tzinfo=UTC)
WRAPPERS = {
    "docker -t": lambda line, at: f"{at:%Y-%m-%dT%H:%M:%S.%f}000Z {line}",
    "compose": lambda line, at: f"llama-1  | {line}",
    "json-file": lambda line, at: json.dumps({"log": line + "\n", "stream": "stderr", "time": at.isoformat()}),
    "cri": lambda line, at: f"{at:%Y-%m-%dT%H:%M:%S.%f}Z stderr F {line}",
    "kubectl": lambda line, at: f"[pod/llama-0/server] {line}",
    "journald": lambda line, at: f"{at:%b %d %H:%M:%S} rig llama-server[812]: {line}",
    "date": lambda line, at: f"[{at:%Y-%m-%d %H:%M:%S}] {line}",
    "lemonade": lambda line, at: f"{at:%Y-%m-%d %H:%M:%S}.001 [Info] (Process) {line}",
    "colour": lambda line, at: f"\x1b[34m{line[:9]}\x1b[0m{line[9:]}\x1b[0m",
}


def wrapped(text, *names, lines_per_s=50):
    lines = text.splitlines()
    for name in names:
        lines = [WRAPPERS[name](line, START + timedelta(seconds=n / lines_per_s)) for n, line in enumerate(lines)]
    return "\n".join(lines) + "\n"
