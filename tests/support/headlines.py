"""What must hold of the wording of every verdict."""

import re

from rich.cells import cell_len

from llmtop.findings.wording import HEADLINE_WIDTH

_PRESENT = re.compile(r" (is|are|has) ")
_SHELL = re.compile(r"nvidia-smi -i|sudo |powerprofilesctl")


def check_wording(verdict):
    assert 0 < cell_len(verdict.short) <= HEADLINE_WIDTH, verdict.short
    if verdict.command or _SHELL.search(verdict.next_step):
        assert verdict.command and verdict.command in verdict.next_step
    if verdict.kind not in ("server_error", "gpu_error"):
        past = verdict.in_the_past()
        # A driver's own words keep their tense.
        own_words = " ".join(text.partition("failed to start (")[0] for text in (past.message, past.short))
        assert not _PRESENT.search(own_words), past.message
        assert cell_len(past.short) <= HEADLINE_WIDTH, past.short
