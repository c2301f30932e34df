"""Rules on a card that is lost, or whose driver reports an error. They run on an idle card too."""

from typing import NamedTuple

from llmtop.findings.advice import ending_in, with_step
from llmtop.findings.context import GpuContext
from llmtop.findings.finding import SEVERITIES, Evidence, Severity, Verdict
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.gpu.card import MAX_GAP_S
from llmtop_parsers.gpu_vendors import vendor_named

# A source that repeats its last code for ever is believed for this long, unless the code needs a reset.
_NEWS_S = 60.0


class _Xid(NamedTuple):
    severity: Severity
    meaning: str
    step: str


_RESET = "Reboot. If it comes back, check the card's power, seating and cooling"
_MEMORY = "Reboot. If it comes back, undo any memory overclock, or have the card replaced"
_PROGRAM = "Restart the program that failed. If it comes back, try another build, and undo any overclock"
_WATCH = "None needed unless it comes back"
# This code follows another, to say what recovery that one needs.
_RECOVERY = 154
_XIDS = {
    8: _Xid("warning", "it stopped working on a program's commands", _PROGRAM),
    13: _Xid("warning", "a program's kernel faulted", _PROGRAM),
    31: _Xid("warning", "a program used a bad memory address", _PROGRAM),
    43: _Xid("info", "a program was stopped after its own fault, and the card is well", _WATCH),
    45: _Xid("info", "a program's work was cleared away, as when it is killed", _WATCH),
    48: _Xid("critical", "a memory error that ECC could not correct", _MEMORY),
    62: _Xid("critical", "its microcontroller halted", _RESET),
    63: _Xid("info", "a weak part of its memory was set aside", _WATCH),
    64: _Xid("critical", "a weak part of its memory could not be set aside", _MEMORY),
    74: _Xid("critical", "an NVLink error", _RESET),
    79: _Xid("critical", "it fell off the bus", _RESET),
    92: _Xid("info", "ECC is correcting many memory errors", _WATCH),
    94: _Xid("warning", "a memory error that hit one program", "Restart the program that failed"),
    95: _Xid("critical", "a memory error that hit every program", _MEMORY),
    109: _Xid("critical", "a switch between programs timed out", _RESET),
    119: _Xid("critical", "its firmware timed out", _RESET),
    120: _Xid("critical", "its firmware failed", _RESET),
    140: _Xid("critical", "a memory error that it could not recover from", _MEMORY),
    143: _Xid("critical", "it failed to initialise", _RESET),
    _RECOVERY: _Xid("warning", "another error changed the recovery that it needs", "Reboot if the kernel's log asks"),
    158: _Xid("critical", "its hardware timed out", _RESET),
}
_OTHER = _Xid("warning", "an error in the card or its driver", "Look the code up in NVIDIA's Xid catalog")


def gpu_lost(context: GpuContext) -> Verdict | None:
    gpu = context.gpu
    if not gpu.sample.lost:
        return None

    def words(tense: Tense) -> Words:
        return Words(f"GPU {gpu.sample.index} no longer {tense('answers', 'answered')} its driver.")

    vendor = vendor_named(gpu.sample.vendor)
    step = ending_in(f"Look for {vendor.fault}", vendor.show_fault)
    return with_step(tensed("gpu_lost", "critical", words, "", {}), step)


def gpu_error(context: GpuContext) -> Verdict | None:
    gpu = context.gpu
    sample = gpu.sample
    if not sample.xid or context.now - gpu.time > MAX_GAP_S:
        return None
    # Of equally grave codes, the first is the likeliest cause of the rest.
    code = max(sample.xid, key=lambda code: (SEVERITIES.index(_XIDS.get(code, _OTHER).severity), code != _RECOVERY))
    severity, meaning, step = _XIDS.get(code, _OTHER)
    is_undated = bool(sample.refresh_s) and gpu.xid_changed_at is None
    if sample.refresh_s and severity != "critical":
        if gpu.time - (gpu.xid_changed_at or gpu.first_time) > _NEWS_S:
            return None
        if is_undated:
            severity = "info"
    when = ", at some time before llmtop started" if is_undated else ""
    message = f"GPU {sample.index} reported Xid {code}: {meaning}{when}."
    evidence: Evidence = {"xid": code, "all_xids": ", ".join(map(str, sample.xid))}
    command = vendor_named(sample.vendor).show_fault
    step = f"{step}. For details: {command}"
    headline = f"Xid {code} on GPU {sample.index}: {meaning.partition(',')[0]}."
    return Verdict("gpu_error", severity, message, step, evidence, headline=headline, command=command)
