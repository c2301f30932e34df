"""Runs tmux's control client, and passes its output on without ever making tmux wait.

tmux stops reading a pane whose clients have all fallen behind, which would freeze the server in it. And it never lets
go of a client with unread output. So this runs apart from llmtop, which may be suspended or killed: relay.py COMMAND...
"""

import contextlib
import os
import queue
import subprocess
import sys
import threading

_CHUNK_BYTES = 1 << 16
# Past this much unread output, the client is ended. llmtop attaches again, and catches up from the pane's past.
_MAX_WAITING_BYTES = 16 << 20


def main(command: list[str]) -> None:
    # It takes llmtop's commands straight from our standard input, and ends when that closes.
    client = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert client.stdout is not None
    chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    sent = 0

    def pass_on() -> None:
        nonlocal sent
        with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as output:
            for chunk in iter(chunks.get, b""):
                sent += output.write(chunk)
                output.flush()

    sender = threading.Thread(target=pass_on)
    sender.start()
    received = 0
    while received - sent < _MAX_WAITING_BYTES and (chunk := os.read(client.stdout.fileno(), _CHUNK_BYTES)):
        received += len(chunk)
        chunks.put(chunk)
    client.kill()
    client.wait()
    chunks.put(b"")
    sender.join()


if __name__ == "__main__":
    main(sys.argv[1:])
