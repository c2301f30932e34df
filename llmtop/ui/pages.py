"""What is shown while no server is found, and the table of all GPUs."""

from collections.abc import Sequence

from llmtop import units
from llmtop.snapshot import Snapshot
from llmtop.ui.panels.gpu import gpu_table
from llmtop.ui.parts import explanation, title
from llmtop.ui.state import Room
from llmtop_compat import keep_old_names
from llmtop_widgets.lines import Line
from llmtop_widgets.panel import Frame


def all_gpus(snapshot: Snapshot, room: Room) -> Frame:
    hidden = len(snapshot.gpus) - room.height
    corner = [(f"{hidden} more", "dim")] if hidden > 0 else []
    return Frame(gpu_table(snapshot.gpus, room), title("", units.plural(len(snapshot.gpus), "GPU")), corner)


def waiting(room: Room, *, searching: bool) -> Frame:
    if not searching:
        return Frame(explanation("Reading…", room), title("", "llmtop"))
    ways: Sequence[tuple[str, str]] = (
        ("llama-server -m MODEL --metrics --log-file server.log", "is found by itself"),
        ("llmtop http://HOST:8080 server.log", "a URL, a log, or both"),
        ("llmtop docker:NAME", "a container's log"),
        ("llmtop journal:UNIT", "a systemd unit's log"),
        ("llama-server … 2>&1 | llmtop -", "a pipe"),
    )
    lines: list[Line] = [[], [("No LLM server is running here. llmtop will attach to the next one.", "bold text")], []]
    lines += [
        [(f"  {command}".ljust(min(56, room.width - 21)), "rate"), (f" {meaning}", "dim")] for command, meaning in ways
    ]
    lines += [[], [("Press ", "text"), ("d", "bold rate"), (" for a simulated run.", "text")]]
    return Frame(lines, title("", "Waiting for a server"))


keep_old_names(__name__)
