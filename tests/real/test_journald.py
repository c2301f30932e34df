"""The journal: source on a real journald, which runs in a mount namespace with a /run and a /var/log of its own."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.logs import capture_text, request_lines, summary_of
from tests.support.screen import watching
from tests.support.tools import llmtop, missing, picked, report, wait_for

pytestmark = [pytest.mark.real, pytest.mark.untimed]

JOURNALD = "/lib/systemd/systemd-journald"
# journald needs a machine id, which a container may lack, and it must not take this machine's settings.
START = f"""
set -e
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/log
mount -t tmpfs tmpfs /etc/systemd
printf '[Journal]\\nStorage=volatile\\nReadKMsg=no\\nAudit=\\nForwardToWall=no\\n' > /etc/systemd/journald.conf
echo 0123456789abcdef0123456789abcdef > /run/machine-id
mount --bind /run/machine-id /etc/machine-id
exec {JOURNALD}
"""
NOBODY = 65534


class Journal:
    def __init__(self, pid):
        self.root = Path(f"/proc/{pid}/root")
        self.client = f"nsenter --target {pid} --mount"
        self.journalctl = shutil.which("journalctl")

    def send(self, unit, lines):
        """Returns once journalctl shows the last line."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            for line in lines:
                entry = f"MESSAGE={line}\nSYSLOG_IDENTIFIER=llama-server\nOBJECT_SYSTEMD_UNIT={unit}.service\n"
                sender.sendto(entry.encode(), str(self.root / "run/systemd/journal/socket"))
        last = [*self.client.split(), self.journalctl, f"--unit={unit}", "--lines=1", "--all", "--output=cat"]
        wait_for(lambda: lines[-1].strip() in subprocess.run(last, capture_output=True, text=True).stdout)


@pytest.fixture
def journal(fake_command):
    """The journalctl on PATH is then the real one, inside that namespace."""
    if not Path(JOURNALD).exists() or os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        missing("this needs systemd, and root's right to make a mount namespace")
    with subprocess.Popen(["unshare", "--mount", "--propagation=private", "sh", "-c", START]) as daemon:
        try:
            started = Journal(daemon.pid)
            # Until the mounts are made, that root is this machine's.
            wait_for(lambda: Path(f"/proc/{daemon.pid}/comm").read_text().startswith("systemd-journal"))
            wait_for(lambda: any(started.root.glob("run/log/journal/*/system.journal")))
            fake_command("journalctl", f'exec {started.client} {started.journalctl} "$@"')
            yield started
        finally:
            daemon.kill()


def test_a_units_log_gives_what_the_plain_log_does(journal):
    text = capture_text("b9222-mtp-mixed")
    journal.send("other", request_lines(1, 1.0, tokens=7))
    journal.send("llama", text.splitlines())
    keys = ("completed", "generated_tokens", "prompt_tokens_processed", "draft_accepted", "decode_seconds")
    plain = picked(summary_of(text.encode())["servers"][0]["totals"], keys)
    assert plain["completed"] and picked(report("journal:llama")["servers"][0]["totals"], keys) == plain
    assert "check the unit's name" in llmtop("report", "journal:lama").stderr


async def test_a_unit_is_followed(journal):
    journal.send("llama", request_lines(0, 1.0, tokens=200))
    async with watching("journal:llama") as screen:
        await screen.until(lambda: screen.totals.get("completed") == 1)
        journal.send("llama", request_lines(1, 9.0, tokens=100))
        await screen.until(lambda: screen.totals["completed"] == 2)
        assert screen.totals["generated_tokens"] == 300


async def test_a_user_without_rights_is_told_so(journal, fake_command):
    journal.send("llama", request_lines(0, 1.0))
    # Like any user who has logged in, this one may read a journal of their own. It holds nothing of the unit.
    folder = next(journal.root.glob("run/log/journal/*"))
    own = folder / f"user-{NOBODY}.journal"
    subprocess.run([*journal.client.split(), journal.journalctl, "--rotate"], check=True)
    shutil.copy(folder / "system.journal", own)
    for path in (own, folder):
        path.chmod(0o755)
    as_nobody = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups"
    fake_command("journalctl", f'exec {journal.client} {as_nobody} {journal.journalctl} "$@"')
    assert "usermod -aG systemd-journal" in llmtop("doctor", "journal:llama").stdout
    async with watching("journal:llama") as screen:
        await screen.shows("insufficient permissions to read the system's journal")
